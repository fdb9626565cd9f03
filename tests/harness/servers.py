"""Real Postgres, MariaDB, Redis and S3 servers, in a temporary folder and on free loopback ports.

`python -m harness.servers COMMAND...` runs a command with their addresses in its environment.
"""

import getpass
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

PASSWORD = "test-password"
S3_KEY, S3_SECRET, S3_BUCKET = "test-access-key", "test-secret-key", "weir"
IS_ROOT = os.geteuid() == 0
# Postgres refuses to run as root.
POSTGRES_USER = "postgres" if IS_ROOT else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def run(*command: object, user: str | None = None, stdin: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, text=True, user=user, cwd="/")
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def wait_until(holds: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline, f"it did not happen within {seconds} s"
        time.sleep(0.05)


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def daemon(
    command: Sequence[object],
    log: Path,
    ready: Callable[[], bool],
    *,
    user: str | None = None,
    env: dict[str, str] | None = None,
    stop: signal.Signals = signal.SIGTERM,
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server until the block ends."""
    with log.open("w") as output:
        arguments, env = list(map(str, command)), os.environ | (env or {})
        process = subprocess.Popen(arguments, stdout=output, stderr=output, user=user, env=env, cwd="/")
    try:
        deadline = time.monotonic() + 60
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield process
    finally:
        process.send_signal(stop)
        process.wait()


def odbc_url(driver: str, url: str) -> str:
    """The same database, through an ODBC driver."""
    parts = urlsplit(url)
    login = f"Server={parts.hostname};Port={parts.port};UID={parts.username};PWD={parts.password}"
    return f"odbc://Driver={{{driver}}};{login};Database={parts.path[1:]}"


class QuietFiles(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


@contextmanager
def web(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietFiles, directory=str(folder))) as site:
        threading.Thread(target=site.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{site.server_port}"
        finally:
            site.shutdown()


def certificate(folder: Path) -> Path:
    """Makes `server.crt` for localhost, and returns the authority that signed it."""
    new = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "30"]
    run(*new, "-subj", "/CN=Weir test authority", "-keyout", folder / "ca.key", "-out", folder / "ca.crt")
    run(
        *new, "-subj", "/CN=localhost", "-keyout", folder / "server.key", "-out", folder / "server.crt",
        "-CA", folder / "ca.crt", "-CAkey", folder / "ca.key",
        "-addext", "subjectAltName=DNS:localhost", "-addext", "basicConstraints=CA:FALSE",
    )  # fmt: skip
    if POSTGRES_USER:
        shutil.chown(folder / "server.key", POSTGRES_USER)
    return folder / "ca.crt"


@contextmanager
def postgres(folder: Path, settings: Sequence[str] = (), port: int = 0) -> Iterator[str]:
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    data, port = folder / "postgres", port or free_port()
    if not data.exists():
        data.mkdir(mode=0o700)
        if POSTGRES_USER:
            shutil.chown(data, POSTGRES_USER)
        password = folder / "password"
        password.write_text(PASSWORD)
        password.chmod(0o644)
        run(
            programs / "initdb", "-D", data, "-U", "weir", "-A", "scram-sha-256", "--pwfile", password,
            "-E", "UTF8", "--locale", "C.UTF-8", "--no-sync", user=POSTGRES_USER,
        )  # fmt: skip
    settings = [
        f"port={port}", "listen_addresses=127.0.0.1", "unix_socket_directories=", "fsync=off", "max_connections=400",
        "ssl=on", f"ssl_cert_file={folder}/server.crt", f"ssl_key_file={folder}/server.key", *settings,
    ]  # fmt: skip
    command = [programs / "postgres", "-D", data, *(f"--{setting}" for setting in settings)]
    log = folder / "postgres.log"
    with daemon(command, log, lambda: "ready to accept" in log.read_text(), user=POSTGRES_USER, stop=signal.SIGINT):
        yield f"postgres://weir:{PASSWORD}@127.0.0.1:{port}"


@contextmanager
def mariadb(folder: Path) -> Iterator[str]:
    data, port = folder / "mariadb", free_port()
    options = ["--no-defaults", f"--datadir={data}", *([f"--user={getpass.getuser()}"] if IS_ROOT else [])]
    if not data.exists():
        run("mariadb-install-db", *options, "--skip-test-db")
    users = folder / "users.sql"
    users.write_text(f"GRANT ALL ON *.* TO weir@'127.0.0.1' IDENTIFIED BY '{PASSWORD}' WITH GRANT OPTION;\n")
    command = [
        shutil.which("mariadbd") or "/usr/sbin/mariadbd", *options, f"--port={port}", "--bind-address=127.0.0.1",
        f"--socket={folder}/mariadb.sock", f"--init-file={users}", "--skip-name-resolve", "--max-connections=400",
        "--character-set-server=utf8mb4", "--innodb-flush-log-at-trx-commit=0", "--innodb-buffer-pool-size=512M",
        f"--ssl-cert={folder}/server.crt", f"--ssl-key={folder}/server.key",
    ]  # fmt: skip
    log = folder / "mariadb.log"
    with daemon(command, log, lambda: "ready for connections" in log.read_text()):
        yield f"mysql://weir:{PASSWORD}@127.0.0.1:{port}"


@contextmanager
def redis(folder: Path, port: int = 0) -> Iterator[str]:
    port = port or free_port()
    command = ["redis-server", "--port", port, "--bind", "127.0.0.1", "--dir", folder, "--save", ""]
    with daemon(command, folder / "redis.log", lambda: accepts(port)):
        yield f"redis://127.0.0.1:{port}"


@contextmanager
def s3(folder: Path, port: int = 0) -> Iterator[str]:
    port = port or free_port()
    (folder / "s3" / S3_BUCKET).mkdir(parents=True, exist_ok=True)
    env = {"MINIO_ROOT_USER": S3_KEY, "MINIO_ROOT_PASSWORD": S3_SECRET, "HOME": str(folder)}
    env |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
    log = folder / "s3.log"
    command = ["minio", "server", folder / "s3", "--address", f"127.0.0.1:{port}"]
    with daemon(command, log, lambda: "API:" in log.read_text(), env=env):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="weir-") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def main(command: list[str]) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with ExitStack() as stack:
        folder = stack.enter_context(scratch_folder())
        env = {
            "WEIR_TEST_CA": str(certificate(folder)),
            "WEIR_TEST_POSTGRES": stack.enter_context(postgres(folder)),
            "WEIR_TEST_MYSQL": stack.enter_context(mariadb(folder)),
            "WEIR_TEST_REDIS": stack.enter_context(redis(folder)),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        if shutil.which("minio"):
            env["WEIR_TEST_S3"] = stack.enter_context(s3(folder))
        return subprocess.run(command, env=os.environ | env).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
