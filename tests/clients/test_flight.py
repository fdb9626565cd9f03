"""Flight SQL, through the real ADBC driver and pyarrow."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime
from decimal import Decimal

import adbc_driver_flightsql.dbapi as adbc
import pyarrow as pa
import pytest
from harness import servers
from pyarrow import flight


def rows(cursor, sql, parameters=None):
    cursor.execute(sql, parameters)
    return cursor.fetchall()


def field(number, payload):
    """A length-delimited protobuf field."""
    length, size = bytearray(), len(payload)
    while size > 127:
        length.append(size & 127 | 128)
        size >>= 7
    return bytes([number << 3 | 2, *length, size]) + payload


def command(name, payload=b""):
    url = f"type.googleapis.com/arrow.flight.protocol.sql.{name}".encode()
    return flight.FlightDescriptor.for_command(field(1, url) + field(2, payload))


@pytest.fixture
def client(server):
    with flight.connect(f"grpc://{server.flight}") as opened:
        yield opened


def fetch(client, descriptor):
    info = client.get_flight_info(descriptor)
    table = client.do_get(info.endpoints[0].ticket).read_all()
    assert info.schema == table.schema
    return table


def test_the_advertised_schema_is_the_streamed_one(cursor, client):
    for sql in ["SELECT min(v) FROM lake.strict", "SELECT v FROM lake.strict UNION ALL SELECT id FROM db.a"]:
        assert rows(cursor, sql)
        assert fetch(client, command("CommandStatementQuery", field(1, sql.encode()))).num_rows


def test_text_is_plain_utf8(cursor):
    cursor.execute("SELECT CAST(12 AS TEXT) AS t, [CAST(1 AS TEXT)] AS l")
    table = cursor.fetch_arrow_table()
    assert table.schema.types == [pa.string(), pa.list_(pa.string())]
    assert table.to_pandas()["t"][0] == "12"


def test_prepared_statements(cursor):
    assert cursor.adbc_prepare("SELECT id FROM db.a WHERE id = ?").types == [pa.int64()]
    for value in [2, 3]:
        assert rows(cursor, "SELECT id FROM db.a WHERE id = ?", [value]) == [(value,)]
    assert rows(cursor, "SELECT id FROM db.b WHERE tag = $tag AND id > $id", ["x", 2]) == [(4,)]
    assert rows(cursor, "SELECT id FROM db.a WHERE id IN (?) ORDER BY 1 LIMIT ?", [[1, 3], 1]) == [(1,)]
    assert rows(cursor, "SELECT ? + 1, upper(?), ? IS NULL", [1, "it's", None]) == [(2, "IT'S", True)]
    values = (date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC), Decimal("1.10"), b"\0", 0.1)
    assert rows(cursor, "SELECT ?, ?, ?, ?, ?", values) == [values]
    assert rows(cursor, "SELECT tag FROM db.b WHERE id = ?", pa.record_batch({"0": [2, 3]})) == [("x",), ("y",)]
    assert cursor.adbc_execute_schema("SELECT * FROM db.b").names == ["id", "tag"]


def test_a_header_picks_the_language(server):
    options = {"adbc.flight.sql.rpc.call_header.weir-language": "mql"}
    with adbc.connect(f"grpc://{server.flight}", options, autocommit=True) as opened, opened.cursor() as cursor:
        script = "SELECT tag FROM @db(SELECT * FROM b WHERE id > @low) b JOIN @pg(SELECT @id AS id) p USING (id)"
        assert rows(cursor, script, [2, 3]) == [("y",)]
        assert rows(cursor, "@output(from_flight, DROP) @db(SELECT * FROM a)") == [(3,)]


def test_a_statement_runs_even_if_its_result_is_not_read(connection):
    with connection.cursor() as cursor:
        cursor.execute("CREATE VIEW unread AS SELECT 1")
    with connection.cursor() as cursor:
        assert rows(cursor, "FROM unread") == [(1,)]
        cursor.executescript("DROP VIEW unread")
        with pytest.raises(adbc.ProgrammingError, match=r"unknown table unread \(line 1, column 6\)"):
            cursor.execute("FROM unread")


def test_metadata(connection, client):
    catalogs = {catalog["catalog_name"]: catalog for catalog in connection.adbc_get_objects().read_all().to_pylist()}
    assert set(catalogs) == {"weir", "db", "lake", "pg"}
    tables = catalogs["db"]["catalog_db_schemas"][0]["db_schema_tables"]
    columns = [(column["column_name"], column["xdbc_type_name"]) for column in tables[1]["table_columns"]]
    assert columns == [("id", "bigint"), ("tag", "text")]
    assert connection.adbc_get_table_schema("b", catalog_filter="db").names == ["id", "tag"]
    assert connection.adbc_get_table_types() == ["TABLE", "VIEW"]
    assert connection.adbc_get_info()["vendor_name"] == "Weir"

    with_schema = bytes([5 << 3, 1])
    assert [fetch(client, command("CommandGetTables", flag)).num_columns for flag in [b"", with_schema]] == [4, 5]
    assert "decimal" in fetch(client, command("CommandGetXdbcTypeInfo"))["type_name"].to_pylist()
    assert fetch(client, command("CommandGetPrimaryKeys", field(3, b"b"))).num_rows == 0


def test_credentials_and_large_headers_connect(server):
    for options in [
        {"username": "u", "password": "p"},
        {"adbc.flight.sql.authorization_header": "Bearer " + "x" * 12_000},
    ]:
        with adbc.connect(f"grpc://{server.flight}", options, autocommit=True) as opened, opened.cursor() as cursor:
            assert rows(cursor, "SELECT 1") == [(1,)]


def test_a_ticket_may_be_json(client):
    request = json.dumps({"query": "SELECT price FROM lake.strict WHERE v = $v", "params": {"v": 4}})
    assert client.do_get(flight.Ticket(request)).read_all().to_pylist() == [{"price": Decimal("1.50")}]
    assert fetch(client, flight.FlightDescriptor.for_command(request)).num_rows == 1
    with pytest.raises(pa.ArrowInvalid, match="Flight SQL command"):
        client.do_get(flight.Ticket("SELECT 1")).read_all()


def test_a_late_failure_is_an_error(cursor):
    with pytest.raises(Exception, match="division by zero"):
        cursor.execute("SELECT 1 / (value - 900000) FROM range(1000000)")
        cursor.fetch_arrow_table()


def test_cancel_stops_the_source(client, postgres):
    def wait_for_sleepers(count):
        deadline = time.monotonic() + 20
        sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"
        while int(servers.run("psql", postgres, "-Atc", sql)) != count:
            assert time.monotonic() < deadline

    info = client.get_flight_info(command("CommandStatementQuery", field(1, b"FROM pg.slow")))
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(lambda: client.do_get(info.endpoints[0].ticket).read_chunk())
        wait_for_sleepers(1)
        list(client.do_action(("CancelFlightInfo", field(1, info.serialize()))))
        with pytest.raises(flight.FlightCancelledError):
            reading.result()
    wait_for_sleepers(0)

    reader = client.do_get(info.endpoints[0].ticket)
    wait_for_sleepers(1)
    reader.cancel()
    wait_for_sleepers(0)
