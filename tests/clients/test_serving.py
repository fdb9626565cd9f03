"""Tokens from an issuer, TLS, Flight SQL with tokens and the cache, and the API's description, through real clients."""

import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import adbc_driver_flightsql.dbapi as adbc
import jwt
import pyarrow as pa
import pytest
import requests
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from harness import servers, weir
from pyarrow import flight
from test_flight import command, field

SECRET = "a secret that only these tests know"
ROLES = """
[roles.boss]
admin = true
[roles.viewer]
read = ["lake.orders"]
policies = [{ table = "lake.orders", rows = "tenant = claim('tenant')" }]
"""


def token(key=SECRET, algorithm="HS256", kid=None, **claims):
    claims = {"exp": int(time.time()) + 600, "roles": ["boss"]} | claims
    return jwt.encode(claims, key, algorithm, headers={"kid": kid} if kid else None)


def tenant(name):
    return token(sub=name, roles=["viewer"], tenant=name)


def options(bearer):
    return flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {bearer}".encode())])


def make_project(folder, settings):
    (folder / "data").mkdir()
    (folder / "data/orders.csv").write_text("id,tenant\n1,a\n2,b\n3,a\n")
    (folder / "data/payroll.csv").write_text("pay\n777\n")
    (folder / "connections.json").write_text('{"lake": "file://data"}')
    (folder / "weir.toml").write_text(settings + ROLES)
    return folder


@pytest.fixture(scope="module", params=[False, True], ids=["one process", "split"])
def guarded(request, tmp_path_factory):
    project = make_project(tmp_path_factory.mktemp("guarded"), f"[auth]\nsecret = '{SECRET}'")
    with weir.serve(project, split=request.param) as running, flight.connect(f"grpc://{running.flight}") as client:
        yield running, client


def connect(server, **settings):
    return adbc.connect(f"grpc://{server.flight}", db_kwargs=settings, autocommit=True)


def test_flight_takes_a_token_as_a_header_or_a_password(guarded):
    server, _ = guarded
    header = {"adbc.flight.sql.authorization_header": f"Bearer {tenant('a')}"}
    for settings, ids in [(header, [(1,), (3,)]), ({"username": "any", "password": tenant("b")}, [(2,)])]:
        with connect(server, **settings) as connection, connection.cursor() as cursor:
            cursor.execute("SELECT id FROM lake.orders WHERE id > ? ORDER BY 1", [0])
            assert cursor.fetchall() == ids
            assert "payroll" not in str(connection.adbc_get_objects().read_all().to_pylist())
            with pytest.raises(adbc.Error, match="no role of yours may write"):
                cursor.adbc_ingest("mine", pa.table({"n": [1]}))
    with pytest.raises(adbc.Error, match="not a signed JWT"):
        connect(server, username="any", password="wrong")


def test_every_flight_call_needs_a_token(guarded):
    _, client = guarded
    statement = command("CommandStatementQuery", field(1, b"SELECT 1"))
    for call in [
        lambda: client.get_flight_info(statement),
        lambda: client.get_schema(statement),
        lambda: client.do_get(flight.Ticket(b'{"query": "SELECT 1"}')).read_all(),
        lambda: client.do_get(flight.Ticket(command("CommandGetTables").command)).read_all(),
        lambda: client.do_put(statement, pa.schema([]))[0].close(),
        lambda: list(client.do_action(flight.Action("CancelFlightInfo", b""))),
        lambda: list(client.list_flights()),
        client.list_actions,
    ]:
        with pytest.raises((flight.FlightUnauthenticatedError, OSError), match="unauthenticated"):
            call()


def test_tickets_and_prepared_statements_belong_to_their_maker(guarded):
    _, client = guarded
    a, b, text = options(tenant("a")), options(tenant("b")), field(1, b"SELECT id FROM lake.orders")
    ticket = client.get_flight_info(command("CommandStatementQuery", text), a).endpoints[0].ticket
    with pytest.raises(flight.FlightUnauthorizedError, match="another caller's"):
        client.do_get(ticket, b)
    assert client.do_get(ticket, a).read_all().num_rows == 2

    request = command("ActionCreatePreparedStatementRequest", text).command
    (result,) = client.do_action(flight.Action("CreatePreparedStatement", request), a)
    # The handle is the first field of the message in the Any.
    handle = field(1, fields(fields(result.body.to_pybytes())[1])[0])
    with pytest.raises(flight.FlightUnauthorizedError):
        client.get_flight_info(command("CommandPreparedStatementQuery", handle), b)
    close = flight.Action("ClosePreparedStatement", command("ActionClosePreparedStatementRequest", handle).command)
    with pytest.raises(flight.FlightUnauthorizedError):
        list(client.do_action(close, b))
    assert client.get_flight_info(command("CommandPreparedStatementQuery", handle), a).schema.names == ["id"]


def fields(message):
    """The payloads of a protobuf message whose fields are all length-delimited."""
    payloads = []
    while message:
        size = at = 0
        while at == 0 or message[at] & 128:
            at += 1
            size |= (message[at] & 127) << 7 * (at - 1)
        payloads.append(message[at + 1 : at + 1 + size])
        message = message[at + 1 + size :]
    return payloads


class CacheStatuses(flight.ClientMiddlewareFactory):
    def __init__(self):
        super().__init__()
        self.seen = []

    def start_call(self, info):
        seen = self.seen

        class Recorder(flight.ClientMiddleware):
            def received_headers(self, headers):
                seen.extend(headers.get("cache-status", []))

        return Recorder()


