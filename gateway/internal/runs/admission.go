package runs

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/soukhq/souk/gateway/internal/catalog"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/vault"
	"github.com/soukhq/souk/gateway/internal/webhooks"
	"github.com/soukhq/souk/internal/bundle/inputschema"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

const submitTimeout = 30 * time.Second

// Admission decides which requests become runs.
type Admission struct {
	Runs       records.Runs
	Content    records.Contents
	Catalog    *catalog.Catalog
	Webhooks   *webhooks.Sender
	Dispatcher *Dispatcher
	Limits     records.Concurrency
	// Commission is the operator's share of each price, in hundredths of a percent.
	Commission int64

	schemas inputschema.Checker
}

// Submit accepts a run and hands it to a host. A run that is refused leaves no record.
func (a *Admission) Submit(ctx context.Context, request Request) (*records.Run, error) {
	// A caller that hangs up must not leave the run half placed.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), submitTimeout)
	defer cancel()
	if err := request.normalize(); err != nil {
		return nil, err
	}
	if err := a.identify(ctx, &request); err != nil {
		return nil, err
	}
	for {
		run, version, err := a.accept(ctx, request)
		if err == nil {
			trace.SpanFromContext(ctx).SetAttributes(attribute.String("souk.run", run.ID), attribute.String("souk.listing", run.Listing))
			if request.stored != nil {
				request.stored(run.ID)
			}
			return a.Dispatcher.dispatch(ctx, run, version, request.Async)
		}
		// Few requests are retries, so that is asked last. A retry is given its run, whatever would refuse a new one.
		if earlier, err := a.retried(ctx, request); !errors.Is(err, records.ErrNotFound) {
			return earlier, err
		}
		// If the run with the same key was withdrawn since, it is this one's turn.
		if !errors.Is(err, records.ErrExists) && !errors.Is(err, records.ErrSessionMoved) {
			return nil, err
		}
	}
}

// accept stores a request's run as queued.
func (a *Admission) accept(ctx context.Context, request Request) (*records.Run, *records.Version, error) {
	version, settings, err := a.admit(ctx, &request)
	if err != nil {
		return nil, nil, err
	}
	run := a.newRun(request, version, settings)
	placeInTree(run, request, version.Manifest)
	if run.Tick = request.Tick; run.Tick != nil {
		run.Terms.Schedule = run.Tick.Schedule
	}
	if request.Session != "" {
		run.Terms.Turn, run.Given.LeavesVersion = &records.Turn{Name: request.Session}, request.leavesVersion
	}
	limits := a.Limits
	if request.parent != nil { // Its parent may have the last place, so a child is not refused: it waits in the queue.
		limits = records.Concurrency{PerTenant: math.MaxInt32, PerListing: math.MaxInt32}
	}
	err = a.Runs.Add(ctx, run, request.Input, request.IdempotencyKey, limits)
	run.Given = records.Given{} // its caller may wait for hours
	return run, version, err
}

// Vet refuses, before its body is read, a request that no body could make good.
func (a *Admission) Vet(ctx context.Context, request Request) error {
	if request.IdempotencyKey != "" {
		// A retry is given its run, whatever has become of the listing.
		earlier, err := a.Runs.List(ctx, records.RunFilter{Tenant: request.Tenant, IdempotencyKey: request.IdempotencyKey}, records.Paging{Limit: 1})
		if err != nil || len(earlier.Items) > 0 {
			return err
		}
	}
	// What the version needs is not checked: the body may name a user who has it, or a session that keeps to another.
	_, _, err := a.Catalog.Resolve(ctx, request.Tenant, request.Listing, request.Version)
	return err
}

// Check makes Submit's checks of a request, and completes it, but starts nothing.
func (a *Admission) Check(ctx context.Context, request *Request) error {
	err := request.normalize()
	if err == nil {
		err = a.identify(ctx, request)
	}
	if err == nil {
		_, _, err = a.admit(ctx, request)
	}
	return err
}

// retried finds the run of an earlier try of the same request, or returns records.ErrNotFound.
func (a *Admission) retried(ctx context.Context, request Request) (*records.Run, error) {
	if request.IdempotencyKey == "" {
		return nil, records.ErrNotFound
	}
	run, err := a.Runs.Retried(ctx, request.Tenant, request.IdempotencyKey)
	if err != nil {
		return nil, err
	}
	switch same, err := a.Content.SameRequest(ctx, run, request.hash()); {
	case errors.Is(err, records.ErrErased):
		return nil, problem.New(souk.CodeIdempotencyMismatch, "this Idempotency-Key was used for %s, and %v", run.ID, err)
	case err != nil:
		return nil, err
	case !same:
		return nil, problem.New(souk.CodeIdempotencyMismatch, "this Idempotency-Key was used for a different request, which became %s", run.ID)
	}
	run.Metadata, run.User = request.Metadata, request.User
	return run, nil
}

// admit finds the version to run and its settings, and makes every check that needs no host.
func (a *Admission) admit(ctx context.Context, request *Request) (*records.Version, map[string]string, error) {
	version, install, err := a.resolve(ctx, request)
	if err != nil {
		return nil, nil, err
	}
	if len(version.InputSchema) > 0 {
		if err := a.schemas.Check(version.Bundle, version.InputSchema, request.Input); err != nil {
			return nil, nil, problem.New(souk.CodeInvalidInput, "the input does not pass the schema of %s@%s: %v", version.Listing, version.Version, err)
		}
	}
	for _, hook := range []struct{ field, url string }{{"webhook_url", request.WebhookURL}, {"waiting_webhook_url", request.WaitingWebhookURL}} {
		// A schedule's were vetted when it was made. Firings take turns, so one tenant's slow name server would delay them all.
		if hook.url == "" || request.Tick != nil {
			continue
		}
		if err := a.Webhooks.Vet(ctx, hook.url); err != nil {
			return nil, nil, problem.New(souk.CodeInvalidRequest, "%s: %v", hook.field, err)
		}
	}
	settings, err := a.Catalog.Provide(ctx, vault.Owner{Account: request.Tenant, User: request.UserID}, version, install)
	return version, settings, err
}

// newRun fixes the run's price and terms as they stand now.
func (a *Admission) newRun(request Request, version *records.Version, settings map[string]string) *records.Run {
	manifest := version.Manifest
	limit := time.Duration(manifest.Limits.Timeout)
	timeout := min(cmp.Or(request.Timeout, limit), limit)
	return &records.Run{
		Metadata: request.Metadata, User: request.User, UserID: request.UserID,
		Identity: run.Identity{Listing: version.Listing, Version: version.Version, Publisher: version.Publisher, Tenant: request.Tenant},
		Snapshot: version.Snapshot,
		Given:    records.Given{Files: request.Files, Vouch: request.Vouch, Settings: settings, WebhookURL: request.WebhookURL, WaitingWebhookURL: request.WaitingWebhookURL, RequestHash: request.hash()},
		Price:    manifest.Price, Commission: manifest.Price * souk.Micros(a.Commission) / 10_000,
		Terms: records.Terms{
			Scopes: manifest.Scopes, PublisherSecrets: manifest.PublisherSecrets, Connections: manifest.Connections,
			Timeout: timeout, Hurried: timeout < limit, Wait: time.Duration(manifest.Limits.Wait),
		},
	}
}
