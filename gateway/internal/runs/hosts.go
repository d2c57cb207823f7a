package runs

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/metrics"
	"github.com/soukhq/souk/gateway/internal/placement"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/internal/reach/runtoken"
	"github.com/soukhq/souk/internal/reach/verdict"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
)

// Hosts answers the invokers. The bus vouches for each one's host name.
type Hosts struct {
	Policies records.Policies
	Trees    records.Trees
	Runs     records.Runs
	Sessions records.Sessions
	Waits    records.Waits
	Resumer  *Resumer
	Funds    records.Funds
	Fields   records.Fields
	Fleet    *placement.Fleet
	Brokers  *catalog.Brokers
	Backlog  *Backlog
	Vault    *vault.Vault
	Signer   *vault.Signer
	News     *News
	Metrics  *metrics.Metrics
	Log      *slog.Logger

	// Lease is how long an invoker may act for its runs after a heartbeat.
	Lease time.Duration
	// Denials and KeepMachines go to the host with each run.
	Denials      verdict.Policy
	KeepMachines bool
	// CacheSecret is what each tenant's key for model providers' caches is made from.
	CacheSecret []byte

	renewals renewals
}

// Claim gives a queued run to the first host that asks, with its token and its recording key.
func (h *Hosts) Claim(ctx context.Context, host string, claim wire.Claim) (wire.ClaimReply, error) {
	ctx, span := startCall(ctx, "claim", host, claim.Run)
	defer span.End()
	key, err := h.Signer.Key(ctx)
	if err != nil {
		return wire.ClaimReply{}, err
	}
	recordingKey := []byte(wire.NewRecordingKey())
	offered := h.Vault.Seal(records.RecordingKeyName(claim.Run), recordingKey)
	r, sealed, err := h.Runs.Claim(ctx, host, claim, offered)
	if errors.Is(err, records.ErrNotYours) {
		return wire.ClaimReply{Reason: err.Error()}, nil
	}
	if err != nil {
		return wire.ClaimReply{}, err
	}
	if r.Revocation != "" {
		return wire.ClaimReply{Granted: true, Stop: &wire.Cancel{Run: r.ID, Epoch: r.Epoch, Status: run.Revoked, Reason: revokedReason}}, nil
	}
	if !bytes.Equal(sealed.Data, offered.Data) {
		if recordingKey, err = h.Vault.Open(sealed); err != nil {
			return wire.ClaimReply{}, err
		}
	}
	token, err := runtoken.Mint(key, runtoken.Claims{Identity: r.Identity, Scopes: r.Terms.Scopes}, time.Now().Add(r.Terms.Timeout+wire.TokenSlack))
	if err != nil {
		return wire.ClaimReply{}, err
	}
	reply := wire.ClaimReply{Granted: true, Token: token, RecordingKey: recordingKey, Denials: h.Denials, KeepMachine: h.KeepMachines, CacheKey: h.cacheKey(r)}
	reply.ForUser = r.UserID != ""
	if r.Terms.Turn == nil {
		reply.MachineKey, err = wire.RecordingKey(recordingKey).MachineKey()
	} else if reply.MachineKey, err = h.Sessions.Key(ctx, r); errors.Is(err, records.ErrNotFound) {
		return wire.ClaimReply{Granted: true, Stop: &wire.Cancel{Run: r.ID, Status: run.Cancelled, Reason: records.SessionDeleted}}, nil
	}
	if err != nil {
		return wire.ClaimReply{}, err
	}
	if r.InTree() {
		reply.Tree, reply.Oversight, err = h.Trees.Place(ctx, r)
	} else if len(r.Terms.Scopes) > 0 || r.Terms.Turn != nil { // An earlier version's turn may have read private data.
		reply.Oversight, err = h.Policies.ForRun(ctx, r)
	}
	if err != nil {
		return wire.ClaimReply{}, err
	}
	if r.Outcome.Suspension != nil {
		reply.Resumed, err = h.Waits.Resumption(ctx, r)
	} else {
		h.Metrics.QueueWait.Observe(r.StartedAt.Sub(r.CreatedAt).Seconds())
	}
	return reply, err
}

