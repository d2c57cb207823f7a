package invoker

import (
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/internal/plumbing/sleep"
	"github.com/soukhq/souk/internal/reach/broker"
	"github.com/soukhq/souk/internal/reach/egress"
	"github.com/soukhq/souk/internal/reach/hostname"
	"github.com/soukhq/souk/internal/wire"
)

// recordsPatience lets a tool call ride out the loss of the gateway that was asked.
const recordsPatience = 15 * time.Second

// A link is all that a run can reach outside its VM: the broker and its declared hosts.
type link struct {
	recorder *recorder
	broker   *broker.Session
	egress   *egress.Session
	// close cuts every connection, and returns what went over them in all of the run's attempts. It may be repeated.
	close func() egress.Totals
}

// connect arms the run's network, which until now refuses everything. It goes on from what was carried, if anything.
func (e *execution) connect(from carried) error {
	a, granted := e.attempt, e.granted
	l := &link{recorder: newRecorder(a.journal, granted.RecordingKey, a.server.metrics)}
	l.recorder.policy, l.recorder.stop = granted.Denials, a.stop
	l.recorder.resume(from.Recording, from.Traffic.Denials)
	terms := a.terms(l.recorder)
	terms.CacheKey, terms.Fund, terms.Wait = granted.CacheKey, a.fund, a.wait
	terms.Policy.Oversight, terms.Policy.Listing, terms.Policy.Input = granted.Oversight, a.offer.Listing, a.input
	terms.CloseHosts, terms.ForUser = a.cutRelays, granted.ForUser
	if tree := granted.Tree; tree != nil {
		if terms.Share, terms.Policy.Callers = a.share, tree.Callers; len(tree.Callers) > 0 {
			terms.Policy.Input = tree.Input // A child's own is its parent's words.
		}
	}
	l.broker = a.server.cfg.Broker.Resume(terms, from.Broker)
	policy, err := a.egressPolicy(l.broker)
	if err == nil {
		policy.OnDenial, policy.Harmless = l.recorder.egressDenied, granted.Denials.HarmlessHost
		l.egress, err = a.fork.Network().Resume(policy, from.Open, from.Traffic)
	}
	if err != nil {
		l.broker.Close()
		return err
	}
	a.egress.Store(l.egress)
	l.close = sync.OnceValue(func() egress.Totals {
		traffic := l.egress.Close()
		l.broker.Close()
		for _, denial := range traffic.Denials {
			l.recorder.egressDenied(denial)
		}
		a.server.metrics.denials.Add(float64(traffic.Denied - from.Traffic.Denied))
		return traffic
	})
	e.link = l
	return nil
}

func (a *attempt) cutRelays() {
	if session := a.egress.Load(); session != nil {
		session.CutRelays()
	}
}

func (a *attempt) terms(recorder broker.Recorder) broker.Run {
	manifest := a.offer.Manifest
	terms := broker.Run{
		ID:              a.offer.ID,
		Tenant:          a.offer.Tenant,
		Scopes:          manifest.Scopes,
		PublisherScopes: manifest.PublisherSecrets,
		Listing:         a.offer.Listing,
		Connections:     manifest.Connections,
		ToolCalls:       manifest.Limits.ToolCalls,
		ModelTokens:     manifest.Limits.ModelTokens,
		Credential:      a.credential,
		Gate:            a.gate,
		Recorder:        recorder,
	}
	if manifest.RunToken {
		terms.Verify = a.verify
	}
	return terms
}

func (a *attempt) egressPolicy(session *broker.Session) (egress.Policy, error) {
	manifest := a.offer.Manifest
	allow, err := hostname.ParseRules(manifest.Egress.Allow)
	if err != nil {
		return egress.Policy{}, fmt.Errorf("egress.allow: %w", err)
	}
	return egress.Policy{
		Allow:          allow,
		Guard:          a.server.cfg.Guard,
		MaxConnections: manifest.Limits.EgressConnections,
		MaxBytes:       int64(manifest.Limits.EgressBytes),
		Broker:         session,
		Intercept:      session,
		MayReach:       session.MayReach,
		Gate:           a.gate,
	}, nil
}

// account closes the link, and adds to finish what went over it.
func (l *link) account(finish *wire.Finish) {
	traffic := l.close()
	calls := l.broker.Close()
	finish.Traffic, finish.Suspicious = traffic.Hosts, finish.Suspicious || traffic.Unseen > 0
	finish.Usage.EgressBytes, finish.Usage.EgressDenials = traffic.Bytes, traffic.Denied
	finish.Usage.ToolCalls, finish.Usage.ModelTokens = int64(calls.ToolCalls), calls.ModelTokens
	finish.Paid = l.broker.Paid()
	finish.Notes = append(finish.Notes, l.recorder.notes()...)
}

// gate returns an error once the run may no longer act.
func (a *attempt) gate() error {
	if err := context.Cause(a.ctx); err != nil {
		return err
	}
	if a.over.Load() {
		return errTurnOver
	}
	return a.server.lease.check()
}

func (a *attempt) verify(token string) error {
	_, err := a.server.lease.tokens.Verify(token, a.offer.ID, time.Since(a.claimed))
	// A wait may outlast both the token and the key that signed it, and the guest cannot be given another.
	if err != nil && a.waits.ever() && subtle.ConstantTimeCompare([]byte(token), []byte(a.token)) == 1 {
		return nil
	}
	return err
}

func (a *attempt) credential(ctx context.Context, scope string) (string, error) {
	credential, err := askRecords(ctx, a, wire.Credentials, wire.CredentialRequest{Run: a.offer.ID, Epoch: a.offer.Epoch, Scope: scope},
		func(c wire.Credential) bool { return c.Retry })
	if err == nil && !credential.Found {
		err = broker.ErrNoCredential
	}
	return credential.Value, err
}

func (a *attempt) fund(ctx context.Context, funding wire.Funding) (wire.FundingReply, error) {
	funding.Epoch = a.offer.Epoch
	return askRecords(ctx, a, wire.Fundings, funding, func(reply wire.FundingReply) bool { return reply.Retry })
}

func (a *attempt) share(ctx context.Context, share wire.Share) (wire.ShareReply, error) {
	share.Epoch, share.Seq = a.offer.Epoch, a.shares.Add(1)
	return askRecords(ctx, a, wire.Shares, share, func(reply wire.ShareReply) bool { return reply.Retry })
}

// askRecords repeats a call, for a while, until a gateway that can reach the database answers.
func askRecords[Request, Reply any](ctx context.Context, a *attempt, call wire.Call[Request, Reply], request Request, retry func(Reply) bool) (Reply, error) {
	ctx, cancel := context.WithTimeout(trace.ContextWithSpan(ctx, trace.SpanFromContext(a.ctx)), recordsPatience)
	defer cancel()
	for {
		reply, err := ask(ctx, a.server, call, request, refused)
		if err != nil || !retry(reply) {
			return reply, err
		}
		if sleep.For(ctx, retryPause) != nil {
			return reply, errors.New("no gateway can reach the database")
		}
	}
}
