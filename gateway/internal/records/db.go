// Package records is the gateway's database: one implementation for SQLite and PostgreSQL.
//
// Both engines get the same statements. Times are microseconds since the epoch,
// and whatever a stranger wrote is stored as bytes, because PostgreSQL's text
// can hold neither NUL nor invalid UTF-8.
package records

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/soukhq/souk/gateway/internal/keyring"
	"github.com/soukhq/souk/internal/image/blob"
)

var (
	// ErrNotFound means that there is no such record.
	ErrNotFound = errors.New("not found")
	// ErrExists means that a record of that name is there already.
	ErrExists = errors.New("already exists")
)

const (
	// MinConnections leaves PostgreSQL's pool room for requests beside the transactions of a gateway's chores.
	MinConnections      = 8
	postgresConnections = 16
	sqliteReaders       = 4
	// sqlitePatience is how long to wait for another process's lock.
	sqlitePatience = 30 * time.Second
)

// database is what the parts of a Store share.
type database struct {
	Content Contents

	// Holdings may be set before the Store is shared.
	Holdings Holdings

	// ring and blobs are set by Unlock.
	ring  *keyring.Ring
	blobs blob.Store
	// erased is set while keys that were deleted may still be in SQLite's write-ahead log.
	erased atomic.Bool

	postgres bool
	// SQLite has one writer, so writes queue for one connection instead of
	// sleeping in its busy handler. On PostgreSQL these are the same pool.
	reader, writer *sql.DB
	lookups        *lookups
	// These batch the three writes of a run, on PostgreSQL.
	admissions batcher[*admission]
	claims     batcher[*claiming]
	reports    batcher[*report]
	// queue is where transactions wait their turn at that connection, so that an urgent one can pass them.
	queue chan struct{}
	// commits counts this Store's write transactions.
	commits atomic.Int64
}

// IsPostgres says whether a source names a PostgreSQL database and not a SQLite file.
func IsPostgres(source string) bool {
	return strings.HasPrefix(source, "postgres://") || strings.HasPrefix(source, "postgresql://")
}

// Open connects to a postgres:// URL or a SQLite file, and brings its schema up to date.
func Open(ctx context.Context, source string) (*Store, error) {
	open := openSQLite
	if IsPostgres(source) {
		open = openPostgres
	}
	s, err := open(source)
	if err != nil {
		return nil, fmt.Errorf("open the database: %w", err)
	}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("prepare the database: %w", err), s.Close())
	}
	return s, nil
}

func openPostgres(source string) (*Store, error) {
	config, err := pgx.ParseConfig(source)
	if err != nil {
		return nil, err
	}
	if config.ConnectTimeout == 0 {
		config.ConnectTimeout = 10 * time.Second
	}
	// During a failover the address may lead to a standby, and a pooled connection would stay there.
	if config.ValidateConnect == nil {
		config.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite
	}
	db := sql.OpenDB(newPostgresConnector(*config))
	db.SetMaxOpenConns(postgresConnections)
	db.SetMaxIdleConns(postgresConnections)
	db.SetConnMaxLifetime(time.Hour)
	return newStore(&database{postgres: true, reader: db, writer: db}), nil
}

// SetConnections sizes PostgreSQL's pool. Given 0, it grows to four connections for each core,
// but to no more than a sixth of what the server allows, since other gateways need theirs.
func (s *database) SetConnections(ctx context.Context, n int) error {
	if !s.postgres {
		return nil
	}
	if n == 0 {
		allowed, err := oneValue[int](ctx, s.reader, `SELECT CAST(current_setting('max_connections') AS BIGINT)`)
		if err != nil {
			return err
		}
		n = max(postgresConnections, min(4*runtime.GOMAXPROCS(0), allowed/6))
	}
	s.writer.SetMaxOpenConns(n)
	s.writer.SetMaxIdleConns(n)
	return nil
}

func openSQLite(path string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	// SQLite would create the file world-readable. An existing one is not opened
	// here: closing it would drop the locks that this process holds on it.
	if file, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600); err == nil {
		if err := file.Close(); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, os.ErrExist) {
		return nil, err
	}
	name := sqliteName(path)
	writer, err := openPrepared(name +
		"&_txlock=immediate&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=foreign_keys(1)&_pragma=secure_delete(1)")
	if err != nil {
		return nil, err
	}
	writer.SetMaxOpenConns(1)
	reader, err := openPrepared(name + "&_pragma=query_only(1)")
	if err != nil {
		return nil, errors.Join(err, writer.Close())
	}
	reader.SetMaxOpenConns(sqliteReaders)
	reader.SetMaxIdleConns(sqliteReaders)
	return newStore(&database{reader: reader, writer: writer, queue: make(chan struct{}, 1)}), nil
}

// sqliteName is the driver's name for a file, to which options can be added. The path is absolute.
func sqliteName(path string) string {
	return fmt.Sprintf("%s?_pragma=busy_timeout(%d)", &url.URL{Scheme: "file", Path: path}, sqlitePatience.Milliseconds())
}

// Ping checks that the database answers.
func (s *database) Ping(ctx context.Context) error { return s.reader.PingContext(ctx) }

// Close waits for running statements and disconnects.
func (s *database) Close() error { return errors.Join(s.reader.Close(), s.writer.Close()) }

// passingCodes are the SQLSTATEs, and classes of them, that say nothing about a statement or its data.
var passingCodes = []string{
	"08",    // connection exception
	"25006", // the server has become read-only
	"25P03", // this gateway stalled in a transaction
	"53",    // insufficient resources
	"55P03", // the server's lock_timeout ran out
	"57",    // operator intervention
}

// Unreachable reports whether an error means that the database is down, restarting or busy, so that a retry may succeed.
func Unreachable(err error) bool {
	var (
		connect *pgconn.ConnectError
		network *net.OpError
		server  *pgconn.PgError
	)
	if errors.As(err, &server) {
		return slices.ContainsFunc(passingCodes, func(code string) bool { return strings.HasPrefix(server.Code, code) })
	}
	return errors.As(err, &connect) || errors.As(err, &network) ||
		errors.Is(err, driver.ErrBadConn) || errors.Is(err, pgconn.ErrConnClosed) || errors.Is(err, io.ErrUnexpectedEOF)
}
