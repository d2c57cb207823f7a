// Package callers tests how programs and people call a listing, on a real gateway and real VMs.
package callers

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/soukhq/souk/dev/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

var shared = harness.Shared(func() string {
	return fmt.Sprintf(`
tools:
  payments.send: {scope: "payments:write", url: %s/pay, effect: write, targets: [recipient]}
egress:
  hosts: {"hooks.example.test:8080": %q}
invoker: {slots: 16, memory: 8GiB, suspend_after: 1s}
`, upstream().URL, upstream().Listener.Addr())
})

// upstream is the operator's tool. It also receives webhooks, and hands each to whoever gets the same path.
var upstream = sync.OnceValue(func() *httptest.Server {
	var deliveries sync.Map
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		found, _ := deliveries.LoadOrStore(r.URL.Path, make(chan map[string]any, 1))
		if r.Method == http.MethodGet {
			select {
			case delivery := <-found.(chan map[string]any):
				_ = json.NewEncoder(w).Encode(delivery)
			case <-r.Context().Done():
			}
			return
		}
		body, _ := io.ReadAll(r.Body)
		headers := map[string]string{}
		for name := range r.Header {
			headers[name] = r.Header.Get(name)
		}
		select {
		case found.(chan map[string]any) <- map[string]any{"headers": headers, "body": string(body)}:
		default:
		}
		_, _ = io.WriteString(w, "{}")
	}))
})

// withActor returns the shared server, with the listing "actor".
func withActor(t *testing.T) *harness.Souk {
	s := shared(t)
	harness.Deploy(t, s.Client, harness.Load(t, os.DirFS("testdata"), "actor"))
	if _, err := s.SetSecret(t.Context(), "payments:write", "key-for-the-payments"); err != nil {
		t.Fatal(err)
	}
	if err := s.ShareScope(t.Context(), "payments:write"); err != nil {
		t.Fatal(err)
	}
	return s
}

// flaky is a bad way to a gateway. It loses the answer to the first try of each POST, after the
// gateway has acted, and refuses the second. It breaks each stream off in the middle of an event.
func flaky(t *testing.T, gateway string) string {
	target, err := url.Parse(gateway)
	if err != nil {
		t.Fatal(err)
	}
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	var mu sync.Mutex
	tries := map[string]int{}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		request := r.URL.Path + r.Header.Get("Idempotency-Key")
		tries[request]++
		try := tries[request]
		mu.Unlock()
		switch {
		case r.Method == http.MethodPost && try == 1:
			r.URL.RawQuery = "wait=0"
			proxy.ServeHTTP(httptest.NewRecorder(), r)
			panic(http.ErrAbortHandler)
		case r.Method == http.MethodPost && try == 2:
			http.Error(w, "<html>", http.StatusServiceUnavailable)
		default:
			proxy.ServeHTTP(&breaking{ResponseWriter: w}, r)
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

// breaking lets three events through, and then the fourth but for a few bytes, or only its empty line.
type breaking struct {
	http.ResponseWriter
	events int
}

func (b *breaking) Unwrap() http.ResponseWriter { return b.ResponseWriter }

func (b *breaking) Write(p []byte) (int, error) {
	if !strings.HasPrefix(b.Header().Get("Content-Type"), "text/event-stream") {
		return b.ResponseWriter.Write(p)
	}
	for _, event := range bytes.SplitAfter(p, []byte("\n\n")) {
		if b.events += bytes.Count(event, []byte("event: output")); b.events > 3 {
			_, _ = b.ResponseWriter.Write(event[:len(event)-1-int(event[4]%3)*2])
			_ = http.NewResponseController(b.ResponseWriter).Flush()
			panic(http.ErrAbortHandler)
		}
		if _, err := b.ResponseWriter.Write(event); err != nil {
			return 0, err
		}
	}
	return len(p), nil
}
