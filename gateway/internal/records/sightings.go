package records

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// Sighting is where a run that a host answers for stands.
type Sighting struct {
	Run string
	run.Attempt
	Status     run.Status
	Cancelling bool
	Revoked    bool
	Stop       *Stop
	// Superseded means that the host's attempt is not the run's, and never will be.
	Superseded bool
	// Unnoted means that the run may yet be given up for lost, so its host must have no lease.
	Unnoted bool
}

// A Beat is a host's heartbeat.
type Beat struct {
	Host string
	wire.Heartbeat
}

// See notes that a host still answers for the runs of its heartbeat, and says where each stands.
// A note younger than every is left as it is, so short runs cost no write.
func (s Runs) See(ctx context.Context, host string, beat wire.Heartbeat, every time.Duration) ([]Sighting, error) {
	for {
		seen, err := s.see(ctx, []Beat{{host, beat}}, every, "")
		if err != nil {
			return nil, err
		}
		// One that could not be noted has just ended, perhaps as lost.
		if Noted(seen[0]) {
			return seen[0], nil
		}
	}
}

// SeeAll is See for many hosts, in one read and one write. It leaves Unnoted a run that is locked, which must not keep them all waiting.
func (s Runs) SeeAll(ctx context.Context, beats []Beat, every time.Duration) ([][]Sighting, error) {
	return s.see(ctx, beats, every, " SKIP LOCKED")
}

// Noted reports whether none of a host's runs is Unnoted.
func Noted(seen []Sighting) bool {
	return !slices.ContainsFunc(seen, func(r Sighting) bool { return r.Unnoted })
}

func (s Runs) see(ctx context.Context, beats []Beat, every time.Duration, ifLocked string) ([][]Sighting, error) {
	var ids, stale []string
	for _, beat := range beats {
		ids = append(ids, beat.Runs...)
	}
	found, err := s.sightings(ctx, ids, every)
	if err != nil {
		return nil, err
	}
	seen := make([][]Sighting, len(beats))
	for i, beat := range beats {
		for _, id := range beat.Runs {
			r, exists := found[id]
			if !exists {
				continue
			}
			r.Superseded = r.Epoch != beat.Epochs[id] || !run.Claim.Leads(r.Status, run.Running) && r.Host != beat.Host
			if r.Unnoted = r.Unnoted && !r.Superseded && r.Status == run.Running; r.Unnoted {
				stale = append(stale, id)
			}
			seen[i] = append(seen[i], r)
		}
	}
	noted, err := s.note(ctx, stale, ifLocked)
	slices.Sort(noted)
	for _, ofHost := range seen {
		for i := range ofHost {
			if _, done := slices.BinarySearch(noted, ofHost[i].Run); done {
				ofHost[i].Unnoted = false
			}
		}
	}
	return seen, err
}

func (s Runs) sightings(ctx context.Context, ids []string, every time.Duration) (map[string]Sighting, error) {
	if len(ids) == 0 {
		return nil, nil
	}
	isListed, list := s.idAmong(ids)
	rows, err := all(ctx, s.reader, func(r *Sighting) []any {
		outcome := &struct {
			Stop **Stop `json:"stop"`
		}{&r.Stop}
		return []any{&r.Run, &r.Host, &r.Epoch, &r.Status, &r.Cancelling, document{outcome}, &r.Revoked, &r.Unnoted}
	}, `SELECT id, host, epoch, status, cancelling, CASE WHEN cancelling = 1 THEN outcome END, revocation <> '',
		seen_at < (SELECT `+s.clock()+` - $2) FROM runs WHERE `+isListed, list, every.Microseconds())
	found := make(map[string]Sighting, len(rows))
	for _, r := range rows {
		found[r.Run] = r
	}
	return found, err
}

// note returns the runs that it has marked as seen now.
func (s Runs) note(ctx context.Context, ids []string, ifLocked string) (noted []string, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	isListed, list := s.idAmong(ids)
	err = s.write(ctx, func(tx transaction) (err error) {
		lock := tx.forUpdate()
		if lock != "" {
			lock += ifLocked
		}
		// Locking in order of id keeps two gateways from deadlocking.
		locked := `SELECT id FROM runs WHERE ` + isListed + ` AND ended_at = 0 ORDER BY id` + lock
		if tx.postgres { // A join might read the whole table.
			locked = `= ANY(ARRAY(` + locked + `))`
		} else {
			locked = `IN (` + locked + `)`
		}
		noted, err = all(ctx, tx, scalar[string], `UPDATE runs SET seen_at = `+s.clock()+` WHERE id `+locked+` RETURNING id`, list)
		return err
	})
	return noted, err
}

// idAmong returns a condition that is the same statement however many ids there are, and its $1.
// It leaves out what could be no id, since one host's nonsense must not fail the others.
func (s *database) idAmong(ids []string) (condition, list string) {
	ids = slices.DeleteFunc(slices.Clone(ids), func(id string) bool {
		return strings.ContainsFunc(id, func(r rune) bool { return r <= ',' || r == '\\' || r > 'z' })
	})
	if s.postgres {
		return `id = ANY(string_to_array($1, ','))`, strings.Join(ids, ",")
	}
	return `id IN (SELECT value FROM json_each($1))`, `["` + strings.Join(ids, `","`) + `"]`
}

// LongestUnseen is how long it is since some running run was last noted or claimed, or 0 if none is running.
func (s Runs) LongestUnseen(ctx context.Context) (time.Duration, error) {
	micros, err := oneValue[int64](ctx, s.reader, `SELECT COALESCE(`+s.clock()+` - MIN(seen_at), 0) FROM runs WHERE `+isRunning)
	return time.Duration(micros) * time.Microsecond, err
}
