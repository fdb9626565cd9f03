"""Writes to stored tables."""

import json
import random
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import tpch, weir

from .extraction import fingerprint
from .queries import DUCKDB
from .timing import Bench, Result

KEYS = ["l_orderkey", "l_linenumber"]
UPSERT_ROWS = 10_000


@contextmanager
def fresh_server(bench: Bench, **more: object) -> Iterator[tuple[weir.Weir, Path]]:
    with tempfile.TemporaryDirectory(dir=bench.data.project.parent) as name:
        connections = {"lake": f"file://{bench.data.project}/data", "sales": bench.data.sales_url, **more}
        (Path(name) / "connections.json").write_text(json.dumps(connections))
        with weir.serve(Path(name)) as server:
            yield server, Path(name)


def read_folder(folder: Path) -> pa.Table:
    return duckdb.sql(f"FROM '{folder}/**/*.parquet'").to_arrow_table()


def changed(rows: pa.Table, columns: list[str], draw: random.Random) -> pa.Table:
    """Gives each row another row's values in these columns."""
    order = draw.sample(range(rows.num_rows), rows.num_rows)
    return pa.table({name: rows[name].take(order) if name in columns else rows[name] for name in rows.column_names})


def upserts(bench: Bench) -> Iterator[Result]:
    lineitem, draw = pq.read_table(bench.data.project / "data/lineitem.parquet"), random.Random(bench.seed)
    lineitem = lineitem.cast(
        pa.schema(f.with_type(pa.string()) if f.type == pa.string_view() else f for f in lineitem.schema)
    )
    some, every = ["l_quantity", "l_linestatus", "l_receiptdate"], [c for c in lineitem.column_names if c not in KEYS]

    def newest() -> pa.Table:
        """Half of the keys exist, and half are above all others."""
        last = lineitem.slice(lineitem.num_rows - UPSERT_ROWS // 2)
        above = last.set_column(0, KEYS[0], pc.add(last[KEYS[0]], draw.randrange(10**7, 10**9)))
        return pa.concat_tables([last, above.cast(last.schema)])

    def scattered() -> pa.Table:
        return lineitem.take(draw.sample(range(lineitem.num_rows), UPSERT_ROWS))

    patterns: dict[str, tuple[Callable[[], pa.Table], list[str]]] = {
        "the newest keys, all columns changed": (newest, every),
        "keys all over the table, 3 columns changed": (scattered, some),
        "keys all over the table, all 14 columns changed": (scattered, every),
    }
    with fresh_server(bench) as (server, folder):
        server.rest(f"CREATE TABLE t WITH (keys = '{','.join(KEYS)}') AS FROM lake.lineitem")
        deltalake.write_deltalake(folder / "delta", lineitem)
        delta = deltalake.DeltaTable(folder / "delta")

        def ours(batches: Iterator[pa.Table]) -> None:
            rows, body = next(batches), pa.BufferOutputStream()
            with pa.ipc.new_stream(body, rows.schema) as writer:
                writer.write_table(rows)
            server.post("/v1/tables/t/rows?format=arrow", body.getvalue().to_pybytes())

        def theirs(batches: Iterator[pa.Table]) -> None:
            merge = delta.merge(next(batches), " AND ".join(f"t.{key} = s.{key}" for key in KEYS), "s", "t")
            merge.when_matched_update_all().when_not_matched_insert_all().execute()

        for name, (rows, columns) in patterns.items():
            batches = [changed(rows(), columns, draw) for _ in range(bench.runs)]
            times = bench.race(partial(ours, iter(batches)), partial(theirs, iter(batches)))
            yield Result(f"Upsert of 10,000 rows: {name}", times[0], f"delta-rs {deltalake.__version__}", times[1])
        stored = read_folder(folder / ".weir/tables/root/t")
        tpch.check_same(
            "the upserted table",
            fingerprint(stored),
            fingerprint(pa.table(deltalake.QueryBuilder().register("t", delta).execute("SELECT * FROM t").read_all())),
        )


def bulk_load(bench: Bench) -> Iterator[Result]:
    with fresh_server(bench) as (server, folder), bench.data.duckdb() as duck:

        def theirs() -> None:
            shutil.rmtree(folder / "copy", ignore_errors=True)
            duck.execute(f"COPY lake.lineitem TO '{folder}/copy' (FORMAT parquet, PARTITION_BY l_shipmode)")

        create = "CREATE OR REPLACE TABLE t WITH (partition_by = 'l_shipmode') AS FROM lake.lineitem"
        times = bench.race(partial(server.rest, create), theirs)
        stored, copied = (fingerprint(read_folder(folder / name)) for name in [".weir/tables/root/t", "copy"])
        tpch.check_same("the loaded table", stored, copied)
        notes = f"Only Weir syncs its files. It peaks at {server.peak_megabytes():.0f} MB"
    yield Result("Loading lineitem, partitioned by ship mode", times[0], DUCKDB, times[1], notes)


def small_appends(bench: Bench) -> Iterator[Result]:
    rows = [{"id": id, "group": id % 7, "note": f"row {id}"} for id in range(100_000)]
    with fresh_server(bench) as (server, _):
        started = time.perf_counter()
        for start in range(0, len(rows), 100):
            server.post("/v1/tables/many/rows", json.dumps(rows[start : start + 100]).encode())
        notes = f"An append takes {time.perf_counter() - started:.1f} ms"
        server.post("/v1/tables/one/rows", json.dumps(rows).encode())
        reads = [
            partial(server.rest, f'SELECT "group", sum(id), max(note) FROM {t} GROUP BY 1 ORDER BY 1')
            for t in ["many", "one"]
        ]
        tpch.check_same("the appended table", reads[0](), reads[1]())
        times = bench.race(*reads)
    yield Result("An aggregate after 1,000 small appends", times[0], "Weir, after one load", times[1], notes)
