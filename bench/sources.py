"""A large CSV file, and a table through each of the other connectors that has a server here."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

import pyarrow
from harness import servers, tpch, weir

from .extraction import drain, fingerprint, stream
from .queries import DUCKDB, fetch
from .timing import Bench, Result

TOTALS = """
    SELECT l_shipmode, count(*), sum(l_orderkey), round(sum(l_extendedprice)), min(l_shipdate), max(l_comment)
    FROM {} GROUP BY 1 ORDER BY 1"""


def csv(bench: Bench) -> Iterator[Result]:
    """The first query on a file also checks every value for its column's type, where DuckDB takes a sample."""
    with servers.scratch_folder() as project, bench.data.duckdb() as duck:
        file = project / "lines.csv"
        (project / "connections.json").write_text(json.dumps({"lake": "file://."}))
        duck.execute(f"COPY (FROM lake.lineitem UNION ALL FROM lake.lineitem WHERE l_linenumber = 1) TO '{file}'")
        ours, theirs = TOTALS.format("lake.lines"), partial(fetch, duck, TOTALS.format(f"'{file}'"))
        name = f"Totals over {file.stat().st_size / 1e9:.1f} GB of CSV"
        with weir.serve(project, env={"WEIR_CACHE__COLUMNS": "0"}) as server:

            def changed() -> None:
                file.touch()
                server.rest(ours)

            tpch.check_same(name, server.rest(ours), duck.execute(TOTALS.format(f"'{file}'")).fetchall())
            first, later, peer = bench.race(changed, partial(server.rest, ours), theirs)
            yield Result(name, later, DUCKDB, peer, f"The server peaks at {server.peak_megabytes():.0f} MB")
            yield Result("The same, the first time", first, DUCKDB, peer)


def connectors(bench: Bench) -> Iterator[Result]:
    """`orders` comes to ADBC by each way. ODBC needs a binary that was built with that feature."""
    data = bench.data
    with ExitStack() as stack:
        other, duck = stack.enter_context(weir.serve(data.project)), stack.enter_context(data.duckdb())
        connections = {
            "plain": data.sales_url.replace("postgres:", "redshift:"),
            "odbc": servers.odbc_url("PostgreSQL Unicode", data.sales_url),
            "flight": f"flightsql://{other.flight}/lake",
            "web": stack.enter_context(servers.web(data.project / "data")),
        }
        project = stack.enter_context(servers.scratch_folder())
        (project / "connections.json").write_text(json.dumps(connections))
        server = stack.enter_context(weir.serve(project, env={"WEIR_CACHE__COLUMNS": "0"}))

        def scanned(table: str) -> int:
            return drain(duck.execute(f"FROM {table}").to_arrow_reader())

        def streamed(running: weir.Weir, table: str) -> int:
            return drain(stream(running, f"FROM {table}"))

        expected = fingerprint(duck.execute("FROM lake.orders").to_arrow_table())
        for way, table, peer, ask in [
            ("the Redshift connector on Postgres", "plain", DUCKDB, partial(scanned, "sales.orders")),
            ("ODBC on Postgres", "odbc", DUCKDB, partial(scanned, "sales.orders")),
            ("Flight SQL from another Weir", "flight", "That Weir itself", partial(streamed, other, "lake.orders")),
            ("a Parquet file over HTTP", "web", f"{DUCKDB}, from disk", partial(scanned, "lake.orders")),
        ]:
            found = pyarrow.Table.from_batches(stream(server, f"FROM {table}.orders"))
            tpch.check_same(way, fingerprint(found), expected)
            ours, theirs = bench.race(partial(streamed, server, f"{table}.orders"), ask)
            yield Result(f"All of orders, by {way}", ours, peer, theirs)
