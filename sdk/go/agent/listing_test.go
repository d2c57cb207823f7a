package agent

import (
	"io"
	"net/http"
	"net/http/httptest"
	"testing"
)

func TestEachCallToAListingHasAnIDOfItsOwn(t *testing.T) {
	ids := make(chan string, 2)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if ids <- r.URL.Query().Get("id"); r.URL.Path == "/listing/acme/echo" {
			_, _ = io.Copy(w, r.Body)
		}
	}))
	defer server.Close()
	t.Setenv("SOUK_BROKER_URL", server.URL)
	for range 2 {
		var result string
		if err := new(Run).CallListing(t.Context(), "acme/echo", "é", &result); err != nil || result != "é" {
			t.Fatalf("got %q, %v", result, err)
		}
	}
	if first, second := <-ids, <-ids; first == second {
		t.Error("the second call would be taken for a retry")
	}
}
