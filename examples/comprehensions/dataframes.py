"""From a pandas DataFrame, through a comprehension, back to a DataFrame.

Start `weir serve`, then run `python dataframes.py [grpc://HOST:PORT]`.
"""

import sys

import adbc_driver_flightsql.dbapi
import pandas
import pyarrow

QUERY = """
[select (station, mean(degrees) as mean, [d for d in degrees if d < 0] as frosts)
 for r in readings
 let degrees = r.degrees
 group by r.station as station
 order by station]
"""


def summarise(address: str, readings: pandas.DataFrame) -> pandas.DataFrame:
    headers = {"adbc.flight.sql.rpc.call_header.weir-language": "comprehension"}
    with (
        adbc_driver_flightsql.dbapi.connect(address, db_kwargs=headers, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.adbc_ingest("readings", pyarrow.Table.from_pandas(readings), mode="replace", temporary=True)
        cursor.execute(QUERY)
        return cursor.fetch_df()


if __name__ == "__main__":
    frame = pandas.DataFrame({"station": ["hill", "port", "hill", "port"], "degrees": [-2.5, 4.0, 1.5, 6.0]})
    print(summarise(sys.argv[1] if len(sys.argv) > 1 else "grpc://127.0.0.1:50051", frame))
