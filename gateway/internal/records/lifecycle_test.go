package records

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// A walker takes random steps with one run after another, as any host and in any epoch, whether or not the table allows them.
type walker struct {
	*testing.T
	*rand.Rand
	store *Store
	// taken holds each transition that has been seen.
	taken map[string]bool
}

func TestTheStoreKeepsToTheLifecycle(t *testing.T) {
	w := walker{T: t, store: open(t, filepath.Join(t.TempDir(), "records.db")), taken: map[string]bool{}}
	for seed := range uint64(400) {
		w.Rand = rand.New(rand.NewPCG(seed, 0))
		w.walk(seed)
	}
	for _, row := range run.Lifecycle {
		for _, to := range row.To {
			if transition := fmt.Sprintln(row.From, row.Step, to); !w.taken[transition] {
				t.Error("no walk took", transition)
			}
		}
	}
	equal(t, "runs metered", *must(one(t.Context(), w.store.reader, scalar[int], `SELECT SUM(runs) FROM usage_days`)), count(t, w.store, "runs"))
	equal(t, "machines left", count(t, w.store, "machine_objects"), 0)
	checkTallies(t, w.store)
}

func (w walker) walk(seed uint64) {
	ctx, r := w.Context(), versionRun(fmt.Sprint("pub/l", seed), "1")
	r.Tenant, r.Terms.Wait = r.Publisher, time.Hour
	check(w.store.Runs.Add(ctx, r, []byte(`{}`), "", roomy))
	r = must(w.store.Runs.Get(ctx, r.ID))
	// Left to chance alone, few runs would last until the table's far rows. So a walk heads for one first.
	plans := [][]int{
		{}, {claims}, {claims, asks, suspends}, {claims, asks, asks, suspends, answers}, {claims, asks, expires, suspends}, {claims, reports}, {claims, suspends - 1},
	}
	plan := slices.Clone(plans[seed%7])
	if seed/7%2 == 1 {
		plan = append(plan, revokes)
	}
	plan = append(plan, []int{expires, endsRevoked, cancels, givesUp, restores, loses, suspends, claims}[seed/14%8])
	for afterTheEnd := 0; afterTheEnd < 3; {
		as := run.Attempt{Host: []string{"a", "a", "a", "b"}[w.IntN(4)], Epoch: r.Epoch + []int64{0, 0, 0, 0, -1, 1}[w.IntN(6)]}
		move := w.IntN(lastMove + 1)
		if len(plan) > 0 {
			as, move, plan = run.Attempt{Host: "a", Epoch: r.Epoch}, plan[0], plan[1:]
		}
		step, byHost := w.step(r, as, move)
		next, seen := must(w.store.Runs.Get(ctx, r.ID)), w.seen(r.ID)
		wrong := func(what string) {
			w.Fatalf("seed %d, %q as %v: %s\nfrom %+v\nto   %+v", seed, step, as, what, r, next)
		}

		stale := as.Epoch != r.Epoch || as.Host != r.Host && (step != run.Claim || r.Host != "")
		open := must(w.store.Waits.OpenOf(ctx, next))
		switch {
		case byHost && stale && (!reflect.DeepEqual(r, next) || seen):
			wrong("a stale attempt changed the run")
		case next.Status != r.Status && !step.Leads(r.Status, next.Status):
			wrong("the table has no such transition")
		case next.Epoch != r.Epoch+flag(r.Status == run.Running && next.Status.Stored()):
			wrong("the epoch must rise when, and only when, the run leaves its host unfinished")
		case int64(len(next.Outcome.PastAttempts)) != next.Epoch, next.Status.Stored() && (next.Host != "" || next.Outcome.Suspension == nil):
			wrong("a stored run has a machine and no host, and every attempt is kept")
		case next.Status == run.Suspended && len(open) == 0, next.Status.Done() && len(open) > 0, (next.Outcome.Waiting != nil) != (len(open) > 0):
			wrong("a suspended run has an open wait, a finished one has none, and its row says so")
		case next.Status.Done() == next.EndedAt.IsZero(), r.Status.Done() && !next.EndedAt.Equal(r.EndedAt):
			wrong("a run ends once")
		case next.Status.Done() && next.Revocation != "" && next.Status != run.Revoked:
			wrong("a run that a revocation caught must end as revoked")
		}
		w.taken[fmt.Sprintln(r.Status, step, next.Status)] = true
		if r = next; r.Status.Done() {
			afterTheEnd++
		}
	}
}

// The moves of a walk. A move has the numbers above the one before it, up to its own.
const (
	claims, reports, reportsEvent, funds, beats             = 7, 11, 12, 13, 14
	asks, puts, suspends, answers, expires                  = 18, 19, 24, 26, 27
	revokes, endsRevoked, cancels, givesUp, loses, restores = 28, 29, 30, 31, 32, 33
	lastMove                                                = restores
)

