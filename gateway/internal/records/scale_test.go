package records

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

var filters = map[string]RunFilter{
	"all":               {},
	"tenant":            {Tenant: "t7"},
	"publisher":         {Publisher: "t7"},
	"listing":           {Listing: "l7"},
	"version":           {Listing: "l7", ListingVersion: "1.0.0"},
	"status":            {Status: run.Lost},
	"tenant+listing":    {Tenant: "t7", Listing: "l7"},
	"tenant+status":     {Tenant: "t7", Status: run.Lost},
	"publisher+status":  {Publisher: "t7", Status: run.Lost},
	"tenant+verdict":    {Tenant: "t7", Verdict: run.Suspicious},
	"publisher+verdict": {Publisher: "t7", Verdict: run.Suspicious},
	"listing+verdict":   {Listing: "l7", Verdict: run.Suspicious},
	"idempotency_key":   {Tenant: "t7", IdempotencyKey: "key"},
	"user":              {Tenant: "t7", UserID: "u7"},
	"user+listing":      {Tenant: "t7", UserID: "u7", Listing: "l7", Status: run.Lost},
}

// SQLite plans without statistics, so its plan for an empty table is its plan for a million runs.
func TestEachFilterOfRunsHasAnIndex(t *testing.T) {
	s := open(t, filepath.Join(t.TempDir(), "souk.db"))
	for name, want := range map[string]string{
		"all": "(id<?)", "tenant": "(tenant=? AND id<?)", "publisher": "(publisher=? AND id<?)", "listing": "(listing=? AND id<?)",
		"version": "(listing=? AND version=? AND id<?)", "status": "(status=? AND id<?)", "tenant+listing": "(tenant=? AND listing=? AND id<?)",
		"tenant+status": "(tenant=? AND status=? AND id<?)", "idempotency_key": "(tenant=? AND idempotency_key=?)",
		"publisher+status": "(publisher=? AND status=? AND id<?)", "tenant+verdict": "runs_suspicious_by_tenant",
		"publisher+verdict": "runs_suspicious_by_publisher", "listing+verdict": "runs_suspicious_by_listing",
		"user": "(end_user=? AND id<?)", "user+listing": "(listing=? AND status=? AND id=?)",
	} {
		query, args := filters[name].query(Paging{Cursor: "run_z", Limit: 50})
		steps := must(all(t.Context(), s.reader, func(detail *string) []any { return []any{new(int), new(int), new(int), detail} }, "EXPLAIN QUERY PLAN "+query, args...))
		if plan := strings.Join(steps, "; "); !strings.Contains(plan, want) || strings.Contains(plan, "B-TREE") {
			t.Errorf("%s: the plan is %s, want a search on %s and no sort", name, plan, want)
		}
	}
}

// BenchmarkRuns shows what a thousand times the records costs: compare the two sizes.
func BenchmarkRuns(b *testing.B) {
	for _, engine := range []string{"sqlite", "postgres"} {
		for _, size := range []int{1000, 1_000_000} {
			b.Run(fmt.Sprint(engine, "/", size), func(b *testing.B) {
				source := filepath.Join(b.TempDir(), "souk.db")
				if engine == "postgres" {
					source = postgres.Start(b).NewDatabase(b)
				}
				s := open(b, source)
				fill(b, s, size)
				b.Run("run", func(b *testing.B) { benchmarkRun(b, s) })
				for name, filter := range filters {
					b.Run("list/"+name, func(b *testing.B) {
						for b.Loop() {
							must(s.Runs.List(b.Context(), filter, Paging{Cursor: fmt.Sprint("run_0", 10_000_000+size/2), Limit: 10}))
						}
					})
				}
			})
		}
	}
}

func fill(b *testing.B, s *Store, size int) {
	must(exec(b.Context(), s.writer, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < $1)
		INSERT INTO runs (id, tenant, publisher, listing, version, trust, status, snapshot, created_at, ended_at, terms)
		SELECT 'run_0' || (10000000 + i), 't' || (i % 10), 't' || (i % 10), 'l' || (i % 20), '1.0.0', 'none', 'succeeded', '', 1, 1, $2 FROM n`,
		size, []byte(`{}`)))
	if s.postgres {
		must(exec(b.Context(), s.writer, `ANALYZE`))
	}
}

// benchmarkRun makes the three commits of a run's life.
func benchmarkRun(b *testing.B, s *Store) {
	ctx := b.Context()
	for b.Loop() {
		r := &Run{Identity: run.Identity{Tenant: "t7", Listing: "l7"}}
		check(s.Runs.Add(ctx, r, []byte(`{}`), NewID("try"), roomy))
		_, _, err := s.Runs.Claim(ctx, "host", wire.Claim{Run: r.ID}, &Sealed{SealedName: RecordingKeyName(r.ID), Data: []byte("key")})
		check(err)
		_, _, err = s.Runs.AddEvents(ctx, "host", wire.EventBatch{Run: r.ID, Events: []wire.Event{
			{Seq: 1, Start: &wire.Start{Seed: []byte("seed")}}, {Seq: 2, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded}}},
		}})
		check(err)
	}
}
