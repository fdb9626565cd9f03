"""Comprehensions beside the same question in SQL, in PythonQL, and in DuckDB's JSON functions."""

import json
import random
from collections import namedtuple
from collections.abc import Iterator
from functools import partial
from typing import Any

import duckdb
from harness import tpch, weir
from harness.tpch_data import FEDERATED, PARQUET
from pythonql.parser.Preprocessor import makeProgramFromString

from .queries import DUCKDB, fetch
from .timing import Bench, Result, duration, progress

REVENUE = "sum(l.l_extendedprice * (1 - l.l_discount) for l in l)"
# By their numbers in TPC-H. Braces mark what they do in the SQL.
TPCH = {
    1: f"""[select (flag, status, sum(quantity), sum(price), {REVENUE},
            sum(l.l_extendedprice * (1 - l.l_discount) * (1 + l.l_tax) for l in l),
            mean(quantity), mean(price), mean(l.l_discount for l in l), len(l))
        for l in {{lineitem}} where l.l_shipdate <= date(1998, 12, 1) - timedelta(days={{delta}})
        let quantity = l.l_quantity, price = l.l_extendedprice
        group by l.l_returnflag as flag, l.l_linestatus as status order by flag, status]""",
    3: f"""[select (key, revenue, day, priority) for c in {{customer}}, o in {{orders}}, l in {{lineitem}}
        where c.c_mktsegment == '{{segment}}' and c.c_custkey == o.o_custkey and l.l_orderkey == o.o_orderkey
            and o.o_orderdate < '{{march_day}}' and l.l_shipdate > '{{march_day}}'
        group by l.l_orderkey as key, o.o_orderdate as day, o.o_shippriority as priority
        let revenue = {REVENUE} order by revenue desc, day, key][:10]""",
    5: f"""[select (name, revenue) let first = date('{{year}}')
        for c in {{customer}}, o in {{orders}}, l in {{lineitem}}, s in {{supplier}}, n in {{nation}}, r in {{region}}
        where c.c_custkey == o.o_custkey and l.l_orderkey == o.o_orderkey and l.l_suppkey == s.s_suppkey
            and c.c_nationkey == s.s_nationkey and s.s_nationkey == n.n_nationkey and n.n_regionkey == r.r_regionkey
            and r.r_name == '{{region_name}}' and first <= o.o_orderdate < first.replace(year=first.year + 1)
        group by n.n_name as name let revenue = {REVENUE} order by revenue desc]""",
    6: """[(sum(l.l_extendedprice * l.l_discount let first = date('{year}'), rate = Decimal('{discount}')
        for l in {lineitem} where first <= l.l_shipdate < first.replace(year=first.year + 1)
            and rate - Decimal('0.01') <= l.l_discount <= rate + Decimal('0.01') and l.l_quantity < {quantity})
        as revenue)]""",
    13: """[select (orders, len(c)) for c in {customer}
        let orders = len([o for o in {orders}
            if o.o_custkey == c.c_custkey and not re.search('{adjective}.*{noun}', o.o_comment)])
        group by orders order by len(c) desc, orders desc]""",
}

# Each as a comprehension and in SQL.
ON_NUMBERS = {
    "Group and sum": (
        "[select (k, sum(v) as total) for r in numbers let v = r.v group by r.k as k order by k]",
        "SELECT k, sum(v) AS total FROM numbers GROUP BY k ORDER BY k",
    ),
    "Sliding window": (
        """[select (s, sum(w) as total) for sliding window w in [select r.v for r in numbers order by r.id]
            start at s when True end at e when e - s == 9]""",
        "SELECT id, sum(v) OVER (ORDER BY id ROWS BETWEEN CURRENT ROW AND 9 FOLLOWING) FROM numbers ORDER BY id",
    ),
}

DOCUMENTS = """
    SELECT to_json({'id': n, 'kind': ['view', 'cart', 'order'][1 + (hash(n, 1) % 3)::INT],
        'user': {'name': 'user ' || hash(n, 2) % 50000, 'age': 18 + hash(n, 3) % 60,
            'home': {'town': 'town ' || hash(n, 4) % 200, 'zip': hash(n, 5) % 99999}},
        'items': [{'sku': 'sku ' || hash(n, i) % 5000, 'price': hash(i, n) % 500} FOR i IN range((hash(n) % 4)::INT)],
        'agent': 'Mozilla/5.0 (X11; Linux x86_64)'})::VARCHAR AS doc
    FROM range(1000000) t (n)"""