// Events stores a batch of a run's events.
func (h *Hosts) Events(ctx context.Context, host string, batch wire.EventBatch) (wire.EventsAck, error) {
	ctx, span := startCall(ctx, "store events", host, batch.Run)
	defer span.End()
	r, ended, err := h.Runs.AddEvents(ctx, host, batch)
	switch {
	case errors.Is(err, records.ErrNotYours):
		return wire.EventsAck{Rejected: "this host has not claimed the run"}, nil
	case err != nil:
		return wire.EventsAck{}, err
	case ended:
		h.News.ended(ctx, r)
	case r.Status.Stored() && r.Epoch == batch.Epoch+1:
		h.News.Hub.Announce(ctx, r.ID, false)
		h.Resumer.suspended(ctx, r)
	default:
		h.News.Hub.Announce(ctx, r.ID, false)
	}
	return wire.EventsAck{}, nil
}

// Credential hands out a tenant's or a publisher's secret: only to the host of a live run, and only within the run's scopes.
func (h *Hosts) Credential(ctx context.Context, host string, request wire.CredentialRequest) (wire.Credential, error) {
	ctx, span := startCall(ctx, "credential", host, request.Run)
	defer span.End()
	r, err := h.Runs.Get(ctx, request.Run)
	if err != nil && !errors.Is(err, records.ErrNotFound) {
		h.Log.Warn("cannot check a request for a credential", "run", request.Run, "error", err)
		return wire.Credential{Retry: true}, nil
	}
	if err != nil || !r.Live(host, request.Epoch) || r.Cancelling || !slices.Contains(r.Terms.Scopes, request.Scope) && ownConnection(r, request.Scope) == nil {
		h.Log.Warn("refused a credential", "host", host, "run", request.Run, "scope", request.Scope)
		return wire.Credential{}, fmt.Errorf("%s has no live run %q with the scope %q", host, request.Run, request.Scope)
	}
	value, err := h.Vault.Draw(ctx, vault.Owner{Account: r.Tenant, User: r.UserID}, request.Scope, func(owner string) (string, error) {
		if own := ownConnection(r, request.Scope); own != nil {
			return h.Vault.Key(ctx, owner, r.Publisher, request.Scope, *own)
		}
		if slices.Contains(r.Terms.PublisherSecrets, request.Scope) {
			return h.Vault.Credential(ctx, vault.PublisherShelf, r.Publisher, request.Scope)
		}
		return h.Vault.Credential(ctx, vault.TenantShelf, owner, request.Scope)
	})
	if errors.Is(err, records.ErrNotFound) {
		return wire.Credential{}, nil
	}
	return wire.Credential{Found: true, Value: value}, err
}

// ownConnection returns the connection of a run's listing whose key has this name, or nil.
func ownConnection(r *records.Run, keyName string) *manifests.Connection {
	listing, name, _ := manifests.ParseKeyName(keyName)
	if c, declared := r.Terms.Connections[name]; declared && listing == r.Listing {
		return &c
	}
	return nil
}

func startCall(ctx context.Context, name, host, id string) (context.Context, trace.Span) {
	return tracer.Start(ctx, name, trace.WithSpanKind(trace.SpanKindServer),
		trace.WithAttributes(attribute.String("souk.host", host), attribute.String("souk.run", id)))
}

// Fund holds and settles what a live run's calls cost under the operator's model keys.
func (h *Hosts) Fund(ctx context.Context, host string, funding wire.Funding) (wire.FundingReply, error) {
	ctx, span := startCall(ctx, "fund", host, funding.Run)
	defer span.End()
	reply, err := h.Funds.Fund(ctx, host, funding)
	if err != nil && !errors.Is(err, records.ErrNotYours) {
		h.Log.Warn("cannot fund a model call", "run", funding.Run, "error", err)
		return wire.FundingReply{Retry: true}, nil
	}
	return reply, err
}

// cacheKey is the same for all of a tenant's own runs of a listing, or all of one user's, on any host, and for no others.
func (h *Hosts) cacheKey(run *records.Run) []byte {
	mac := hmac.New(sha256.New, h.CacheSecret)
	mac.Write([]byte(cmp.Or(run.UserID, run.Tenant) + " " + run.Listing))
	return mac.Sum(nil)
}
