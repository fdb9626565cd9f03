"""Queries whose answers are small: the time is in reading and joining."""

import random
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from statistics import geometric_mean

import duckdb
from harness import tpch, weir
from harness.tpch_data import FEDERATED, PARQUET

from .timing import Bench, Result, duration, progress

DUCKDB = f"DuckDB {duckdb.__version__}"


def against_duckdb(bench: Bench, workload: str, queries: dict[str, str], *, split: bool = False) -> Result:
    """Times REST. The run that warms up compares the answers, of Flight SQL too."""
    times = {}
    with weir.serve(bench.data.project, split=split) as server, bench.data.duckdb() as duck:
        with server.adbc() as connection, connection.cursor() as flight:
            for name, sql in queries.items():
                expected = duck.execute(sql).fetchall()
                tpch.check_same(f"{name} over REST", server.rest(sql), expected)
                flight.execute(sql)
                tpch.check_same(f"{name} over Flight SQL", flight.fetchall(), expected)
                ours, theirs = times[name] = bench.race(partial(server.rest, sql), partial(fetch, duck, sql))
                progress(f"{workload}, {name}: {duration(ours)} against {duration(theirs)}, {theirs / ours:.2f}x")
    ours, theirs = (geometric_mean(column) for column in zip(*times.values(), strict=True))
    worst = min(times, key=lambda name: times[name][1] / times[name][0])
    notes = f"Geometric mean of {len(times)}; the worst is {worst}, at {times[worst][1] / times[worst][0]:.2f}x"
    return Result(workload, ours, DUCKDB, theirs, notes)


def fetch(duck: duckdb.DuckDBPyConnection, sql: str) -> object:
    return duck.execute(sql).fetchall()


def federated(bench: Bench) -> Iterator[Result]:
    yield against_duckdb(bench, "TPC-H across three sources", tpch.queries(FEDERATED, bench.seed, bench.data.scale))


def federated_split(bench: Bench) -> Iterator[Result]:
    queries = tpch.queries(FEDERATED, bench.seed, bench.data.scale)
    yield against_duckdb(bench, "The same, with a process for each service", queries, split=True)


def parquet(bench: Bench) -> Iterator[Result]:
    yield against_duckdb(bench, "TPC-H on Parquet files", tpch.queries(PARQUET, bench.seed, bench.data.scale))


def selective(bench: Bench) -> Iterator[Result]:
    draw = random.Random(bench.seed)
    # Every third customer has no orders.
    customer = draw.randrange(int(50_000 * bench.data.scale)) * 3 + 1
    week = date(1993, 1, 4) + timedelta(weeks=draw.randrange(250))
    queries = {
        "one customer's page": f"""
            SELECT c_name, o_orderkey, o_orderdate, l_linenumber, p_name, l_extendedprice
            FROM crm.customer JOIN sales.orders ON o_custkey = c_custkey JOIN sales.lineitem ON l_orderkey = o_orderkey
            JOIN lake.part ON p_partkey = l_partkey WHERE c_custkey = {customer} ORDER BY o_orderkey, l_linenumber""",
        "one week's totals": f"""
            SELECT n_name, count(*), sum(o_totalprice)
            FROM sales.orders JOIN crm.customer ON c_custkey = o_custkey JOIN crm.nation ON n_nationkey = c_nationkey
            WHERE o_orderdate >= DATE '{week}' AND o_orderdate < DATE '{week + timedelta(weeks=1)}'
            GROUP BY n_name ORDER BY n_name""",
        "the latest 20 orders": """
            SELECT o_orderkey, o_orderdate, c_name FROM sales.orders JOIN crm.customer ON c_custkey = o_custkey
            ORDER BY o_orderdate DESC, o_orderkey DESC LIMIT 20""",
    }
    yield against_duckdb(bench, "Selective joins across the sources", queries)
