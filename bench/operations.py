"""What an operator asks: how work divides, what a process costs at rest, and whether it leaks. None has a peer."""

import json
import os
import random
import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from pathlib import Path

from harness import servers, tpch, weir
from harness.tpch_data import PARQUET

from .timing import Bench, Figure, duration

SOAK_SECONDS, SOAK_SAMPLES = 600, 10


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def resident_megabytes(pid: int, kind: str = "VmRSS") -> float:
    return int(re.findall(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def workers(bench: Bench) -> Iterator[Figure]:
    queries = tpch.queries(PARQUET, bench.seed, bench.data.scale)
    with bench.data.duckdb() as duck:
        answers = {name: duck.execute(sql).fetchall() for name, sql in queries.items()}
    env = {"WEIR_CACHE__COLUMNS": "0", "WEIR_CLUSTER__SPREAD_ROWS": "100000"}
    for count in [1, 2, 4]:
        with weir.serve(bench.data.project, split=True, workers=count, env=env) as server:
            started = time.perf_counter()
            for name, sql in queries.items():
                tpch.check_same(name, server.rest(sql), answers[name])
            elapsed = duration(time.perf_counter() - started)
            shares = [
                f"{each.metric('source_rows_total') / 1e6:.1f}M rows, "
                f"{each.metric('source_bytes_total') / 1e6:.0f} MB, {cpu_seconds(each.pids[0]):.1f} s"
                for each in server.parts[:count]
            ]
            planner = f"the planner {cpu_seconds(server.parts[-2].pids[0]):.1f} s"
            yield Figure(f"TPC-H on Parquet, workers: {count}", elapsed, f"{'; '.join(shares)}; {planner}")


def rest(_: Bench) -> Iterator[Figure]:
    with servers.scratch_folder() as project:
        times = []
        for _run in range(21):
            started = time.perf_counter()
            servers.run(weir.binary(), "query", "select 1", "--project", project)
            times.append(time.perf_counter() - started)
        yield Figure('`weir query "select 1"`', duration(statistics.median(times)))
        with weir.serve(project) as server:
            [pid] = server.pids
            idle = f"{resident_megabytes(pid):.0f} MB"
            server.rest("SELECT 1")
            later = f"{resident_megabytes(pid):.0f} MB after a query, of which {resident_megabytes(pid, 'RssAnon'):.0f}"
            yield Figure("An idle server", idle, f"{later} are not the binary's own pages")


def soak(bench: Bench) -> Iterator[Figure]:
    """Five services under reads of each kind, writes, errors and streams that are dropped."""
    deadline, customers = time.monotonic() + SOAK_SECONDS, int(150_000 * bench.data.scale)
    with servers.scratch_folder() as project:
        sources = json.loads((bench.data.project / "connections.json").read_text())
        (project / "connections.json").write_text(json.dumps(sources | {"lake": f"file://{bench.data.project}/data"}))
        with weir.serve(project, split=True, workers=2, env={"WEIR_STORAGE__RETENTION": "30s"}) as server:
            server.rest("CREATE TABLE seen (k BIGINT PRIMARY KEY, n BIGINT)")

            def client(seed: int) -> int:
                draw, rounds = random.Random(seed), 0
                while time.monotonic() < deadline:
                    key = draw.randrange(customers) + 1
                    join = "FROM crm.customer JOIN {}.orders ON o_custkey = c_custkey WHERE c_custkey = {}"
                    found = [server.rest(f"SELECT count(*) {join.format(name, key)}") for name in ["sales", "lake"]]
                    assert found[0] == found[1]
                    assert server.rest(f"[(x + 1 as y) for x in [{key}]]", "comprehension") == [(key + 1,)]
                    server.rest(f"INSERT OR REPLACE INTO seen VALUES ({key % 1000}, {key})")
                    with server.adbc() as connection, connection.cursor() as cursor:
                        cursor.execute(f"FROM sales.lineitem WHERE l_orderkey > {key}")
                        assert cursor.fetchone()
                    try:
                        server.rest(f"SELECT 1 / (c_custkey - {key}) FROM crm.customer WHERE c_custkey = {key}")
                    except RuntimeError:
                        rounds += 1
                return rounds

            samples = []
            with ThreadPoolExecutor() as pool:
                clients = [pool.submit(client, seed) for seed in range(2)]
                for _ in range(SOAK_SAMPLES):
                    if wait(clients, (SOAK_SECONDS - 5) / SOAK_SAMPLES, FIRST_EXCEPTION).done:
                        break
                    backends = servers.run(
                        "psql", bench.data.sales_url, "-Atc", "SELECT count(*) FROM pg_stat_activity"
                    )
                    descriptors = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in server.pids)
                    samples.append((round(sum(map(resident_megabytes, server.pids))), descriptors, int(backends)))
            rounds = sum(each.result() for each in clients)
    for name, values in zip(["MB", "descriptors", "Postgres processes"], zip(*samples, strict=True), strict=True):
        yield Figure(f"A soak of {rounds} rounds: {name}", str(values[-1]), f"By minute: {', '.join(map(str, values))}")
