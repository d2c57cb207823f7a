package records

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
	"github.com/soukhq/souk/manifests"
	souk "github.com/soukhq/souk/sdk/go"
)

const (
	maxBuildLogBytes  = 4 << 20
	maxBuildLineBytes = 64 << 10
	// keptFailures is how many of a publisher's failed and cancelled builds keep their logs. No other limit counts those.
	keptFailures = 100
)

// Build is a build's row.
type Build struct {
	Job    wire.BuildJob
	Status souk.BuildStatus
	Result wire.BuildResult
	// SubmittedAt is when it last went to the back of the queue, and HeardAt when a builder last spoke of it.
	CreatedAt, SubmittedAt, HeardAt, EndedAt time.Time
	// Place counts from 1 among the builds that wait. Only BuildQueue.List sets it.
	Place int

	builder              string
	attempt, loggedPlace int
	lastSeq, logBytes    int64
}

// Public is the build as the API shows it.
func (b *Build) Public() souk.Build {
	build := souk.Build{
		ID: b.Job.Build, Status: b.Status, Listing: b.Job.Listing, Version: b.Job.Version, BundleDigest: b.Job.Bundle,
		Error: b.Result.Error, Warnings: b.Result.Warnings, Hosts: b.Result.Hosts, CreatedAt: b.CreatedAt, EndedAt: b.EndedAt,
		Phases:        Each(b.Result.Phases, func(p run.Phase) souk.Phase { return souk.Phase(p) }),
		QueuePosition: b.Place,
	}
	if b.Status.Done() {
		build.DurationMS = b.EndedAt.Sub(b.CreatedAt).Milliseconds()
	}
	if b.Status == souk.BuildSucceeded {
		build.Digest, build.SnapshotDigest = b.Result.Digest, b.Result.SnapshotDigest
	}
	return build
}

const buildColumns = `job, status, result, created_at, submitted_at, heard_at, ended_at, last_seq, log_bytes, builder, attempt, logged_place`

func buildFields(b *Build) []any {
	return []any{
		document{&b.Job}, &b.Status, document{&b.Result},
		micros{&b.CreatedAt}, micros{&b.SubmittedAt}, micros{&b.HeardAt}, micros{&b.EndedAt}, &b.lastSeq, &b.logBytes,
		&b.builder, &b.attempt, &b.loggedPlace,
	}
}

// Schemas are the JSON Schemas that a manifest names.
type Schemas struct{ Input, Output []byte }

// Add stores a queued build and gives it an id. If the same job is under way it returns that
// build instead. A new snapshot of a published version needs no manifest, and counts against no limit.
func (s Builds) Add(ctx context.Context, job wire.BuildJob, manifest *manifests.Manifest, schemas *Schemas, limit int) (build *Build, err error) {
	if schemas == nil {
		schemas = &Schemas{}
	}
	target := wire.BuildKey(job.Needs)
	err = s.writeLocked(ctx, buildsLock, func(tx transaction) error {
		if err := checkMayBuild(ctx, tx, job.Publisher); err != nil {
			return err
		}
		build, err = one(ctx, tx, buildFields,
			`SELECT `+buildColumns+` FROM builds WHERE listing = $1 AND version = $2 AND bundle = $3 AND target = $4 AND ended_at = 0`,
			job.Listing, job.Version, job.Bundle, target)
		if !errors.Is(err, ErrNotFound) {
			return err
		}
		if job.Layers == nil {
			active, err := oneValue[int](ctx, tx, `SELECT COUNT(*) FROM builds WHERE ended_at = 0 AND publisher = $1 AND target = $2`, job.Publisher, target)
			if err != nil {
				return err
			}
			if active >= limit {
				return &LimitError{"publisher", job.Publisher, limit, "builds"}
			}
			// No more than limit can have ended since the last deploy.
			if _, err := tx.ExecContext(ctx, `DELETE FROM build_events WHERE build IN (SELECT id FROM builds
				WHERE publisher = $1 AND status IN ('failed', 'cancelled') ORDER BY id DESC LIMIT $2 OFFSET $3)`, job.Publisher, limit, keptFailures); err != nil {
				return err
			}
		}
		// Latest goes by the id, so that must rise even if this gateway's clock is behind another's.
		last, err := oneValue[string](ctx, tx,
			`SELECT COALESCE(MAX(id), '') FROM builds WHERE listing = $1 AND version = $2 AND target = $3`, job.Listing, job.Version, target)
		if err != nil {
			return err
		}
		if job.Build, err = idAfter("build", last); err != nil {
			return err
		}
		build, err = one(ctx, tx, buildFields,
			`INSERT INTO builds (id, publisher, listing, version, bundle, target, status, created_at, heard_at, submitted_at, job, manifest, input_schema, output_schema)
			VALUES ($1, $2, $3, $4, $5, $6, 'queued', $7, $7, `+s.backOfQueue()+`, $8, $9, $10, $11) RETURNING `+buildColumns,
			job.Build, job.Publisher, job.Listing, job.Version, job.Bundle, target, at(now()), document{job}, document{manifest}, schemas.Input, schemas.Output)
		return err
	})
	return build, err
}

