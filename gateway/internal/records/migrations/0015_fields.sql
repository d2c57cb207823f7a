-- The fields of model requests for which brokers refused calls. Agents chose their names.
CREATE TABLE refused_fields (
    provider  TEXT NOT NULL,
    field     TEXT NOT NULL,
    listing   TEXT NOT NULL,
    calls     BIGINT NOT NULL,
    runs      BIGINT NOT NULL,
    last_run  TEXT NOT NULL,
    last_seen BIGINT NOT NULL,
    PRIMARY KEY (provider, field, listing)
);
CREATE INDEX refused_fields_by_last_seen ON refused_fields (last_seen);

-- Those that the operator has allowed besides its configuration's.
CREATE TABLE allowed_fields (
    provider TEXT NOT NULL,
    field    TEXT NOT NULL,
    PRIMARY KEY (provider, field)
);
