CREATE TABLE weir_notes (name TEXT PRIMARY KEY, note TEXT NOT NULL);

CREATE TABLE weir_runs (
    id TEXT PRIMARY KEY,
    script TEXT NOT NULL,
    started BIGINT NOT NULL,
    details TEXT NOT NULL
);
CREATE INDEX weir_runs_by_script ON weir_runs (script, started);
CREATE INDEX weir_runs_by_age ON weir_runs (started);
