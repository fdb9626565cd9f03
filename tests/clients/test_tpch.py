"""The 22 TPC-H queries across three sources give DuckDB's answers. `make bench` checks the same at scale 1."""

import os

import pytest
from harness import tpch, weir
from harness.tpch_data import FEDERATED, Tpch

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
