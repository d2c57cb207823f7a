package invoker

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/invoker/internal/journal"
)

// callTimeout is how long one gateway has to answer, before another is asked.
const callTimeout = 5 * time.Second

// report delivers a run's journal in the background, and then forgets the run.
func (a *attempt) report() {
	s := a.server
	ctx := trace.ContextWithSpan(s.life, trace.SpanFromContext(a.ctx))
	s.reporting.Go(func() {
		failing := false
		err := a.journal.Deliver(ctx, func(ctx context.Context, batch wire.EventBatch) (wire.EventsAck, error) {
			batch.Run, batch.Epoch = a.offer.ID, a.offer.Epoch
			ack, err := bus.RequestWithin(ctx, callTimeout, s.cfg.Bus, wire.Events, s.cfg.Host, batch)
			if err != nil {
				s.metrics.retries.Inc()
				if !failing {
					a.log.Warn("cannot deliver the run's events; trying until a gateway takes them", "error", err)
				}
			}
			failing = err != nil
			return ack, err
		})
		close(a.reported)
		switch {
		case err == nil:
			err = a.journal.Remove()
		case errors.Is(err, journal.ErrRejected):
			a.log.Info("dropping a run that is not this host's", "cause", err)
			a.stop(&stopped{run.Ending{Status: run.Lost, Error: err.Error()}})
			<-a.cut
			err = a.journal.Remove()
		default:
			err = a.journal.Close()
		}
		a.putAway(err)
	})
}

// putAway forgets a run whose journal was just closed or removed.
func (a *attempt) putAway(journalErr error) {
	if journalErr != nil {
		a.log.Error("cannot put away the run's spool", "error", journalErr)
	}
	a.server.forget(a)
}

// resume reports a run that an earlier process left in the spool.
func (s *Server) resume(left *journal.Journal) {
	a := s.newAttempt(s.life, offerOf(left.Run()))
	a.journal = left
	a.withdraw()
	close(a.cut)
	a.halt()
	a.log.Warn("reporting a run left by an earlier process")
	s.mu.Lock()
	defer s.mu.Unlock()
	if other := s.runs[a.offer.ID]; other == nil || other.offer.Epoch < a.offer.Epoch {
		s.runs[a.offer.ID] = a
	}
	a.report()
}

// journalName says whose a journal is, before anything is written to it. A first attempt's is the run's id alone.
func journalName(offer wire.Offer) string {
	return strings.TrimSuffix(fmt.Sprint(offer.ID, "@", offer.Epoch), "@0")
}

// offerOf is as much of an offer as a journalName tells.
func offerOf(name string) (offer wire.Offer) {
	var epoch string
	offer.ID, epoch, _ = strings.Cut(name, "@")
	offer.Epoch, _ = strconv.ParseInt(epoch, 10, 64)
	return offer
}
