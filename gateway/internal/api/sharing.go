package api

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/throttle"
	souk "github.com/soukhq/souk/sdk/go"
)

// sight is how much of a run a caller may have. Each level includes those before it.
type sight int

const (
	unseen sight = iota
	// outline is a publisher's: see outline.go.
	outline
	// content is a publisher's once the tenant has shared the run: all that it holds, to read.
	content
	// control is its tenant's and the operator's.
	control
)

// sight goes by the key's roles as well as its account: the key that deploys an account's listings does not read its runs.
func (who caller) sight(run *records.Run) sight {
	switch {
	case who.has(souk.RoleOperator), run.Tenant == who.Account && who.invokes():
		return control
	case run.Publisher != who.Account || !who.has(souk.RolePublisher):
		return unseen
	case run.Shared:
		return content
	case run.Parent() != "" && run.Tenant != run.Publisher: // A parent could spell out anything in its children's outlines.
		return unseen
	}
	return outline
}

// runFinder finds the runs that a caller may see.
type runFinder struct {
	runs        records.Runs
	transcripts records.Transcripts
	versions    records.Versions
	looks       *throttle.Limiter
}

// runWith finds the run in the path. One that the caller cannot see at all is answered like one that does not exist.
func (h runFinder) runWith(c *call, needed sight) (*records.Run, error) {
	run, err := h.runs.Get(c.ctx, c.Param("id"))
	if err != nil && !errors.Is(err, records.ErrNotFound) {
		return nil, err
	}
	switch who := c.who; {
	case err != nil, who.sight(run) == unseen:
		return nil, problem.New(souk.CodeNotFound, "there is no run %s", c.Param("id"))
	case needed == outline && who.sight(run) == outline:
		return run, who.countLook(h.looks)
	case who.sight(run) >= needed:
		return run, nil
	case needed == content:
		return nil, problem.Advise(problem.New(souk.CodeConsentRequired, "its tenant has not shared %s", run.ID), "they can with `souk share %s`", run.ID)
	}
	return nil, problem.New(souk.CodeForbidden, "only its tenant or an operator can do this with %s", run.ID)
}

// visibleRun is for a run's tenant and the operator.
func (h runFinder) visibleRun(c *call) (*records.Run, error) { return h.runWith(c, control) }

// readableRun is also for the publisher of a run that is shared.
func (h runFinder) readableRun(c *call) (*records.Run, error) { return h.runWith(c, content) }

// runFeed asks again after the wait, during which the tenant may have stopped sharing.
func runFeed[E, T any](finder runFinder, read func(ctx, patience context.Context, id string, after int64) (souk.Feed[E], error), show func(E) T) handler {
	return follows(func(c *call, patience context.Context, after int64) (souk.Feed[T], error) {
		run, err := finder.readableRun(c)
		if err != nil {
			return souk.Feed[T]{}, err
		}
		feed, err := read(c.ctx, patience, run.ID, after)
		if err == nil && c.who.sight(run) != control {
			_, err = finder.readableRun(c)
		}
		return souk.Feed[T]{Items: records.Each(feed.Items, show), Done: feed.Done}, err
	})
}

// confine narrows a filter to the runs that the caller may see. A publisher
// who is a tenant too sees other tenants' runs by asking for their own listings.
func (who caller) confine(f *records.RunFilter) error {
	operator, publishes := who.has(souk.RoleOperator), who.has(souk.RolePublisher)
	asPublisher := publishes && (!who.invokes() || f.Publisher == who.Account || strings.HasPrefix(f.Listing, who.Account+"/"))
	byOwnKey := f.IdempotencyKey != "" || len(f.Metadata) > 0
	switch {
	case byOwnKey && (operator || who.invokes()):
		// These keys are each tenant's own, even for an operator.
		f.Tenant = cmp.Or(f.Tenant, who.Account)
	case byOwnKey:
		return problem.New(souk.CodeForbidden, "only a tenant can find a run by its idempotency key or its metadata")
	case operator:
	case asPublisher:
		if f.Publisher = cmp.Or(f.Publisher, who.Account); f.Publisher != who.Account {
			return problem.New(souk.CodeForbidden, "only an operator can list the runs of another publisher's listings")
		}
		f.HideChildren = true
		// An outline has its verdict only once the run has ended. And an agent chooses when it leaves its host, by waiting.
		f.Finished = (f.Verdict != "" || f.Host != "") && (f.Tenant != who.Account || !who.invokes())
		return nil
	default:
		f.Tenant = cmp.Or(f.Tenant, who.Account)
	}
	if !who.sees(f.Tenant) {
		return problem.New(souk.CodeForbidden, "only an operator can list another tenant's runs")
	}
	return nil
}

func (h runRoutes) shareRun(c *call) (souk.Run, error)   { return h.setShared(c, true) }
func (h runRoutes) unshareRun(c *call) (souk.Run, error) { return h.setShared(c, false) }

func (h runRoutes) setShared(c *call, shared bool) (souk.Run, error) {
	run, err := h.visibleRun(c)
	if err != nil {
		return souk.Run{}, err
	}
	if run.Tenant != c.who.Account {
		return souk.Run{}, problem.New(souk.CodeForbidden, "only its tenant, %s, can say whether %s is shared", run.Tenant, run.ID)
	}
	if err := h.runs.Share(c.ctx, c.who.actor(), run.ID, shared); err != nil {
		return souk.Run{}, err
	}
	run.Shared = shared
	run, err = h.content.Explained(c.ctx, run)
	return public.Run(run), err
}

func (h runRoutes) runInput(c *call) (souk.RunInput, error) {
	run, err := h.readableRun(c)
	if err != nil {
		return souk.RunInput{}, err
	}
	input, err := h.follower.Input(c.ctx, run)
	return souk.RunInput{Input: input}, orNotFound(err, "the input of %s has been erased", run.ID)
}
