package firecracker

import (
	"net/http"
	"testing"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(request *http.Request) (*http.Response, error) { return f(request) }

// A snapshot may be streaming from a slow store, and the caller knows how long it can wait.
func TestALoadHasOnlyItsCallersDeadline(t *testing.T) {
	a := newAPI(nil)
	a.runtime.Transport = roundTripper(func(request *http.Request) (*http.Response, error) {
		if deadline, ok := request.Context().Deadline(); ok {
			t.Errorf("the request ends at %v", deadline)
		}
		return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
	})
	if err := a.loadSnapshot(t.Context(), stateFile, memoryFile, true); err != nil {
		t.Fatal(err)
	}
}
