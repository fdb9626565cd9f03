import json
import os
import shutil
import sqlite3
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import servers, weir


@pytest.fixture(scope="session")
def postgres():
    server = os.environ["WEIR_TEST_POSTGRES"]
    name = f"clients_{os.getpid()}"
    servers.run("psql", f"{server}/postgres", "-c", f"CREATE DATABASE {name}")
    servers.run("psql", f"{server}/{name}", "-c", "CREATE VIEW slow AS SELECT pg_sleep(60)::text AS x")
    return f"{server}/{name}"


@pytest.fixture(scope="session", params=[False, True], ids=["one process", "split"])
def server(request, tmp_path_factory, postgres):
    project = tmp_path_factory.mktemp("project")
    (project / "connections.json").write_text(json.dumps({"db": "sqlite://a.db", "lake": "file://.", "pg": postgres}))
    sqlite3.connect(project / "a.db").executescript("""
        CREATE TABLE a (id INTEGER); INSERT INTO a VALUES (1), (2), (3);
        CREATE TABLE b (id INTEGER, tag TEXT); INSERT INTO b VALUES (2, 'x'), (3, 'y'), (4, 'x');
    """)
    schema = pa.schema([pa.field("v", pa.int32(), nullable=False), pa.field("price", pa.decimal128(6, 2))])
    pq.write_table(pa.table({"v": [4, 9], "price": [Decimal("1.50"), None]}, schema), project / "strict.parquet")
    with weir.serve(project, split=request.param) as running:
        yield running


@pytest.fixture
def connection(server):
    with server.adbc() as opened:
        yield opened


@pytest.fixture
def cursor(connection):
    with connection.cursor() as opened:
        yield opened


@pytest.fixture(scope="session")
def demo_files(tmp_path_factory):
    project, log = tmp_path_factory.mktemp("demo"), tmp_path_factory.mktemp("log") / "demo.log"
    command = [weir.binary(), "demo", "--project", project, "--http", "127.0.0.1:0", "--flight", "127.0.0.1:0"]
    with servers.daemon(command, log, lambda: "listening" in log.read_text()):
        return project


@pytest.fixture
def demo(demo_files, tmp_path):
    """A project of its own, with the demo's data."""
    return shutil.copytree(demo_files, tmp_path / "demo")
