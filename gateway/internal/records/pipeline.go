package records

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"io"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

// maxQueued bounds the statements that a connection holds back.
const maxQueued = 64

// stdlibConn gives the embedded field a name that leaves the method Conn in sight.
type stdlibConn = stdlib.Conn

// pipelinedConn saves round trips to PostgreSQL, each of which costs both ends more than a small statement does.
// In a write transaction it holds back BEGIN, and each Exec that has arguments, until an answer is needed: the rows
// of a query, a count of rows affected, or the commit. They then go together, and that call returns any one's error.
type pipelinedConn struct {
	*stdlibConn
	// pooled means that the session's settings cannot be relied on, so each transaction brings its own.
	pooled bool

	// writing is the context of the write transaction, while there is one.
	writing context.Context
	queued  pgx.Batch
	// failure outlasts the call that returned it, so that nothing commits without the statements that it lost.
	failure error
}

func (c *pipelinedConn) BeginTx(ctx context.Context, options driver.TxOptions) (driver.Tx, error) {
	if c.Conn().IsClosed() {
		return nil, driver.ErrBadConn
	}
	level := sql.IsolationLevel(options.Isolation)
	if level == sql.LevelDefault {
		level = sql.LevelReadCommitted
	}
	begin := `BEGIN ISOLATION LEVEL ` + level.String()
	if options.ReadOnly {
		begin += ` READ ONLY`
	}
	if c.queued.Queue(begin); c.pooled {
		c.queued.Queue(`SET LOCAL ` + idleLimit)
	}
	tx := pipelinedTx{ctx, c}
	if !options.ReadOnly {
		c.writing = ctx
	} else if err := c.send(ctx); err != nil { // A view may read whole tables, which must not be held in memory.
		return nil, errors.Join(err, tx.Rollback())
	}
	return tx, nil
}

type pipelinedTx struct {
	ctx  context.Context
	conn *pipelinedConn
}

func (t pipelinedTx) Commit() error {
	t.conn.queued.Queue(`COMMIT`).Exec(func(tag pgconn.CommandTag) error {
		if tag.String() == "ROLLBACK" {
			return pgx.ErrTxCommitRollback
		}
		return nil
	})
	err := t.conn.send(t.ctx)
	_ = t.Rollback() // It has nothing to undo unless the commit failed, and that is the error to tell.
	return err
}

func (t pipelinedTx) Rollback() error {
	c := t.conn
	if c.writing, c.queued, c.failure = nil, (pgx.Batch{}), nil; !c.inTransaction() {
		return nil
	}
	_, err := c.Conn().Exec(t.ctx, `ROLLBACK`)
	if err != nil {
		_ = c.Close() // That frees its locks.
	}
	return err
}

func (c *pipelinedConn) inTransaction() bool { return c.Conn().PgConn().TxStatus() != 'I' }

func (c *pipelinedConn) send(ctx context.Context) error {
	batch := c.queued
	if c.queued = (pgx.Batch{}); c.failure == nil && batch.Len() > 0 {
		c.failure = c.Conn().SendBatch(ctx, &batch).Close()
	}
	return c.failure
}

// queue takes the arguments' values now, since the caller may go on to change what they point to.
func (c *pipelinedConn) queue(query string, args []driver.NamedValue) (_ *pgx.QueuedQuery, err error) {
	values := make([]any, len(args))
	for i, arg := range args {
		values[i] = arg.Value
		if valuer, ok := arg.Value.(driver.Valuer); ok {
			if values[i], err = valuer.Value(); err != nil {
				return nil, err
			}
		}
	}
	return c.queued.Queue(query, values...), nil
}

func (c *pipelinedConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	switch {
	case c.writing != nil && len(args) > 0:
		queued, err := c.queue(query, args)
		if err != nil {
			return nil, err
		}
		result := &laterResult{conn: c, ctx: c.writing}
		if queued.Exec(result.fill); c.queued.Len() >= maxQueued {
			err = c.send(ctx)
		}
		return result, err
	case c.writing != nil: // It may be a script, which a batch cannot hold.
		if err := c.send(ctx); err != nil {
			return nil, err
		}
	case c.pooled && !c.inTransaction() && !strings.HasPrefix(query, "VACUUM"): // PostgreSQL refuses a VACUUM in a batch.
		rows, err := c.ask(ctx, query, args)
		return driver.RowsAffected(rows.affected), err
	}
	return c.stdlibConn.ExecContext(ctx, query, args)
}

func (c *pipelinedConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if c.writing != nil || c.pooled && !c.inTransaction() {
		return c.ask(ctx, query, args)
	}
	return c.stdlibConn.QueryContext(ctx, query, args)
}

// ask sends a statement behind those that are queued. Outside a transaction, those of a batch share an implicit one.
func (c *pipelinedConn) ask(ctx context.Context, query string, args []driver.NamedValue) (*heldRows, error) {
	held := &heldRows{}
	if c.writing == nil {
		if c.Conn().IsClosed() {
			return held, driver.ErrBadConn
		}
		defer func() { c.queued, c.failure = pgx.Batch{}, nil }()
		c.queued.Queue(`SET transaction_isolation = 'read committed'`) // SET TRANSACTION would put a warning in the server's log.
	}
	queued, err := c.queue(query, args)
	if err != nil {
		return held, err
	}
	queued.Query(held.fill)
	return held, c.send(ctx)
}

// laterResult is that of a statement which may not have been sent yet.
type laterResult struct {
	driver.Result
	conn *pipelinedConn
	ctx  context.Context
}

func (r *laterResult) fill(tag pgconn.CommandTag) error {
	r.Result = driver.RowsAffected(tag.RowsAffected())
	return nil
}

func (r *laterResult) RowsAffected() (int64, error) {
	if r.Result == nil && r.conn.writing == r.ctx {
		if err := r.conn.send(r.ctx); err != nil {
			return 0, err
		}
	}
	if r.Result == nil {
		return 0, sql.ErrTxDone
	}
	return r.Result.RowsAffected()
}

// heldRows are read whole, since they count only once the batch has ended.
type heldRows struct {
	columns  []string
	values   [][]any
	affected int64
}

func (r *heldRows) fill(rows pgx.Rows) (err error) {
	if err := rows.Err(); err != nil {
		return err
	}
	r.columns = Each(rows.FieldDescriptions(), func(field pgconn.FieldDescription) string { return field.Name })
	r.values, err = pgx.CollectRows(rows, func(row pgx.CollectableRow) ([]any, error) { return row.Values() })
	r.affected = rows.CommandTag().RowsAffected()
	return err
}

func (r *heldRows) Columns() []string { return r.columns }
func (r *heldRows) Close() error      { return nil }

func (r *heldRows) Next(dest []driver.Value) (err error) {
	if len(r.values) == 0 {
		return io.EOF
	}
	for i := 0; i < len(dest) && err == nil; i++ {
		dest[i], err = driver.DefaultParameterConverter.ConvertValue(r.values[0][i])
	}
	r.values = r.values[1:]
	return err
}
