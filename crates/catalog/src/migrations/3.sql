-- From this format on, a table's definition also names the tables that its rows came from.
CREATE TABLE weir_jobs (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    open BIGINT NOT NULL,
    expires BIGINT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX weir_jobs_by_owner ON weir_jobs (owner);
CREATE TABLE weir_routines (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    version BIGINT NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (kind, name, version)
);
