package records

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

var operator = Actor{Account: "root", Key: "key_1"}

var ledgerSuite = map[string]func(*testing.T, string){
	"revocation scopes": testRevocationScopes, "revocation race": testRevocationRace, "revoked runs": testRevokedRunsEndAsRevoked,
	"spending caps": testSpendingCaps, "lost usage": testUsageOfALostRun, "reaches": testReaches,
	"funding race": testFundingRace, "funding rules": testFundingRules, "model charges": testModelsAreChargedHoweverARunEnds,
}

func versionRun(listing, version string) *Run {
	publisher, _, _ := strings.Cut(listing, "/")
	return &Run{Identity: run.Identity{Tenant: "acme", Publisher: publisher, Listing: listing, Version: version}}
}

func testRevocationScopes(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	versions := [][2]string{{"pub/a", "1"}, {"pub/a", "2"}, {"pub/ab", "1"}, {"pub2/a", "1"}}
	for refused, r := range []souk.Revocation{1: {Listing: "pub/a", Version: "1"}, 2: {Listing: "pub/a"}, 3: {}} {
		if refused == 0 {
			continue
		}
		r.Publisher = "pub"
		must(s.Revocations.Revoke(ctx, operator, &r))
		for i, v := range versions {
			_, revoked := errors.AsType[*RevokedError](s.Runs.Add(ctx, versionRun(v[0], v[1]), []byte(`{}`), "", roomy))
			equal(t, fmt.Sprint(r.Target(), " refuses ", v), revoked, i < refused)
		}
		equal(t, "lifted by", must(s.Revocations.Lift(ctx, operator, r.ID, "mended")).LiftedBy, "root")
		equal(t, "lifted again", must(s.Revocations.Lift(ctx, Policy, r.ID, "")).LiftReason, "mended")
	}
	check(s.Runs.Add(ctx, versionRun("pub/a", "1"), []byte(`{}`), "", roomy))
	equal(t, "actions", count(t, s, "actions"), 6)
}

// Every run that races with a revocation is either refused or caught, and none that it caught in the queue can be claimed.
func testRevocationRace(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	for round := range 5 {
		publisher := fmt.Sprint("pub", round)
		var caught []Caught
		claimed := make([][]string, 12)
		race(t, source, func(s *Store, i int) (err error) {
			if i == 6 {
				caught, err = s.Revocations.Revoke(ctx, operator, &souk.Revocation{Publisher: publisher, Reason: "bad"})
				return err
			}
			run := versionRun(fmt.Sprint(publisher, "/l", i), "1")
			run.Tenant = fmt.Sprint("tenant", i)
			if err = s.Runs.Add(ctx, run, []byte(`{}`), "", roomy); err != nil {
				if _, revoked := errors.AsType[*RevokedError](err); revoked {
					return nil
				}
				return err
			}
			if _, err = claim(t, s, "host", run.ID, "key"); err == nil {
				claimed[i] = []string{run.ID}
			}
			return err
		})
		equal(t, "runs that got past", count(t, s, "runs WHERE revocation = ''"), 0)
		for _, id := range slices.Concat(claimed...) {
			equal(t, "the host of a claimed run is told", slices.Contains(caught, Caught{id, "host"}), true)
		}
		must(s.Runs.EndRevoked(ctx))
		equal(t, "runs still queued", count(t, s, "runs WHERE status = 'queued'"), 0)
	}
}

func testRevokedRunsEndAsRevoked(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	ids := make([]string, 3)
	for i := range ids {
		run := versionRun("pub/a", "1")
		run.Price = 5
		check(s.Runs.Add(ctx, run, []byte(`{}`), "", roomy))
		ids[i] = run.ID
	}
	finishing, silent, waiting := ids[0], ids[1], ids[2]
	must(claim(t, s, "host", finishing, "key"))
	must(claim(t, s, "host", silent, "key"))
	r := souk.Revocation{Publisher: "pub", Reason: "bad"}
	must(s.Revocations.Revoke(ctx, operator, &r))
	must(s.Revocations.Lift(ctx, operator, r.ID, "")) // which brings no run back

	_, err := claim(t, s, "host", waiting, "key")
	equal(t, "a claim", err, ErrNotYours)
	equal(t, "a heartbeat is told", must(s.Runs.See(ctx, "host", wire.Heartbeat{Runs: []string{silent}}, time.Hour))[0].Revoked, true)
	send(t, s, finishing, wire.Event{Seq: 1, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(`1`)}}})
	must(s.Runs.Lose(ctx, -time.Hour))
	must(s.Runs.EndRevoked(ctx))
	for _, id := range ids {
		stored := must(s.Runs.Get(ctx, id))
		run := must(s.Transcripts.WithOutput(ctx, stored))
		equal(t, "the end", fmt.Sprintln(run.Status, run.Outcome.Error, len(run.Result), run.Charge().Amount, stored.Incomplete()),
			fmt.Sprintln("revoked the publisher pub was revoked by the operator: bad 0 0.00", id == silent))
	}
}

