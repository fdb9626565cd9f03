"""A query's rows in pandas and in Polars. Start `weir demo`, then run `python frames.py [grpc://HOST:PORT]`."""

import sys

import adbc_driver_flightsql.dbapi

QUERY = """
SELECT p.category, count(*) AS orders
FROM shop.orders o JOIN lake.products p ON p.id = o.product_id
WHERE o.quantity >= ? GROUP BY 1 ORDER BY 1
"""

address = sys.argv[1] if len(sys.argv) > 1 else "grpc://127.0.0.1:50051"
with adbc_driver_flightsql.dbapi.connect(address, autocommit=True) as connection, connection.cursor() as cursor:
    cursor.execute(QUERY, [3])
    print(cursor.fetch_df())
    cursor.execute(QUERY, [3])
    print(cursor.fetch_polars())
