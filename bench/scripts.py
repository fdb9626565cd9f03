"""Scripts that copy tables, and that read what they have computed."""

import http.client
import json
import random
import statistics
import time
from collections.abc import Iterator
from decimal import Decimal
from functools import partial

from harness import tpch, weir
from harness.servers import run

from .extraction import fingerprint
from .queries import DUCKDB
from .storage import fresh_server, read_folder
from .timing import Bench, Result, duration

READS = 2000
TOTALS = """
    @output(weir.totals, DROP) @cache(MAX_AGE=1D)
    SELECT l_shipdate AS day, l_shipmode AS mode, sum(l_extendedprice) AS amount FROM lake.lineitem GROUP BY ALL
"""
DASHBOARD = "SELECT amount FROM @totals.mql WHERE day = @day AND mode = @mode"


def mql(server: weir.Weir, script: str) -> bytes:
    return server.post("/v1/query", json.dumps({"query": script, "language": "mql"}).encode())


def dashboard(bench: Bench) -> Iterator[Result]:
    with fresh_server(bench) as (server, folder), bench.data.duckdb() as duck:
        (folder / "queries").mkdir()
        (folder / "queries/totals.mql").write_text(TOTALS)
        (folder / "queries/dashboard.mql").write_text(DASHBOARD)
        server.post("/v1/refresh", b'{"file": "totals.mql"}')
        totals = server.rest("FROM totals")
        files = folder / ".weir/tables/root/totals/*.parquet"
        connection = http.client.HTTPConnection(server.http)
        ours, theirs = [], []
        for day, mode, amount in random.Random(bench.seed).choices(totals, k=READS):
            body = json.dumps({"file": "dashboard.mql", "params": {"day": day, "mode": mode}}).encode()
            started = time.perf_counter()
            connection.request("POST", "/v1/query", body, {"content-type": "application/json"})
            reply = connection.getresponse().read()
            ours.append(time.perf_counter() - started)
            rows = json.loads(reply, parse_float=Decimal)["data"]
            tpch.check_same("a total", [(row["amount"],) for row in rows], [(amount,)])
        for day, mode, amount in random.Random(bench.seed).choices(totals, k=READS):
            started = time.perf_counter()
            found = duck.execute(f"SELECT amount FROM '{files}' WHERE day = ? AND mode = ?", [day, mode]).fetchall()
            theirs.append(time.perf_counter() - started)
            tpch.check_same("a total", [(amount,)], found)
    notes = f"{len(totals):,} rows. The 99th percentile is {duration(statistics.quantiles(ours, n=100)[-1])}"
    name = "A saved script that reads a pre-computed table, over REST"
    yield Result(name, statistics.median(ours), DUCKDB, statistics.median(theirs), notes)


def copy_to_table(bench: Bench) -> Iterator[Result]:
    with fresh_server(bench) as (server, folder), bench.data.duckdb() as duck:
        (folder / "copy").mkdir()
        times = bench.race(
            partial(mql, server, "@output(weir.t, DROP) SELECT * FROM sales.lineitem"),
            partial(duck.execute, f"COPY sales.lineitem TO '{folder}/copy/lineitem.parquet'"),
        )
        stored, copied = (fingerprint(read_folder(folder / name)) for name in [".weir/tables/root/t", "copy"])
        tpch.check_same("the copied table", stored, copied)
        notes = f"Weir peaks at {server.peak_megabytes():.0f} MB"
    yield Result("Copying lineitem from Postgres to a stored table", times[0], DUCKDB, times[1], notes)


def copy_to_postgres(bench: Bench) -> Iterator[Result]:
    url = f"{bench.data.postgres}/copies?sslmode=disable"
    run("psql", bench.data.sales_url, "-c", "DROP DATABASE IF EXISTS copies", "-c", "CREATE DATABASE copies")
    with fresh_server(bench, copies={"url": url, "writable": True}) as (server, _), bench.data.duckdb() as duck:
        duck.execute(f"ATTACH '{url}' AS copies (TYPE postgres)")
        times = bench.race(
            partial(mql, server, "@output(copies.ours, DROP) SELECT * FROM sales.orders"),
            partial(duck.execute, "CREATE OR REPLACE TABLE copies.theirs AS FROM sales.orders"),
        )
        ours, theirs = (
            fingerprint(duck.sql(f"FROM postgres_query(copies, 'TABLE {table}')").to_arrow_table())
            for table in ["ours", "theirs"]
        )
        tpch.check_same("the copied table", ours, theirs)
        notes = f"Weir peaks at {server.peak_megabytes():.0f} MB"
    yield Result("Copying orders to another Postgres database", times[0], DUCKDB, times[1], notes)
