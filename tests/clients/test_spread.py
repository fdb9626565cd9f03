"""Large queries in stages on the workers. The other suites also run with every query spread."""

import json
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from harness import servers, weir

ROWS = 60_000
TOTAL = [(ROWS, ROWS * (ROWS - 1) // 2)]


@pytest.fixture(scope="module")
def spread(tmp_path_factory, postgres):
    project = tmp_path_factory.mktemp("spread")
    (project / "connections.json").write_text(json.dumps({"lake": "file://.", "pg": postgres}))
    pq.write_table(pa.table({"x": range(ROWS)}), project / "groups.parquet", row_group_size=5000)
    (project / "text.csv").write_text("x,padding\n" + "".join(f"{x},{'-' * 120}\n" for x in range(ROWS)))
    servers.run("psql", postgres, "-c", f"CREATE TABLE pages AS SELECT generate_series(0, {ROWS - 1}) x; ANALYZE pages")
    env = {"WEIR_CLUSTER__SPREAD_ROWS": "1000", "WEIR_CACHE__ENABLED": "false"}
    with weir.serve(project, split=True, workers=3, env=env) as server:
        server.rest("CREATE TABLE stored AS FROM lake.groups")
        yield server


def on_workers(server, query, language="sql"):
    """The operators below the first exchange between processes."""
    plan = json.loads(server.post("/v1/explain", json.dumps({"query": query, "language": language}).encode()))["plan"]
    return plan.partition("Network")[2]


@pytest.mark.parametrize("table", ["lake.groups", "lake.text", "pg.pages"])
def test_each_worker_reads_a_part_and_together_each_row_once(spread, table):
    before = [worker.metric("source_bytes_total") for worker in spread.parts[:3]]
    assert spread.rest(f"SELECT count(DISTINCT abs(x)), sum(x) FROM {table}") == TOTAL
    read = [worker.metric("source_bytes_total") - bytes for worker, bytes in zip(spread.parts, before, strict=False)]
    assert min(read) > sum(read) / 6


def test_small_queries_and_look_ups_stay_on_one_node(spread):
    assert on_workers(spread, "SELECT x % 7, count(*) FROM stored GROUP BY 1")
    assert not on_workers(spread, "FROM stored LIMIT 5")
    assert not on_workers(spread, "SELECT count(*) FROM pg.pages WHERE x = 5")
    assert (
        "output_rows"
        in str(spread.rest("EXPLAIN ANALYZE SELECT x % 7, count(*) FROM stored GROUP BY 1")).split("Network")[-1]
    )


def test_functions_models_and_comprehensions_run_on_the_workers(spread):
    spread.rest("CREATE AGGREGATE total(x BIGINT) WITH (partial = 'x', combine = 'a + b')")
    spread.rest(
        "CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'y') "
        "AS (SELECT value AS x, 1.0 * value AS y FROM range(20))"
    )
    for query, language, name in [
        ("SELECT count(*), total(x) FROM stored", "sql", "total("),
        ("SELECT count(*), round(sum(target)) FROM PREDICT (MODEL m, stored)", "sql", "model m v1"),
        (
            "[select (len(x) as n, sum(x) as total) for r in stored let x = r.x group by r.x // 100000 as k]",
            "comprehension",
            "Aggregate",
        ),
    ]:
        assert spread.rest(query, language) == TOTAL
        assert name in on_workers(spread, query, language)


def test_errors_keep_their_meaning(spread):
    with pytest.raises(RuntimeError, match=r"invalid_value.*division by zero"):
        spread.rest("SELECT sum(1 / (x - 50000)) FROM stored")
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        spread.rest("sum([1 // (r.x - 50000) for r in stored])", "comprehension")
    with pytest.raises(RuntimeError, match="more than one row"):
        spread.rest("SELECT count(*) FROM stored WHERE x > (SELECT x FROM stored WHERE x % 20000 = 0)")


def test_a_query_outlives_a_frozen_and_a_killed_worker(spread):
    for worker, how in zip(spread.pids, [signal.SIGSTOP, signal.SIGKILL], strict=False):
        os.kill(worker, how)
        try:
            assert spread.rest("SELECT count(DISTINCT x), sum(x) FROM stored") == TOTAL
        finally:
            os.kill(spread.pids[0], signal.SIGCONT)
