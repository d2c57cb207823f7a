// Package gateway is the role that serves the HTTP API, and the only one with the
// database. It keeps no state of its own, so any number can run side by side.
package gateway

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/soukhq/souk/gateway/internal/a2a"
	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/forensics"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/gateway/internal/schedules"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/watch"
	"github.com/soukhq/souk/gateway/internal/webhooks"
	"github.com/soukhq/souk/internal/plumbing/undo"
)

// waitGrace is how long Shutdown lets requests go on waiting for their runs.
const waitGrace = 3 * time.Second

// Server is a running gateway.
type Server struct {
	config   Config
	store    *records.Store
	vault    *vault.Vault
	catalog  *catalog.Catalog
	auditLog *auditlog.Log
	http     *http.Server
	failed   chan error

	metrics   *metrics.Metrics
	fleet     *placement.Fleet
	hub       *watch.Hub
	signer    *vault.Signer
	webhooks  *webhooks.Sender
	forensics *forensics.Service

	admission *runs.Admission
	agents    *a2a.Agents
	hosts     *runs.Hosts
	stopper   *runs.Stopper
	sweeper   *runs.Sweeper
	waiter    *runs.Waiter
	trees     *runs.Trees
	eraser    *runs.UserEraser
	scheduler *schedules.Scheduler

	draining, closing context.Context
	drain, close      context.CancelFunc

	undo     undo.Stack
	shutdown sync.Once
	err      error
}

// Start returns once the gateway is serving. ctx bounds only the start.
func Start(ctx context.Context, config Config) (*Server, error) {
	s := &Server{failed: make(chan error, 1)}
	s.draining, s.drain = context.WithCancel(context.Background())
	s.closing, s.close = context.WithCancel(context.Background())
	if err := s.start(ctx, config); err != nil {
		if config.Listener != nil {
			_ = config.Listener.Close() // nothing has been accepted on it
		}
		return nil, errors.Join(fmt.Errorf("start the gateway: %w", err), s.release())
	}
	return s, nil
}

// Ready says why the gateway should be sent no traffic, or returns nil.
func (s *Server) Ready(ctx context.Context) error {
	if s.draining.Err() != nil {
		return errors.New("the gateway is draining")
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	return errors.Join(s.store.Ping(ctx), s.config.Bus.Ready(ctx))
}

// Failed yields an error if the gateway can no longer accept connections. Call Shutdown then.
func (s *Server) Failed() <-chan error { return s.failed }

// Drain refuses new runs and builds, and fails readiness. Everything else is still served.
func (s *Server) Drain() { s.drain() }

// Shutdown stops the gateway, and cuts the requests that are unanswered when ctx ends. A request
// that waits on a run is soon given the run as it stands, and can go on at another gateway.
func (s *Server) Shutdown(ctx context.Context) error {
	s.shutdown.Do(func() {
		s.Drain()
		grace := waitGrace
		if deadline, ok := ctx.Deadline(); ok {
			grace = min(grace, time.Until(deadline)/2)
		}
		defer time.AfterFunc(grace, s.close).Stop()
		if err := s.http.Shutdown(ctx); err != nil {
			s.err = errors.Join(fmt.Errorf("some requests were cut short: %w", err), s.http.Close())
		}
		s.err = errors.Join(s.err, s.release())
	})
	return s.err
}

func (s *Server) release() error {
	s.drain()
	s.close()
	return s.undo.Unwind()
}
