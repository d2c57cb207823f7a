-- A wait or an end is now also told to each of a run's pushes, which are numbered from 1. The invoke's own webhooks have 0.
CREATE TABLE pushed_webhooks (
    run      TEXT NOT NULL REFERENCES runs (id),
    wait     TEXT NOT NULL DEFAULT '',
    push     BIGINT NOT NULL DEFAULT 0,
    attempts BIGINT NOT NULL DEFAULT 0,
    due_at   BIGINT NOT NULL,
    PRIMARY KEY (run, wait, push)
);
INSERT INTO pushed_webhooks (run, wait, attempts, due_at) SELECT run, wait, attempts, due_at FROM webhooks;
DROP TABLE webhooks;
ALTER TABLE pushed_webhooks RENAME TO webhooks;
CREATE INDEX webhooks_due ON webhooks (due_at);
