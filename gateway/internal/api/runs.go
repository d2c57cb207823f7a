package api

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"github.com/soukhq/souk/gateway/internal/forensics"
	"github.com/soukhq/souk/gateway/internal/inflight"
	"github.com/soukhq/souk/gateway/internal/openapi"
	"github.com/soukhq/souk/gateway/internal/problem"
	"github.com/soukhq/souk/gateway/internal/public"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/gateway/internal/runs"
	"github.com/soukhq/souk/internal/run"
	souk "github.com/soukhq/souk/sdk/go"
)

// runRoutes read runs, and change those that exist.
type runRoutes struct {
	runFinder
	follower  *runs.Follower
	stopper   *runs.Stopper
	content   records.Contents
	forensics *forensics.Service
	downloads *inflight.Budget
}

func (h runRoutes) routes() []route {
	return []route{
		{"GET /v1/runs", keyRoles, lists(h.listRuns, runFilters...), "listRuns", "List runs, newest first, without results or output"},
		{"GET /v1/runs/:id", keyRoles, gives(h.getRun).with(wait, until, past), "getRun", "Read a run, or wait for its end"},
		{"POST /v1/runs/:id/cancel", invokingOrHigher, gives(h.cancelRun).answering(endedOrNot...), "cancelRun", "Stop a run"},
		{"GET /v1/runs/:id/logs", keyRoles, runFeed(h.runFinder, h.follower.Logs, public.LogEntry), "getLogs", "Follow a run's output, byte for byte"},
		{"GET /v1/runs/:id/timeline", keyRoles, runFeed(h.runFinder, h.follower.Timeline, public.TimelineEntry), "getTimeline", "Follow a run's output, calls and denials, in order"},
		{"GET /v1/runs/:id/audit", keyRoles, gives(h.runAudit), "getAudit", "Read the host's record of a run"},
		{"GET /v1/runs/:id/input", keyRoles, gives(h.runInput), "getInput", "Read what a run was invoked with"},
		{"PUT /v1/runs/:id/share", tenant, gives(h.shareRun), "shareRun", "Let a run's publisher read all of it"},
		{"DELETE /v1/runs/:id/share", tenant, gives(h.unshareRun), "unshareRun", "Stop sharing a run"},
		{"DELETE /v1/runs/:id/content", tenantOrHigher, gives(h.eraseRun), "eraseRun", "Erase all of a finished run but its record"},
		{"GET /v1/runs/:id/artifacts/*name", keyRoles, writes(h.getArtifact, openapi.Media("application/octet-stream")), "getArtifact", "Download a file that a run left"},
	}
}

// cancelWait lets the answer to a cancel show, as a rule, the run's end.
const cancelWait = 3 * time.Second

func (h runRoutes) getRun(c *call) (souk.Run, error) {
	found, err := h.runWith(c, outline)
	if err != nil {
		return souk.Run{}, err
	}
	patience, cancel := c.patience(0)
	defer cancel()
	if c.who.sight(found) == outline {
		if found, err = h.awaitOutline(c.ctx, patience, found); err != nil {
			return souk.Run{}, err
		}
	}
	if c.who.sight(found) < content {
		return public.Outline(found), nil
	}
	run, err := awaitAsAsked(c, patience, h.follower, found)
	if err != nil {
		return souk.Run{}, err
	}
	found.Shared = run.Shared // it may have changed during the wait
	return c.who.showRun(found, public.Whole(run)), nil
}

func (h runRoutes) cancelRun(c *call) (souk.Run, error) {
	found, err := h.visibleRun(c)
	if err != nil {
		return souk.Run{}, err
	}
	stop := h.stopper.Cancel
	if found.Tenant != c.who.Account {
		stop = h.stopper.Overrule
	}
	if err := stop(c.ctx, found.ID); err != nil {
		return souk.Run{}, err
	}
	patience, cancel := context.WithTimeout(c.ctx, cancelWait)
	defer cancel()
	run, err := h.follower.Await(c.ctx, patience, found.ID)
	if err != nil {
		return souk.Run{}, err
	}
	return acceptedUnlessDone(c, public.Whole(run)), nil
}

func (h runRoutes) runAudit(c *call) (souk.Audit, error) {
	run, err := h.runWith(c, outline)
	if err != nil {
		return souk.Audit{}, err
	}
	return h.showRecord(c.ctx, c.who, run)
}

