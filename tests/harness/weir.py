"""A running Weir, as its clients see it."""

import http.client
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

import adbc_driver_flightsql.dbapi

from .servers import daemon

LISTENING = re.compile(r"listening on https?://(\S+) and grpc\S*://(\S+)\n")


def binary() -> str:
    return os.environ["WEIR_BINARY"]


@dataclass
class Weir:
    http: str
    flight: str
    pids: list[int]

    def post(self, path: str, body: bytes) -> bytes:
        connection = http.client.HTTPConnection(self.http)
        try:
            connection.request("POST", path, body, {"content-type": "application/json"})
            response = connection.getresponse()
            reply = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise RuntimeError(reply.decode())
        return reply

    def rest(self, query: str, language: str = "sql") -> list[tuple[Any, ...]]:
        reply = self.post("/v1/query", json.dumps({"query": query, "language": language, "numbers": "number"}).encode())
        return [tuple(row.values()) for row in json.loads(reply, parse_float=Decimal)["data"]]

    def adbc(self) -> adbc_driver_flightsql.dbapi.Connection:
        return adbc_driver_flightsql.dbapi.connect(f"grpc://{self.flight}", autocommit=True)

    def peak_megabytes(self) -> float:
        """The most memory that any of its processes has held."""
        statuses = (Path(f"/proc/{pid}/status").read_text() for pid in self.pids)
        return max(int(status.split("VmHWM:")[1].split()[0]) for status in statuses) / 1024


@contextmanager
def role(project: Path, name: str, env: dict[str, str]) -> Iterator[Weir]:
    with tempfile.NamedTemporaryFile() as file:
        log = Path(file.name)
        ports = ["--http", "127.0.0.1:0", "--flight", "127.0.0.1:0"]
        command = [binary(), "serve", "--project", project, "--role", name, *ports]
        with daemon(command, log, lambda: bool(LISTENING.search(log.read_text())), env=env) as process:
            http, flight = LISTENING.findall(log.read_text())[0]
            yield Weir(http, flight, [process.pid])


@contextmanager
def serve(project: Path, *, split: bool = False, env: dict[str, str] | None = None) -> Iterator[Weir]:
    """One process, or one for each service."""
    roles = (
        {"connector-worker": "WORKERS", "storage": "STORAGE", "ml": "ML", "planner": "PLANNER", "gateway": ""}
        if split
        else {"all": ""}
    )
    env, pids = {"WEIR_CLUSTER__SECRET": "between-services", **(env or {})}, []
    with ExitStack() as stack:
        for name, setting in roles.items():
            weir = stack.enter_context(role(project, name, env))
            pids += weir.pids
            if setting:
                env[f"WEIR_CLUSTER__{setting}"] = weir.flight
        yield Weir(weir.http, weir.flight, pids)
