-- The runs that other runs have called, and each root once it has made a call.
CREATE TABLE tree_runs (
    run     TEXT PRIMARY KEY REFERENCES runs (id) ON DELETE CASCADE,
    root    TEXT NOT NULL,
    parent  TEXT NOT NULL, -- '' for a root
    awaited BIGINT NOT NULL DEFAULT 0, -- 1 until it has ended, and its parent has been told
    share   BLOB -- its part in the tree's budget and history: sealed, and dropped when the root ends
);
CREATE INDEX tree_runs_by_root ON tree_runs (root);
CREATE INDEX tree_runs_awaited ON tree_runs (root) WHERE awaited = 1;

-- The part of usage_days that was in the trees of each listing.
CREATE TABLE tree_usage_days (
    root             TEXT NOT NULL,
    tenant           TEXT NOT NULL,
    day              TEXT NOT NULL,
    listing          TEXT NOT NULL,
    publisher        TEXT NOT NULL,
    runs             BIGINT NOT NULL,
    succeeded        BIGINT NOT NULL,
    duration_ms      BIGINT NOT NULL,
    cpu_ms           BIGINT NOT NULL,
    memory_mib_ms    BIGINT NOT NULL,
    tool_calls       BIGINT NOT NULL,
    model_tokens     BIGINT NOT NULL,
    egress_bytes     BIGINT NOT NULL,
    amount           BIGINT NOT NULL,
    commission       BIGINT NOT NULL,
    payout           BIGINT NOT NULL,
    models           BIGINT NOT NULL,
    operator_tokens  BIGINT NOT NULL,
    stored_byte_days BIGINT NOT NULL,
    PRIMARY KEY (tenant, day, listing, root)
);