// step does one thing to a run. It returns the lifecycle's name for it, if it has one, and whether a host did it.
func (w walker) step(r *Run, as run.Attempt, n int) (step run.Step, byHost bool) {
	ctx, runs := w.Context(), w.store.Runs
	var err error
	defer func() {
		_, over := errors.AsType[*WaitOverError](err)
		if _, refused := errors.AsType[*RefusedWaitError](err); !over && !refused && !errors.Is(err, ErrNotYours) && !errors.Is(err, ErrChanged) {
			check(err)
		}
	}()
	event := wire.Event{Seq: r.Outcome.LastSeq + 1, Denial: &run.Denial{Host: "example.test", Count: 1, Harmless: true}}
	open := must(w.store.Waits.OpenOf(ctx, r))
	switch {
	case n <= claims:
		_, _, err = runs.Claim(ctx, as.Host, wire.Claim{Run: r.ID, Epoch: as.Epoch}, &Sealed{SealedName: RecordingKeyName(r.ID), Data: []byte("key")})
		return run.Claim, true
	case n <= reports:
		statuses := []run.Status{run.Queued, run.Suspended, run.Running, run.Succeeded, run.Failed, run.TimedOut, run.OutOfMemory, run.Cancelled, run.Revoked, run.Lost, "odd"}
		event.Denial, event.Finish = nil, &wire.Finish{Ending: run.Ending{Status: statuses[w.IntN(len(statuses))]}}
		step = run.Report
		fallthrough
	case n == reportsEvent:
		_, _, err = runs.AddEvents(ctx, as.Host, wire.EventBatch{Run: r.ID, Epoch: as.Epoch, Events: []wire.Event{event}})
		return step, true
	case n == funds:
		_, err = Funds{Billing: w.store.Billing}.Fund(ctx, as.Host, wire.Funding{Run: r.ID, Epoch: as.Epoch, Seq: r.Outcome.Funded.Seq + 1})
		return "", true
	case n == beats:
		_, err = runs.See(ctx, as.Host, wire.Heartbeat{Runs: []string{r.ID}, Epochs: map[string]int64{r.ID: as.Epoch}}, -time.Hour)
		return "", true
	case n <= asks:
		_, _, err = w.store.Waits.Add(ctx, as.Host, wire.WaitRequest{Run: r.ID, Epoch: as.Epoch, Key: fmt.Sprint(r.Outcome.Waits), Wait: &run.Wait{For: run.ForAnswer}})
		return "", true
	case n == puts:
		err = w.store.Machines.Put(ctx, as.Host, wire.MachineObject{Run: r.ID, Epoch: as.Epoch, Name: "pack", Data: []byte("memory")})
		return "", true
	case n <= suspends:
		event.Denial, event.Suspend = nil, &wire.Suspension{Waits: Each(open, func(w Wait) string { return w.Key })}
		if n < suspends && w.IntN(2) == 0 {
			event.Suspend.Machine.Objects = []string{"pack"}
		}
		_, _, err = runs.AddEvents(ctx, as.Host, wire.EventBatch{Run: r.ID, Epoch: as.Epoch, Events: []wire.Event{event}})
		return run.Suspend, true
	case n <= answers:
		if step = run.Wake; len(open) > 0 {
			_, err = w.store.Waits.Settle(ctx, &open[0], Settlement{By: operator, Result: Answered})
		}
	case n == expires:
		must(exec(ctx, w.store.writer, `UPDATE waits SET expires_at = 1 WHERE run = $1`, r.ID))
		_, err = w.store.Waits.Expire(ctx)
		step = run.Expire
	case n == revokes:
		_, err = w.store.Revocations.Revoke(ctx, operator, &souk.Revocation{Publisher: r.Publisher, Listing: r.Listing})
	case n == endsRevoked:
		_, err = runs.EndRevoked(ctx)
		step = run.Revoke
	case n == cancels:
		_, _, err = runs.Cancel(ctx, r.ID, "")
		step = run.Cancel
	case n == givesUp:
		_, err = runs.FailQueued(ctx, r.ID, "")
		step = run.GiveUp
	case n == loses:
		_, err = runs.Lose(ctx, -time.Hour)
		step = run.Lose
	default:
		_, err = w.store.Backups.EndUnfinished(ctx)
		step = run.Restore
	}
	return step, false
}

// seen reports whether a host has vouched for a run since the last call.
func (w walker) seen(id string) bool {
	return must(exec(w.Context(), w.store.writer, `UPDATE runs SET seen_at = 0 WHERE id = $1 AND seen_at <> 0`, id)) > 0
}
