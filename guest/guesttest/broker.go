package guesttest

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/soukhq/souk/manifests"
)

// Answering is the setting that points a runtime at a broker which takes a second to answer
// each question with itself in a list, and which refuses the question null. The listing acme/echo returns its input at once.
func Answering(t *testing.T) map[string]manifests.Setting {
	broker := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/listing/acme/echo" && r.URL.Query().Get("id") != "" {
			_, _ = io.Copy(w, r.Body)
			return
		}
		var body struct{ Question any }
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil || r.URL.Path != "/ask" || body.Question == nil {
			http.Error(w, `{"reason": "too_many_waits"}`, http.StatusTooManyRequests)
			return
		}
		time.Sleep(time.Second)                                                       // the person's time, which the run's clock must not count
		_ = json.NewEncoder(w).Encode(map[string]any{"answer": []any{body.Question}}) // The runtime's result shows a failure.
	}))
	t.Cleanup(broker.Close)
	return Setting("SOUK_BROKER_URL", broker.URL)
}
