"""Dashboards over REST, under load from wrk, beside ROAPI."""

import json
import random
import re
import subprocess
import tempfile
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from harness import servers, tpch, weir

from .timing import Bench, Result, duration

ROAPI = "ROAPI 0.12.7"
SECONDS = 5
AGGREGATE = "SELECT c_mktsegment, count(*) AS n, sum(c_acctbal) AS balance FROM customer GROUP BY 1 ORDER BY 1"
SETTINGS = "[auth]\nsecret = 'a secret for the benchmark alone'\n[roles.viewer]\nread = ['weir.*']"
SCRIPT = """
local bodies = {}
for line in io.lines("%s") do bodies[#bodies + 1] = wrk.format("POST", "%s", { %s }, line) end
local at = 0
request = function() at = at %% #bodies + 1 return bodies[at] end
done = function(summary, latency)
  print("summary", summary.requests, summary.errors.status, summary.duration, latency:percentile(99))
end
"""


@dataclass
class Api:
    address: str
    path: str
    headers: dict[str, str]

    def ask(self, sql: str) -> bytes:
        request = urllib.request.Request(f"http://{self.address}{self.path}", sql.encode(), self.headers)
        with urllib.request.urlopen(request) as reply:
            return bytes(reply.read())

    def rows(self, sql: str) -> list[tuple[object, ...]]:
        reply = json.loads(self.ask(sql), parse_float=Decimal)
        return [tuple(row.values()) for row in (reply["data"] if isinstance(reply, dict) else reply)]

    def load(self, queries: list[str], connections: int = 16) -> tuple[float, float, float]:
        """Answers a second, refusals a second, and the 99th percentile in seconds."""
        headers = ", ".join(f'["{name}"] = "{value}"' for name, value in self.headers.items())
        with tempfile.TemporaryDirectory() as folder:
            bodies, script = Path(folder, "bodies"), Path(folder, "load.lua")
            bodies.write_text("\n".join(queries))
            script.write_text(SCRIPT % (bodies, self.path, headers))
            options = ["-t1", f"-c{connections}", f"-d{SECONDS}s", "--timeout", "30s", "-s", script]
            report = servers.run("wrk", *options, f"http://{self.address}")
        count, refused, micros, slowest = map(float, re.findall(r"summary(.*)", report)[0].split())
        return (count - refused) / micros * 1e6, refused / micros * 1e6, slowest / 1e6


@contextmanager
def contenders(bench: Bench, settings: dict[str, str]) -> Iterator[tuple[weir.Weir, Api, Api]]:
    """Both serve `customer`: Weir as a stored table, with a token and the audit log on, and ROAPI from memory."""
    with tempfile.TemporaryDirectory() as name:
        project, port = Path(name), servers.free_port()
        file = project / "customer.parquet"
        export = [weir.binary(), "query", "--project", bench.data.project, "--format", "parquet"]
        file.write_bytes(subprocess.check_output([*map(str, export), "SELECT * FROM crm.customer"]))
        servers.run(weir.binary(), "load", "--project", project, "customer", file, "--keys", "c_custkey")
        (project / "weir.toml").write_text(SETTINGS)
        token = servers.run(weir.binary(), "token", "--project", project, "--role", "viewer").strip()
        addresses = {"http": port, "postgres": servers.free_port(), "flight-sql": servers.free_port()}
        roapi = ["roapi", "--table", f"customer={file}", *(f"--addr-{k}=127.0.0.1:{p}" for k, p in addresses.items())]
        with (
            weir.serve(project, env=settings) as server,
            servers.daemon(roapi, project / "roapi.log", lambda: servers.accepts(port), env={"RUST_LOG": "error"}),
        ):
            headers = {"content-type": "application/sql", "authorization": f"Bearer {token}"}
            yield server, Api(server.http, "/v1/query", headers), Api(f"127.0.0.1:{port}", "/api/sql", {})


def rates(name: str, ours: Api, theirs: Api, queries: list[str]) -> Result:
    tpch.check_same(name, ours.rows(queries[0]), theirs.rows(queries[0]))
    (rate, refused, slowest), (their_rate, _, _) = ours.load(queries), theirs.load(queries)
    if refused:
        raise RuntimeError(f"{name}: Weir refused requests")
    notes = f"{rate:,.0f} a second against {their_rate:,.0f}; 99th percentile {duration(slowest)}"
    return Result(name, 1 / rate, ROAPI, 1 / their_rate, notes)


def cached(bench: Bench) -> Iterator[Result]:
    with contenders(bench, {"WEIR_CACHE__ENABLED": "true"}) as (_, ours, theirs):
        yield rates("One repeated aggregate, cached", ours, theirs, [AGGREGATE])


def lookups(bench: Bench) -> Iterator[Result]:
    draw, count = random.Random(bench.seed), int(150_000 * bench.data.scale)
    columns = "c_custkey, c_name, c_phone, c_acctbal"
    queries = [f"SELECT {columns} FROM customer WHERE c_custkey = {draw.randint(1, count)}" for _ in range(50_000)]
    with contenders(bench, {}) as (_, ours, theirs):
        yield rates("A lookup by a changing key, uncached", ours, theirs, queries)


def json_rows(bench: Bench) -> Iterator[Result]:
    sql = "SELECT * FROM customer"
    with contenders(bench, {}) as (_, ours, theirs):
        tpch.check_same("customer", sorted(ours.rows(sql)), sorted(theirs.rows(sql)))
        # Python would take longer to read the reply than either takes to write it.
        our_rate, their_rate = (api.load([sql], connections=1)[0] for api in (ours, theirs))
        yield Result("All of `customer` as JSON", 1 / our_rate, ROAPI, 1 / their_rate)


def overload(bench: Bench) -> Iterator[Result]:
    """Ten times as many connections as the default limits let one caller run and queue."""
    with contenders(bench, {}) as (server, ours, _):
        before, during, after = (ours.load([AGGREGATE], connections) for connections in (16, 2400, 16))
        notes = (
            f"{before[0]:,.0f} a second before, {during[0]:,.0f} under it with {during[1]:,.0f} refused, "
            f"{after[0]:,.0f} after; peak {server.peak_megabytes():.0f} MB"
        )
        yield Result("An uncached aggregate after an overload", 1 / after[0], "Weir before it", 1 / before[0], notes)
