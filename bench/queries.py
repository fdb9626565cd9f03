"""Queries whose answers are small: the time is in reading and joining."""

import random
from collections.abc import Iterator
from datetime import date, timedelta
from functools import partial
from statistics import geometric_mean

import duckdb
from harness import tpch, weir
from harness.tpch_data import FEDERATED, PARQUET

from . import peers
from .peers import Peer
from .timing import Bench, Result, duration, progress

DUCKDB = f"DuckDB {duckdb.__version__}"


def against(
    bench: Bench, peer: Peer, workload: str, queries: dict[str, str], env: dict[str, str] | None = None
) -> Result:
    """Times REST. The runs that warm up compare the answers, of Flight SQL too."""
    times = {}
    with weir.serve(bench.data.project, env=env) as server, server.adbc() as connection, connection.cursor() as flight:
        for name, sql in queries.items():
            first = server.rest(sql)
            flight.execute(sql)
            second, expected = flight.fetchall(), peer.ask(sql)
            tpch.check_same(f"{name} over REST", first, expected)
            tpch.check_same(f"{name} over Flight SQL", second, expected)
            ours, theirs = times[name] = bench.race(partial(server.rest, sql), partial(peer.ask, sql))
            tpch.check_same(f"{name} once warm", server.rest(sql), expected)
            progress(f"{workload}, {name}: {duration(ours)} against {duration(theirs)}, {theirs / ours:.2f}x")
    ours, theirs = (geometric_mean(column) for column in zip(*times.values(), strict=True))
    worst = min(times, key=lambda name: times[name][1] / times[name][0])
    notes = f"Geometric mean of {len(times)}; the worst is {worst}, at {times[worst][1] / times[worst][0]:.2f}x"
    return Result(workload, ours, peer.name, theirs, notes)


def fetch(duck: duckdb.DuckDBPyConnection, sql: str) -> object:
    return duck.execute(sql).fetchall()


def federated(bench: Bench) -> Iterator[Result]:
    with peers.duck(bench.data) as peer:
        yield against(bench, peer, "TPC-H across three sources", tpch.queries(FEDERATED, bench.seed, bench.data.scale))


def parquet(bench: Bench) -> Iterator[Result]:
    queries = tpch.queries(PARQUET, bench.seed, bench.data.scale)
    with peers.newest_duck(bench.data) as peer:
        yield against(bench, peer, "TPC-H on Parquet files", queries)
        yield against(bench, peer, "The same without hot columns", queries, {"WEIR_CACHE__COLUMNS": "0"})


def selective(bench: Bench) -> Iterator[Result]:
    with peers.duck(bench.data) as peer:
        yield against(bench, peer, "Selective joins across the sources", selective_joins(bench))
    if bench.trino:
        with peers.trino(bench.data, bench.trino) as peer:
            yield against(bench, peer, "Selective joins across the sources", selective_joins(bench))


def split(bench: Bench) -> Iterator[Result]:
    """A process for each service, with one process as its peer."""
    large = tpch.queries(FEDERATED, bench.seed, bench.data.scale)
    with weir.serve(bench.data.project) as one, weir.serve(bench.data.project, split=True) as five:
        for size, queries in {"selective joins": selective_joins(bench), "TPC-H across three sources": large}.items():
            times = []
            for name, sql in queries.items():
                tpch.check_same(name, five.rest(sql), one.rest(sql))
                times.append(bench.race(partial(five.rest, sql), partial(one.rest, sql)))
            ours, theirs = (geometric_mean(column) for column in zip(*times, strict=True))
            yield Result(f"Five services: {size}", ours, "Weir in one process", theirs)


def selective_joins(bench: Bench) -> dict[str, str]:
    draw = random.Random(bench.seed)
    # Every third customer has no orders.
    customer = draw.randrange(int(50_000 * bench.data.scale)) * 3 + 1
    week = date(1993, 1, 4) + timedelta(weeks=draw.randrange(250))
    return {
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
