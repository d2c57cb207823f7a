package records

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

var fairSuite = map[string]func(*testing.T, string){
	"a listing's limit": testListingShare, "build turns": testBuildTurns, "build race": testBuildersRace, "latest build": testLatestBuild,
	"disabling": testDisabling, "last operator": testLastOperator, "failed builds' logs": testFailedBuildsLogs,
	"lifting a purged version": testLiftingAPurgedVersion,
}

func addAccounts(t *testing.T, s *Store, names ...string) {
	for _, name := range names {
		must(s.Accounts.Create(t.Context(), Policy, name, []souk.Role{souk.RoleOperator, souk.RolePublisher, souk.RoleTenant}))
	}
}

func queueBuild(t *testing.T, s *Store, listing string) (*Build, error) {
	publisher, _, _ := strings.Cut(listing, "/")
	return s.Builds.Add(t.Context(), wire.BuildJob{Publisher: publisher, Listing: listing, Version: "1.0.0"}, nil, nil, 100)
}

func testListingShare(t *testing.T, source string) {
	s, limits := open(t, source), Concurrency{PerTenant: 100, PerListing: 5}
	add := func(s *Store, tenant, listing string) error { return addRun(t, s, newRun(tenant, listing), limits) }
	for range 3 {
		check(add(s, "caller", "acme/other"))
	}
	equal(t, "a flooder's runs", race(t, source, func(s *Store, _ int) error { return add(s, "flooder", "acme/echo") }), 4)
	equal(t, "another tenant's", add(s, "caller", "acme/echo"), nil)
	equal(t, "one too many", fmt.Sprint(add(s, "third", "acme/echo")), "the listing acme/echo is at its limit of 5 runs queued or running")
}

func testBuildTurns(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "a", "b")
	for _, listing := range []string{"a/1", "a/2", "a/3", "b/1", "b/2"} {
		must(queueBuild(t, s, listing))
	}
	var order []string
	for range 5 {
		job := must(s.Builds.Queue().Serve(ctx, wire.BuilderBeat{Name: "one", Parallel: 1}, time.Hour, true)).Start[0].Job
		must(s.Builds.Finish(ctx, job.Build, wire.BuildResult{Error: "failed"}, ReviewWider))
		order = append(order, job.Listing)
	}
	equal(t, "the turns at a single place", fmt.Sprint(order), "[a/1 b/1 a/2 b/2 a/3]")
}

func testFailedBuildsLogs(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "a", "other")
	fail := func(listing string) string {
		id := must(queueBuild(t, s, listing)).Job.Build
		must(s.Builds.AddProgress(ctx, id, wire.BuildProgress{Text: "a line"}))
		must(s.Builds.Finish(ctx, id, wire.BuildResult{Error: "failed"}, ReviewWider))
		return id
	}
	builds := []string{fail("other/1")}
	for range keptFailures + 2 {
		builds = append(builds, fail("a/1"))
	}
	for i, lines := range []int{1, 0, 1} {
		events, _, err := s.Builds.Events(ctx, builds[i], 0)
		equal(t, fmt.Sprint("the lines of build ", i), len(must(events, err)), lines)
	}
}

// A tenant who left a revoked version must not be put back on it.
func testLiftingAPurgedVersion(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "acme")
	publishVersion(t, s, "acme/a", "1.0.0")
	lower := must(s.Versions.Decide(ctx, operator, "acme/a", "1.0.0", souk.ReviewApproved, ""))
	higher := publishVersion(t, s, "acme/a", "2.0.0")
	revocation := &souk.Revocation{Publisher: "acme", Listing: "acme/a", Version: "2.0.0"}
	must(s.Revocations.Revoke(ctx, operator, revocation))
	install := &Install{Tenant: "acme", Listing: "acme/a"}
	install.Agree(lower)
	check(s.Bundles.Purge(ctx, operator, higher))
	must(s.Revocations.Lift(ctx, operator, revocation.ID, ""))
	equal(t, "what the tenant follows", must(s.Versions.Followed(ctx, install)).Version, "1.0.0")
}

