package records

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/internal/wire"
)

func TestSweepsAndSightings(t *testing.T) {
	for engine, source := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "souk.db") },
		"postgres": func(t *testing.T) string { return postgres.Start(t).NewDatabase(t) },
	} {
		t.Run(engine, func(t *testing.T) {
			s := open(t, source(t))
			testManyHostsAreSeenAtOnce(t, s)
			testTheQueueIsReadInWindows(t, s)
		})
	}
}

func testManyHostsAreSeenAtOnce(t *testing.T, s *Store) {
	ctx := t.Context()
	equal(t, "unseen, with no runs", must(s.Runs.LongestUnseen(ctx)), 0)
	free, locked := running(t, s), running(t, s)
	must(exec(ctx, s.writer, `UPDATE runs SET seen_at = seen_at - $1`, time.Hour.Microseconds()))
	beats := []Beat{
		{"host", wire.Heartbeat{Runs: []string{free}}},
		{"another host", wire.Heartbeat{Runs: []string{hostile, `"`, `\`, "", free + "," + locked, locked}}},
	}
	seen := must(s.Runs.SeeAll(ctx, beats, time.Second))
	equal(t, "sightings", fmt.Sprint(len(seen[0]), Noted(seen[0]), len(seen[1]), seen[1][0].Superseded), "1 true 1 true")
	equal(t, "the run that only another host names is unseen", must(s.Runs.LongestUnseen(ctx)) >= time.Hour, true)

	beats[1] = Beat{"host", wire.Heartbeat{Runs: []string{locked}}}
	if s.postgres {
		check(s.write(ctx, func(tx transaction) error {
			must(lockRun(ctx, tx, locked))
			seen := must(s.Runs.SeeAll(ctx, beats, -time.Hour))
			equal(t, "noted, beside a locked run", fmt.Sprint(Noted(seen[0]), Noted(seen[1])), "true false")
			return nil
		}))
	}
	must(s.Runs.SeeAll(ctx, beats, time.Second))
	equal(t, "none is unseen", must(s.Runs.LongestUnseen(ctx)) < time.Hour, true)
	equal(t, "running", fmt.Sprint(must(s.Runs.RunningByTenant(ctx))), "map[acme:2]")
}

func testTheQueueIsReadInWindows(t *testing.T, s *Store) {
	ctx, soon := t.Context(), time.Now().Add(time.Hour)
	for range 3 {
		queued(t, s, "")
	}
	first := must(s.Runs.Queued(ctx, soon, "", 2))
	rest := must(s.Runs.Queued(ctx, soon, first[1].ID, 2))
	equal(t, "the windows", fmt.Sprint(len(first), len(rest), rest[0].ID > first[1].ID), "2 1 true")
	must(s.Runs.FailQueued(ctx, first[0].ID, "no host"))
	must(s.Runs.Withdraw(ctx, first[1].ID))
	for _, gone := range first {
		_, err := s.Runs.StillUnplaced(ctx, gone)
		equal(t, "one that has left the queue", err, ErrChanged)
	}
	equal(t, "one that has not", must(s.Runs.StillUnplaced(ctx, rest[0])).ID, rest[0].ID)
}
