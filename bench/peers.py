"""The engines that answer the same SQL over the same sources."""

import json
import pickle
import subprocess
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

import duckdb
from harness import servers, tpch
from harness.tpch_data import Tpch

NEWEST_DUCKDB = "2.0.1"
TRINO_HEADERS = {"X-Trino-User": "bench", "X-Trino-Catalog": "lake"}
DUCKDB_PROCESS = """
import pickle, sys
sys.path.insert(0, sys.argv[1])
import duckdb
while sys.stdin.buffer.peek(1):
    pickle.dump(duckdb.execute(pickle.load(sys.stdin.buffer)).fetchall(), sys.stdout.buffer)
    sys.stdout.flush()
"""


@dataclass
class Peer:
    name: str
    ask: Callable[[str], tpch.Rows]


@contextmanager
def duck(data: Tpch) -> Iterator[Peer]:
    with data.duckdb() as connection:
        yield Peer(f"DuckDB {duckdb.__version__}", lambda sql: connection.execute(sql).fetchall())


@contextmanager
def newest_duck(data: Tpch) -> Iterator[Peer]:
    """It has no scanners for databases, so it is installed apart, and reads only `lake`."""
    folder = data.project.parent / f"duckdb-{NEWEST_DUCKDB}"
    if not folder.exists():
        servers.run(sys.executable, "-m", "pip", "install", "--target", folder, f"duckdb=={NEWEST_DUCKDB}")
    command = [sys.executable, "-c", DUCKDB_PROCESS, str(folder)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def ask(sql: str) -> tpch.Rows:
            assert process.stdin and process.stdout
            pickle.dump(sql, process.stdin)
            process.stdin.flush()
            return list(pickle.load(process.stdout))

        ask("CREATE SCHEMA lake")
        for file in (data.project / "data").glob("*.parquet"):
            ask(f"CREATE VIEW lake.{file.stem} AS FROM '{file}'")
        yield Peer(f"DuckDB {ask('SELECT version()')[0][0].lstrip('v')}", ask)


def trino_settings(data: Tpch, folder: Path, port: int) -> dict[str, str]:
    def database(kind: str, url: str, path: str) -> str:
        parts = urlsplit(url)
        address = f"connection-url=jdbc:{kind}://{parts.hostname}:{parts.port}{path}"
        login = f"connection-user={parts.username}\nconnection-password={parts.password}"
        return f"connector.name={kind}\n{address}\n{login}"

    loopback = "node.internal-address=127.0.0.1\nnode.bind-ip=127.0.0.1"
    return {
        "node.properties": f"node.environment=bench\nnode.data-dir={folder}\n{loopback}",
        "jvm.config": "-server\n-Xmx8G\n-Djdk.attach.allowAttachSelf=true",
        "config.properties": f"coordinator=true\nhttp-server.http.port={port}\ndiscovery.uri=http://127.0.0.1:{port}",
        "catalog/sales.properties": database("postgresql", data.postgres, "/tpch?sslmode=disable"),
        "catalog/crm.properties": database("mariadb", data.mariadb, ""),
        "catalog/lake.properties": f"connector.name=hive\nhive.metastore=file\nhive.metastore.catalog.dir=file://{folder}/hive",
    }


@contextmanager
def trino(data: Tpch, launcher: Path) -> Iterator[Peer]:
    port = servers.free_port()

    def ask(sql: str) -> tpch.Rows:
        for name, full in {"sales.": "sales.public.", "crm.": "crm.tpch.", "lake.": "lake.main."}.items():
            sql = sql.replace(name, full)
        url, body, rows = f"http://127.0.0.1:{port}/v1/statement", sql.encode() or None, []
        while url:
            with urllib.request.urlopen(urllib.request.Request(url, body, TRINO_HEADERS)) as response:
                reply = json.load(response)
            if "error" in reply:
                raise RuntimeError(reply["error"]["message"])
            exact = [column["type"].startswith("decimal") for column in reply.get("columns", [])]
            for row in reply.get("data", []):
                rows.append([Decimal(v) if is_exact and v else v for v, is_exact in zip(row, exact, strict=True)])
            url, body = reply.get("nextUri"), None
        return rows

    with servers.scratch_folder() as folder:
        for name, text in trino_settings(data, folder, port).items():
            (folder / "etc" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "etc" / name).write_text(text)
        log, command = folder / "trino.log", [launcher, "run", "--etc-dir", folder / "etc"]
        with servers.daemon(command, log, lambda: "SERVER STARTED" in log.read_text()):
            ask("CREATE SCHEMA main")
            for table in ["part", "partsupp"]:
                file = data.project / "data" / f"{table}.parquet"
                (folder / table).mkdir()
                (folder / table / file.name).write_bytes(file.read_bytes())
                columns = ", ".join(f"{row[0]} {row[1]}" for row in duckdb.execute(f"DESCRIBE '{file}'").fetchall())
                place = f"format = 'PARQUET', external_location = 'file://{folder / table}'"
                ask(f"CREATE TABLE lake.{table} ({columns}) WITH ({place})")
            yield Peer(f"Trino {ask('SELECT version()')[0][0]}", ask)
