"""Traces, logs, and the list of queries."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
import pytest
import requests
from harness import servers, weir
from harness.servers import wait_until
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as otlp
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as otlp_grpc

TRACE, CLIENT_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
PARENT = {"traceparent": f"00-{TRACE}-{CLIENT_SPAN}-01"}


@contextmanager
def collector(protocol, received):
    class OverHttp(BaseHTTPRequestHandler):
        def do_POST(self):
            assert self.path == "/v1/traces"
            received.append(
                otlp.ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["content-length"])))
            )
            self.send_response(200)
            self.end_headers()

    class OverGrpc(otlp_grpc.TraceServiceServicer):
        def Export(self, request, _):
            received.append(request)
            return otlp.ExportTraceServiceResponse()

    if protocol == "grpc":
        server = grpc.server(ThreadPoolExecutor())
        otlp_grpc.add_TraceServiceServicer_to_server(OverGrpc(), server)
        port, stop = server.add_insecure_port("127.0.0.1:0"), lambda: server.stop(0)
        server.start()
    else:
        server = ThreadingHTTPServer(("127.0.0.1", 0), OverHttp)
        port, stop = server.server_port, server.shutdown
        threading.Thread(target=server.serve_forever).start()
    try:
        yield {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}", "OTEL_EXPORTER_OTLP_PROTOCOL": protocol}
    finally:
        stop()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_one_trace_goes_through_every_service(tmp_path, postgres, protocol):
    (tmp_path / "connections.json").write_text(json.dumps({"pg": postgres}))
    servers.run("psql", postgres, "-c", "CREATE OR REPLACE VIEW traced AS SELECT 3 AS n")
    received, sql = [], "SELECT round(target) AS y FROM PREDICT (MODEL m, points) JOIN pg.traced ON x = n"
    with (
        collector(protocol, received) as env,
        weir.serve(tmp_path, split=True, env=env | {"WEIR_LOG_FORMAT": "json"}) as server,
    ):
        server.rest("CREATE TABLE points AS SELECT value AS x, 2 * value AS y FROM range(20)")
        server.rest("CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'y') AS (FROM points)")
        if protocol == "grpc":
            with server.adbc() as connection, connection.cursor() as cursor:
                cursor.adbc_statement.set_options(
                    **{"adbc.flight.sql.rpc.call_header.traceparent": PARENT["traceparent"]}
                )
                cursor.execute(sql)
                assert cursor.fetchall() == [(6,)]
        else:
            assert requests.post(f"http://{server.http}/v1/query", json={"query": sql}, headers=PARENT).json()[
                "data"
            ] == [{"y": 6}]
        log = server.parts[-2].log
        wait_until(lambda: TRACE in log.read_text())
        assert any(json.loads(line).get("trace_id") == TRACE for line in log.read_text().splitlines())

    spans = [
        (next(fact.value.string_value for fact in group.resource.attributes if fact.key == "service.name"), span)
        for request in received
        for group in request.resource_spans
        for scope in group.scope_spans
        for span in scope.spans
        if span.trace_id.hex() == TRACE
    ]
    steps = {(service, span.name) for service, span in spans}
    assert steps >= {
        ("weir-planner", "query"),
        ("weir-connector-worker", "source scan"),
        ("weir-storage", "storage scan"),
        ("weir-ml", "ml predict"),
    }
    assert {service for service, span in spans if span.parent_span_id.hex() == CLIENT_SPAN} == {"weir-gateway"}
    assert {span.parent_span_id.hex() for _, span in spans} <= {span.span_id.hex() for _, span in spans} | {CLIENT_SPAN}
    assert any(
        '"traced"' in fact.value.string_value
        for _, span in spans
        for fact in span.attributes
        if fact.key == "db.query.text"
    )
    assert servers.PASSWORD not in str(received)


@pytest.mark.parametrize("split", [False, True])
def test_callers_see_and_cancel_only_their_own_queries(tmp_path, postgres, split):
    (tmp_path / "connections.json").write_text(json.dumps({"pg": postgres}))
    (tmp_path / "weir.toml").write_text(
        "[auth]\nsecret = 'a secret that only this test knows'\n"
        "[roles.viewer]\nread = ['pg.*']\n[roles.boss]\nadmin = true"
    )

    def signed(subject, role):
        token = servers.run(weir.binary(), "token", "--project", tmp_path, "--sub", subject, "--role", role)
        return {"authorization": f"Bearer {token.strip()}"}

    owner, other, boss = signed("owner", "viewer"), signed("other", "viewer"), signed("boss", "boss")
    sleeping = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' "
    sleeping += "AND query LIKE 'COPY%slow%' AND datname = current_database()"
    with weir.serve(tmp_path, split=split) as server, ThreadPoolExecutor() as pool:
        url = f"http://{server.http}/v1"

        def listed(headers):
            return [
                (query["status"], query["query"], query["subject"])
                for query in requests.get(f"{url}/queries", headers=headers).json()["queries"]
            ]

        requests.post(f"{url}/query", json={"query": "SELECT nothing"}, headers=owner)
        slow = pool.submit(requests.post, f"{url}/query", json={"query": "FROM pg.slow"}, headers=owner)
        wait_until(lambda: servers.run("psql", postgres, "-Atc", sleeping).strip() == "1")
        assert (
            listed(owner)
            == listed(boss)
            == [("running", "FROM pg.slow", "owner"), ("failed", "SELECT nothing", "owner")]
        )
        assert listed(other) == []
        running = requests.get(f"{url}/queries", headers=owner).json()["queries"][0]["id"]
        assert requests.delete(f"{url}/queries/{running}", headers=other).status_code == 404
        assert requests.delete(f"{url}/queries/{running}", headers=owner).json()["status"] == "cancelled"
        assert slow.result().json()["code"] == "cancelled"
        wait_until(lambda: servers.run("psql", postgres, "-Atc", sleeping).strip() == "0", 10)
