"""Two replicas of each service over Postgres, Redis and S3, under load, while things fail."""

import itertools
import json
import os
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import pytest
import requests
from harness import servers, weir
from harness.servers import wait_until

ROLES = {"connector-worker": "WORKERS", "storage": "STORAGE", "ml": "ML", "planner": "PLANNER", "gateway": ""}
READ = """SELECT count(*) AS n, round(sum(target)) AS total FROM PREDICT (MODEL m, points) JOIN db.numbers ON x = n"""
ENDLESS = "FROM db.endless"
ANSWER = [{"n": 20, "total": 380}]


class Process:
    def __init__(self, project, role):
        self.project, self.role, self.http, self.flight = project, role, servers.free_port(), servers.free_port()

    def start(self, env):
        ports = ["--http", f"127.0.0.1:{self.http}", "--flight", f"127.0.0.1:{self.flight}"]
        command = [weir.binary(), "serve", "--project", self.project, "--role", self.role, *ports]
        with (self.project / f"{self.role}-{self.http}.log").open("a") as log:
            self.process = subprocess.Popen(command, env=os.environ | env, stderr=log)
        wait_until(self.is_ready)

    def is_ready(self):
        with suppress(requests.RequestException):
            return requests.get(f"http://127.0.0.1:{self.http}/readyz", timeout=5).ok

    def ask(self, sql):
        headers = {"cache-control": "no-cache"}
        return requests.post(f"http://127.0.0.1:{self.http}/v1/query", json={"query": sql}, headers=headers, timeout=60)

    def stop(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait()


class Cluster:
    def __init__(self, folder, stack):
        servers.certificate(folder)
        self.folder, self.backing = folder, {}
        self.ports = {name: servers.free_port() for name in ["postgres", "redis", "s3"]}
        stack.callback(lambda: [server.close() for server in self.backing.values()])
        postgres, redis, s3 = map(self.restart, self.ports)
        servers.run("psql", f"{postgres}/postgres", "-c", "CREATE TABLE numbers AS SELECT generate_series(0, 99) n")
        servers.run(
            "psql",
            f"{postgres}/postgres",
            "-c",
            "CREATE VIEW endless AS SELECT generate_series(0, 1e12::int8), repeat('-', 500)",
        )
        self.project = project = folder / "project"
        project.mkdir()
        (project / "connections.json").write_text(json.dumps({"db": f"{postgres}/postgres"}))
        self.replicas = {role: [Process(project, role), Process(project, role)] for role in ROLES}
        self.env = {
            "WEIR_CATALOG__URL": f"{postgres}/postgres", "WEIR_CACHE__REDIS_URL": redis,
            "WEIR_STORAGE__URL": f"s3://{servers.S3_BUCKET}/weir", "WEIR_CLUSTER__SECRET": "between-services",
            "WEIR_SHUTDOWN__DELAY": "500ms", "AWS_ENDPOINT": s3, "AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": servers.S3_KEY, "AWS_SECRET_ACCESS_KEY": servers.S3_SECRET,
        }  # fmt: skip
        for role, setting in list(ROLES.items())[:-1]:
            self.env[f"WEIR_CLUSTER__{setting}"] = ",".join(f"127.0.0.1:{each.flight}" for each in self.replicas[role])
        for each in itertools.chain(*self.replicas.values()):
            each.start(self.env)
            stack.callback(each.stop)
        self.numbers = itertools.count()
        for sql in [
            "CREATE TABLE points AS SELECT value AS x, 2 * value AS y FROM range(20)",
            "CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'y') AS (FROM points)",
            "CREATE TABLE log (id BIGINT)",
        ]:
            reply = self.replicas["gateway"][0].ask(sql)
            assert reply.ok, reply.text

    def restart(self, name):
        self.backing.setdefault(name, ExitStack()).close()
        return self.backing[name].enter_context(getattr(servers, name)(self.folder, port=self.ports[name]))


class Load:
    """A reader and a writer, which choose a gateway by its probe, as a balancer would."""

    def __init__(self, cluster):
        self.cluster, self.ended = cluster, threading.Event()
        self.reads, self.written, self.failed_reads, self.failed_writes, self.wrong = 0, [], [], [], []

    def ask(self, sql, failures):
        try:
            reply = next(each for each in self.cluster.replicas["gateway"] if each.is_ready()).ask(sql)
        except requests.RequestException as error:
            self.wrong.append(repr(error))
            return None
        if not reply.ok:
            failures.append(reply.text)
            time.sleep(0.05)
        return reply.json()["data"] if reply.ok else None

    def read(self):
        while not self.ended.is_set():
            found = self.ask(READ, self.failed_reads)
            self.reads += found == ANSWER
            self.wrong += [found] if found not in (None, ANSWER) else []

    def write(self):
        while not self.ended.is_set():
            number = next(self.cluster.numbers)
            if self.ask(f"INSERT INTO log VALUES ({number})", self.failed_writes) is not None:
                self.written.append(number)

    def goes_on(self):
        reads, writes = self.reads, len(self.written)
        wait_until(lambda: self.reads > reads + 3 and len(self.written) > writes + 3)


@contextmanager
def under_load(cluster):
    load = Load(cluster)
    threads = [threading.Thread(target=work) for work in (load.read, load.write)]
    for thread in threads:
        thread.start()
    try:
        load.goes_on()
        yield load
        load.goes_on()
    finally:
        load.ended.set()
        for thread in threads:
            thread.join()
    assert load.wrong == []
    stored = [row["id"] for row in cluster.replicas["gateway"][0].ask("FROM log").json()["data"]]
    assert set(load.written) <= set(stored), "an acknowledged write was lost"
    assert len(stored) == len(set(stored)), "a write was made twice"


@pytest.fixture(scope="module")
def s3_cluster():
    with servers.scratch_folder() as folder, ExitStack() as stack:
        yield Cluster(folder, stack)


def test_a_rolling_restart_over_s3_drops_no_request(s3_cluster):
    with under_load(s3_cluster) as load:
        for each in itertools.chain(*s3_cluster.replicas.values()):
            assert each.stop(signal.SIGTERM) == 0
            each.start(s3_cluster.env)
            load.goes_on()
    assert load.failed_reads + load.failed_writes == []


@pytest.mark.parametrize("role", list(ROLES)[:-1])
def test_reads_over_s3_outlive_a_killed_and_a_frozen_replica(s3_cluster, role):
    first, second = s3_cluster.replicas[role]
    with under_load(s3_cluster) as load:
        first.stop()
        load.goes_on()
        first.start(s3_cluster.env)
        second.process.send_signal(signal.SIGSTOP)
        time.sleep(7)
        second.process.send_signal(signal.SIGCONT)
    assert load.failed_reads == []


def test_a_killed_or_frozen_gateway_over_s3_leaves_the_other_whole(s3_cluster):
    lost = s3_cluster.replicas["gateway"][1]
    with under_load(s3_cluster) as load:
        for how in [signal.SIGSTOP, signal.SIGKILL]:
            with requests.post(f"http://127.0.0.1:{lost.http}/v1/query", json={"query": ENDLESS}, stream=True):
                lost.process.send_signal(how)
                load.goes_on()
            lost.process.send_signal(signal.SIGCONT)
        lost.stop()
        lost.start(s3_cluster.env)
    assert load.failed_reads + load.failed_writes == []


@pytest.mark.parametrize("role", ["connector-worker", "planner", "gateway"])
def test_an_answer_over_s3_that_is_cut_in_mid_stream_fails_visibly(s3_cluster, role):
    url = f"http://127.0.0.1:{s3_cluster.replicas['gateway'][0].http}/v1/query?format=csv"
    with requests.post(url, json={"query": ENDLESS}, stream=True, timeout=60) as reply:
        assert reply.ok
        for each in s3_cluster.replicas[role]:
            each.stop()
            each.start(s3_cluster.env)
        with pytest.raises(requests.exceptions.ChunkedEncodingError):
            all(reply.iter_content(1 << 20))
    wait_until(lambda: s3_cluster.replicas["gateway"][0].ask(READ).json().get("data") == ANSWER, 10)


@pytest.mark.parametrize("name", ["postgres", "redis", "s3"])
def test_no_answer_is_wrong_when_postgres_redis_or_s3_restarts(s3_cluster, name):
    with under_load(s3_cluster) as load:
        s3_cluster.restart(name)
    assert name != "redis" or load.failed_reads + load.failed_writes == []


def test_a_stopping_server_finishes_its_queries(tmp_path, postgres):
    (tmp_path / "connections.json").write_text(json.dumps({"pg": postgres}))
    servers.run("psql", postgres, "-c", "CREATE VIEW brief AS SELECT 1 AS x FROM pg_sleep(2)")
    server, replies = Process(tmp_path, "all"), []
    server.start({})
    asking = threading.Thread(target=lambda: replies.append(server.ask("FROM pg.brief")))
    asking.start()
    running = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'COPY%brief%'"
    wait_until(lambda: servers.run("psql", postgres, "-Atc", running).strip() == "1")
    assert server.stop(signal.SIGTERM) == 0
    asking.join()
    assert replies[0].json()["data"] == [{"x": 1}]


def test_connections_and_roles_reload_and_bad_settings_do_not(tmp_path, postgres):
    settings, auth = tmp_path / "weir.toml", "[auth]\nsecret = 'a secret that only this test knows'\n"
    settings.write_text(f"{auth}[roles.viewer]\nread = ['weir.*']")
    token = servers.run(weir.binary(), "token", "--project", tmp_path, "--role", "viewer").strip()
    servers.run("psql", postgres, "-c", "CREATE VIEW one AS SELECT 1 AS x")
    server = Process(tmp_path, "all")
    server.start({})

    def status(headers):
        url = f"http://127.0.0.1:{server.http}/v1/query"
        return requests.post(url, json={"query": "FROM pg.one"}, headers=headers).status_code

    try:
        signed, log = {"authorization": f"Bearer {token}"}, next(tmp_path.glob("*.log"))
        assert status(signed) != 200
        (tmp_path / "connections.json").write_text(json.dumps({"pg": postgres}))
        settings.write_text(f"{auth}[roles.viewer]\nread = ['pg.*']")
        wait_until(lambda: status(signed) == 200)
        assert requests.get(f"http://127.0.0.1:{server.http}/metrics", headers=signed).status_code == 403
        for text, complaint in [("[auth", "weir.toml, line 1"), ("", "only a restart turns off")]:
            settings.write_text(text)
            wait_until(lambda complaint=complaint: complaint in log.read_text())
            assert (status(signed), status({})) == (200, 401)
    finally:
        server.stop()


def test_services_can_require_each_others_certificates(tmp_path):
    for name in ["ours", "theirs"]:
        (tmp_path / name).mkdir()
        servers.certificate(tmp_path / name)

    def tls(own):
        files = {"CA": "ours/ca.crt", "CERT": f"{own}/server.crt", "KEY": f"{own}/server.key"}
        return {f"WEIR_CLUSTER__{name}": file for name, file in files.items()}

    with weir.role(tmp_path, "planner", tls("ours")) as planner:
        address = {"WEIR_CLUSTER__PLANNER": planner.flight.replace("127.0.0.1", "localhost")}
        with weir.role(tmp_path, "gateway", tls("ours") | address) as gateway:
            assert gateway.rest("SELECT 1") == [(1,)]
        for env in [tls("theirs"), {}]:
            with weir.role(tmp_path, "gateway", env | address) as gateway, pytest.raises(RuntimeError, match="503"):
                gateway.rest("SELECT 1")


def test_a_backup_is_restored(tmp_path):
    """The steps of docs/operations.md: the catalog first, and then the files."""
    server = os.environ["WEIR_TEST_POSTGRES"]
    old, new = (f"{name}_{os.getpid()}" for name in ["backed_up", "restored"])
    servers.run("psql", f"{server}/postgres", "-c", f"CREATE DATABASE {old}", "-c", f"CREATE DATABASE {new}")

    def settings(name):
        return {"WEIR_CATALOG__URL": f"{server}/{name}", "WEIR_STORAGE__URL": f"file://{tmp_path / name}"}

    with weir.serve(tmp_path, env=settings(old)) as running:
        running.rest("CREATE TABLE t AS SELECT value AS x, 2 * value AS y FROM range(20)")
        running.rest("CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'y') AS (FROM t)")
        dump = servers.run("pg_dump", f"{server}/{old}")
        running.rest("DELETE FROM t WHERE x > 4")
        servers.run("cp", "-r", tmp_path / old, tmp_path / new)
    servers.run("psql", "-v", "ON_ERROR_STOP=1", f"{server}/{new}", stdin=dump)
    with weir.serve(tmp_path, env=settings(new)) as running:
        running.rest("INSERT INTO t VALUES (20, 40)")
        assert running.rest("SELECT count(*), round(sum(target)) FROM PREDICT (MODEL m, t)") == [(21, 420)]
