package invoker

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// runID is what is safe in a file name.
var runID = regexp.MustCompile(`^[A-Za-z0-9_-]{1,128}$`)

// onOffer takes a run, to start now or from the queue, or says why not.
func (s *Server) onOffer(ctx context.Context, _ string, offer wire.Offer) (wire.OfferReply, error) {
	if !runID.MatchString(offer.ID) || offer.Manifest == nil || offer.Resumes && offer.Machine == nil {
		return wire.OfferReply{}, errors.New("the offer lacks a valid run id, a manifest or its machine")
	}
	var reply wire.OfferReply
	if reply.Refusal, reply.Detail = s.admit(ctx, offer); reply.Refusal != "" {
		s.metrics.refusals.WithLabelValues(string(reply.Refusal)).Inc()
	}
	reply.Capacity = s.admission.current()
	return reply, nil
}

func (s *Server) admit(ctx context.Context, offer wire.Offer) (refusal wire.Refusal, detail string) {
	if err := s.cfg.Sandboxes.Identity().CanRestore(offer.Needs); err != nil {
		return wire.RefusedIncompatible, err.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if earlier := s.runs[offer.ID]; earlier != nil && earlier.offer.Epoch >= offer.Epoch {
		return "", ""
	} else if earlier != nil { // As a rule it has just suspended the run, and is tidying up.
		earlier.stop(&stopped{run.Ending{Status: run.Lost, Error: "a later attempt has the run"}})
	}
	if s.draining {
		return wire.RefusedDraining, "the host is shutting down"
	}
	if err := s.checkDisk(); err != nil {
		return wire.RefusedDiskFull, err.Error()
	}
	memory := offer.Manifest.Limits.Memory
	ticket, refusal := s.admission.enter(offer.Tenant, int(memory/manifests.MiB), offer.Now)
	switch refusal { //nolint:exhaustive // Admission gives no other.
	case wire.RefusedTooLarge:
		return refusal, fmt.Sprintf("the run needs %s of memory, and the host has %dMiB for all its runs", memory, s.cfg.MemoryMiB)
	case wire.RefusedFull:
		return refusal, "the tenant has its share of the host and of its queue"
	case wire.RefusedBusy:
		return refusal, "the run would have to wait"
	}

	// The run continues the offer's trace, but outlives the request.
	ctx, _ = tracer.Start(trace.ContextWithSpanContext(s.life, trace.SpanContextFromContext(ctx)), "run", trace.WithAttributes(
		attribute.String("souk.run", offer.ID),
		attribute.String("souk.listing", offer.Listing),
		attribute.String("souk.listing_version", offer.Version),
		attribute.String("souk.tenant", offer.Tenant),
		attribute.String("souk.host", s.cfg.Host),
	))
	a := s.newAttempt(ctx, offer)
	s.runs[offer.ID] = a
	s.executing.Go(func() {
		defer s.release(ticket)
		a.serve(ticket)
	})
	return "", ""
}

// release gives back a run's room. A heartbeat has the gateways offer what they were keeping.
func (s *Server) release(t *ticket) {
	if s.admission.leave(t) {
		s.lease.hurry()
	}
	s.ready.poke()
}

// onCancel answers once the run can reach nothing outside its VM.
func (s *Server) onCancel(ctx context.Context, _ string, cancel wire.Cancel) (wire.CancelReply, error) {
	a := s.cancel(cancel)
	if a == nil {
		return wire.CancelReply{}, nil
	}
	select {
	case <-a.cut:
		return wire.CancelReply{}, nil
	case <-ctx.Done():
		return wire.CancelReply{}, ctx.Err()
	}
}

// cancel stops a run and returns it, or returns nil if that attempt is not here.
func (s *Server) cancel(cancel wire.Cancel) *attempt {
	s.mu.Lock()
	a := s.runs[cancel.Run]
	s.mu.Unlock()
	if a == nil || a.offer.Epoch > cancel.Epoch {
		return nil
	}
	a.stop(&stopped{run.Ending{Status: cancel.Status, Error: cancel.Reason}})
	return a
}

// forget drops a run from the heartbeats, and lets it be offered again.
func (s *Server) forget(a *attempt) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.runs[a.offer.ID] == a {
		delete(s.runs, a.offer.ID)
	}
}