ON_DOCUMENTS = {
    "child path": (
        """[select (t, len(r)) for r in lake.documents for t in r.doc ./ 'user' ./ 'home' ./ 'town'
            group by t order by t]""",
        "SELECT doc ->> '$.user.home.town' AS t, count(*) FROM documents GROUP BY t ORDER BY t",
    ),
    "descendant path": (
        "[(sum(lake.documents ./ 'doc' .// 'price') as total)]",
        "SELECT sum(list_sum(json_extract(doc, '$..price')::BIGINT[])) FROM documents",
    ),
    "match": (
        """[select (t, sum(a)) for r in lake.documents
            match {'kind': 'order', 'user': {'age': as a where a > 40, 'home': {'town': as t}}} in r.doc
            group by t order by t]""",
        """SELECT f[3] AS t, sum(f[2]::INT)
            FROM (SELECT json_extract_string(doc, ['$.kind', '$.user.age', '$.user.home.town']) AS f FROM documents)
            WHERE f[1] = 'order' AND f[2]::INT > 40 GROUP BY t ORDER BY t""",
    ),
}


Row = namedtuple("Row", "id k v")


def reply(server: weir.Weir, query: str, language: str) -> bytes:
    return server.post("/v1/query", json.dumps({"query": query, "language": language}).encode())


def beside_sql(bench: Bench, server: weir.Weir, name: str, comprehension: str, sql: str) -> Result:
    tpch.check_same(name, server.rest(comprehension, "comprehension"), server.rest(sql))
    ours, theirs = bench.race(
        partial(reply, server, comprehension, "comprehension"), partial(reply, server, sql, "sql")
    )
    return Result(name, ours, "Weir's SQL", theirs)


def tpch_queries(bench: Bench) -> Iterator[Result]:
    with weir.serve(bench.data.project) as server:
        for place, sources in [("on Parquet", PARQUET), ("across three sources", FEDERATED)]:
            sql = tpch.queries(sources, bench.seed, bench.data.scale)
            ours = tpch.fill([TPCH.get(number, "") for number in range(1, 14)], sources, bench.seed, bench.data.scale)
            for name in (f"q{number}" for number in TPCH):
                yield beside_sql(bench, server, f"TPC-H {name} {place}", ours[name], sql[name])


def in_pythonql(query: str, rows: list[Any]) -> Any:  # noqa: ANN401
    scope = {"numbers": rows}
    exec("from pythonql.Executor import *\n" + makeProgramFromString(f"result = {query}\n"), scope)
    return scope["result"]


def pythonql(bench: Bench) -> Iterator[Result]:
    draw = random.Random(bench.seed)
    rows = [Row(number, draw.randrange(1000), draw.randrange(1, 1000)) for number in range(200_000)]
    with weir.serve(bench.data.project) as server:
        server.rest("DROP TABLE IF EXISTS numbers")
        server.post("/v1/tables/numbers/rows", json.dumps([row._asdict() for row in rows]).encode())
        for name, (comprehension, sql) in ON_NUMBERS.items():
            result = beside_sql(bench, server, f"{name}, 200,000 rows", comprehension, sql)
            yield result
            answers: list[Any] = []
            (theirs,) = Bench(bench.data, bench.seed, 1).race(
                lambda: answers.extend(in_pythonql(comprehension, rows))  # noqa: B023
            )
            tpch.check_same(name, server.rest(comprehension, "comprehension"), [(row[0], row[1]) for row in answers])
            yield Result(result.workload, result.ours, "PythonQL 0.9.83", theirs)
        server.rest("DROP TABLE numbers")


def documents(bench: Bench) -> Iterator[Result]:
    file = bench.data.project / "data" / "documents.parquet"
    with (
        duckdb.connect(config={"autoinstall_known_extensions": False}) as duck,
        weir.serve(bench.data.project) as server,
    ):
        duck.execute(f"COPY ({DOCUMENTS}) TO '{file}'; CREATE VIEW documents AS FROM '{file}'")
        for name, (comprehension, sql) in ON_DOCUMENTS.items():
            tpch.check_same(name, server.rest(comprehension, "comprehension"), duck.execute(sql).fetchall())
            ours, theirs = bench.race(partial(reply, server, comprehension, "comprehension"), partial(fetch, duck, sql))
            progress(f"{name}: {duration(ours)} against {duration(theirs)}")
            yield Result(f"A {name} over 1,000,000 JSON documents", ours, DUCKDB, theirs)