def test_flight_uses_the_cache(guarded):
    server, _ = guarded
    statuses, boss = CacheStatuses(), options(token())
    with flight.connect(f"grpc://{server.flight}", middleware=[statuses]) as client:

        def ask(sql):
            return client.do_get(flight.Ticket(json.dumps({"query": sql})), boss).read_all()

        for rows in (50_000, 3):
            ask(f"CREATE OR REPLACE TABLE t AS SELECT value, 'x' || value AS text FROM range({rows})")
            first, second = ask("SELECT * FROM t"), ask("SELECT * FROM t")
            assert first == second and first.num_rows == rows
    assert statuses.seen == ["weir; fwd=bypass", "weir; fwd=miss", "weir; hit"] * 2


class Issuer(HTTPServer):
    """Serves the public halves of `keys`."""

    def __init__(self):
        issuer, self.keys, self.fetches = self, {}, 0

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += 1
                self.send_response(200)
                self.end_headers()
                self.wfile.write(json.dumps({"keys": [{"kty": "unknown"}, *issuer.keys.values()]}).encode())

        super().__init__(("127.0.0.1", 0), Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def add(self, kid, key, algorithm):
        self.keys[kid] = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": kid}
        return lambda **claims: token(key, algorithm, kid, **{"iss": "us", "aud": "weir"} | claims)


def test_keys_rotate_and_outlive_their_issuer(tmp_path):
    issuer, first_key = Issuer(), rsa.generate_private_key(65537, 2048)
    first = issuer.add("first", first_key, "RS256")
    url = f"http://127.0.0.1:{issuer.server_port}/keys"
    project = make_project(tmp_path, f"[auth]\njwks_url = '{url}'\nissuer = 'us'\naudience = 'weir'")
    with weir.serve(project) as server:

        def status(bearer):
            headers = {"authorization": f"Bearer {bearer}"}
            return requests.post(
                f"http://{server.http}/v1/query", json={"query": "SELECT 1"}, headers=headers
            ).status_code

        old = first()
        assert status(old) == 200
        ours = {"iss": "us", "aud": "weir", "kid": "first"}
        stranger = rsa.generate_private_key(65537, 2048)
        for bad in [first(aud="other"), token(stranger, "RS256", **ours), token(issuer.keys["first"]["n"], **ours)]:
            assert status(bad) == 401
        assert issuer.fetches == 1
        assert status(token(first_key, "RS512", **ours)) == 401

        del issuer.keys["first"]
        second = issuer.add("second", ec.generate_private_key(ec.SECP256R1()), "ES256")
        assert (status(second()), status(old)) == (200, 401)

        issuer.shutdown()
        issuer.server_close()
        assert (status(first()), status(second(sub="new"))) == (401, 200)


def test_tls_on_both_ports(tmp_path):
    authority = servers.certificate(tmp_path)
    project = make_project(tmp_path, f"[auth]\nsecret = '{SECRET}'\n[tls]\ncert = 'server.crt'\nkey = 'server.key'")
    with weir.serve(project) as server:
        http, grpc = (address.replace("127.0.0.1", "localhost") for address in (server.http, server.flight))
        with pytest.raises(requests.ConnectionError):
            requests.get(f"http://{http}/healthz")
        headers = {"authorization": f"Bearer {token()}"}
        reply = requests.post(
            f"https://{http}/v1/query", json={"query": "SELECT 1 a"}, headers=headers, verify=authority
        )
        assert reply.json()["data"] == [{"a": 1}]
        ticket = flight.Ticket(b'{"query": "SELECT 1 a"}')
        with flight.connect(f"grpc+tls://{grpc}", tls_root_certs=authority.read_bytes()) as client:
            assert client.do_get(ticket, options(token())).read_all().to_pylist() == [{"a": 1}]
        with flight.connect(f"grpc://{grpc}") as client, pytest.raises(flight.FlightUnavailableError):
            client.do_get(ticket, options(token()))


def test_schemathesis_finds_no_5xx_and_no_reply_outside_the_schema(tmp_path):
    project = make_project(tmp_path, f"[auth]\nsecret = '{SECRET}'")
    (project / "queries").mkdir()
    kinds = ["text", "bigint[] optional", "date optional", "decimal = 1.5", "boolean = true", "timestamptz optional"]
    declarations = "".join(f"-- @param p{index} {kind}\n" for index, kind in enumerate(kinds))
    (project / "queries/all.sql").write_text(f"{declarations}SELECT $p0, 1 IN ($p1), $p2, $p3, $p4, $p5")
    # So that the calls on a table get further than its name.
    (project / "schemathesis.toml").write_text('[parameters]\n"path.name" = "t"')
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    with weir.serve(project) as server:
        headers = {"authorization": f"Bearer {token()}"}
        requests.post(f"http://{server.http}/v1/tables/t/rows", json=[{"a": 1}], headers=headers).raise_for_status()
        run = ["schemathesis", "run", f"http://{server.http}/openapi.json", "--checks", checks, "--seed", "1"]
        more = [
            "--max-examples",
            "20",
            "--phases",
            "examples,coverage,fuzzing",
            "-H",
            f"Authorization: Bearer {token()}",
        ]
        done = subprocess.run([*run, *more], cwd=project, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-8000:] + done.stderr
