"""The manual's examples run on the demo. Those of the comprehensions are in the integration tests."""

import gzip
import json
import os
import re
import subprocess
from pathlib import Path

import duckdb
import numpy
import pytest
import skl2onnx
from harness import weir
from sklearn.linear_model import LinearRegression

ROOT = Path(__file__).parents[2]
PAGES = ["sql", "api", "tables", "scripts", "pipelines", "models", "functions", "endpoints", "access"]


def blocks(page):
    return re.findall(r"^```(sql|sh|python|toml)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def add_what_the_examples_name(project):
    for folder in ["data", "models", "queries"]:
        (project / folder).mkdir(exist_ok=True)
    (project / "today.csv").write_text("id,name,category,price\n1,Kettle,Kitchen,42.50\n")
    (project / "data/survey-1.csv.gz").write_bytes(gzip.compress(b"Timestamp,age\n2026-01-02 03:04:05,30\n"))
    inputs = numpy.eye(2, dtype=numpy.float32)
    model = skl2onnx.to_onnx(LinearRegression().fit(inputs, [1, 2]), inputs).SerializeToString()
    for path in ["m.onnx", "models/m.onnx"]:
        (project / path).write_bytes(model)


@pytest.mark.parametrize("page", [*(f"docs/{name}.md" for name in PAGES), "README.md"])
def test_the_examples_run(demo, monkeypatch, page):
    examples = [(kind, text) for kind, text in blocks(ROOT / page) if not text.startswith("make")]
    assert examples
    add_what_the_examples_name(demo)
    (demo / "weir.toml").write_text("".join(text for kind, text in examples if kind == "toml"))
    monkeypatch.chdir(demo)
    monkeypatch.setenv("WEIR_SECRET", "a secret that only this test knows")
    monkeypatch.setenv("PATH", f"{Path(weir.binary()).parent}:{os.environ['PATH']}")

    def shell(script):
        checked = f'set -e; curl() {{ command curl -sS --fail-with-body "$@"; }}\n{script}'
        done = subprocess.run(["bash", "-c", checked], capture_output=True, text=True)
        assert done.returncode == 0 and done.stdout + done.stderr, script + done.stdout + done.stderr

    shell("weir query 'CREATE TABLE stock (id BIGINT PRIMARY KEY, units BIGINT)'; weir check")
    with weir.serve(demo) as server:
        for kind, text in examples:
            text = re.sub(r"(localhost|127\.0\.0\.1):8080", server.http, text).replace("127.0.0.1:50051", server.flight)
            if kind == "sh":
                shell(text)
            elif kind == "python":
                exec(text, {"duckdb": duckdb})
            elif "-- @param" in text:
                (demo / "queries/customers.sql").write_text(text)
            elif kind == "sql" and "@" in text:
                params = {"cutoff": "2025-06-01"} if "@cutoff" in text else {}
                body = {"query": text, "language": "mql", "params": params}
                assert json.loads(server.post("/v1/query", json.dumps(body).encode()))["data"]
            elif kind == "sql":
                for statement in filter(str.strip, text.split(";\n")):
                    server.rest(statement)
