-- A listing's machine, kept between runs. Its objects are in machine_objects, under its id.
CREATE TABLE sessions (
    id          TEXT PRIMARY KEY,
    tenant      TEXT NOT NULL,
    listing     TEXT NOT NULL,
    end_user    TEXT NOT NULL,
    name        TEXT NOT NULL,
    publisher   TEXT NOT NULL,
    origin      TEXT NOT NULL, -- the id that it shares with its forks, and with the session that it was forked from
    forked_from TEXT NOT NULL DEFAULT '',
    asked       BIGINT NOT NULL DEFAULT 0, -- the turns that were accepted
    turns       BIGINT NOT NULL DEFAULT 0, -- those that succeeded, of which the columns below describe the last
    last_run    TEXT NOT NULL DEFAULT '',
    version     TEXT NOT NULL DEFAULT '',
    snapshot    TEXT NOT NULL DEFAULT '',
    bytes       BIGINT NOT NULL DEFAULT 0,
    kept        BLOB,
    created_at  BIGINT NOT NULL,
    used_at     BIGINT NOT NULL,
    expires_at  BIGINT NOT NULL,
    UNIQUE (tenant, listing, end_user, name)
);
CREATE INDEX sessions_by_tenant ON sessions (tenant, id);
CREATE INDEX sessions_by_origin ON sessions (origin);
CREATE INDEX sessions_expiring ON sessions (expires_at);

CREATE TABLE session_expiries (
    tenant TEXT PRIMARY KEY,
    idle   BIGINT NOT NULL -- in microseconds
);

-- A turn has its session's id, and its place in the order of arrival.
ALTER TABLE runs ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE runs ADD COLUMN place BIGINT NOT NULL DEFAULT 0;
CREATE INDEX runs_by_session ON runs (session, ended_at, place) WHERE session <> '';

-- The most that the tenant's sessions of the listing were seen to hold on that day.
ALTER TABLE usage_days ADD COLUMN stored_byte_days BIGINT NOT NULL DEFAULT 0;

-- An object that a turn has replaced stays a little longer, for a backup that is being taken.
ALTER TABLE discarded_objects ADD COLUMN replaced_at BIGINT NOT NULL DEFAULT 0;
ALTER TABLE discarded_objects ADD COLUMN session TEXT NOT NULL DEFAULT '';
CREATE INDEX discarded_objects_by_age ON discarded_objects (replaced_at);
CREATE INDEX discarded_objects_by_session ON discarded_objects (session) WHERE session <> '';
