-- Set on a key that an MCP client holds through OAuth: the host that the consent was sent to.
ALTER TABLE api_keys ADD COLUMN mcp_client TEXT NOT NULL DEFAULT '';

-- The MCP tool calls whose callers have not had their results.
CREATE TABLE mcp_calls (
    api_key         TEXT NOT NULL,
    digest          TEXT NOT NULL, -- a keyed hash of the tool, its user and its arguments
    tenant          TEXT NOT NULL,
    idempotency_key TEXT PRIMARY KEY,
    -- The request that waits for the result, or '' once its client has given it up.
    request         TEXT NOT NULL,
    asked_at        BIGINT NOT NULL
);
CREATE INDEX mcp_calls_by_digest ON mcp_calls (api_key, digest);
