package hollow

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Postgres is the database that a benchmark was given.
type Postgres struct {
	url  string
	conn *pgx.Conn
	// postmaster is the server's first process, or 0 if that is not on this machine.
	postmaster int
}

// OpenPostgres connects to a postgres:// URL.
func OpenPostgres(ctx context.Context, source string) (_ *Postgres, err error) {
	p := &Postgres{url: source}
	if p.conn, err = pgx.Connect(ctx, source); err != nil {
		return nil, err
	}
	// A process here of the same number may be another's, but would not have started with this connection.
	if process, err := procfs.NewProc(int(p.conn.PgConn().PID())); err == nil {
		if stat, err := process.Stat(); err == nil && stat.Comm == "postgres" {
			if started, err := stat.StartTime(); err == nil && time.Since(time.Unix(int64(started), 0)) < time.Minute {
				p.postmaster = stat.PPID
			}
		}
	}
	return p, nil
}

// Close disconnects.
func (p *Postgres) Close() error { return p.conn.Close(context.Background()) }

// NewSchema returns the URL of an empty schema, which stands in for a database until it is dropped.
func (p *Postgres) NewSchema(ctx context.Context) (source string, drop func() error, err error) {
	address, err := url.Parse(p.url)
	if err != nil {
		return "", nil, err
	}
	name, query := "souk_bench_"+strings.ToLower(rand.Text()), address.Query()
	if _, err := p.conn.Exec(ctx, "CREATE SCHEMA "+name); err != nil {
		return "", nil, err
	}
	query.Set("search_path", name)
	address.RawQuery = strings.ReplaceAll(query.Encode(), "+", "%20")
	return address.String(), func() error {
		_, err := p.conn.Exec(context.WithoutCancel(ctx), "DROP SCHEMA "+name+" CASCADE")
		return err
	}, nil
}

// Local reports whether the server runs on this machine, so that CPU can see it. A nil one does not.
func (p *Postgres) Local() bool { return p != nil && p.postmaster != 0 }

// CPU is what all of a local server's processes have used, those that have ended included.
func (p *Postgres) CPU() (used time.Duration, err error) {
	if !p.Local() {
		return 0, nil
	}
	all, err := procfs.AllProcs()
	if err != nil {
		return 0, fmt.Errorf("read PostgreSQL's CPU: %w", err)
	}
	for _, process := range all {
		stat, err := process.Stat()
		if err != nil || stat.PID != p.postmaster && stat.PPID != p.postmaster {
			continue // An error means that it has just ended.
		}
		// The process's CPU clock, as clock_getcpuclockid(3) names it, is finer than the ticks in its stat.
		var clock unix.Timespec
		if unix.ClockGettime(int32(^stat.PID<<3|2), &clock) == nil {
			used += time.Duration(clock.Nano()) + time.Duration(stat.CUTime+stat.CSTime)*10*time.Millisecond
		}
	}
	return used, nil
}
