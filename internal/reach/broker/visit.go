package broker

import (
	"context"
	"io"
	"net/http"
	"sync"
	"sync/atomic"

	"github.com/soukhq/souk/internal/reach/carry"
)

// workload counts the requests that the broker is at work on: those that wait neither for the guest nor for an outcome.
// It can be stopped only while there are none, so every other request can be served again from its start.
type workload struct {
	// stopped is closed once no request may begin work.
	stopped chan struct{}

	mu      sync.Mutex
	working int
	// idle is closed when working falls to zero. It is nil while nobody waits for that.
	idle chan struct{}
}

// Settle waits until every call has either been answered or is waiting, and then begins no more. Unless ctx ends first,
// the session can only be closed afterwards, and its State is whole.
func (s *Session) Settle(ctx context.Context) error {
	for w := &s.work; ctx.Err() == nil; {
		w.mu.Lock()
		if w.working == 0 {
			close(w.stopped)
			w.mu.Unlock()
			return nil
		}
		idle := make(chan struct{})
		w.idle = idle
		w.mu.Unlock()
		select {
		case <-idle:
		case <-ctx.Done():
		}
	}
	return context.Cause(ctx)
}

// CutCalls hurries Settle, by giving up on the upstreams that have yet to answer.
func (s *Session) CutCalls() { s.cutCalls() }

// A visit is one HTTP request from the guest.
type visit struct {
	load    *workload
	request *http.Request
	// hungUp is closed once the client has gone.
	hungUp  <-chan struct{}
	working bool
	// putOff means that the request is left for the next attempt. Nothing more is said or recorded of it here.
	putOff atomic.Bool
}

type visitKey struct{}

func (s *Session) newVisit(r *http.Request) *visit {
	return &visit{load: &s.work, request: r, hungUp: carry.HungUp(r)}
}

// work reports whether the request may go on. If not, it is put off.
func (v *visit) work() bool {
	w := v.load
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case v.working:
	case closed(w.stopped):
		v.putOff.Store(true)
		carry.PutOff(v.request)
	default:
		v.working = true
		w.working++
	}
	return v.working
}

func (v *visit) rest() {
	w := v.load
	w.mu.Lock()
	defer w.mu.Unlock()
	if !v.working {
		return
	}
	v.working = false
	if w.working--; w.working == 0 && w.idle != nil {
		close(w.idle)
		w.idle = nil
	}
}

// visitBody begins the work on a request as its body ends.
type visitBody struct {
	io.ReadCloser
	visit *visit
}

func (b visitBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !b.visit.work() {
		return 0, http.ErrAbortHandler
	}
	return n, err
}