// checkMayBuild refuses a revoked publisher. One whose listing alone is revoked may deploy a mended version.
func checkMayBuild(ctx context.Context, tx transaction, publisher string) error {
	r, err := one(ctx, tx, revocationFields, `SELECT `+revocationColumns+` FROM revocations WHERE lifted_at = 0 AND publisher = $1 AND listing = ''`, publisher)
	switch {
	case errors.Is(err, ErrNotFound):
		return nil
	case err != nil:
		return err
	}
	return &RevokedError{*r}
}

// Get finds a build.
func (s Builds) Get(ctx context.Context, id string) (*Build, error) {
	return one(ctx, s.reader, buildFields, `SELECT `+buildColumns+` FROM builds WHERE id = $1`, id)
}

// Latest finds the last build of a version for a kind of host, named by wire.BuildKey.
func (s Builds) Latest(ctx context.Context, listing, version, target string) (*Build, error) {
	return one(ctx, s.reader, buildFields,
		`SELECT `+buildColumns+` FROM builds WHERE listing = $1 AND version = $2 AND target = $3 ORDER BY id DESC LIMIT 1`, listing, version, target)
}

// AddProgress stores a piece of a build's log once, up to a limit. It reports whether the build had already ended.
func (s Builds) AddProgress(ctx context.Context, id string, p wire.BuildProgress) (ended bool, err error) {
	err = s.write(ctx, func(tx transaction) error {
		build, err := lockBuild(ctx, tx, id)
		if err != nil {
			return err
		}
		if ended = build.Status.Done(); ended {
			return nil
		}
		return addToBuildLog(ctx, tx, build, p)
	})
	return ended, err
}

// addToBuildLog needs the build locked.
func addToBuildLog(ctx context.Context, tx transaction, build *Build, p wire.BuildProgress) error {
	if build.logBytes >= maxBuildLogBytes {
		return nil
	}
	const rowBytes = 100
	text := p.Text[:min(len(p.Text), maxBuildLineBytes)]
	size := int64(len(text) + rowBytes)
	if build.logBytes+size >= maxBuildLogBytes {
		text = "(the rest of the build's log is not kept: it is over 4 MiB)"
	}
	added, err := exec(ctx, tx,
		`INSERT INTO build_events (build, seq, attempt, attempt_seq, happened_at, step, message) VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING`,
		build.Job.Build, build.lastSeq+1, p.Attempt, p.Seq, at(p.Time), []byte(p.Step), []byte(text))
	if err != nil || added == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, `UPDATE builds SET last_seq = $2, log_bytes = $3 WHERE id = $1`, build.Job.Build, build.lastSeq+1, build.logBytes+size)
	return err
}

// Events returns the next batch of a build's log, and whether more is stored after it.
func (s Builds) Events(ctx context.Context, id string, after int64) (events []souk.BuildEvent, more bool, err error) {
	type row struct {
		souk.BuildEvent
		step, message []byte
	}
	rows, err := all(ctx, s.reader, func(r *row) []any { return []any{&r.Seq, micros{&r.Time}, &r.step, &r.message} },
		`SELECT seq, happened_at, step, message FROM build_events WHERE build = $1 AND seq > $2 ORDER BY seq LIMIT $3`, id, after, feedItems+1)
	for _, r := range rows[:min(len(rows), feedItems)] {
		r.Step, r.Message = string(r.step), string(r.message)
		events = append(events, r.BuildEvent)
	}
	return events, len(rows) > feedItems, err
}

// Finish ends a build and, in the same transaction, publishes what it made.
// It returns ErrChanged if the build had already ended.
func (s Builds) Finish(ctx context.Context, id string, result wire.BuildResult, policy ReviewPolicy) (build *Build, err error) {
	err = s.writeLocked(ctx, buildsLock, func(tx transaction) error {
		if build, err = lockBuild(ctx, tx, id); err != nil {
			return err
		}
		if build.Status.Done() {
			return ErrChanged
		}
		if err := s.sendToBack(ctx, tx, build.Job.Publisher); err != nil {
			return err
		}
		build.Result, build.EndedAt = result, now()
		if result.Error == "" {
			if err := publish(ctx, tx, build, policy); err != nil {
				return err
			}
		}
		build.Status = souk.BuildSucceeded
		if build.Result.Error != "" {
			build.Status = souk.BuildFailed
		}
		_, err = tx.ExecContext(ctx, `UPDATE builds SET status = $2, ended_at = $3, result = $4, manifest = NULL, input_schema = NULL, output_schema = NULL WHERE id = $1`,
			id, string(build.Status), at(build.EndedAt), document{build.Result})
		return err
	})
	return build, err
}

func lockBuild(ctx context.Context, tx transaction, id string) (*Build, error) {
	return one(ctx, tx, buildFields, `SELECT `+buildColumns+` FROM builds WHERE id = $1`+tx.forUpdate(), id)
}
