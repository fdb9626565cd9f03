"""`python -m bench [WORKLOAD...]` prints a Markdown table of times and ratios."""

import argparse
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path

from harness import servers
from harness.tpch_data import Tpch

from . import comprehensions, extraction, models, operations, queries, scripts, serving, sources, star, storage
from .timing import Bench, Figure, Result

WORKLOADS: dict[str, Callable[[Bench], Iterator[Result | Figure]]] = {
    "selective": queries.selective,
    "federated": queries.federated,
    "split": queries.split,
    "parquet": queries.parquet,
    "star": star.star,
    "lineitem": extraction.lineitem,
    "customer": extraction.customer,
    "csv": sources.csv,
    "connectors": sources.connectors,
    "upserts": storage.upserts,
    "bulk-load": storage.bulk_load,
    "small-appends": storage.small_appends,
    "dashboard": scripts.dashboard,
    "copy-to-table": scripts.copy_to_table,
    "copy-to-postgres": scripts.copy_to_postgres,
    "comprehension-tpch": comprehensions.tpch_queries,
    "pythonql": comprehensions.pythonql,
    "documents": comprehensions.documents,
    "cached": serving.cached,
    "lookups": serving.lookups,
    "json": serving.json_rows,
    "overload": serving.overload,
    "trees": models.trees,
    "functions": models.functions,
    "workers": operations.workers,
    "rest": operations.rest,
    "soak": operations.soak,
}
POSTGRES_SETTINGS = ["shared_buffers=3GB", "work_mem=64MB", "random_page_cost=1.1", "jit=off", "max_wal_size=8GB"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"any of {', '.join(WORKLOADS)}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="the TPC-H scale factor")
    parser.add_argument("--seed", type=int, default=1, help="draws the queries' parameters")
    parser.add_argument("--runs", type=int, default=3, help="timed runs of each query, after one to warm up")
    parser.add_argument("--keep", type=Path, help="a folder in which the loaded data stays for the next run")
    parser.add_argument("--trino", type=Path, help="Trino's launcher, to time the selective joins beside it too")
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"unknown workload {', '.join(unknown)}")

    os.environ["WEIR_CACHE__ENABLED"] = "false"
    with ExitStack() as stack:
        folder = options.keep.resolve() if options.keep else stack.enter_context(servers.scratch_folder())
        (folder / "project").mkdir(parents=True, exist_ok=True)
        servers.certificate(folder)
        postgres = stack.enter_context(servers.postgres(folder, POSTGRES_SETTINGS))
        data = Tpch(folder / "project", postgres, stack.enter_context(servers.mariadb(folder)), options.scale)
        data.prepare()
        bench = Bench(data, options.seed, options.runs, options.trino)
        print("| Workload | Weir | Peer | Peer's time | Weir's speed-up | Notes |\n|---|--:|---|--:|--:|---|")
        for name in options.workloads or WORKLOADS:
            for result in WORKLOADS[name](bench):
                print(result.row(), flush=True)


if __name__ == "__main__":
    main()
