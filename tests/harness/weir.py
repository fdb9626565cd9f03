"""A running Weir, as its clients see it."""

import http.client
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import adbc_driver_flightsql.dbapi

from .servers import daemon

LISTENING = re.compile(r"listening on https?://(\S+) and grpc\S*://([^\s\"]+)[\n\"]")


def binary() -> str:
    return os.environ["WEIR_BINARY"]


@dataclass
class Weir:
    http: str
    flight: str
    pids: list[int]
    parts: list["Weir"] = field(default_factory=list)
    log: Path | None = None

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

    def metric(self, name: str) -> int:
        """A counter of this process, summed over its labels."""
        with urlopen(f"http://{self.http}/metrics") as reply:
            return sum(map(int, re.findall(rf"^weir_{name}\S* (\d+)", reply.read().decode(), re.MULTILINE)))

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
            yield Weir(http, flight, [process.pid], log=log)


@contextmanager
def serve(project: Path, *, split: bool = False, workers: int = 1, env: dict[str, str] | None = None) -> Iterator[Weir]:
    """One process, or one for each service. The workers come first among its `parts`."""
    roles = (
        {"connector-worker": "WORKERS", "storage": "STORAGE", "ml": "ML", "planner": "PLANNER", "gateway": ""}
        if split
        else {"all": ""}
    )
    env, parts = {"WEIR_CLUSTER__SECRET": "between-services", **(env or {})}, []
    with ExitStack() as stack:
        for name, setting in roles.items():
            replicas = [
                stack.enter_context(role(project, name, env)) for _ in range(workers if setting == "WORKERS" else 1)
            ]
            parts += replicas
            if setting:
                env[f"WEIR_CLUSTER__{setting}"] = ",".join(replica.flight for replica in replicas)
        yield Weir(parts[-1].http, parts[-1].flight, [part.pids[0] for part in parts], parts)
