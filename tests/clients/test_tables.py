"""Stored tables, written by ADBC and read by other tools."""

import json
import os
from datetime import date

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.fs
import pytest
from harness import servers, weir
from harness.servers import S3_BUCKET, S3_KEY, S3_SECRET


def describe(server, table, call="refresh"):
    return json.loads(server.post(f"/v1/tables/{table}/{call}", b"{}"))


def test_adbc_ingests_a_data_frame(server, connection, cursor):
    def ingest(*arguments, **options):
        # The driver can't run a query on a cursor that has ingested.
        with connection.cursor() as own:
            return own.adbc_ingest(*arguments, **options)

    frame = pd.DataFrame(
        {"id": [1, 2], "name": pd.Categorical(["a", None]), "at": pd.to_datetime(["2026-01-02", None])}
    )
    assert ingest("frames", frame) == 2
    with pytest.raises(Exception, match="already exists"):
        ingest("frames", frame, mode="create")
    with pytest.raises(Exception, match="unknown table"):
        ingest("nothing", frame, mode="append")
    cursor.executescript("ALTER TABLE frames ADD PRIMARY KEY (id)")
    ingest("frames", frame.assign(id=[2, 3]), mode="append")
    cursor.executemany("INSERT INTO frames (id, name) VALUES (?, ?)", [(4, "d"), (5, "e")])
    cursor.execute("DELETE FROM frames WHERE id = ?", [5])
    cursor.execute("SELECT id, name FROM frames ORDER BY id")
    assert cursor.fetchall() == [(1, "a"), (2, "a"), (3, None), (4, "d")]

    def failing():
        yield pa.record_batch({"id": [9]})
        raise ValueError("the client's own source failed")

    with pytest.raises(Exception, match="own source"):
        ingest("frames", pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64()}), failing()), "replace")
    assert server.rest("SELECT count(*) FROM frames") == [(4,)]
    ingest("frames", frame[["id"]], mode="replace")
    cursor.execute("FROM frames")
    assert cursor.fetch_df().equals(frame[["id"]])


def test_other_tools_read_exactly_the_current_rows(server):
    server.rest("""
        CREATE TABLE shared WITH (keys = 'id', partition_by = 'place, day') AS
        SELECT value AS id, ['x/y', '5%', 'New York', NULL, 'NULL'][value % 5 + 1] AS place,
            DATE '2026-01-01' + value % 2 AS day, 'old' AS v FROM range(1000)""")
    server.rest("INSERT OR REPLACE INTO shared SELECT value * 3, 'x/y', DATE '2026-01-01', 'new' FROM range(400)")
    server.rest("DELETE FROM shared WHERE id % 7 = 0 OR place = '5%' AND id > 500")
    server.rest("ALTER TABLE shared ADD COLUMN extra INT")
    server.rest("UPDATE shared SET extra = 1 WHERE id < 10")

    def check():
        columns = ["id", "place", "day", "v", "extra"]
        ours = server.rest(f"SELECT {', '.join(columns)} FROM shared ORDER BY id")
        expected = [(id, place, date.fromisoformat(day), v, extra) for id, place, day, v, extra in ours]
        location = describe(server, "shared", "export")["location"]
        assert (
            duckdb.sql(f"SELECT {', '.join(columns)} FROM '{location}/**/*.parquet' ORDER BY id").fetchall() == expected
        )
        rows = pyarrow.dataset.dataset(location, partitioning="hive").to_table(columns).sort_by("id").to_pylist()
        assert [tuple(row.values()) for row in rows] == ours

    check()
    server.rest("DELETE FROM shared")
    check()


def test_s3_holds_tables_for_replicas(tmp_path):
    endpoint, postgres = os.environ["WEIR_TEST_S3"], os.environ["WEIR_TEST_POSTGRES"]
    name = f"catalog_{os.getpid()}"
    servers.run("psql", f"{postgres}/postgres", "-c", f"CREATE DATABASE {name}")
    env = {
        "WEIR_CATALOG__URL": f"{postgres}/{name}",
        "WEIR_STORAGE__URL": f"s3://{S3_BUCKET}/{name}",
        "AWS_ENDPOINT": endpoint,
        "AWS_ACCESS_KEY_ID": S3_KEY,
        "AWS_SECRET_ACCESS_KEY": S3_SECRET,
    }
    with weir.serve(tmp_path, env=env) as one, weir.serve(tmp_path, split=True, env=env) as other:
        one.rest(
            "CREATE TABLE t WITH (keys = 'id', partition_by = 'p') AS SELECT value AS id, 'a/b' AS p FROM range(3)"
        )
        other.rest("INSERT OR REPLACE INTO t VALUES (1, 'c d'), (5, 'a/b')")
        one.rest("DELETE FROM t WHERE id = 0")
        assert describe(other, "t", "compact")["compacted"] == ["p=a%2Fb"]
        expected = [(1, "c d"), (2, "a/b"), (5, "a/b")]
        assert one.rest("FROM t ORDER BY id") == other.rest("FROM t ORDER BY id") == expected
        exported = describe(one, "t", "export")

    bucket = pyarrow.fs.S3FileSystem(
        access_key=S3_KEY, secret_key=S3_SECRET, endpoint_override=endpoint, region="us-east-1"
    )
    for source in [exported["location"][5:], [file[5:] for file in exported["files"]]]:
        rows = pyarrow.dataset.dataset(source, filesystem=bucket, partitioning="hive").to_table().sort_by("id")
        assert [tuple(row.values()) for row in rows.to_pylist()] == expected
    assert not any(tmp_path.iterdir())
