package console

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"

	"github.com/soukhq/souk/gateway/internal/inflight"
)

// runEvents is what events.js asks for. The stream stops now and then, so that the visitor's session is checked again.
func (v *visit) runEvents() error {
	after := cmp.Or(v.request.Header.Get("Last-Event-ID"), v.query("after"), "0")
	return v.relay(url.URL{Path: "/v1/runs/" + v.request.PathValue("id") + "/events", RawQuery: url.Values{"after": {after}, "wait": {"300"}}.Encode()})
}

// passOn hands the visitor a download of the API's as that writes it, where the SDK would hold it whole.
func (v *visit) passOn(path string) error { return v.relay(url.URL{Path: path}) }

func (v *visit) relay(address url.URL) error {
	request, err := http.NewRequestWithContext(v.ctx, http.MethodGet, address.String(), http.NoBody)
	if err != nil {
		return err
	}
	request.Header.Set("Authorization", "Bearer "+v.key.Token)
	relay := &relay{answer: answer{header: http.Header{}}, visitor: v.writer}
	if v.console.API.ServeHTTP(relay, request); relay.succeeded() {
		return nil
	}
	return relay.refusal()
}

// relay passes on a success, and keeps a refusal for a page to show.
type relay struct {
	answer
	visitor http.ResponseWriter
}

func (r *relay) succeeded() bool { return r.status/100 == 2 }

func (r *relay) WriteHeader(status int) {
	if r.status = status; r.succeeded() {
		maps.Copy(r.visitor.Header(), r.header)
		r.visitor.WriteHeader(status)
	}
}

func (r *relay) Write(p []byte) (int, error) {
	if r.succeeded() {
		return r.visitor.Write(p)
	}
	return r.answer.Write(p)
}

func (r *relay) Flush() {
	if r.succeeded() {
		_ = http.NewResponseController(r.visitor).Flush() // a visitor who has left fails the next write
	}
}

// Unwrap lets the API set the connection's deadline.
func (r *relay) Unwrap() http.ResponseWriter { return r.visitor }

// makeRoom returns how large a signed-in visitor's form may be, once there is room for it. Only Try takes an input.
func (v *visit) makeRoom() (limit int64, release func(), err error) {
	size, limit := v.request.ContentLength, int64(maxForm)
	if v.request.Pattern == "POST "+root+"try/{publisher}/{name}" {
		limit = maxTryForm
	}
	if size < 0 {
		size = limit
	}
	if limit == maxTryForm && size > inflight.Small {
		if !isName(v.request.PathValue("publisher")) || !isName(v.request.PathValue("name")) {
			return 0, nil, errNoPage
		}
		if _, err := v.api.Listing(v.ctx, v.listing()); err != nil {
			return 0, nil, err
		}
	}
	release, err = v.console.forms.Reserve(v.ctx, v.key.Account, min(size, limit))
	return limit, release, err
}