func (h runRoutes) listRuns(c *call, p records.Paging) (souk.Page[souk.Run], error) {
	filter, err := h.readRunFilter(c)
	if err != nil {
		return souk.Page[souk.Run]{}, err
	}
	found, err := h.runs.List(c.ctx, filter, p)
	return publicPage(found, func(run *records.Run) souk.Run { return c.who.showRun(run, public.Run(run)) }), err
}

var runFilters = []openapi.Parameter{
	openapi.Text.Query("listing", "Only this listing's, as publisher/name. A name alone is your own listing if you have it, and otherwise anyone's."),
	ofPublisher, ofTenant, ofUser,
	openapi.Boolean.Query("shared", "If true, only runs that their tenants have shared."),
	openapi.Text.Query("version", "Only runs of this version."),
	openapi.Text.Query("trust", "Only runs with this trust."),
	openapi.Text.Query("host", "Only runs that this host claimed."),
	openapi.Enum[souk.Status]().Query("status", "Only runs with this status."),
	openapi.Enum[souk.Verdict]().Query("verdict", "Only runs with this verdict."),
	openapi.Text.Query("idempotency_key", "Only the run that was invoked with this key."),
	openapi.Text.Query("session", "Only the turns of your own sessions of this name."),
	openapi.Text.Query("root", "Only this run, and all that follow from its calls to other listings."),
	openapi.Texts.Query("metadata", "Only runs that were invoked with this KEY=VALUE. Repeat it to ask for several."),
	openapi.Moment.Query("since", "Only runs accepted at or after this time."),
	openapi.Moment.Query("until", "Only runs accepted before this time."),
}

// readRunFilter selects no run that the caller may not see.
func (h runFinder) readRunFilter(c *call) (f records.RunFilter, err error) {
	f.Publisher, f.Tenant, f.Trust = c.who.resolve(c.Query("publisher")), c.who.resolve(c.Query("tenant")), c.Query("trust")
	f.Status, f.IdempotencyKey = run.Status(c.Query("status")), c.Query("idempotency_key")
	f.Verdict, f.Host, f.Root = run.Verdict(c.Query("verdict")), c.Query("host"), c.Query("root")
	f.Shared, f.Since, f.Until = c.Query("shared") == "true", c.instant("since"), c.instant("until")

	if f.Metadata, err = readMetadata(c.QueryArray("metadata")); err != nil {
		return f, err
	}
	if f.UserID, err = c.user(); err != nil {
		return f, err
	}
	if f.Session = c.Query("session"); f.Session+f.UserID != "" {
		if f.Tenant = cmp.Or(f.Tenant, c.who.Account); f.Tenant != c.who.Account || !c.who.invokes() {
			return f, problem.New(souk.CodeForbidden, "only a session's tenant can list its turns by its name, and only a user's tenant its runs")
		}
	}

	f.Listing, f.ListingVersion, _ = strings.Cut(c.Query("listing"), "@")
	if version := c.Query("version"); version != "" {
		if f.ListingVersion != "" && f.ListingVersion != version {
			return f, invalid("listing and version name different versions")
		}
		f.ListingVersion = version
	}
	if publisher, name, qualified := strings.Cut(f.Listing, "/"); qualified {
		f.Listing = c.who.resolve(publisher) + "/" + name
	} else if f.Listing != "" {
		if err := h.readShortName(c.ctx, c.who, &f); err != nil {
			return f, err
		}
	}
	if err = c.who.confine(&f); err == nil && (f.Tenant != c.who.Account || !c.who.invokes()) {
		err = c.who.countLook(h.looks)
	}
	return f, err
}

func readMetadata(pairs []string) (map[string]string, error) {
	metadata := map[string]string{}
	for _, pair := range pairs {
		key, value, paired := strings.Cut(pair, "=")
		if _, repeated := metadata[key]; repeated || !paired {
			return nil, invalid("metadata must be KEY=VALUE, with each key once")
		}
		metadata[key] = value
	}
	return metadata, runs.CheckMetadata(metadata)
}

// readShortName takes a listing without its publisher for the caller's own if there is one, and otherwise for anyone's of that name.
func (h runFinder) readShortName(ctx context.Context, who caller, f *records.RunFilter) error {
	name := f.Listing
	if f.Listing = cmp.Or(f.Publisher, who.Account) + "/" + name; f.Publisher != "" {
		return nil
	}
	_, err := h.versions.Get(ctx, f.Listing, "")
	if f.Tenant == who.Account || errors.Is(err, records.ErrNotFound) {
		f.Listing, f.Name, err = "", name, nil
	}
	return err
}
