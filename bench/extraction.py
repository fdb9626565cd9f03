"""Whole tables, from a database to an Arrow client."""

import time
from collections.abc import Iterable, Iterator

import connectorx
import duckdb
import pyarrow
from harness import tpch, weir

from .queries import DUCKDB
from .timing import Bench, Result


def stream(server: weir.Weir, sql: str, pause: float = 0) -> Iterator[pyarrow.RecordBatch]:
    with server.adbc() as connection, connection.cursor() as cursor:
        cursor.execute(sql)
        for batch in cursor.fetch_record_batch():
            time.sleep(pause)
            yield batch


def drain(batches: Iterable[pyarrow.RecordBatch]) -> int:
    return sum(batch.num_rows for batch in batches)


def fingerprint(rows: object) -> tpch.Rows:
    """Depends on every value, and not on the order of the rows."""
    return duckdb.from_arrow(rows).aggregate("count(*), sum(hash(COLUMNS(*)))").fetchall()


def lineitem(bench: Bench) -> Iterator[Result]:
    sql = "SELECT * FROM sales.lineitem"
    with weir.serve(bench.data.project) as server, bench.data.duckdb() as duck:
        ours = pyarrow.Table.from_batches(stream(server, sql))
        tpch.check_same("lineitem", fingerprint(ours), fingerprint(duck.execute(sql).to_arrow_table()))
        del ours
        times = bench.race(
            lambda: drain(stream(server, sql)),
            lambda: drain(duck.execute(sql).to_arrow_reader()),
            lambda: duck.execute(sql).to_arrow_table(),
        )
        drain(stream(server, sql, pause=0.02))
        notes = f"The server peaks at {server.peak_megabytes():.0f} MB, a slow reader included"
    yield Result("All of lineitem, from Postgres to ADBC", times[0], DUCKDB, min(times[1:]), notes)


def customer(bench: Bench) -> Iterator[Result]:
    def peer() -> pyarrow.Table:
        return connectorx.read_sql(f"{bench.data.mariadb}/tpch", "SELECT * FROM customer", return_type="arrow")

    sql = "SELECT * FROM crm.customer"
    with weir.serve(bench.data.project) as server:
        ours = pyarrow.Table.from_batches(stream(server, sql))
        tpch.check_same("customer", fingerprint(ours), fingerprint(peer().cast(ours.schema)))
        times = bench.race(lambda: drain(stream(server, sql)), peer)
    yield Result("All of customer, from MariaDB to ADBC", times[0], f"ConnectorX {connectorx.__version__}", times[1])
