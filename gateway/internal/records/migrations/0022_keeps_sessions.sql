-- The images that are there already have an init that cannot keep a session.
ALTER TABLE versions ADD COLUMN keeps_sessions BIGINT NOT NULL DEFAULT 0;
