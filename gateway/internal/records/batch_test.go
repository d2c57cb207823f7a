package records

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

var batchSuite = map[string]func(*testing.T, string){
	"a batch of admissions": testABatchOfAdmissions, "unseen batches": testLimitsAmongUnseenBatches, "a batch of claims and reports": testBatchesOfClaimsAndReports,
	"a batch of lookups": testABatchOfLookups, "a crowd": testACrowdOfRuns,
}

var wide = Concurrency{PerTenant: 1 << 20, PerListing: 1 << 20}

func TestABatcher(t *testing.T) {
	for name, c := range map[string]struct {
		failure error
		want    string
	}{
		"what a batch leaves is done alone":       {nil, "[alone 0 alone 2 alone 9 together [1 2 3]] 0"},
		"a batch that fails is done one by one":   {errors.New("refused"), "[alone 0 alone 1 alone 2 alone 3 alone 9 together [1 2 3]] 0"},
		"as is one that waited too long":          {&pgconn.PgError{SeverityUnlocalized: "ERROR", Code: "55P03"}, "[alone 0 alone 1 alone 2 alone 3 alone 9 together [1 2 3]] 0"},
		"one that may have committed is not done": {io.ErrUnexpectedEOF, "[alone 0 alone 9 together [1 2 3]] 3"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var q batcher[int]
				var failed atomic.Int32
				did, stuck := make(chan string, 9), make(chan struct{})
				for _, job := range []int{0, 1, 2, 9, 3} {
					go func() {
						err := q.do(t.Context(), job, ways[int]{
							fits: func([]int) bool { return job != 9 },
							together: func(_ context.Context, jobs []int) ([]int, error) {
								did <- fmt.Sprint("together ", jobs)
								return []int{1, 3}, c.failure
							},
							alone: func() error {
								if did <- fmt.Sprint("alone ", job); job == 0 {
									<-stuck
								}
								return nil
							},
						})
						if err != nil {
							failed.Add(1)
						}
					}()
					synctest.Wait()
				}
				equal(t, "jobs begun at once", len(did), 2)
				time.Sleep(batchPatience) // The first is still stuck.
				synctest.Wait()
				close(stuck)
				close(did)
				var all []string
				for what := range did {
					all = append(all, what)
				}
				slices.Sort(all)
				equal(t, "what was done, and how many failed", fmt.Sprint(all, failed.Load()), c.want)
			})
		})
	}
}

func TestABatchGoesOnWhileAnyOfItsCallersWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, start := batcher[time.Duration]{last: make(chan struct{})}, time.Now()
		var calls sync.WaitGroup
		for _, patience := range []time.Duration{time.Second, 3 * time.Second, 2 * time.Second} {
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			calls.Go(func() {
				err := q.do(ctx, patience, ways[time.Duration]{together: func(ctx context.Context, _ []time.Duration) ([]time.Duration, error) {
					<-ctx.Done()
					return nil, ctx.Err()
				}})
				equal(t, "its end", fmt.Sprint(time.Since(start), " ", err), "3s context canceled")
			})
		}
		calls.Wait()
	})
}

func prepare(t *testing.T, s *Store, r *Run, key string, limits Concurrency) *admission {
	return must(newAdmission(t.Context(), &draft{Contents: s.Content}, r, fmt.Appendf(nil, "%q", r.Tenant), key, limits))
}

// holding keeps a transaction open after one statement.
func holding(t *testing.T, s *Store, statement string, arg any) (release func()) {
	tx := must(s.writer.BeginTx(t.Context(), nil))
	must(exec(t.Context(), tx, statement, arg))
	return func() { check(tx.Rollback()) }
}

