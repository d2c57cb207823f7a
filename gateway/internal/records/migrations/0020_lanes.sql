-- A sum that many runs add to is spread over rows, its lanes, so that they do not queue for one.

-- The runs that are queued or running, and the bytes that are stored. An owner is 'tenant NAME' or 'listing NAME'.
-- A gateway from before this, if still running, can neither accept nor end a run, and so cannot put the counts out.
CREATE TABLE tallies (
    owner  TEXT NOT NULL,
    lane   BIGINT NOT NULL,
    active BIGINT NOT NULL,
    bytes  BIGINT NOT NULL,
    PRIMARY KEY (owner, lane)
);
INSERT INTO tallies SELECT owner, 0, SUM(active), SUM(bytes) FROM (
    SELECT 'tenant ' || tenant AS owner, 0 AS active, bytes FROM stored_bytes
    UNION ALL SELECT 'tenant ' || tenant, 1, 0 FROM runs WHERE status IN ('queued', 'running')
    UNION ALL SELECT 'listing ' || listing, 1, 0 FROM runs WHERE status IN ('queued', 'running')
) AS parts GROUP BY owner;
DROP TABLE stored_bytes;
ALTER TABLE runs DROP COLUMN stored_bytes;

CREATE TABLE laned_usage_days (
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
    lane             BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, day, listing, lane)
);
INSERT INTO laned_usage_days SELECT tenant, day, listing, publisher, runs, succeeded, duration_ms,
    cpu_ms, memory_mib_ms, tool_calls, model_tokens, egress_bytes, amount, commission, payout, models, operator_tokens, stored_byte_days, 0 FROM usage_days;
DROP TABLE usage_days;
ALTER TABLE laned_usage_days RENAME TO usage_days;
CREATE INDEX usage_days_by_publisher ON usage_days (publisher, day);
CREATE INDEX usage_days_by_listing ON usage_days (listing, day);
CREATE INDEX usage_days_by_day ON usage_days (day);

CREATE TABLE laned_tree_usage_days (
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
    lane             BIGINT NOT NULL DEFAULT 0,
    PRIMARY KEY (tenant, day, listing, root, lane)
);
INSERT INTO laned_tree_usage_days SELECT root, tenant, day, listing, publisher, runs, succeeded, duration_ms,
    cpu_ms, memory_mib_ms, tool_calls, model_tokens, egress_bytes, amount, commission, payout, models, operator_tokens, stored_byte_days, 0 FROM tree_usage_days;
DROP TABLE tree_usage_days;
ALTER TABLE laned_tree_usage_days RENAME TO tree_usage_days;
