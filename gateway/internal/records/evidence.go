package records

import (
	"context"
	"fmt"
	"time"

	"github.com/soukhq/souk/internal/wire"
	souk "github.com/soukhq/souk/sdk/go"
)

// machinePatience is how long evidence waits for its host's next word.
const machinePatience = 10 * time.Minute

// Evidence is the row of a suspicious run. Its ExpiresAt is not stored.
type Evidence struct {
	souk.Evidence
	// MachineBytes is the size of the sealed machine, once its upload has begun.
	MachineBytes int64
	counted      bool
}

// Held reports whether anything is kept.
func (e *Evidence) Held() bool {
	return e.State != souk.EvidenceSkipped && e.State != souk.EvidenceErased
}

const evidenceColumns = `run, tenant, publisher, listing, version, trust, state, reason, counted, bytes, machine_bytes, created_at`

func evidenceFields(e *Evidence) []any {
	return []any{
		&e.Run, &e.Tenant, &e.Publisher, &e.Listing, &e.ListingVersion, &e.Trust, &e.State, document{&e.Reason}, &e.counted,
		&e.Bytes, &e.MachineBytes, micros{&e.CreatedAt},
	}
}

// EvidenceQuota bounds what is kept. When it is full, new evidence is refused:
// a listing must not be able to push out what it did earlier.
type EvidenceQuota struct {
	RunsPerListing                            int64
	BytesPerListing, BytesPerPublisher, Bytes int64
}

// openEvidence comes with the end of a suspicious run. No machine will come from a host that is gone.
func openEvidence(ctx context.Context, tx transaction, run *Run) error {
	due := now().Add(machinePatience)
	if !run.Outcome.Reported || run.Outcome.LastSeq == wire.RecoverySeq {
		due = now()
	}
	_, err := tx.ExecContext(ctx, `INSERT INTO evidence (run, tenant, publisher, listing, version, trust, state, bytes, created_at, due_at)
		VALUES ($1, $2, $3, $4, $5, $6, 'capturing', $7, $8, $9)`,
		run.ID, run.Tenant, run.Publisher, run.Listing, run.Version, run.Trust, run.Outcome.RecordedBytes, at(now()), at(due))
	return err
}

// Evidence finds a run's evidence.
func (s Forensics) Evidence(ctx context.Context, run string) (*Evidence, error) {
	return one(ctx, s.reader, evidenceFields, `SELECT `+evidenceColumns+` FROM evidence WHERE run = $1`, run)
}

// AllEvidence lists evidence, newest run first.
func (s Forensics) AllEvidence(ctx context.Context, f souk.EvidenceFilter, p Paging) (souk.Page[Evidence], error) {
	var c conditions
	c.add("tenant =", f.Tenant)
	c.add("publisher =", f.Publisher)
	c.add("listing =", f.Listing)
	c.add("run <", p.before())
	query := `SELECT ` + evidenceColumns + ` FROM evidence` + c.where() + ` ORDER BY run DESC LIMIT ` + c.bind(p.Limit+1)
	rows, err := all(ctx, s.reader, evidenceFields, query, c.args...)
	return page(rows, p, func(e Evidence) string { return e.Run }), err
}

func (s Forensics) changeEvidence(ctx context.Context, run string, edit func(transaction, *Evidence) error) (e *Evidence, err error) {
	err = s.write(ctx, func(tx transaction) error {
		e, err = editEvidence(ctx, tx, run, edit)
		return err
	})
	return e, err
}

