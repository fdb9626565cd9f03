"""A skewed star schema, with queries that nothing was tuned to. A tenth of the items have half of the sales."""

import random
from collections.abc import Iterator

from harness import servers

from . import peers
from .queries import against
from .timing import Bench, Result

PLACES = {"receipts": "sales", "shops": "crm", "shoppers": "crm", "items": "lake", "days": "lake"}
TABLES = {
    "receipts": """
        SELECT i AS receipt, (pow(hash(i, 1) % 1e6 / 1e6, 3.3) * 49999)::BIGINT AS item,
            (pow(hash(i, 2) % 1e6 / 1e6, 2) * 299)::BIGINT AS shop, (hash(i, 3) % 200000)::BIGINT AS shopper,
            i * 1460 // {rows} AS day, (1 + hash(i, 4) % 9)::INT AS units,
            (hash(i, 5) % 20000 / 100)::DECIMAL(9,2) AS paid
        FROM range({rows}) t (i)""",
    "shops": "SELECT i AS shop, 'city ' || i % 40 AS city, (i % 3)::INT AS size FROM range(300) t (i)",
    "shoppers": """
        SELECT i AS shopper, 'shopper' || i || '@example.com' AS email, (18 + hash(i) % 60)::INT AS age
        FROM range(200000) t (i)""",
    "items": "SELECT i AS item, 'brand ' || hash(i) % 400 AS brand, 'kind ' || i % 12 AS kind FROM range(50000) t (i)",
    "days": """
        SELECT i AS day, year(DATE '2022-01-01' + i::INT) AS y, month(DATE '2022-01-01' + i::INT) AS m
        FROM range(1460) t (i)""",
}
QUERIES = [
    """SELECT brand, sum(paid) AS total FROM {receipts} JOIN {items} USING (item) JOIN {days} USING (day)
        WHERE y = {year} AND m = {month} AND kind = 'kind {kind}' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10""",
    "SELECT city, sum(paid), count(*) FROM {receipts} JOIN {shops} USING (shop) GROUP BY 1 ORDER BY 1",
    """SELECT receipt, brand, paid FROM {receipts} JOIN {shoppers} USING (shopper) JOIN {items} USING (item)
        WHERE email = 'shopper{shopper}@example.com' ORDER BY 1""",
    """SELECT age, count(DISTINCT shopper) FROM {receipts} JOIN {shoppers} USING (shopper) JOIN {shops} USING (shop)
        WHERE city = 'city {city}' AND age < 30 GROUP BY 1 ORDER BY 1""",
    """SELECT count(*) FROM {items} i WHERE brand = 'brand {brand}' AND NOT EXISTS
        (SELECT 1 FROM {receipts} r WHERE r.item = i.item AND units = 9)""",
    """SELECT y, m, sum(units) FROM {days} JOIN {receipts} USING (day) JOIN {items} USING (item)
        WHERE item < 20 GROUP BY 1, 2 ORDER BY 1, 2""",
    """SELECT receipt, email, city FROM {receipts} LEFT JOIN {shoppers} USING (shopper) JOIN {shops} USING (shop)
        ORDER BY receipt DESC LIMIT 50""",
    """SELECT kind, size, sum(paid) FROM {receipts} JOIN {items} USING (item) JOIN {shops} USING (shop)
        JOIN {shoppers} USING (shopper) WHERE age >= 40 GROUP BY 1, 2 ORDER BY 1, 2""",
]


def load(bench: Bench) -> None:
    data = bench.data
    data.mariadb_sql("""
        USE tpch; CREATE OR REPLACE TABLE shops (shop BIGINT PRIMARY KEY, city VARCHAR(20), size INT);
        CREATE OR REPLACE TABLE shoppers (shopper BIGINT PRIMARY KEY, email VARCHAR(40), age INT, INDEX (email))""")
    with data.duckdb() as duck:
        for table, source in PLACES.items():
            file = data.project / "data" / f"{table}.parquet"
            duck.execute(f"COPY ({TABLES[table].format(rows=int(3e6 * data.scale))}) TO '{file}'")
            if source == "sales":
                duck.execute(f"CREATE OR REPLACE TABLE sales.{table} AS FROM '{file}'")
            elif source == "crm":
                duck.execute(f"INSERT INTO crm.{table} FROM '{file}'")
    indexes = "".join(f"CREATE INDEX ON receipts ({column});" for column in ["receipt", "item", "shopper", "day"])
    servers.run("psql", data.sales_url, stdin=f"{indexes} VACUUM (FREEZE, ANALYZE) receipts")
    data.mariadb_sql("USE tpch; ANALYZE TABLE shops, shoppers")


def star(bench: Bench) -> Iterator[Result]:
    if not (bench.data.project / "data/days.parquet").exists():
        load(bench)
    draw = random.Random(bench.seed)
    bounds = {"month": 12, "kind": 11, "shopper": 199_999, "city": 39, "brand": 399}
    values = {"year": draw.randint(2022, 2025), **{name: draw.randint(1, most) for name, most in bounds.items()}}
    runs = [
        ("A skewed star schema across the sources", PLACES, peers.duck),
        ("The same on Parquet files", dict.fromkeys(PLACES, "lake"), peers.newest_duck),
    ]
    for workload, places, start in runs:
        tables = {table: f"{source}.{table}" for table, source in places.items()}
        with start(bench.data) as peer:
            yield against(
                bench, peer, workload, {f"q{n}": q.format(**tables, **values) for n, q in enumerate(QUERIES, 1)}
            )
