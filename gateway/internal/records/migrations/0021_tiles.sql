-- The finished runs whose record the audit log lacks in its present form.
CREATE TABLE log_queue (
    run       TEXT PRIMARY KEY,
    queued_at BIGINT NOT NULL, -- it changes with the record
    again     BIGINT NOT NULL  -- 1 if the log has an earlier form
);
INSERT INTO log_queue (run, queued_at, again)
SELECT id, ended_at, CASE WHEN EXISTS (SELECT 1 FROM log_entries WHERE subject = runs.id) THEN 1 ELSE 0 END FROM runs WHERE unlogged > 0;
DROP INDEX runs_unlogged;
ALTER TABLE runs DROP COLUMN unlogged;
-- To give its empty pages back, a vacuum would lock the queue, and the end of every run would wait.
-- On PostgreSQL: ALTER TABLE log_queue SET (vacuum_truncate = false);

-- What logged runs are yet to add to reaches and refused_fields.
CREATE TABLE log_signals (
    id        TEXT PRIMARY KEY,
    queued_at BIGINT NOT NULL,
    counts    BLOB NOT NULL
);

-- The tree, as the tiles of c2sp.org/tlog-tiles. The last of each level grows.
CREATE TABLE log_tiles (
    id     BIGINT PRIMARY KEY, -- 8 times its index, plus its level
    hashes BLOB NOT NULL
);
-- An entry had its leaf's hash, then those of the subtrees that it completes.
INSERT INTO log_tiles (id, hashes)
SELECT idx / leaves / 256 * 8 + level, CAST(string_agg(substr(hashes, level * 8 * 32 + 1, 32), '' ORDER BY idx) AS BLOB)
FROM log_entries, (SELECT 0 AS level, 1 AS leaves UNION ALL SELECT 1, 256 UNION ALL SELECT 2, 65536
    UNION ALL SELECT 3, 16777216 UNION ALL SELECT 4, 4294967296) levels
WHERE (idx + 1) % leaves = 0 AND length(hashes) > level * 8 * 32 GROUP BY 1;

-- Entries are stored before they have a place in the tree. Those of a batch have consecutive ids, and one row here places them all.
CREATE TABLE log_batches (
    first_idx BIGINT PRIMARY KEY,
    first_id  BIGINT NOT NULL UNIQUE,
    entries   BIGINT NOT NULL
);
INSERT INTO log_batches (first_idx, first_id, entries) SELECT 0, 0, idx + 1 FROM log_entries ORDER BY idx DESC LIMIT 1;

INSERT INTO retention_marks (part, next_idx) SELECT 'records', idx FROM log_entries WHERE kind = 'run' AND erased_by = 0 ORDER BY idx LIMIT 1;
DROP INDEX log_entries_erasable;
ALTER TABLE log_entries DROP COLUMN hashes;
ALTER TABLE log_entries RENAME COLUMN idx TO id;
