package auditlog_test

import (
	"crypto/rand"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/mod/sumdb/note"

	"github.com/soukhq/souk/dev/testenv/postgres"
	"github.com/soukhq/souk/gateway/internal/auditlog"
	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/gateway/internal/records"
	"github.com/soukhq/souk/internal/run"
	"github.com/soukhq/souk/internal/wire"
)

// BenchmarkLog gives what a run costs the log on PostgreSQL, by how many runs end in a second and how many calls each
// made. "end" is the whole commit that ends a run, and "log" all that follows it. Use -benchtime 1000x.
func BenchmarkLog(b *testing.B) {
	server := postgres.Start(b)
	for _, c := range []struct{ rate, calls int }{{100, 0}, {1000, 0}, {1000, 5}} {
		b.Run(fmt.Sprintf("rate=%d/calls=%d", c.rate, c.calls), func(b *testing.B) {
			ctx, source, spent := b.Context(), server.NewDatabase(b), map[string]time.Duration{}
			store, db := must(records.Open(ctx, source)), must(sql.Open("pgx", source))
			defer store.Close()
			defer db.Close()
			ring := filepath.Join(b.TempDir(), "keyring")
			must(0, keyring.Create(ring))
			must(0, store.Unlock(ctx, must(keyring.Load(ring, slog.Default())), nil))
			private, key, err := note.GenerateKey(rand.Reader, "test")
			log := must(auditlog.New(store.AuditLog, must(private, err), key, prometheus.ObserverFunc(func(seconds float64) {
				spent["serial"] += time.Duration(seconds * float64(time.Second))
			})))
			timed := func(step string, do func()) {
				database, gateway := backendsCPU(db), ownCPU()
				do()
				spent[step+"-gateway"] += ownCPU() - gateway
				spent[step+"-postgres"] += backendsCPU(db) - database
			}
			var ends []wire.EventBatch
			second := func() {
				timed("end", func() {
					for _, end := range ends {
						_, _, err := store.Runs.AddEvents(ctx, "host", end)
						must(0, err)
					}
				})
				timed("log", func() { must(0, log.Sequence(ctx)) })
				ends = nil
			}
			for b.Loop() {
				r := &records.Run{Identity: run.Identity{Tenant: fmt.Sprint("tenant", len(ends)%200), Publisher: "pub", Listing: "pub/a"}}
				must(0, store.Runs.Add(ctx, r, []byte(`1`), "", records.Concurrency{PerTenant: 1e6, PerListing: 1e6}))
				_, _, err := store.Runs.Claim(ctx, "host", wire.Claim{Run: r.ID}, &records.Sealed{SealedName: records.RecordingKeyName(r.ID), Data: []byte("key")})
				events := must(make([]wire.Event, c.calls+1), err)
				for i := range events {
					events[i] = wire.Event{Seq: int64(i + 1), Call: &wire.ToolCall{Call: run.Call{Tool: fmt.Sprint("tool", i), Decision: run.Allow, Status: 200}}}
				}
				events[c.calls].Call, events[c.calls].Finish = nil, &wire.Finish{Ending: run.Ending{Status: run.Succeeded}}
				if ends = append(ends, wire.EventBatch{Run: r.ID, Events: events}); len(ends) == c.rate {
					second()
				}
			}
			second()
			start := time.Now()
			for more := true; more; {
				more = must(store.Transcripts.ErasePart(ctx, run.PartInput, start))
			}
			spent["erase-input"] = time.Since(start)
			must(0, log.Erase(ctx, start))
			spent["erase-record"] = time.Since(start) - spent["erase-input"]
			b.ReportMetric(0, "ns/op")
			for name, total := range spent {
				b.ReportMetric(float64(total.Microseconds())/float64(b.N), name+"-µs/run")
			}
		})
	}
}

func ownCPU() time.Duration {
	var usage syscall.Rusage
	must(0, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// backendsCPU sums the CPU time of the server's processes for a database's other connections.
func backendsCPU(db *sql.DB) (total time.Duration) {
	rows := must(db.Query(`SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`))
	defer rows.Close()
	for rows.Next() {
		var pid, nanoseconds int64
		must(0, rows.Scan(&pid))
		must(fmt.Sscan(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/schedstat", pid)))), &nanoseconds))
		total += time.Duration(nanoseconds)
	}
	return must(total, rows.Err())
}