func testSpendingCaps(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	check(s.Billing.SetCap(ctx, "acme", new(souk.Micros(35))))
	buy := func(s *Store, i int) error {
		run := versionRun(fmt.Sprint("pub/l", i), "1")
		run.Price, run.Commission = 10, 3
		err := s.Runs.Add(ctx, run, []byte(`{}`), "", roomy)
		if _, capped := errors.AsType[*CapError](err); capped {
			return ErrChanged
		}
		return err
	}
	equal(t, "runs within the cap", race(t, source, buy), 3)
	for i, status := range []run.Status{run.Succeeded, run.Failed} {
		id := must(s.Runs.List(ctx, RunFilter{}, Paging{Limit: 3})).Items[i].ID
		must(claim(t, s, "host", id, "key"))
		send(t, s, id, wire.Event{Seq: 1, Finish: &wire.Finish{Ending: run.Ending{Status: status}}})
	}
	spent := must(s.Billing.Spending(ctx, "acme"))
	equal(t, "cap, charged and reserved", [3]souk.Micros{*spent.Cap, spent.Charged, spent.Reserved}, [3]souk.Micros{35, 10, 10})
	equal(t, "runs in the room that a failure left", race(t, source, buy), 1)
	check(s.Billing.SetCap(ctx, "acme", new(souk.Micros(0))))
	check(s.Runs.Add(ctx, versionRun("pub/free", "1"), []byte(`{}`), "", roomy))
	check(s.Billing.SetCap(ctx, "acme", nil))
	check(buy(s, 0))
}

func testUsageOfALostRun(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	total := func() souk.Totals {
		return must(s.Billing.Statement(ctx, souk.StatementFilter{By: []string{souk.ByDay, souk.ByTenant}}, 9)).Total
	}
	id := running(t, s)
	send(t, s, id, wire.Event{Seq: 1, Call: &wire.ToolCall{Call: run.Call{Decision: run.Allow}}})
	equal(t, "while it runs", total(), souk.Totals{})
	must(s.Runs.Lose(ctx, -time.Hour))
	equal(t, "once it is lost", total(), souk.Totals{Runs: 1, ToolCalls: 1})
	for range 2 {
		send(t, s, id, wire.Event{Seq: 2, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded}, Usage: run.Usage{CPUMS: 7, ToolCalls: 1}}})
	}
	equal(t, "once its host is back", total(), souk.Totals{Runs: 1, ToolCalls: 1, CPUMS: 7})
}

func testReaches(t *testing.T, source string) {
	s, ctx, start := open(t, source), t.Context(), now()
	see := func(when time.Time, tenant string, denied ...string) {
		record := &Record{Run: &Run{Identity: run.Identity{ID: "run_" + tenant, Publisher: "pub", Listing: "pub/a", Tenant: tenant}, EndedAt: when}}
		record.Outcome.Traffic = []run.Traffic{{Host: "api.test"}}
		for _, host := range denied {
			record.Denials = append(record.Denials, run.Denial{Host: host, Harmless: host == "harmless.test"})
		}
		reaches := reachCounts{}
		reaches.add(record, false)
		check(s.write(ctx, func(tx transaction) error { return storeReaches(ctx, tx, reaches.sorted()) }))
	}
	see(start.Add(-time.Hour), "a", "old.test")
	see(start, "b", "old.test", "harmless.test", "new.test", "new.test", hostile)
	see(start, "c", "new.test")

	signal := must(s.Signals.List(ctx, start))[0]
	equal(t, "denied and allowed", [2]int{signal.Denied, signal.Allowed}, [2]int{2, 0})
	equal(t, "the reach", signal.Reaches[1], souk.Reach{Kind: souk.ReachHost, Name: "new.test", Denied: true, Runs: 2, Tenants: 2, FirstSeen: start, Run: "run_b"})
	equal(t, "suspects", fmt.Sprint(must(s.Signals.Suspects(ctx, start))), "[{pub pub/a 2 2}]")
	r := souk.Revocation{Publisher: "pub", Listing: "pub/a"}
	must(s.Revocations.Revoke(ctx, Policy, &r))
	equal(t, "while revoked", fmt.Sprint(must(s.Signals.Suspects(ctx, start)), must(s.Signals.List(ctx, start))[0].Revoked), "[] true")
	must(s.Revocations.Lift(ctx, operator, r.ID, ""))
	see(now().Add(time.Second), "d", "new.test", "newer.test")
	equal(t, "after a lift", fmt.Sprint(must(s.Signals.Suspects(ctx, start))), "[{pub pub/a 1 1}]")

	before := count(t, s, "reaches")
	must(s.Signals.Forget(ctx, start))
	equal(t, "forgotten", before-count(t, s, "reaches"), 2)
}

func TestTheLedgerNeverScansTheRuns(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "souk.db"))
	want := func(index string) func(string, []any) {
		return func(query string, args []any) {
			steps := must(all(t.Context(), s.reader, func(detail *string) []any { return []any{new(int), new(int), new(int), detail} }, "EXPLAIN QUERY PLAN "+query, args...))
			if plan := strings.Join(steps, "; "); !strings.Contains(plan, index) {
				t.Errorf("the plan is %s, want it to use %s", plan, index)
			}
		}
	}
	want("runs_by_status")(catchQuery(transaction{}, &souk.Revocation{Publisher: "pub", Listing: "pub/a"}))
	want("runs_suspicious")(RunFilter{Verdict: run.Suspicious}.query(Paging{}))
	want("runs_by_host")(RunFilter{Host: "a"}.query(Paging{}))
}
