package invoker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/bus"
	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

const (
	// claimPatience outlasts the restart of a gateway, the database or NATS.
	claimPatience = time.Minute
	retryPause    = 200 * time.Millisecond
)

// errNotOurs means that another host has the run, or that it has ended.
var errNotOurs = errors.New("the claim was not granted")

// tokenIsStale reports whether the token might expire before the run's timeout does.
func (a *attempt) tokenIsStale() bool { return time.Since(a.claimed) > wire.TokenSlack/4 }

// firstClaim is claim, as a phase of the attempt.
func (a *attempt) firstClaim(ctx context.Context) (wire.ClaimReply, error) {
	defer a.phases.begin(ctx, "claim")()
	return a.claim(ctx)
}

// claim asks for the run. After any error but errNotOurs, it may be this host's all the same.
func (a *attempt) claim(ctx context.Context) (wire.ClaimReply, error) {
	s := a.server
	ctx, cancel := context.WithTimeout(ctx, claimPatience)
	defer cancel()
	reply, err := ask(ctx, s, wire.Claims, wire.Claim{
		Run:            a.offer.ID,
		Epoch:          a.offer.Epoch,
		Incarnation:    a.incarnation,
		Hypervisor:     s.cfg.Sandboxes.Identity().Name(),
		SnapshotDigest: a.offer.SnapshotDigest,
	}, never)
	if err != nil {
		return wire.ClaimReply{}, fmt.Errorf("no gateway confirmed the run: %w", err)
	}
	if !reply.Granted {
		return wire.ClaimReply{}, fmt.Errorf("%w: %s", errNotOurs, reply.Reason)
	}
	if stop := reply.Stop; stop != nil {
		a.stop(&stopped{run.Ending{Status: stop.Status, Error: stop.Reason}})
		return wire.ClaimReply{}, context.Cause(a.ctx)
	}
	a.claimed = time.Now()
	// The gateways may have just come back, or just rotated their key.
	if a.verify(reply.Token) != nil || s.lease.check() != nil {
		s.renewLease(ctx)
	}
	return reply, nil
}

// ask repeats a call to the gateways until it succeeds, fails with a final error, or ctx is done.
func ask[Request, Reply any](ctx context.Context, s *Server, call wire.Call[Request, Reply], request Request, final func(error) bool) (Reply, error) {
	return repeat(ctx, final, func() (Reply, error) {
		return bus.RequestWithin(ctx, callTimeout, s.cfg.Bus, call, s.cfg.Host, request)
	})
}

// refused reports whether a gateway answered with an error, as opposed to not answering.
func refused(err error) bool {
	_, answered := errors.AsType[*bus.RemoteError](err)
	return answered
}

func repeat[Reply any](ctx context.Context, final func(error) bool, try func() (Reply, error)) (Reply, error) {
	for {
		reply, err := try()
		if err == nil || final(err) {
			return reply, err
		}
		if sleep.For(ctx, retryPause) != nil {
			return reply, err
		}
	}
}
