"""The manifests: a real API server takes them, and the services run with what they are given. No container is run."""

import json
import os
import signal
import subprocess
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import pytest
import requests
import yaml
from harness import servers, weir

MANIFESTS = Path(__file__).parents[2] / "deploy/k8s"


def rendered(folder):
    return servers.run("kubectl", "kustomize", MANIFESTS / folder)


@pytest.fixture(scope="module")
def kubectl():
    with servers.scratch_folder() as folder, ExitStack() as stack:
        authority = servers.certificate(folder)
        store, peers = (f"http://127.0.0.1:{servers.free_port()}" for _ in range(2))
        etcd = [
            "etcd", "--data-dir", folder / "etcd", "--listen-client-urls", store, "--advertise-client-urls", store,
            "--listen-peer-urls", peers, "--unsafe-no-fsync",
        ]  # fmt: skip
        stack.enter_context(
            servers.daemon(etcd, folder / "etcd.log", partial(servers.accepts, int(store.split(":")[2])))
        )
        (folder / "tokens.csv").write_text("token,test,test,system:masters\n")
        port, key = servers.free_port(), folder / "server.key"
        command = [
            "kubectl", "--kubeconfig=/dev/null", f"--cache-dir={folder}", f"--server=https://localhost:{port}",
            f"--certificate-authority={authority}", "--token=token",
        ]  # fmt: skip
        server = [
            "kube-apiserver", f"--etcd-servers={store}", "--bind-address=127.0.0.1", "--advertise-address=127.0.0.1",
            f"--secure-port={port}", f"--tls-cert-file={folder}/server.crt", f"--tls-private-key-file={key}",
            f"--token-auth-file={folder}/tokens.csv", f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}", "--service-account-issuer=test",
            "--service-cluster-ip-range=10.0.0.0/24", "--endpoint-reconciler-type=none",
        ]  # fmt: skip

        def is_ready():
            asked = [*command, "get", "--raw=/readyz"]
            return servers.accepts(port) and subprocess.run(asked, capture_output=True).returncode == 0

        stack.enter_context(servers.daemon(server, folder / "api.log", is_ready, stop=signal.SIGKILL))
        yield partial(servers.run, *command)


@pytest.mark.parametrize("folder", [".", "overlays/one-pod", "overlays/production"])
def test_an_api_server_takes_the_manifests_as_restricted_pods(kubectl, folder):
    namespace = Path(folder).name or "base"
    kubectl("create", "namespace", namespace)
    kubectl("label", "namespace", namespace, "pod-security.kubernetes.io/warn=restricted")
    kubectl("apply", "-n", namespace, "--validate=strict", "--warnings-as-errors", "-f", "-", stdin=rendered(folder))
    deployments = kubectl("get", "-n", namespace, "deployments", "-o", "name").split()
    assert len(deployments) == (1 if "one-pod" in folder else 5)


@pytest.mark.parametrize("folder", [".", "overlays/one-pod"])
def test_the_services_run_with_the_manifests_arguments_and_environment(folder, tmp_path):
    """Each pod gets a loopback address of its own, which stands in for 0.0.0.0 and for its service's name."""
    objects = list(yaml.safe_load_all(rendered(folder)))
    pods = {
        found["metadata"]["name"]: found["spec"]["template"]["spec"]["containers"][0]
        for found in objects
        if found["kind"] == "Deployment"
    }
    addresses = {name: f"127.0.{os.getpid() % 250 + 1}.{number}" for number, name in enumerate(pods, 2)}
    for name, text in next(found for found in objects if found["kind"] == "ConfigMap")["data"].items():
        (tmp_path / name).write_text(text)
    server, database = os.environ["WEIR_TEST_POSTGRES"], f"pods_{os.getpid()}_{len(pods)}"
    servers.run("psql", f"{server}/postgres", "-c", f"CREATE DATABASE {database}")
    secret = {
        "auth-secret": "a secret that only this test knows",
        "cluster-secret": "between-services",
        "catalog-url": f"{server}/{database}",
        "storage-url": f"file://{tmp_path}/tables",
        "redis-url": os.environ["WEIR_TEST_REDIS"],
    }

    def placed(text, pod):
        host, _, port = text.rpartition(":")
        return f"{addresses[pod if host == '0.0.0.0' else host]}:{port}" if host in {*addresses, "0.0.0.0"} else text

    def is_ready(pod):
        with suppress(requests.ConnectionError):
            return requests.get(f"http://{addresses[pod]}:8080{pods[pod]['readinessProbe']['httpGet']['path']}").ok

    with ExitStack() as stack:
        for name, pod in pods.items():
            env = {
                each["name"]: placed(each.get("value") or secret[each["valueFrom"]["secretKeyRef"]["key"]], name)
                for each in pod["env"]
            }
            command = [weir.binary(), *(placed(argument, name) for argument in pod["args"]), "--project", tmp_path]
            stack.enter_context(
                servers.daemon(command, tmp_path / f"{name}.log", partial(is_ready, name), env=env, stop=signal.SIGINT)
            )

        gateway = addresses["weir-gateway"]
        mint = ["env", f"WEIR_AUTH__SECRET={secret['auth-secret']}", weir.binary(), "token", "--role", "admin"]
        headers = {"authorization": f"Bearer {servers.run(*mint, '--project', tmp_path).strip()}"}
        for sql in [
            "CREATE TABLE t AS SELECT value AS x, 2 * value AS y FROM range(20)",
            "CREATE MODEL m WITH (model_class = 'LinearRegression', target_column = 'y') AS (FROM t)",
            "SELECT round(sum(target)) AS total FROM PREDICT (MODEL m, t)",
        ]:
            reply = requests.post(f"http://{gateway}:8080/v1/query", json={"query": sql}, headers=headers)
            assert reply.ok, reply.text
        assert reply.json()["data"] == [{"total": 380}]
        assert requests.get(f"http://{gateway}:8080/metrics").status_code == 401
        assert requests.get(f"http://{gateway}:8080/metrics", headers=headers).ok
        figures = requests.get(f"http://{gateway}:9090/metrics").text
        assert 'weir_answer_seconds_count{port="rest"} 3' in figures
        first_line = (tmp_path / "weir-gateway.log").read_text().splitlines()[0]
        assert json.loads(first_line)["message"].startswith("listening on")