func testABatchOfAdmissions(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	defer holding(t, s, `UPDATE runs SET promised = 1 WHERE id = $1`, queued(t, s, "used"))()
	must(exec(ctx, s.writer, `INSERT INTO accounts (name, roles, created_at, disabled_at) VALUES ('disabled', '[]', 1, 1)`))
	must(s.Revocations.Revoke(ctx, Actor{Account: "op"}, &souk.Revocation{Publisher: "pub", Listing: "pub/revoked"}))
	check(s.Billing.SetCap(ctx, "capped", new(souk.Micros(5))))
	with := func(tenant, key string, change func(*Run)) *admission {
		r := newRun(tenant, "pub/agent")
		r.Publisher = "pub"
		change(r)
		return prepare(t, s, r, key, wide)
	}
	plain := func(*Run) {}
	batch := []*admission{
		with("acme", "used", plain), with("first", "key", plain), with("first", "key", plain), with("disabled", "", plain), with("locked", "", plain),
		with("revoked", "", func(r *Run) { r.Listing = "pub/revoked" }), with("capped", "", func(r *Run) { r.Price = 6 }), with("deleted", "", func(r *Run) { r.UserID = Nobody }),
		with("tagged", "", func(r *Run) { r.Metadata = map[string]string{"order": "7"} }), with("last", "", plain),
	}
	release := holding(t, s, `SELECT pg_advisory_xact_lock($1)`, lockKey(ofTenant("locked")))
	admitted := must(s.Runs.admitAll(ctx, batch))
	release()
	equal(t, "admitted", fmt.Sprint(Each(admitted, func(a *admission) string { return a.Tenant })), "[first tagged last]")
	equal(t, "runs", count(t, s, "runs"), 1+len(admitted))
	for _, a := range admitted {
		equal(t, "an input", string(must(s.Transcripts.Input(ctx, a.ID))), fmt.Sprintf("%q", a.Tenant))
	}
	equal(t, "found by its metadata", len(must(s.Runs.List(ctx, RunFilter{Tenant: "tagged", Metadata: map[string]string{"order": "7"}}, Paging{Limit: 9})).Items), 1)
	checkTallies(t, s)
}

// A batch in each other lane may be out of sight, so one that leaves less room than those would take is too close.
func testLimitsAmongUnseenBatches(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	limits := Concurrency{PerTenant: 4096, PerListing: 1 << 20}
	most := perBatch(limits.PerTenant)
	fill := func(tenant string) (batch []*admission) {
		for {
			a := prepare(t, s, newRun(tenant, "a/a"), "", limits)
			if !a.fits(batch) {
				return batch
			}
			batch = append(batch, a)
		}
	}
	for tenant, c := range map[string]struct{ room, want int }{"roomy": {lanes * most, most}, "close": {lanes*most - 1, 0}} {
		must(exec(ctx, s.writer, `INSERT INTO tallies VALUES ($1, 0, $2, 0)`, ofTenant(tenant), limits.PerTenant-c.room))
		equal(t, "admitted of a tenant that is "+tenant, len(must(s.Runs.admitAll(ctx, fill(tenant)))), c.want)
	}
	check(s.Billing.SetCap(ctx, "paying", new(souk.Micros(16*lanes*100))))
	batch := fill("paying")
	for _, a := range batch {
		a.Price = 100
	}
	equal(t, "admitted with prices that are small only one by one", len(must(s.Runs.admitAll(ctx, batch))), 0)
}

