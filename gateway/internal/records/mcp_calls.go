package records

import (
	"context"
	"errors"
	"time"

	"github.com/soukhq/souk/internal/plumbing/sleep"
)

// MCPCalls is the tool calls whose callers have not had their results. The protocol has
// no idempotency key, so this is where a retry finds the one of its first try.
type MCPCalls struct{ *database }

// MCPCalls returns that part of the records.
func (s *Store) MCPCalls() MCPCalls { return MCPCalls{s.database} }

// MCPCall is one request for a tool's result.
type MCPCall struct {
	Tenant, Key string
	// Request is this one's alone. It begins with the name by which its client cancels it.
	Request        string
	IdempotencyKey string
}

const (
	// mcpCallKept is how long a result waits for its caller to come back.
	mcpCallKept = time.Hour
	dropMCPCall = `DELETE FROM mcp_calls WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.tenant = mcp_calls.tenant
		AND runs.idempotency_key = mcp_calls.idempotency_key AND (ended_at = 0 OR ended_at > $1)) AND asked_at < $1`

	// mcpAtOnce is less than any client's timeout. After it, a client may have given a call up without a word.
	mcpAtOnce = 3 * time.Second
	// mcpOvertaking is how far a retry may be ahead of the news that its first try was given up.
	mcpOvertaking = 500 * time.Millisecond
)

var errMCPTwin = errors.New("the same call has just been made")

// Open stores a call, with a keyed hash of the digest of its tool and arguments. If it is a retry, it takes the place of
// the earlier try, and returns that one's idempotency key in place of its own. Calls that are made at once are not retries.
func (s MCPCalls) Open(ctx context.Context, c MCPCall, digest string) (idempotencyKey string, err error) {
	asked := now()
	if idempotencyKey, err = s.open(ctx, c, digest, asked, true); !errors.Is(err, errMCPTwin) {
		return idempotencyKey, err
	}
	if err := sleep.For(ctx, mcpOvertaking); err != nil {
		return "", err
	}
	return s.open(ctx, c, digest, asked, false)
}

func (s MCPCalls) open(ctx context.Context, c MCPCall, digest string, asked time.Time, hesitant bool) (idempotencyKey string, err error) {
	err = s.writeLocked(ctx, "mcp "+c.Key+digest, func(tx transaction) error {
		tags, err := s.Content.newTags(ctx, tx, c.Tenant, map[string]string{"mcp call": digest})
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, dropMCPCall+` AND api_key = $2 AND digest = $3`, at(now().Add(-mcpCallKept)), c.Key, tags[0]); err != nil {
			return err
		}
		type call struct {
			key     string
			dropped bool
		}
		earlier, err := one(ctx, tx, func(c *call) []any { return []any{&c.key, &c.dropped} },
			`SELECT idempotency_key, request = '' OR asked_at < $3 FROM mcp_calls WHERE api_key = $1 AND digest = $2 ORDER BY request <> '', asked_at LIMIT 1`,
			c.Key, tags[0], at(asked.Add(-mcpAtOnce)))
		switch idempotencyKey = c.IdempotencyKey; {
		case errors.Is(err, ErrNotFound):
		case err != nil:
			return err
		case earlier.dropped:
			idempotencyKey = earlier.key
		case hesitant:
			return errMCPTwin
		}
		_, err = tx.ExecContext(ctx, `INSERT INTO mcp_calls (idempotency_key, api_key, digest, tenant, request, asked_at) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (idempotency_key) DO UPDATE SET request = $5, asked_at = $6`, idempotencyKey, c.Key, tags[0], c.Tenant, c.Request, at(now()))
		return err
	})
	return idempotencyKey, err
}

// Rejoin has a request take the place of its call's earlier ones.
func (s MCPCalls) Rejoin(ctx context.Context, c MCPCall) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE mcp_calls SET request = $3 WHERE api_key = $1 AND idempotency_key = $2`, c.Key, c.IdempotencyKey, c.Request)
	return err
}

// GiveUp notes that no result will reach the requests that begin with a name, though a connection may stay open.
func (s MCPCalls) GiveUp(ctx context.Context, key, name string) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE mcp_calls SET request = '' WHERE api_key = $1 AND request LIKE $2`, key, name+"%")
	return err
}

// GivenUp reports whether a call is open, and no request waits for it.
func (s MCPCalls) GivenUp(ctx context.Context, c MCPCall) (bool, error) {
	return oneValue[bool](ctx, s.reader,
		`SELECT EXISTS (SELECT 1 FROM mcp_calls WHERE api_key = $1 AND idempotency_key = $2 AND request = '')`, c.Key, c.IdempotencyKey)
}

// Close forgets a call, unless its request was given up or another has taken its place.
func (s MCPCalls) Close(ctx context.Context, c MCPCall) error {
	_, err := s.writer.ExecContext(ctx, `DELETE FROM mcp_calls WHERE api_key = $1 AND idempotency_key = $2 AND request = $3`, c.Key, c.IdempotencyKey, c.Request)
	return err
}

// DropExpired forgets the calls that nobody came back for.
func (s MCPCalls) DropExpired(ctx context.Context) error {
	_, err := s.writer.ExecContext(ctx, dropMCPCall, at(now().Add(-mcpCallKept)))
	return err
}