func testBuildersRace(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "a")
	must(queueBuild(t, s, "a/1"))
	must(queueBuild(t, s, "a/2"))
	equal(t, "builders that were given a build", race(t, source, func(s *Store, i int) error {
		orders, err := s.Builds.Queue().Serve(ctx, wire.BuilderBeat{Name: fmt.Sprint(i), Parallel: 1}, time.Hour, true)
		if err == nil && len(orders.Start) == 0 {
			return ErrNotFound
		}
		return err
	}), 2)
	waiting := must(queueBuild(t, s, "a/3"))
	waiting.Place = 1
	race(t, source, func(s *Store, _ int) error { _, err := s.Builds.Queue().LogPlace(ctx, waiting); return err })
	equal(t, "notices of its place", must(s.Builds.Get(ctx, waiting.Job.Build)).lastSeq, 1)
}

func testLatestBuild(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "a")
	first := must(queueBuild(t, s, "a/1"))
	check(s.Builds.Queue().Cancel(ctx, Policy, first))
	// As if a gateway whose clock is an hour ahead had queued it.
	must(s.writer.ExecContext(ctx, `UPDATE builds SET id = $1`, idAt("build", time.Now().Add(time.Hour))))
	second := must(queueBuild(t, s, "a/1"))
	equal(t, "the latest", must(s.Builds.Latest(ctx, "a/1", "1.0.0", wire.BuildKey(nil))).Job.Build, second.Job.Build)
}

func testDisabling(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	addAccounts(t, s, "acme")
	live, owed := queued(t, s, ""), queued(t, s, "")
	_, _, err := s.Runs.Cancel(ctx, owed, "")
	check(err)
	_, _, err = s.Runs.Claim(ctx, "host", wire.Claim{Run: live}, &Sealed{SealedName: RecordingKeyName(live), Data: []byte("key")})
	check(err)
	race(t, source, func(s *Store, i int) (err error) {
		switch {
		case i == 6:
			_, err = s.Accounts.Disable(ctx, Policy, "acme", "")
		case i%3 == 0:
			_, err = queueBuild(t, s, fmt.Sprint("acme/", i))
		default:
			err = addRun(t, s, newRun("acme", "other/echo"), roomy)
		}
		if _, revoked := errors.AsType[*RevokedError](err); revoked || errors.Is(err, ErrKeyEnded) {
			return nil
		}
		return err
	})
	equal(t, "a run after it", addRun(t, s, newRun("acme", "other/echo"), roomy), ErrKeyEnded)
	equal(t, "queued runs", len(must(s.Runs.Queued(ctx, time.Now().Add(time.Hour), "", 9))), 0)
	equal(t, "builds", len(must(s.Builds.Queue().List(ctx))), 0)
	equal(t, "the live run is to be stopped", must(s.Runs.Get(ctx, live)).Cancelling, true)
	equal(t, "runs lost", len(must(s.Runs.Lose(ctx, -time.Hour))), 1)
	equal(t, "webhooks", len(must(s.Webhooks.Due(ctx, nil, 99))), 0)
	must(s.Accounts.Enable(ctx, Policy, "acme"))
	must(queueBuild(t, s, "acme/1"))
}

func testLastOperator(t *testing.T, source string) {
	s, ctx, names := open(t, source), t.Context(), []string{"a", "b"}
	addAccounts(t, s, names...)
	var keys []*souk.Key
	for _, name := range names {
		keys = append(keys, must(s.Keys.Create(ctx, Policy, name, "", []souk.Role{souk.RoleOperator})))
	}
	race(t, source, func(s *Store, i int) error {
		if _, err := s.Accounts.Disable(ctx, Actor{names[i%2], keys[i%2].ID}, names[1-i%2], ""); !errors.Is(err, ErrKeyEnded) {
			return err
		}
		return nil
	})
	_, first := s.Keys.Live(ctx, keys[0].ID)
	_, second := s.Keys.Live(ctx, keys[1].ID)
	equal(t, "just one of two operators who disable each other is left", (first == nil) != (second == nil), true)
}

func addRun(t *testing.T, s *Store, run *Run, limits Concurrency) error {
	return s.Runs.Add(t.Context(), run, []byte(`{}`), "", limits)
}
