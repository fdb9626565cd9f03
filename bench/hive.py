"""`python -m bench.hive` prints one more row. It stands apart, since the metastore needs a network of its own."""

import json
from functools import partial

import duckdb
from harness import hive, servers, tpch, weir

from .queries import DUCKDB, fetch
from .timing import Result, race

TABLE = """
    CREATE TABLE orders PARTITIONED BY (o_orderpriority) STORED AS PARQUET
    AS SELECT * FROM parquet.`{}/orders.parquet`"""
TOTALS = "SELECT o_orderpriority, count(*), sum(o_totalprice), max(o_comment) FROM {} GROUP BY 1 ORDER BY 1"


def main() -> None:
    with servers.scratch_folder() as project:
        servers.run("tpchgen-cli", "parquet", "-s", 1, "--tables", "orders", "--output-dir", project)
        with hive.metastore(project, TABLE.format(project)) as url, duckdb.connect() as duck:
            (project / "connections.json").write_text(json.dumps({"hive": url}))
            ours = TOTALS.format("hive.orders")
            theirs = TOTALS.format(f"read_parquet('{project}/warehouse/orders/*/part-*')")
            with weir.serve(project, env={"WEIR_CACHE__ENABLED": "false", "WEIR_CACHE__COLUMNS": "0"}) as server:
                tpch.check_same("Hive", server.rest(ours), duck.execute(theirs).fetchall())
                times = race(3, partial(server.rest, ours), partial(fetch, duck, theirs))
    print(Result("Totals over orders in Hive", times[0], f"{DUCKDB}, on its files", times[1]).row())


if __name__ == "__main__":
    main()
