-- When a tenant wants a listing's writes held. Without a row it is the default, unvouched.
CREATE TABLE approval_modes (
    tenant  TEXT NOT NULL REFERENCES accounts (name),
    listing TEXT NOT NULL,
    mode    TEXT NOT NULL,
    PRIMARY KEY (tenant, listing)
);

-- Nobody is watching for the calls of what could be invoked before there were approvals: installs, and publishers' own listings.
INSERT INTO approval_modes (tenant, listing, mode)
SELECT tenant, listing, 'never' FROM installs UNION SELECT publisher, listing, 'never' FROM versions;
