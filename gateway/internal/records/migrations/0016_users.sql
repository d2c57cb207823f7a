-- A tenant's end users. A user's name is in sealed, and all else knows a user by its id.
CREATE TABLE users (
    id          TEXT PRIMARY KEY,
    tenant      TEXT NOT NULL,
    tag         TEXT NOT NULL, -- a keyed hash of the name; '' once the user is deleted
    created_at  BIGINT NOT NULL,
    deleted_by  TEXT NOT NULL DEFAULT '', -- a key's id
    erase_at    BIGINT NOT NULL DEFAULT 0 -- when more of a deleted user's runs can be erased. The row goes with the last.
);
CREATE UNIQUE INDEX users_by_tag ON users (tenant, tag) WHERE tag <> '';
CREATE INDEX users_by_tenant ON users (tenant, id);
CREATE INDEX users_to_erase ON users (erase_at) WHERE erase_at > 0;

-- A deleted user's OAuth grants get an expiry, and wait to be revoked.
CREATE INDEX sealed_abandoned ON sealed (kind, held_until) WHERE expires_at > 0;

ALTER TABLE accounts ADD COLUMN users BIGINT NOT NULL DEFAULT 0;

ALTER TABLE runs ADD COLUMN end_user TEXT NOT NULL DEFAULT '';
CREATE INDEX runs_by_user ON runs (end_user, id) WHERE end_user <> '';
DROP INDEX sessions_by_tenant;
CREATE INDEX sessions_by_user ON sessions (tenant, end_user, id);

-- The part of usage_days that was for each user.
CREATE TABLE user_usage_days (
    end_user         TEXT NOT NULL,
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
    PRIMARY KEY (end_user, day, listing)
);
CREATE INDEX user_usage_days_by_tenant ON user_usage_days (tenant, day);

-- What a schedule invokes with, and its last firings, are in sealed.
CREATE TABLE schedules (
    id          TEXT PRIMARY KEY,
    tenant      TEXT NOT NULL,
    end_user    TEXT NOT NULL,
    listing     TEXT NOT NULL,
    version     TEXT NOT NULL,
    cron        TEXT NOT NULL,
    timezone    TEXT NOT NULL,
    created_at  BIGINT NOT NULL,
    next_at     BIGINT NOT NULL, -- 0 while it is paused
    try_at      BIGINT NOT NULL, -- next_at, or later if that firing has been put off
    restored_at BIGINT NOT NULL DEFAULT 0, -- what was due before this may have fired already
    last_run    TEXT NOT NULL DEFAULT ''
);
CREATE INDEX schedules_by_tenant ON schedules (tenant, id);
CREATE INDEX schedules_by_user ON schedules (end_user, id) WHERE end_user <> '';
CREATE INDEX schedules_due ON schedules (try_at) WHERE try_at > 0;
