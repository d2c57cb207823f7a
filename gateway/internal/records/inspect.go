package records

import (
	"context"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// WALSuffix turns the name of a SQLite file into that of its write-ahead log.
const WALSuffix = "-wal"

// Inspect opens a database as it is: it neither creates nor migrates one, and leaves a SQLite file and its log unchanged.
func Inspect(source string) (*Store, error) {
	if IsPostgres(source) {
		return openPostgres(source)
	}
	return openAsItIs(source, "mode=ro")
}

func openAsItIs(path, option string) (*Store, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	db, err := openPrepared(sqliteName(path) + "&" + option)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return newStore(&database{reader: db, writer: db, queue: make(chan struct{}, 1)}), nil
}

// ErrDamaged means that a SQLite file does not pass SQLite's own checks.
var ErrDamaged = errors.New("the database is damaged")

// Damaged reports whether an error says that a SQLite file is corrupt, or is not a database.
func Damaged(err error) bool {
	refusal, ok := errors.AsType[*sqlite.Error](err)
	return errors.Is(err, ErrDamaged) || ok && slices.Contains([]int{sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB}, refusal.Code()&0xff)
}

// CheckIntegrity reads the whole of a SQLite file. PostgreSQL has no such check built in.
func (s Backups) CheckIntegrity(ctx context.Context) error {
	if s.postgres {
		return nil
	}
	faults, err := all(ctx, s.reader, scalar[string], `SELECT * FROM pragma_integrity_check WHERE integrity_check <> 'ok'
		UNION ALL SELECT DISTINCT 'rows of ' || "table" || ' refer to rows that ' || parent || ' lacks' FROM pragma_foreign_key_check LIMIT 3`)
	switch {
	case Damaged(err):
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	case err != nil:
		return err
	case len(faults) > 0:
		return fmt.Errorf("%w: %s", ErrDamaged, strings.Join(strings.Fields(strings.Join(faults, "; ")), " "))
	}
	return nil
}

// ErrForeignWAL means that a write-ahead log was not written for the file beside it. SQLite would apply it all the same.
var ErrForeignWAL = errors.New("the write-ahead log is not this database's")

// CheckWAL checks a SQLite file that no process has open against the log that a crash left. It changes neither.
func CheckWAL(ctx context.Context, path string) (err error) {
	logged, err := loggedLineages(path + WALSuffix)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.EOF) {
		return nil
	} else if err != nil {
		return err
	}
	alone, err := openAsItIs(path, "immutable=1")
	if err != nil {
		return err
	}
	// In the middle of a checkpoint, the file is unreadable without its log.
	base, unreadable := alone.Backups.Lineage(ctx)
	if err := alone.Close(); err != nil {
		return err
	}
	follows := func(l Lineage) bool {
		return l.ID == base.ID && (l.Generation == base.Generation || l.Generation == base.Generation+1)
	}
	suspect := unreadable == nil && base.ID != "" && len(logged) > 0
	if suspect && !base.InBackup && slices.ContainsFunc(logged, follows) {
		return nil
	}
	both, err := Inspect(path)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, both.Close()) }()
	// What was found may be only a stale copy in a page's free space, or a stranger's text. Then the log leaves the lineage as it is.
	if applied, err := both.Backups.Lineage(ctx); suspect && (base.InBackup || err != nil || applied != base) {
		return ErrForeignWAL
	}
	return both.Backups.CheckIntegrity(ctx)
}

var loggedLineage = regexp.MustCompile(`\{"lineage":"([a-z0-9]+)","generation":([0-9]+)`)

