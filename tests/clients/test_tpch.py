"""The 22 TPC-H queries across three sources give DuckDB's answers. `make bench` checks the same at scale 1."""

import os

import pytest
from harness import tpch, weir
from harness.tpch_data import FEDERATED, PARQUET, Tpch

SCALE = 0.01


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    data = Tpch(tmp_path_factory.mktemp("tpch"), os.environ["WEIR_TEST_POSTGRES"], os.environ["WEIR_TEST_MYSQL"], SCALE)
    data.prepare()
    return data


@pytest.mark.parametrize("split", [False, True])
def test_tpch(data, split):
    with weir.serve(data.project, split=split) as server, data.duckdb() as duck, server.adbc() as connection:
        for name, sql in tpch.queries(FEDERATED, seed=int(split), scale=SCALE).items():
            expected = duck.execute(sql).fetchall()
            tpch.check_same(name, server.rest(sql), expected)
            with connection.cursor() as cursor:
                cursor.execute(sql)
                tpch.check_same(name, cursor.fetchall(), expected)


@pytest.mark.parametrize("places", [FEDERATED, PARQUET], ids=["federated", "files"])
def test_tpch_spread_over_three_workers(data, places):
    env = {"WEIR_CLUSTER__SPREAD_ROWS": "1000"}
    with weir.serve(data.project, split=True, workers=3, env=env) as server, data.duckdb() as duck:
        for name, sql in tpch.queries(places, seed=2, scale=SCALE).items():
            tpch.check_same(name, server.rest(sql), duck.execute(sql).fetchall())
            assert (
                places is FEDERATED
                or name not in ("q1", "q3", "q9")
                or "NetworkShuffle" in str(server.rest(f"EXPLAIN {sql}"))
            )
