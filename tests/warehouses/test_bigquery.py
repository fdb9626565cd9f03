"""An emulator of BigQuery, behind a proxy that makes its pages small and fails now and then."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
from harness import conformance, servers, weir

TOOLS = Path(os.environ["WEIR_TEST_TOOLS"])
TYPES = {"id": "INT64", "n": "INT64", "price": "NUMERIC", "ratio": "FLOAT64", "s": "STRING", "born": "DATE"}


class Proxy(BaseHTTPRequestHandler):
    def answer(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        assert self.headers["authorization"] == "Bearer test-token"
        status, reply = 503, b"{}"
        if self.server.failures:
            self.server.failures -= 1
        else:
            url = self.server.emulator + self.path + ("&maxResults=5" if "/queries/" in self.path else "")
            answer = requests.request(self.command, url, data=body, headers={"content-type": "application/json"})
            status, reply = answer.status_code, answer.content
        self.send_response(status)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    do_GET = do_POST = answer


def fill(api):
    def post(path, body):
        reply = requests.post(f"{api}/{path}", data=json.dumps(body, default=str))
        assert reply.ok and not reply.json().get("insertErrors"), reply.text

    post("datasets", {"datasetReference": {"projectId": "test-project", "datasetId": "d"}})
    fields = [{"name": name, "type": kind} for name, kind in (TYPES | {"seen": "DATETIME"}).items()]
    post("datasets/d/tables", {"tableReference": {"tableId": "t"}, "schema": {"fields": fields}})
    post("datasets/d/tables/t/insertAll", {"rows": [{"json": row} for row in conformance.ROWS.to_pylist()]})
    tags = {"name": "tags", "type": "STRING", "mode": "REPEATED"}
    fields = [{"name": "r", "type": "RECORD", "fields": [tags, {"name": "moment", "type": "TIMESTAMP"}]}]
    post("datasets/d/tables", {"tableReference": {"tableId": "nested"}, "schema": {"fields": fields}})
    row = {"r": {"tags": ["a", "b"], "moment": "2026-01-02T03:04:05.678901Z"}}
    post("datasets/d/tables/nested/insertAll", {"rows": [{"json": row}]})


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    project, port = tmp_path_factory.mktemp("bigquery"), servers.free_port()
    env = {"HOME": str(project), "BQEMU_ENABLE_FORMAT_EXTENSIONS": "false"}
    install = "import duckdb_extensions; duckdb_extensions.import_extension('spatial')"
    servers.run("env", f"HOME={project}", TOOLS / "bin/python", "-c", install)
    proxy = ThreadingHTTPServer(("127.0.0.1", 0), Proxy)
    proxy.emulator, proxy.failures = f"http://127.0.0.1:{port}", 0
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    endpoint = f"http://127.0.0.1:{proxy.server_port}"
    source = {"url": "bigquery://test-project/d", "endpoint": endpoint, "token": "test-token"}
    (project / "connections.json").write_text(json.dumps({"bq": source, "ref": "file://ref"}))
    conformance.write_reference(project)
    command = [TOOLS / "bin/bqemulator", "start", "--rest-port", port, "--grpc-port", 0]
    with servers.daemon(command, project / "log", lambda: servers.accepts(port), env=env):
        fill(f"{proxy.emulator}/bigquery/v2/projects/test-project")
        with weir.serve(project) as running:
            running.proxy = proxy
            yield running


def test_conformance(server):
    conformance.check_reads(server, "bq.t")
    conformance.check_pushdown(server, "bq.t")


def test_native_fragments(server):
    conformance.check_native(server, "bq", "d.t")


def test_nested_types(server):
    assert server.rest("FROM bq.d.nested") == [({"tags": ["a", "b"], "moment": "2026-01-02T03:04:05.678901Z"},)]


def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_reported(server):
    server.proxy.failures = 2
    assert len(server.rest("SELECT id FROM bq.t")) == len(conformance.TEXTS)
    server.proxy.failures = 100
    with pytest.raises(RuntimeError, match="503"):
        server.rest("SELECT id FROM bq.t")
    server.proxy.failures = 0