// loggedLineages finds the lineages in the pages of a write-ahead log, whose layout is in sqlite.org/fileformat.html.
// It returns io.EOF for an empty one.
func loggedLineages(path string) (found []Lineage, err error) {
	const headerSize, frameHeaderSize, maxPageSize = 32, 24, 65536
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	header := make([]byte, headerSize)
	if _, err := file.ReadAt(header, 0); err != nil {
		return nil, err
	}
	frame := make([]byte, frameHeaderSize+min(binary.BigEndian.Uint32(header[8:]), maxPageSize))
	for offset := int64(headerSize); ; offset += int64(len(frame)) {
		_, err := file.ReadAt(frame, offset)
		// Frames with other salts are left from before the last checkpoint.
		if errors.Is(err, io.EOF) || err == nil && !slices.Equal(frame[8:16], header[16:24]) {
			return found, nil
		} else if err != nil {
			return nil, err
		}
		for _, match := range loggedLineage.FindAllSubmatch(frame, -1) {
			generation, _ := strconv.ParseInt(string(match[2]), 10, 64) // Anything out of range follows nothing.
			found = append(found, Lineage{ID: string(match[1]), Generation: generation})
		}
	}
}

// InUse watches for a while whether another program uses a PostgreSQL database as this user. A gateway does so twice a second, unless it stalls.
// Open connections would say nothing, since a pooler keeps them.
func (s Backups) InUse(ctx context.Context) (used bool, err error) {
	// In one transaction, now() is its start, and all that this program does is in one session.
	err = AuditLog(s).View(ctx, func(v LogView) error {
		if _, err := v.q.ExecContext(ctx, `SELECT pg_sleep(5)`); err != nil {
			return err
		}
		others, err := all(ctx, v.q, scalar[int64], `SELECT pid FROM pg_stat_activity
			WHERE datname = current_database() AND usename = current_user AND backend_type = 'client backend' AND pid <> pg_backend_pid()
			AND (state <> 'idle' OR state_change > now())`)
		used = len(others) > 0
		return err
	})
	return used, err
}

// SaveAs writes every record, as of one moment and in the schema that it has, to a new SQLite file that is marked as a backup's.
// It holds up no writer.
func (s Backups) SaveAs(ctx context.Context, path string) (err error) {
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	if !s.postgres {
		if _, err := s.reader.ExecContext(ctx, `VACUUM INTO $1`, path); err != nil {
			return err
		}
	}
	saved, err := openAsItIs(path, "_pragma=journal_mode(OFF)")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, saved.Close()) }()
	if s.postgres {
		err := AuditLog(s).View(ctx, func(v LogView) error {
			return saved.write(ctx, func(tx transaction) error { return fillSQLite(ctx, v.q, tx) })
		})
		if err != nil {
			return err
		}
	}
	lineage, err := saved.Backups.Lineage(ctx)
	if err != nil {
		return err
	}
	marked := lineage
	marked.InBackup = true
	return saved.Backups.MoveLineage(ctx, lineage, marked, []byte{})
}

// fillSQLite gives an empty file the schema of a PostgreSQL database, and then the rows of each table in that.
func fillSQLite(ctx context.Context, source querier, target transaction) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	schema, err := schemaOf(ctx, source)
	if err != nil {
		return err
	}
	if _, err := target.ExecContext(ctx, createMigrations); err != nil {
		return err
	}
	for i, file := range files[:schema] {
		if err := apply(ctx, target, i+1, file.Name()); err != nil {
			return err
		}
	}
	names, err := all(ctx, target, scalar[string], `SELECT name FROM sqlite_schema WHERE type = 'table'`)
	for i := 0; i < len(names) && err == nil; i++ {
		if err = fillTable(ctx, source, target.Tx, names[i]); err != nil {
			err = fmt.Errorf("copy %s: %w", names[i], err)
		}
	}
	return err
}

func fillTable(ctx context.Context, source querier, target *sql.Tx, table string) error {
	if _, err := target.ExecContext(ctx, `DELETE FROM `+table); err != nil {
		return err
	}
	rows, err := source.QueryContext(ctx, `SELECT * FROM `+table)
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return err
	}
	values, fields := make([]any, len(columns)), make([]any, len(columns))
	for i := range values {
		fields[i] = &values[i]
	}
	insert := `INSERT INTO ` + table + ` (` + strings.Join(columns, ", ") + `) VALUES ` + new(conditions).row(values...)
	for rows.Next() {
		if err := rows.Scan(fields...); err != nil {
			return err
		}
		if _, err := target.ExecContext(ctx, insert, values...); err != nil {
			return err
		}
	}
	return rows.Err()
}