// editEvidence stores what edit makes of a run's evidence. One lock covers all of it, since the quotas are shared.
func editEvidence(ctx context.Context, tx transaction, run string, edit func(transaction, *Evidence) error) (*Evidence, error) {
	if err := tx.lock(ctx, "evidence"); err != nil {
		return nil, err
	}
	e, err := one(ctx, tx, evidenceFields, `SELECT `+evidenceColumns+` FROM evidence WHERE run = $1`, run)
	if err != nil || !e.Held() {
		return e, err
	}
	awaited := e.State == souk.EvidenceCapturing
	if err := edit(tx, e); err != nil {
		return e, err
	}
	if awaited && e.State != souk.EvidenceCapturing { // The run may have left its suspended machine, to be filed.
		if err := dropMachine(ctx, tx, run); err != nil {
			return e, err
		}
	}
	if !e.Held() {
		// Without its key, no copy of the machine can be read, wherever it is.
		e.Bytes, e.MachineBytes, e.counted = 0, 0, false
		err = dropRecording(ctx, tx, run, true)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, `UPDATE evidence SET state = $2, reason = $3, counted = $4, bytes = $5, machine_bytes = $6, due_at = $7 WHERE run = $1`,
			run, string(e.State), document{e.Reason}, flag(e.counted), e.Bytes, e.MachineBytes, at(now().Add(machinePatience)))
	}
	return e, err
}

// count gives evidence its place in the quotas, or skips it. It returns the room that is left beside it.
func (e *Evidence) count(ctx context.Context, tx transaction, quota EvidenceQuota) (room int64, err error) {
	var runs, ofListing, ofPublisher, total int64
	err = tx.QueryRowContext(ctx, `SELECT
		COUNT(CASE WHEN listing = $2 THEN 1 END), `+sumOf("CASE WHEN listing = $2 THEN bytes END")+`,
		`+sumOf("CASE WHEN publisher = $3 THEN bytes END")+`, `+sumOf("bytes")+`
		FROM evidence WHERE counted = 1 AND run <> $1`, e.Run, e.Listing, e.Publisher).Scan(&runs, &ofListing, &ofPublisher, &total)
	if err != nil {
		return 0, err
	}
	room = min(quota.BytesPerListing-ofListing, quota.BytesPerPublisher-ofPublisher, quota.Bytes-total) - e.Bytes
	switch {
	case e.counted:
	case quota.RunsPerListing == 0:
		e.State, e.Reason = souk.EvidenceSkipped, "the operator keeps no evidence"
	case runs >= quota.RunsPerListing:
		e.State, e.Reason = souk.EvidenceSkipped, fmt.Sprintf("the listing is at its quota of %d kept runs", quota.RunsPerListing)
	case room <= 0:
		e.State, e.Reason = souk.EvidenceSkipped, "the listing, its publisher or the store is at its quota of bytes"
	}
	if e.counted = e.Held(); !e.counted {
		return 0, nil
	}
	return max(room, 0), nil
}

// EvidenceRoom returns how large a run's machine may be.
func (s Forensics) EvidenceRoom(ctx context.Context, run string, quota EvidenceQuota) (room int64, err error) {
	_, err = s.changeEvidence(ctx, run, func(tx transaction, e *Evidence) (err error) {
		room, err = e.count(ctx, tx, quota)
		return err
	})
	return room, err
}

// ReserveMachine takes room for a machine, unless it has some. If it does not fit, MachineBytes stays 0.
func (s Forensics) ReserveMachine(ctx context.Context, run string, size int64, quota EvidenceQuota) (*Evidence, error) {
	return s.changeEvidence(ctx, run, func(tx transaction, e *Evidence) error {
		if e.MachineBytes > 0 {
			return nil
		}
		switch room, err := e.count(ctx, tx, quota); {
		case err != nil || !e.Held():
			return err
		case size > room:
			e.State, e.Reason = souk.EvidencePartial, "it is larger than the room left in the quota"
			return nil
		}
		e.MachineBytes, e.Bytes = size, e.Bytes+size
		_, err := tx.ExecContext(ctx, `INSERT INTO machines (run) VALUES ($1) ON CONFLICT DO NOTHING`, run)
		return err
	})
}

// KeepMachine says that every part of a run's machine is stored.
func (s Forensics) KeepMachine(ctx context.Context, run string) (*Evidence, error) {
	return s.changeEvidence(ctx, run, func(_ transaction, e *Evidence) error {
		e.State, e.Reason = souk.EvidenceKept, ""
		return nil
	})
}

