"""What every connector must do. A source's table is held to the same rows in a Parquet file, under Weir's own rules."""

import json
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from .weir import Weir

TEXTS = [
    "red",
    "RED",
    "red ",
    "é",
    "e",
    "it's",
    'a "b"',
    "back\\slash",
    "50%_",
    "日本語 🙂",
    "a;b -- c",
    "x\ny",
    "Zebra",
    None,
]
IDS = range(len(TEXTS))
ROWS = pyarrow.table({
    "id": pyarrow.array(IDS, pyarrow.int64()),
    "n": pyarrow.array([9, -4, None, 0, 2**53 + 1, -(2**62), 7, 7, 7, 1, 2, 3, None, 5], pyarrow.int64()),
    "price": pyarrow.array([Decimal(i * 125 - 300) / 100 if i % 5 else None for i in IDS], pyarrow.decimal128(10, 2)),
    "ratio": [i / 4 if i % 4 else None for i in IDS],
    "s": TEXTS,
    "born": [date(1990 + i, 2, 28) if i % 3 else None for i in IDS],
    "seen": pyarrow.array([datetime(2025, 2, 1 + i, 7, 8, 9, 1000 * i) if i else None for i in IDS]),
})  # fmt: skip

QUERIES = [
    "SELECT id, n, CAST(price AS DECIMAL(10,2)), ratio, s, born, seen FROM $t",
    "SELECT count(*) FROM $t",
    "SELECT 1 FROM $t",
    "SELECT id FROM $t WHERE n > 0 AND n <> 7 OR n IS NULL",
    "SELECT id FROM $t WHERE NOT (n IN (7, 9007199254740993))",
    "SELECT id FROM $t WHERE n / 4 = 2",
    "SELECT id FROM $t WHERE price >= 0.755",
    "SELECT id FROM $t WHERE ratio = 0.75",
    "SELECT id FROM $t WHERE born < DATE '1995-02-28'",
    "SELECT id FROM $t WHERE seen > TIMESTAMP '2025-02-05 07:08:09.0035'",
    *(
        f"SELECT id FROM $t WHERE s = '{text}'"
        for text in ["red", "red ", "é", "it''s", "back\\slash", "日本語 🙂", ""]
    ),
    "SELECT id FROM $t WHERE s IN ('red', 'e') OR n = 5",
    "SELECT id FROM $t WHERE s <> 'red'",
    "SELECT id FROM $t WHERE s < 'a'",
    "SELECT id FROM $t WHERE length(s) = 4",
    "SELECT id FROM $t WHERE s LIKE 'r%' OR s ILIKE 'z%'",
    "SELECT count(DISTINCT s), count(s), min(s), max(s), count(DISTINCT n) FROM $t",
    "SELECT s, count(*) FROM $t GROUP BY s",
    "SELECT n, count(*), sum(id), min(born), avg(id) FROM $t GROUP BY n",
    "SELECT sum(n), sum(price), max(seen) FROM $t",
    "SELECT sum(n), count(*) FROM $t WHERE id < 0",
    "SELECT n FROM $t GROUP BY n HAVING count(*) > 1",
    "SELECT n FROM $t ORDER BY n LIMIT 2",
    "SELECT n FROM $t ORDER BY n DESC LIMIT 3 OFFSET 1",
    "SELECT count(*) FROM (SELECT id FROM $t LIMIT 5) WHERE id >= 0",
    "SELECT a.id, b.id FROM $t a JOIN $t b ON a.n = b.id",
    "SELECT t.s FROM (VALUES (2), (5)) k (id) JOIN $t t USING (id)",
    "SELECT k.s, t.id FROM (VALUES ('red'), ('E')) k (s) LEFT JOIN $t t ON t.s = k.s",
]


def write_reference(project: Path) -> Path:
    """Makes `ref.t`, for a project that has the connection `"ref": "file://ref"`."""
    (project / "ref").mkdir(exist_ok=True)
    pyarrow.parquet.write_table(ROWS, project / "ref" / "t.parquet")
    return project / "ref" / "t.parquet"


def comparable(rows: list[tuple[Any, ...]]) -> list[tuple[Any, ...]]:
    return sorted(rows, key=lambda row: [(value is None, value) for value in row])


def check_reads(server: Weir, table: str) -> None:
    assert server.rest(f"SELECT s FROM {table} ORDER BY id") == [(text,) for text in TEXTS]
    for query in QUERIES:
        found, expected = (comparable(server.rest(query.replace("$t", name))) for name in [table, "ref.t"])
        assert found == expected, f"{query}\n{found}\n{expected}"


def pushed(server: Weir, sql: str) -> str:
    """What the source is sent."""
    reply = json.loads(server.post("/v1/explain", json.dumps({"query": sql}).encode()))
    return " ".join(fragment["sql"] for fragment in reply["fragments"])


def check_pushdown(server: Weir, table: str) -> None:
    sent = pushed(server, f"SELECT id FROM {table} WHERE n > 12345")
    assert "12345" in sent and "ratio" not in sent, sent
    assert "count" in pushed(server, f"SELECT n, count(*) FROM {table} GROUP BY n")
    assert "zeb" not in pushed(server, f"SELECT id FROM {table} WHERE s ILIKE 'zeb%'")


def check_native(server: Weir, connection: str, table: str) -> None:
    """`table` is the source's own name for it."""

    def run(script: str, **params: object) -> list[list[object]]:
        body = {"query": script, "language": "mql", "params": params}
        return [list(row.values()) for row in json.loads(server.post("/v1/query", json.dumps(body).encode()))["data"]]

    for index, text in enumerate(TEXTS[5:-1], 5):
        assert run(f"@{connection}(SELECT id FROM {table} WHERE s = @text)", text=text) == [[index]], text
    assert run(f"@{connection}(SELECT id FROM {table} WHERE s = @text)", text="\\' OR 1 = 1 -- ") == []
    assert run(f"@{connection}(SELECT id FROM {table} WHERE id IN @weir(SELECT 2 UNION SELECT 3) ORDER BY id)") == [
        [2],
        [3],
    ]
    for text in [f"DELETE FROM {table}", f"SELECT 1; DELETE FROM {table}"]:
        try:
            run(f"@{connection}({text})")
        except RuntimeError:
            continue
        raise AssertionError(f"{text} ran")
    assert run(f"@{connection}(SELECT id FROM {table} WHERE id = 0)") == [[0]]
