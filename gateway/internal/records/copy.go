package records

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
)

// tables lists every table of records, each after those that it refers to.
var tables = []string{
	"accounts", "api_keys", "sealed", "builds", "build_events", "versions", "snapshots", "publisher_files", "installs", "approval_modes",
	"runs", "run_tags", "run_events", "run_recordings", "webhooks", "turns",
	"revocations", "actions", "log_queue", "log_signals", "log_entries", "log_batches", "log_tiles", "log_head",
	"usage_days", "spending_caps", "model_quotas", "reaches", "retention_marks",
	"evidence", "machines", "inspections", "run_content", "discarded_objects", "tallies",
	"refused_fields", "allowed_fields", "mcp_calls",
	"waits", "machine_objects", "sessions", "session_expiries",
	"users", "user_usage_days", "schedules", "tree_runs", "tree_usage_days",
	"unsealed_runs", "unsealed_inputs", "unsealed_outputs", "unsealed_logs", "unsealed_files",
}

// CopyTo copies every record, as of one moment, into an empty PostgreSQL database:
// all of them or none. It returns the number of rows.
func (s Backups) CopyTo(ctx context.Context, target *Store) (int64, error) {
	return s.copyTo(ctx, target, false)
}

// CopyOver is CopyTo in place of the records that the database has.
func (s Backups) CopyOver(ctx context.Context, target *Store) (int64, error) {
	return s.copyTo(ctx, target, true)
}

func (s Backups) copyTo(ctx context.Context, target *Store, replace bool) (copied int64, err error) {
	source, err := s.reader.BeginTx(ctx, &sql.TxOptions{ReadOnly: true})
	if err != nil {
		return 0, err
	}
	defer func() { _ = source.Rollback() }()
	conn, err := target.writer.Conn(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Close()
	err = conn.Raw(func(driverConn any) error {
		postgres, ok := driverConn.(interface{ Conn() *pgx.Conn })
		if !ok {
			return errors.New("the target is not PostgreSQL")
		}
		return pgx.BeginFunc(ctx, postgres.Conn(), func(tx pgx.Tx) error {
			if replace {
				if _, err := tx.Exec(ctx, `TRUNCATE `+strings.Join(tables, ", ")); err != nil {
					return err
				}
			}
			for _, table := range tables {
				n, err := copyTable(ctx, source, tx, table)
				if err != nil {
					return fmt.Errorf("copy %s: %w", table, err)
				}
				copied += n
			}
			return nil
		})
	})
	if err != nil {
		return 0, err
	}
	return copied, nil
}

func copyTable(ctx context.Context, source *sql.Tx, target pgx.Tx, table string) (int64, error) {
	var used bool
	if _, err := target.Exec(ctx, `LOCK TABLE `+table); err != nil {
		return 0, err
	}
	if err := target.QueryRow(ctx, `SELECT EXISTS (SELECT 1 FROM `+table+`)`).Scan(&used); err != nil {
		return 0, err
	}
	if used {
		return 0, errors.New("the PostgreSQL database is not empty: copy into a new one, before any gateway has started on it")
	}
	rows, err := source.QueryContext(ctx, `SELECT * FROM `+table)
	if err != nil {
		return 0, err
	}
	defer rows.Close()
	columns, err := rows.Columns()
	if err != nil {
		return 0, err
	}
	types, err := rows.ColumnTypes()
	if err != nil {
		return 0, err
	}
	return target.CopyFrom(ctx, pgx.Identifier{table}, columns, pgx.CopyFromFunc(func() ([]any, error) {
		if !rows.Next() {
			return nil, rows.Err()
		}
		values, fields := make([]any, len(columns)), make([]any, len(columns))
		for i := range values {
			fields[i] = &values[i]
		}
		err := rows.Scan(fields...)
		for i, value := range values {
			// SQLite keeps a literal as text, whatever its column's type.
			if text, ok := value.(string); ok && types[i].DatabaseTypeName() == "BLOB" {
				values[i] = []byte(text)
			}
		}
		return values, err
	}))
}
