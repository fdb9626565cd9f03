"""The mock speaks TDS but runs no SQL, so this checks login, decoding, errors and the very text that is sent."""

import json
from pathlib import Path

import pytest
from harness import conformance, servers, weir

DESCRIBE = (
    "SELECT s.name, o.name, d.name, d.system_type_name, d.error_message "
    "FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id CROSS APPLY "
    "sys.dm_exec_describe_first_result_set(N'SELECT * FROM ' + QUOTENAME(s.name) + N'.' + "
    "QUOTENAME(o.name), NULL, 0) d "
    "WHERE o.type IN ('U', 'V') AND o.is_ms_shipped = 0 AND o.name = N't' AND s.name = SCHEMA_NAME() "
    "ORDER BY d.column_ordinal"
)
COLUMNS = {"id": "bigint", "s": "nvarchar(20)", "at": "datetime", "fine": "datetime2(7)", "cost": "money", "a]b": "bit"}
ANSWERS = {
    DESCRIBE: [["dbo", "t", name, kind, ""] for name, kind in COLUMNS.items()],
    # As a server that ignores letter case and trailing spaces would answer.
    "SELECT t1.[id], t1.[s] FROM [dbo].[t] AS t1 WHERE t1.[s] = N'red'": [[1, "red"], [2, "RED"], [3, "red "]],
    "SELECT t1.[id], t1.[s] FROM [dbo].[t] AS t1": [[1, "xy  "], [2, "日本"]],
    "SELECT t1.[id] FROM [dbo].[t] AS t1": {"error": 8115, "text": "Arithmetic overflow"},
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, port = tmp_path_factory.mktemp("tds"), servers.free_port()
    (project / "answers").write_text(json.dumps(ANSWERS))
    text = f"data source=127.0.0.1,{port};initial catalog=d;user id=app;password=p;encrypt=never"
    (project / "connections.json").write_text(json.dumps({"ms": text}))
    command = [Path(weir.binary()).with_name("tds-mock"), f"127.0.0.1:{port}", project / "answers"]
    with servers.daemon(command, project / "log", lambda: servers.accepts(port)), weir.serve(project) as running:
        yield running


def test_text_is_compared_by_weir(server):
    assert server.rest("SELECT id FROM ms.t WHERE s = 'red'") == [(1,)]
    assert server.rest("SELECT id FROM ms.t WHERE length(s) = 4") == [(1,)]


def test_an_error_keeps_its_words(server):
    with pytest.raises(RuntimeError, match=r"invalid_value.*Arithmetic overflow"):
        server.rest("SELECT id FROM ms.t")


@pytest.mark.parametrize(
    "query, sent",
    [
        ('SELECT "a]b" FROM ms.t LIMIT 3', "SELECT TOP (3) t1.[a]]b] FROM [dbo].[t] AS t1"),
        ("SELECT count(*), sum(id) FROM ms.t", "count_big(*), sum(CAST(t1.[id] AS DECIMAL(38,0)))"),
        (
            "SELECT id FROM ms.t WHERE at > '2025-02-10'",
            "(CAST(t1.[at] AS datetime2(3)) > CAST('2025-02-10 00:00:00' AS datetime2))",
        ),
        ("SELECT cost FROM ms.t", "CAST(t1.[cost] AS decimal(19,4))"),
    ],
)
def test_what_is_sent(server, query, sent):
    assert sent in conformance.pushed(server, query)


@pytest.mark.parametrize("condition", ['"a]b"', "fine > '2025-02-10'", "s < 'a'", "s <> 'a'", "id / 2 = 1"])
def test_what_is_not_sent(server, condition):
    assert "WHERE" not in conformance.pushed(server, f"SELECT id FROM ms.t WHERE {condition}")


@pytest.mark.parametrize(
    "text", ["SELECT 1 DELETE FROM t", "SELECT 1DELETE FROM t", "SELECT * INTO u FROM t", "EXEC p", "SELECT 1 COMMIT"]
)
def test_a_fragment_only_reads(server, text):
    with pytest.raises(RuntimeError, match="read_only"):
        server.rest(f"@ms({text})", "mql")
