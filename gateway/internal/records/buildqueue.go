package records

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/soukhq/souk/internal/run/fair"
	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// buildsLock has the changes to the queue of builds take turns.
const buildsLock = "builds"

// BuildQueue is the builds that have not ended. It shares builders between publishers, by the rule of package fair.
type BuildQueue struct{ store Builds }

// Queue returns the queue.
func (s Builds) Queue() BuildQueue { return BuildQueue{s} }

// List returns the builds under way, and then those that wait, each with its Place.
func (q BuildQueue) List(ctx context.Context) ([]Build, error) {
	builds, err := activeBuilds(ctx, q.store.reader)
	return inTurn(builds), err
}

func activeBuilds(ctx context.Context, q querier) ([]Build, error) {
	return all(ctx, q, buildFields, `SELECT `+buildColumns+` FROM builds WHERE ended_at = 0 ORDER BY submitted_at, id`)
}

// lane is wire.BuildKey. New snapshots have a queue for each kind of host, so that a wave of them keeps no deploy waiting.
func lane(job wire.BuildJob) string { return wire.BuildKey(job.Needs) }

func inTurn(builds []Build) (ordered []Build) {
	owner := func(b Build) string { return lane(b.Job) + " " + b.Job.Publisher }
	var waiting []Build
	running, places := map[string]int{}, map[string]int{}
	for _, b := range builds {
		if b.builder == "" {
			waiting = append(waiting, b)
			continue
		}
		ordered = append(ordered, b)
		running[owner(b)]++
	}
	for _, b := range fair.Order(waiting, owner, running) {
		places[lane(b.Job)]++
		b.Place = places[lane(b.Job)]
		ordered = append(ordered, b)
	}
	return ordered
}

// Serve answers a builder's beat with the builds that it is to start and to stop. With takeOver,
// builds whose builder has been silent for maxSilence go back to the queue.
func (q BuildQueue) Serve(ctx context.Context, beat wire.BuilderBeat, maxSilence time.Duration, takeOver bool) (wire.BuildAck, error) {
	var d dispatch
	decide := func(from querier) error {
		d = dispatch{beat: beat, maxSilence: maxSilence, takeOver: takeOver}
		builds, err := activeBuilds(ctx, from)
		if err != nil {
			return err
		}
		if len(builds) > 0 {
			if _, err := one(ctx, from, func(*struct{}) []any { return []any{micros{&d.now}} }, `SELECT `+q.store.clock()); err != nil {
				return err
			}
		}
		d.reconcile(builds)
		d.assign(builds)
		return nil
	}
	// Most beats change nothing, and cost no write.
	if err := decide(q.store.reader); err != nil || len(d.changed) == 0 {
		return d.orders, err
	}
	err := q.store.writeLocked(ctx, buildsLock, func(tx transaction) error {
		if err := decide(tx); err != nil {
			return err
		}
		for _, b := range d.changed {
			status := souk.BuildRunning
			if b.builder == "" {
				status = souk.BuildQueued
			}
			_, err := tx.ExecContext(ctx, `UPDATE builds SET status = $2, builder = $3, attempt = $4, heard_at = $5, logged_place = 0 WHERE id = $1`,
				b.Job.Build, string(status), b.builder, b.attempt, at(d.now))
			if err != nil {
				return err
			}
		}
		return nil
	})
	return d.orders, err
}

// A dispatch is the answer to one beat, and the rows that it changes.
type dispatch struct {
	beat       wire.BuilderBeat
	maxSilence time.Duration
	takeOver   bool
	now        time.Time

	orders  wire.BuildAck
	changed []Build
}

func (d *dispatch) inHand(id string) bool {
	return slices.ContainsFunc(d.beat.Jobs, func(job wire.BuildJob) bool { return job.Build == id })
}

// reconcile brings the rows in line with what the builder has in hand, and has it stop what is not its own.
func (d *dispatch) reconcile(builds []Build) {
	kept := map[string]bool{}
	for i := range builds {
		b := &builds[i]
		own, silence := b.builder == d.beat.Name, d.now.Sub(b.HeardAt)
		switch {
		case d.inHand(b.Job.Build) && (own || b.builder == ""):
			if kept[b.Job.Build] = true; own && silence < d.maxSilence/5 {
				continue
			}
			b.builder = d.beat.Name
		case own, b.builder != "" && d.takeOver && silence > d.maxSilence:
			b.builder = ""
		default:
			continue
		}
		d.changed = append(d.changed, *b)
	}
	for _, job := range d.beat.Jobs {
		if !kept[job.Build] {
			d.orders.Stop = append(d.orders.Stop, job.Build)
		}
	}
}

