package gateway_test

import (
	"net/http"
	"sync"
)

// byAddress keeps each gateway's connections apart. With one transport, a test that closed
// the idle ones, as httptest does, could cut off an answer with no body in the test beside it.
type byAddress struct{ transports sync.Map }

var toGateways byAddress

func (b *byAddress) of(address string) *http.Transport {
	transport, _ := b.transports.LoadOrStore(address, new(http.Transport))
	return transport.(*http.Transport)
}

func (b *byAddress) RoundTrip(r *http.Request) (*http.Response, error) {
	return b.of(r.URL.Host).RoundTrip(r)
}
