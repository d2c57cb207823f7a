package records

import (
	"context"
	"time"
)

// MCPCalls is the tool calls whose callers have not had their results. The protocol has
// no idempotency key, so this is where a retry finds the one of its first try.
type MCPCalls struct{ *database }

// MCPCalls returns that part of the records.
func (s *Store) MCPCalls() MCPCalls { return MCPCalls{s.database} }

// MCPCall is one request for a tool's result.
type MCPCall struct {
	Tenant, Key string
	// Digest is of the tool and its arguments, and Request names the JSON-RPC request.
	Digest, Request string
	IdempotencyKey  string
}

const (
	// mcpCallKept is how long a result waits for its caller to come back.
	mcpCallKept = time.Hour
	dropMCPCall = `DELETE FROM mcp_calls WHERE NOT EXISTS (SELECT 1 FROM runs WHERE runs.tenant = mcp_calls.tenant
		AND runs.idempotency_key = mcp_calls.idempotency_key AND (ended_at = 0 OR ended_at > $1)) AND asked_at < $1`
)

// Open stores a call. If the same one is open, it takes that one's place, and returns its idempotency key in place of its own.
func (s MCPCalls) Open(ctx context.Context, c MCPCall) (idempotencyKey string, err error) {
	err = s.write(ctx, func(tx transaction) error {
		if _, err := tx.ExecContext(ctx, dropMCPCall+` AND api_key = $2 AND digest = $3`, at(now().Add(-mcpCallKept)), c.Key, c.Digest); err != nil {
			return err
		}
		idempotencyKey, err = oneValue[string](ctx, tx,
			`INSERT INTO mcp_calls (api_key, digest, tenant, idempotency_key, request, asked_at) VALUES ($1, $2, $3, $4, $5, $6)
			ON CONFLICT (api_key, digest) DO UPDATE SET request = $5, asked_at = $6 RETURNING idempotency_key`,
			c.Key, c.Digest, c.Tenant, c.IdempotencyKey, c.Request, at(now()))
		return err
	})
	return idempotencyKey, err
}

// Rejoin has a request take the place of its call's earlier ones.
func (s MCPCalls) Rejoin(ctx context.Context, c MCPCall) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE mcp_calls SET request = $3 WHERE api_key = $1 AND idempotency_key = $2`, c.Key, c.IdempotencyKey, c.Request)
	return err
}

// GiveUp notes that a client will not read the answer to a request, though its connection may stay open.
func (s MCPCalls) GiveUp(ctx context.Context, key, request string) error {
	_, err := s.writer.ExecContext(ctx, `UPDATE mcp_calls SET request = '' WHERE api_key = $1 AND request = $2`, key, request)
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
