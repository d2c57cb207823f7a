package records

import (
	"context"
	"embed"
	"fmt"
	"strings"
)

// A migration's version is the number that its name begins with. One is never edited once released: add the next.
//
//go:embed migrations/*.sql
var migrations embed.FS

const createMigrations = `CREATE TABLE IF NOT EXISTS migrations (version BIGINT PRIMARY KEY, applied_at BIGINT NOT NULL)`

// postgresTypes adapts SQLite's types, and uncovers the statements that SQLite lacks. Byte order makes ids sort alike on both.
var postgresTypes = strings.NewReplacer(" BLOB", " BYTEA", " TEXT", ` TEXT COLLATE "C"`, "-- On PostgreSQL: ", "")

// migrate applies the missing migrations in one transaction, under a lock, so
// gateways may start together and a crash leaves the old schema whole.
func (s *database) migrate(ctx context.Context) error {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return err
	}
	return s.writeLocked(ctx, "migrations", func(tx transaction) error {
		if _, err := tx.ExecContext(ctx, createMigrations); err != nil {
			return err
		}
		applied, err := schemaOf(ctx, tx)
		if err != nil {
			return err
		}
		for i := applied; i < len(files); i++ {
			if err := apply(ctx, tx, i+1, files[i].Name()); err != nil {
				return fmt.Errorf("apply %s: %w", files[i].Name(), err)
			}
		}
		return rankOldVersions(ctx, tx)
	})
}

// schemaOf counts the migrations that have been applied, and fails if this Souk lacks some of them.
func schemaOf(ctx context.Context, q querier) (int, error) {
	files, err := migrations.ReadDir("migrations")
	if err != nil {
		return 0, err
	}
	applied, err := oneValue[int](ctx, q, `SELECT COALESCE(MAX(version), 0) FROM migrations`)
	if err != nil {
		return 0, err
	}
	if applied > len(files) {
		return 0, fmt.Errorf("its schema is version %d, and this Souk knows only up to %d: upgrade Souk", applied, len(files))
	}
	return applied, nil
}

func apply(ctx context.Context, tx transaction, version int, name string) error {
	if !strings.HasPrefix(name, fmt.Sprintf("%04d_", version)) {
		return fmt.Errorf("it should be number %04d: a number is missing or repeated", version)
	}
	data, err := migrations.ReadFile("migrations/" + name)
	if err != nil {
		return err
	}
	script := string(data)
	if tx.postgres {
		script = postgresTypes.Replace(script)
	}
	if _, err := tx.ExecContext(ctx, script); err != nil {
		return err
	}
	_, err = tx.ExecContext(ctx, `INSERT INTO migrations (version, applied_at) VALUES ($1, $2)`, version, at(now()))
	return err
}