// assign fills the builder's free places. A build that it is stopping still takes one.
func (d *dispatch) assign(builds []Build) {
	free := map[string]int{wire.BuildKey(nil): d.beat.Parallel, wire.BuildKey(&d.beat.Identity): min(d.beat.Parallel, 1)}
	held := map[[2]string]int{}
	take := func(job wire.BuildJob) {
		free[lane(job)]--
		held[[2]string{lane(job), job.Publisher}]++
	}
	for _, job := range d.beat.Jobs {
		take(job)
	}
	for _, b := range inTurn(builds) {
		if b.builder != "" || d.inHand(b.Job.Build) || !fair.MayTake(held[[2]string{lane(b.Job), b.Job.Publisher}], free[lane(b.Job)]) {
			continue
		}
		take(b.Job)
		b.builder, b.attempt = d.beat.Name, b.attempt+1
		d.changed = append(d.changed, b)
		d.orders.Start = append(d.orders.Start, wire.BuildAttempt{Job: b.Job, Attempt: b.attempt})
	}
}

// LogPlace adds a waiting build's Place to its log, unless that has it already. It reports whether it did.
func (q BuildQueue) LogPlace(ctx context.Context, b *Build) (logged bool, err error) {
	if b.Place == b.loggedPlace {
		return false, nil
	}
	err = q.store.write(ctx, func(tx transaction) error {
		stored, err := lockBuild(ctx, tx, b.Job.Build)
		if logged = err == nil && !stored.Status.Done() && stored.builder == "" && stored.loggedPlace != b.Place; !logged {
			return err
		}
		if _, err := tx.ExecContext(ctx, `UPDATE builds SET logged_place = $2 WHERE id = $1`, b.Job.Build, b.Place); err != nil {
			return err
		}
		return addToBuildLog(ctx, tx, stored, wire.BuildProgress{
			Seq: stored.lastSeq + 1, Time: now(), Step: souk.BuildStepQueue, Text: fmt.Sprintf("waiting for a builder: number %d in the queue", b.Place),
		})
	})
	return logged, err
}

// Cancel ends a build. Its builder hears of that at its next beat. It returns ErrChanged if the build had already ended.
func (q BuildQueue) Cancel(ctx context.Context, by Actor, b *Build) error {
	return q.store.write(ctx, func(tx transaction) error {
		var c conditions
		c.add("id =", b.Job.Build)
		cancelled, err := cancelBuilds(ctx, tx, b.Job.Publisher, c, "cancelled by "+by.Account)
		if err != nil {
			return err
		}
		if cancelled == 0 {
			return ErrChanged
		}
		return tx.act(ctx, by, "build.cancel", b.Job.Listing+"@"+b.Job.Version, map[string]string{"build": b.Job.Build})
	})
}

// cancelBuilds ends those of a publisher's builds that meet the conditions, and counts them.
func cancelBuilds(ctx context.Context, tx transaction, publisher string, c conditions, reason string) (int64, error) {
	if err := tx.lock(ctx, buildsLock); err != nil {
		return 0, err
	}
	c.terms = append(c.terms, "ended_at = 0")
	c.add("publisher =", publisher)
	set := `status = 'cancelled', manifest = NULL, input_schema = NULL, output_schema = NULL, ended_at = ` + c.bind(at(now())) + `, result = ` + c.bind(document{wire.BuildResult{Error: reason}})
	return exec(ctx, tx, `UPDATE builds SET `+set+c.where(), c.args...)
}

// cancelRevokedBuilds ends the builds that a revocation covers.
func cancelRevokedBuilds(ctx context.Context, tx transaction, r *souk.Revocation) error {
	var c conditions
	c.add("listing =", r.Listing)
	c.add("version =", r.Version)
	_, err := cancelBuilds(ctx, tx, r.Publisher, c, (&RevokedError{*r}).Error())
	return err
}

// sendToBack follows a publisher's turn, so that even at a single place publishers alternate. It needs buildsLock.
func (s Builds) sendToBack(ctx context.Context, tx transaction, publisher string) error {
	_, err := tx.ExecContext(ctx, `UPDATE builds SET submitted_at = `+s.backOfQueue()+` WHERE ended_at = 0 AND publisher = $1`, publisher)
	return err
}

// backOfQueue is the SQL for now, or just after the last in the queue: SQLite's clock gives one time for a whole millisecond.
func (s Builds) backOfQueue() string {
	return `(SELECT MAX(t) FROM (SELECT ` + s.clock() + ` AS t UNION ALL SELECT submitted_at + 1 FROM builds WHERE ended_at = 0) AS times)`
}
