CREATE TABLE weir_catalog (id TEXT NOT NULL, clock BIGINT NOT NULL);
INSERT INTO weir_catalog VALUES ('', 0);

CREATE TABLE weir_schemas (name TEXT PRIMARY KEY);
INSERT INTO weir_schemas VALUES ('root');

CREATE TABLE weir_objects (
    schema_name TEXT NOT NULL,
    name TEXT NOT NULL,
    folded_name TEXT NOT NULL,
    id TEXT NOT NULL UNIQUE,
    version BIGINT NOT NULL,
    commit_id TEXT NOT NULL,
    content TEXT NOT NULL,
    expires BIGINT NOT NULL,
    PRIMARY KEY (folded_name, schema_name)
);

CREATE TABLE weir_definitions (
    table_id TEXT NOT NULL,
    added BIGINT NOT NULL,
    removed BIGINT NOT NULL,
    removed_at BIGINT NOT NULL,
    horizon BIGINT NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (table_id, added)
);

CREATE TABLE weir_files (
    table_id TEXT NOT NULL,
    path TEXT NOT NULL,
    added BIGINT NOT NULL,
    removed BIGINT NOT NULL,
    removed_at BIGINT NOT NULL,
    details TEXT NOT NULL,
    PRIMARY KEY (table_id, path, added)
);
CREATE INDEX weir_files_by_version ON weir_files (table_id, removed);
CREATE INDEX weir_files_by_age ON weir_files (removed_at);

CREATE TABLE weir_pins (name TEXT NOT NULL, version BIGINT NOT NULL, expires BIGINT NOT NULL, PRIMARY KEY (name, version));
