-- What runs wait for. What was asked and what was answered are content, in run_content under the number n.
CREATE TABLE waits (
    id         TEXT PRIMARY KEY,
    run        TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    n          BIGINT NOT NULL,
    tenant     TEXT NOT NULL,
    kind       TEXT NOT NULL,
    host_key   BLOB NOT NULL, -- the name that its hosts know it by
    opened_at  BIGINT NOT NULL,
    expires_at BIGINT NOT NULL,
    ended_at   BIGINT NOT NULL DEFAULT 0,
    facts      BLOB NOT NULL
);
CREATE UNIQUE INDEX waits_by_run ON waits (run, n);
CREATE INDEX waits_by_tenant ON waits (tenant, kind, id);
CREATE INDEX waits_open_by_tenant ON waits (tenant, id) WHERE ended_at = 0;
CREATE INDEX waits_due ON waits (expires_at) WHERE ended_at = 0;

-- The objects of suspended machines, under each run or session that needs them.
CREATE TABLE machine_objects (
    holder TEXT NOT NULL,
    name   TEXT NOT NULL,
    tenant TEXT NOT NULL,
    object TEXT NOT NULL,
    size   BIGINT NOT NULL,
    PRIMARY KEY (holder, name)
);
CREATE INDEX machine_objects_by_object ON machine_objects (object);

ALTER TABLE runs ADD COLUMN moved_at BIGINT NOT NULL DEFAULT 0; -- when it was last claimed, suspended or woken

-- A run now has a webhook for each wait, as well as the one for its end, whose wait is ''.
CREATE TABLE run_webhooks (
    run      TEXT NOT NULL REFERENCES runs (id),
    wait     TEXT NOT NULL DEFAULT '',
    attempts BIGINT NOT NULL DEFAULT 0,
    due_at   BIGINT NOT NULL,
    PRIMARY KEY (run, wait)
);
INSERT INTO run_webhooks (run, attempts, due_at) SELECT run, attempts, due_at FROM webhooks;
DROP TABLE webhooks;
ALTER TABLE run_webhooks RENAME TO webhooks;
CREATE INDEX webhooks_due ON webhooks (due_at);
