"""Boosted trees beside LightGBM, one-row predictions, and user functions."""

import http.client
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from harness import servers, tpch, weir
from sklearn.datasets import make_classification

from .timing import Bench, Result

LIGHTGBM = f"LightGBM {lightgbm.__version__}"
ROWS, UNSEEN = 500_000, 100_000
TRAIN = """CREATE OR REPLACE MODEL m WITH (model_class = 'LGBMClassifier', target_column = 'y',
    n_estimators = 100, max_depth = 6, num_leaves = 64) AS (FROM seen)"""
RIGHT = "SELECT count(*) FILTER (WHERE target = y) FROM PREDICT (MODEL m, {})"


def trees(bench: Bench) -> Iterator[Result]:
    """Weir's times include reading its stored table. LightGBM's rows are in memory."""
    x, y = make_classification(ROWS + UNSEEN, 20, n_informative=12, random_state=bench.seed)
    frame = pd.DataFrame(x).add_prefix("c").assign(y=y)
    theirs = lightgbm.LGBMClassifier(n_estimators=100, max_depth=6, num_leaves=64, n_jobs=os.cpu_count(), verbose=-1)
    with tempfile.TemporaryDirectory() as name:
        project = Path(name)
        for table, rows in {"seen": frame[:ROWS], "unseen": frame[ROWS:]}.items():
            rows.to_parquet(project / "rows.parquet", index=False)
            servers.run(weir.binary(), "load", "--project", project, table, project / "rows.parquet")
        with weir.serve(project) as server:
            fits = bench.race(partial(server.rest, TRAIN), partial(theirs.fit, x[:ROWS], y[:ROWS]))
            accuracy = server.rest(RIGHT.format("unseen"))[0][0] / UNSEEN
            notes = f"accuracy {accuracy:.2%} against {np.mean(theirs.predict(x[ROWS:]) == y[ROWS:]):.2%}"
            yield Result("Fit 100 trees of depth 6 to 500,000 rows of 20 features", fits[0], LIGHTGBM, fits[1], notes)
            times = bench.race(partial(server.rest, RIGHT.format("seen")), partial(theirs.predict, x[:ROWS]))
            yield Result("Predict those rows", times[0], LIGHTGBM, times[1])

            connection, rows = http.client.HTTPConnection(server.http), iter(frame[:2000].to_dict("records"))

            def one_row() -> None:
                body = json.dumps({"rows": [next(rows)]})
                connection.request("POST", "/v1/models/m/predict", body, {"content-type": "application/json"})
                json.loads(connection.getresponse().read())["data"][0]["target"]

            ours = replace(bench, runs=2000).race(one_row)[0]
            alone = replace(bench, runs=200).race(partial(theirs.predict, x[:1]))[0]
            yield Result("Predict one row, over REST", ours, f"{LIGHTGBM}, in process", alone)


def functions(bench: Bench) -> Iterator[Result]:
    query = "SELECT sum({}) FROM (SELECT value / 7e0 AS p, value % 10 / 1e2 AS d FROM range(30000000))"
    with tempfile.TemporaryDirectory() as name, weir.serve(Path(name)) as server:
        server.rest("CREATE FUNCTION net(price DOUBLE, discount DOUBLE) RETURN price * (1 - discount)")
        called, written = (partial(server.rest, query.format(text)) for text in ("net(p, d)", "p * (1 - d)"))
        tpch.check_same("net", called(), written())
        times = bench.race(called, written)
        yield Result("A function in SQL, over 30 million rows", times[0], "Its body written out", times[1])
