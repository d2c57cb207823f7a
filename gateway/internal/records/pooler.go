package records

import (
	"context"
	"database/sql/driver"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// Two of the server's defaults are overridden. At a level stricter than read committed, a transaction's view is
// fixed before it is granted a lock, so it would miss the run or the revocation that it waited for. And a gateway
// that freezes in mid-transaction must not hold its locks for ever.
const (
	idleLimit       = `idle_in_transaction_session_timeout = '60s'`
	sessionSettings = `SET default_transaction_isolation = 'read committed'; SET ` + idleLimit
)

// postgresConnector keeps settings and prepared statements in the session, unless a pooler such as PgBouncer
// stands in between. That may give each transaction another session, which other programs use too.
type postgresConnector struct {
	driver.Connector
	sessionless driver.Connector
	pooled      atomic.Bool
}

func newPostgresConnector(config pgx.ConnConfig) *postgresConnector {
	sessionless := config
	sessionless.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	sessionless.DescriptionCacheCapacity = max(config.DescriptionCacheCapacity, 512)
	return &postgresConnector{Connector: stdlib.GetConnector(config), sessionless: stdlib.GetConnector(sessionless)}
}

func (c *postgresConnector) Connect(ctx context.Context) (driver.Conn, error) {
	if c.pooled.Load() {
		opened, err := c.sessionless.Connect(ctx)
		if err != nil {
			return nil, err
		}
		return &pipelinedConn{stdlibConn: opened.(*stdlib.Conn), pooled: true}, nil
	}
	opened, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	// A pooler greets its client with a process id of its own making, since it must route the client's cancellations.
	conn := opened.(*stdlib.Conn).Conn()
	var pid int64
	err = conn.QueryRow(ctx, `SELECT pg_backend_pid()`, pgx.QueryExecModeExec).Scan(&pid)
	if err == nil && pid != int64(conn.PgConn().PID()) {
		c.pooled.Store(true)
		_ = opened.Close() // Nothing was written on it.
		return c.Connect(ctx)
	}
	if err == nil {
		_, err = conn.Exec(ctx, sessionSettings)
	}
	if err != nil {
		return nil, errors.Join(err, opened.Close())
	}
	return &pipelinedConn{stdlibConn: opened.(*stdlib.Conn)}, nil
}
