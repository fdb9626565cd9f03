"""A real metastore, and tables that Spark writes through it."""

import json

import pytest
from harness import conformance, hive, weir

COLUMNS = "id bigint, n bigint, price decimal(10,2), ratio double, s string, born date, seen timestamp"
TABLES = f"""
CREATE TABLE in_parquet ({COLUMNS}) STORED AS PARQUET; INSERT INTO in_parquet SELECT * FROM ref;
CREATE TABLE in_orc ({COLUMNS}) STORED AS ORC; INSERT INTO in_orc SELECT * FROM ref;
CREATE TABLE in_text (id int, s string, price decimal(5,2)) ROW FORMAT DELIMITED FIELDS TERMINATED BY '|';
INSERT INTO in_text VALUES (1, '', 1.5), (2, NULL, NULL), (3, '"007"', -2);
CREATE DATABASE sales; CREATE TABLE sales.days (v int) PARTITIONED BY (day date, place string) STORED AS PARQUET;
INSERT INTO sales.days VALUES (1, DATE '2026-01-01', 'a/b=c'), (2, DATE '2026-01-02', NULL), (3, NULL, '007');
ALTER TABLE sales.days ADD PARTITION (day = '2026-01-03', place = 'x') LOCATION '$project/elsewhere';
INSERT INTO sales.days PARTITION (day = '2026-01-03', place = 'x') VALUES (4);
ALTER TABLE sales.days ADD COLUMNS (later string);
CREATE TABLE nested STORED AS PARQUET AS SELECT array(1, 2) a, named_struct('x', 'y') s, map('k', 1) m;
CREATE TABLE empty (x int) STORED AS ORC;
CREATE VIEW a_view AS SELECT 1 AS x;
CREATE TABLE outside (x int) STORED AS PARQUET LOCATION '$outside'; INSERT INTO outside VALUES (1)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, outside = tmp_path_factory.mktemp("hive"), tmp_path_factory.mktemp("outside")
    script = f"CREATE TEMPORARY VIEW ref USING parquet OPTIONS (path '{conformance.write_reference(project)}');"
    script += TABLES.replace("$project", str(project)).replace("$outside", str(outside))
    with hive.metastore(project, script) as url:
        (project / "connections.json").write_text(json.dumps({"hive": url, "ref": "file://ref"}))
        with weir.serve(project, split=True) as running:
            yield running


@pytest.mark.parametrize("table", ["hive.in_parquet", "hive.in_orc"])
def test_conformance(server, table):
    conformance.check_reads(server, table)
    assert "12345" in conformance.pushed(server, f"SELECT id FROM {table} WHERE n > 12345")


def test_text_keeps_null_and_the_empty_string_apart(server):
    rows = server.rest("SELECT id, s, CAST(price AS TEXT) FROM hive.in_text ORDER BY id")
    assert rows == [(1, "", "1.50"), (2, None, None), (3, '"007"', "-2.00")]


def test_partitions_are_those_of_the_metastore(server):
    assert server.rest("SELECT v, later, day, place FROM hive.sales.days ORDER BY v") == [
        (1, None, "2026-01-01", "a/b=c"),
        (2, None, "2026-01-02", None),
        (3, None, None, "007"),
        (4, None, "2026-01-03", "x"),
    ]
    assert server.rest("SELECT v FROM hive.sales.days WHERE day > '2026-01-02'") == [(4,)]


def test_nested_and_empty_tables(server):
    assert server.rest("SELECT a, s, m['k'] FROM hive.nested") == [([1, 2], {"x": "y"}, 1)]
    assert server.rest("SELECT count(x) FROM hive.empty") == [(0,)]


@pytest.mark.parametrize("table, error", [("a_view", "a view"), ("outside", "forbidden"), ("none", "unknown_table")])
def test_what_is_refused(server, table, error):
    with pytest.raises(RuntimeError, match=error):
        server.rest(f"FROM hive.{table}")
