"""The conformance suite, on every connector that has a server here.

WEIR_TEST_SOURCE adds one of your own: its URL or ADO string. The suite makes the tables `conformance` and
`written` there.
"""

import json
import os
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest
import requests
from harness import conformance, servers, weir

DATABASES = ["postgres", "mysql", "sqlite", "redshift", "flight", "odbc_postgres", "odbc_mysql", "odbc_sqlite"]
DATABASES += ["yours"] * ("WEIR_TEST_SOURCE" in os.environ)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    project, other = tmp_path_factory.mktemp("sources"), tmp_path_factory.mktemp("other")
    conformance.write_reference(project)
    postgres, mysql = os.environ["WEIR_TEST_POSTGRES"], os.environ["WEIR_TEST_MYSQL"]
    name = {each: f"{each}_{os.getpid()}" for each in DATABASES}
    for each in ["postgres", "redshift", "odbc_postgres"]:
        create = f"CREATE DATABASE {name[each]} TEMPLATE template0 LOCALE_PROVIDER icu ICU_LOCALE 'en-US'"
        servers.run("psql", f"{postgres}/postgres", "-c", create)
    login = ["--host=127.0.0.1", f"--port={urlsplit(mysql).port}", "--user=weir", f"--password={servers.PASSWORD}"]
    servers.run(
        "mariadb",
        "--no-defaults",
        *login,
        stdin=f"CREATE DATABASE {name['mysql']}; CREATE DATABASE {name['odbc_mysql']}",
    )
    with ExitStack() as stack:
        urls = {
            "postgres": f"{postgres}/{name['postgres']}",
            "mysql": f"{mysql}/{name['mysql']}",
            "sqlite": "sqlite://own.db",
            "redshift": f"{postgres}/{name['redshift']}".replace("postgres:", "redshift:"),
            "flight": f"flightsql://{stack.enter_context(weir.serve(other)).flight}",
            "odbc_postgres": servers.odbc_url("PostgreSQL Unicode", f"{postgres}/{name['odbc_postgres']}"),
            "odbc_mysql": servers.odbc_url("MariaDB Unicode", f"{mysql}/{name['odbc_mysql']}"),
            "odbc_sqlite": f"odbc://Driver=SQLite3;Database={project}/odbc.db;BigInt=1",
            "yours": os.environ.get("WEIR_TEST_SOURCE"),
        }
        connections = {each: {"url": urls[each], "writable": True} for each in DATABASES}
        connections |= {"ref": "file://ref", "web": stack.enter_context(servers.web(project / "ref"))}
        (project / "connections.json").write_text(json.dumps(connections))
        server = stack.enter_context(weir.serve(project, split=True))
        server.project, server.urls = project, urls
        yield server


@pytest.fixture(scope="module", params=DATABASES)
def database(request, sources):
    assert sources.rest(f"@output({request.param}.conformance, DROP) FROM ref.t", "mql") == [(len(conformance.TEXTS),)]
    return request.param


def test_every_query_gives_the_answer_of_weirs_own_rules(sources, database):
    conformance.check_reads(sources, f"{database}.conformance")


def test_what_is_safe_is_pushed_and_the_rest_is_not(sources, database):
    conformance.check_pushdown(sources, f"{database}.conformance")


def test_native_fragments_take_any_text_as_a_value_and_only_read(sources, database):
    conformance.check_native(sources, database, "conformance")


def test_an_output_is_written_whole_or_not_at_all(sources, database):
    def write(mode, rows):
        return sources.rest(f"@output({database}.written{mode}) SELECT * FROM ({rows}) v (k, v)", "mql")

    write(", DROP", "VALUES (1, 'a'), (2, 'b')")
    write("", "VALUES (3, 'c')")
    with pytest.raises(RuntimeError, match="division by zero"):
        write(", DROP", "SELECT 1 / (value - 9000), 'x' FROM range(10000)")
    expected = [(1, "a"), (2, "b"), (3, "c")]
    if database != "flight":
        write(", KEYS=k", "VALUES (2, 'B'), (4, 'd')")
        with pytest.raises(RuntimeError, match="duplicate_key"):
            write(", KEYS=k", "VALUES (5, 'x'), (5, 'y')")
        expected = [(1, "a"), (2, "B"), (3, "c"), (4, "d")]
    assert sources.rest(f"FROM {database}.written ORDER BY k") == expected


def test_a_dropped_query_ends_in_a_server_like_redshift(sources):
    url = sources.urls["redshift"].replace("redshift:", "postgres:")
    with suppress(requests.Timeout):
        body = {"query": "@redshift(SELECT 1 AS x FROM pg_sleep(60))", "language": "mql"}
        requests.post(f"http://{sources.http}/v1/query", json=body, timeout=3)
    running = (
        "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'SELECT 1 AS x FROM pg_sleep%'"
    )
    servers.wait_until(lambda: servers.run("psql", url, "-Atc", running).strip() == "0", 10)


def test_files_on_a_web_server_are_current_and_stay_in_their_folder(sources):
    conformance.check_reads(sources, "web.t")
    for count in [1, 2]:
        (sources.project / "ref" / "a b.csv").write_text("x\n" + "7\n" * count)
        assert sources.rest('SELECT count(*) FROM web."a b"') == [(count,)]
    for name in ["missing", '"../connections.json"', '"..%2Fconnections.json"']:
        with pytest.raises(RuntimeError, match="unknown_table"):
            sources.rest(f"FROM web.{name}")


def test_ado_strings_name_their_database_and_no_error_has_a_password(tmp_path):
    port, login = servers.free_port(), "User Id=app;Password=hunter2"
    connections = {
        "accounting": f"Data Source=127.0.0.1:{port}/books;{login};Integrated Security=no;",
        "web_events": f"data source=127.0.0.1,{port};initial catalog=web_events;{login}",
        "warehouse": f"Server=127.0.0.1;Port={port};Database=w;{login};Driver={{Amazon Redshift}}",
        "other": f"Driver={{MonetDB}};Host=127.0.0.1;{login}",
    }
    (tmp_path / "connections.json").write_text(json.dumps(connections))
    with weir.serve(tmp_path) as server:
        reply = requests.get(f"http://{server.http}/v1/catalog")
    found = {
        each["name"]: (each["kind"], each["error"]["code"]) for each in reply.json()["connections"] if "error" in each
    }
    kinds = {"accounting": "oracle", "web_events": "sqlserver", "warehouse": "redshift", "other": "odbc"}
    assert found == {name: (kind, "source_unavailable") for name, kind in kinds.items()}
    assert "hunter2" not in reply.text


@pytest.mark.parametrize("connection", ["redshift", "odbc_postgres"])
def test_a_char_loses_its_padding_and_nothing_else(sources, connection):
    assert sources.rest(f"@{connection}(SELECT CAST(' a' AS char(5)) AS c)", "mql") == [(" a",)]