func testBatchesOfClaimsAndReports(t *testing.T, source string) {
	s, ctx := open(t, source), t.Context()
	var claims []*claiming
	for i := range 6 {
		r := newRun("acme", "acme/echo")
		r.Price = 10
		check(s.Runs.Add(ctx, r, []byte(`{}`), "", roomy))
		claims = append(claims, &claiming{Claim: wire.Claim{Run: r.ID}, host: "host", key: &Sealed{SealedName: RecordingKeyName(r.ID), Data: fmt.Append(nil, "key ", i)}})
	}
	must(claim(t, s, "other", claims[0].Run, "the other's"))
	must(claim(t, s, "host", claims[1].Run, "earlier"))
	const lock = `SELECT 1 FROM runs WHERE id = $1 FOR UPDATE`
	release := holding(t, s, lock, claims[2].Run)
	granted := must(s.Runs.claimFirst(ctx, claims))
	release()
	equal(t, "the keys of the granted", fmt.Sprintf("%s", Each(granted, func(c *claiming) []byte { return c.storedKey })), "[earlier key 3 key 4 key 5]")
	equal(t, "a key as it is stored", string(must(s.Secrets.Get(ctx, RecordingKeyName(claims[4].Run))).Data), "key 4")
	must(claim(t, s, "host", claims[2].Run, "key"))

	start := wire.Event{Seq: 1, Start: &wire.Start{Seed: []byte("seed")}}
	call := wire.Event{Seq: 2, Call: &wire.ToolCall{Call: run.Call{Decision: run.Allow}, Request: []byte("request")}}
	send(t, s, claims[3].Run, start)
	reports := Each(claims, func(c *claiming) *report {
		events := []wire.Event{start, call, {Seq: 3, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: fmt.Appendf(nil, "%q", c.Run)}}}}
		if c == claims[4] {
			events = events[:2]
		}
		return &report{EventBatch: wire.EventBatch{Run: c.Run, Events: events}, host: "host", pieces: (&draft{Contents: s.Content}).addEvents(ctx, events)}
	})
	release = holding(t, s, lock, claims[2].Run)
	stored := must(s.Runs.storeReports(ctx, reports))
	release()
	equal(t, "which of those stored ended", fmt.Sprint(Each(stored, func(e *report) bool { return e.ended })), "[true true false true]")
	for _, e := range slices.Delete(stored, 2, 3) {
		equal(t, "a result", string(must(s.Transcripts.WithOutput(ctx, must(s.Runs.Get(ctx, e.Run)))).Result), fmt.Sprintf("%q", e.Run))
	}
	equal(t, "events, recordings, notices and runs for the log",
		fmt.Sprint(count(t, s, "run_events"), count(t, s, "run_recordings"), count(t, s, "webhooks"), count(t, s, "log_queue")), "4 2 3 3")
	equal(t, "recording keys", count(t, s, "sealed WHERE kind = '"+kindRecordingKey+"'"), 3)
	equal(t, "charged", must(s.Billing.Spending(ctx, "acme")).Charged, 30)
	checkTallies(t, s)
}

func testABatchOfLookups(t *testing.T, source string) {
	s := open(t, source)
	found := make([][]string, 4)
	var jobs []*lookup
	for i, n := range []int{2, 0, 3, 2} {
		jobs = append(jobs, newLookup(&found[i], scalar[string], fmt.Sprint("'$1", i), n))
	}
	check(lookUpEach(t.Context(), s.reader, `SELECT $1 || '-' || n FROM generate_series(1, $2) AS n ORDER BY n DESC`, jobs))
	equal(t, "each one's rows", fmt.Sprint(found), "[['$10-2 '$10-1] [] ['$12-3 '$12-2 '$12-1] ['$13-2 '$13-1]]")
}

// Whatever batches form, each run gets its own answers, and every sum comes out.
func testACrowdOfRuns(t *testing.T, source string) {
	const callers, each = 48, 5
	gateways, ctx := []*Store{open(t, source), open(t, source)}, t.Context()
	var succeeded atomic.Int64
	var calls sync.WaitGroup
	for caller := range callers {
		calls.Go(func() {
			random := rand.New(rand.NewPCG(1, uint64(caller)))
			some := func() *Store { return gateways[random.IntN(2)] }
			for range each {
				r := newRun(fmt.Sprint("t", random.IntN(5)), fmt.Sprint("p/l", random.IntN(3)))
				r.Price = 1
				check(some().Runs.Add(ctx, r, []byte(`{}`), "", wide))
				if random.IntN(8) == 0 {
					s := some()
					calls.Go(func() { _, _, err := s.Runs.Cancel(ctx, r.ID, "no"); check(err) })
				}
				key, err := claim(t, some(), "host", r.ID, r.ID)
				if errors.Is(err, ErrNotYours) {
					continue
				}
				equal(t, "its key", string(must(key, err).Data), r.ID)
				result := fmt.Sprintf("%q", r.ID)
				equal(t, "it ended", send(t, some(), r.ID, wire.Event{Seq: 1, Finish: &wire.Finish{Ending: run.Ending{Status: run.Succeeded, Result: []byte(result)}}}), true)
				equal(t, "its result", string(must(some().Transcripts.WithOutput(ctx, must(some().Transcripts.GetWithEnd(ctx, r.ID)))).Result), result)
				succeeded.Add(1)
			}
		})
	}
	calls.Wait()
	s := gateways[0]
	equal(t, "runs and charges metered", must(oneValue[string](ctx, s.reader, `SELECT SUM(runs) || ' ' || SUM(amount) FROM usage_days`)), fmt.Sprint(callers*each, succeeded.Load()))
	equal(t, "runs for the log", count(t, s, "log_queue"), callers*each)
	checkTallies(t, s)
}