// GiveUpMachine stops waiting for a run's machine. One that comes later is still taken.
func (s Forensics) GiveUpMachine(ctx context.Context, run, reason string, quota EvidenceQuota) (*Evidence, error) {
	return s.changeEvidence(ctx, run, func(tx transaction, e *Evidence) error {
		_, err := e.count(ctx, tx, quota)
		if e.State == souk.EvidenceCapturing {
			e.State, e.Reason = souk.EvidencePartial, reason
		}
		return err
	})
}

// EraseEvidence destroys a run's recording and its key. The machine is then among the UnwantedMachines.
func (s Forensics) EraseEvidence(ctx context.Context, by Actor, run, reason string) (*Evidence, error) {
	return s.changeEvidence(ctx, run, func(tx transaction, e *Evidence) error {
		e.State, e.Reason = souk.EvidenceErased, reason
		return tx.act(ctx, by, "evidence.erase", run, map[string]string{"reason": reason})
	})
}

// OverdueEvidence lists runs whose machine is no longer expected, or all that await one if none is wanted.
func (s Forensics) OverdueEvidence(ctx context.Context, quota EvidenceQuota) ([]string, error) {
	due := now()
	if quota.RunsPerListing == 0 {
		due = due.Add(machinePatience)
	}
	return all(ctx, s.reader, scalar[string], `SELECT run FROM evidence WHERE state = 'capturing' AND due_at <= $1 ORDER BY due_at LIMIT 500`, at(due))
}

// ExpiredEvidence lists runs whose evidence is from before a time, or whose input has been erased.
func (s Forensics) ExpiredEvidence(ctx context.Context, before time.Time) ([]string, error) {
	return all(ctx, s.reader, scalar[string], `SELECT run FROM evidence WHERE counted = 1
		AND (created_at < $1 OR NOT EXISTS (SELECT 1 FROM run_content c WHERE c.run = evidence.run AND c.kind = '`+kindInput+`')) LIMIT 500`, at(before))
}

// UnwantedMachines lists runs whose machine is to be deleted from the image store.
func (s Forensics) UnwantedMachines(ctx context.Context) ([]string, error) {
	return all(ctx, s.reader, scalar[string],
		`SELECT run FROM machines WHERE NOT EXISTS (SELECT 1 FROM evidence WHERE evidence.run = machines.run AND counted = 1) LIMIT 500`)
}

// ForgetMachine says that a run's machine has been deleted.
func (s Forensics) ForgetMachine(ctx context.Context, run string) error {
	_, err := s.writer.ExecContext(ctx, `DELETE FROM machines WHERE run = $1`, run)
	return err
}

// RecordedSeed returns the entropy that a run was given, which is the first thing in its recording.
func (s Forensics) RecordedSeed(ctx context.Context, run string) (wire.Sealed, error) {
	return oneValue[[]byte](ctx, s.reader, `SELECT data FROM run_recordings WHERE run = $1 ORDER BY seq LIMIT 1`, run)
}

// Recording returns the next batch of a run's events, with the bodies of its calls. After the last there is none.
func (s Forensics) Recording(ctx context.Context, run string, after int64) ([]wire.Event, error) {
	const events = ` FROM run_events e LEFT JOIN run_recordings r ON r.run = e.run AND r.seq = e.seq WHERE e.run = $1 AND e.seq > $2`
	last, _, err := Transcripts(s).batchEnd(ctx, `SELECT e.seq, LENGTH(e.event) + COALESCE(LENGTH(r.data), 0)`+events+` ORDER BY e.seq LIMIT $3`, run, after)
	if err != nil {
		return nil, err
	}
	type row struct {
		event wire.Event
		body  []byte
	}
	rows, err := all(ctx, s.reader, func(r *row) []any { return []any{document{&r.event}, &r.body} },
		`SELECT e.event, r.data`+events+` AND e.seq <= $3 ORDER BY e.seq`, run, after, last)
	batch := make([]wire.Event, len(rows))
	for i, r := range rows {
		if batch[i] = r.event; r.event.Call != nil {
			r.event.Call.Request = r.body
		} else if r.event.Outcome != nil {
			r.event.Outcome.Response = r.body
		}
	}
	return batch, err
}
