ALTER TABLE builds ADD COLUMN output_schema BLOB;
ALTER TABLE versions ADD COLUMN output_schema BLOB;

-- A keyed hash of each pair in a run's metadata, to find it by.
CREATE TABLE run_tags (
    tag TEXT NOT NULL,
    run TEXT NOT NULL REFERENCES runs (id) ON DELETE CASCADE,
    PRIMARY KEY (tag, run)
);
CREATE INDEX run_tags_by_run ON run_tags (run);
