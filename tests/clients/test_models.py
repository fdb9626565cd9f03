"""Weir's trainers beside their scikit-learn namesakes, and imported models beside their own libraries."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import requests
import xgboost
from harness import weir
from skl2onnx import to_onnx
from sklearn import (
    cluster,
    compose,
    datasets,
    decomposition,
    ensemble,
    impute,
    linear_model,
    metrics,
    model_selection,
    neural_network,
    pipeline,
    preprocessing,
    tree,
)

pytestmark = pytest.mark.filterwarnings("ignore")
CLASSIFIERS = [
    ensemble.GradientBoostingClassifier,
    ensemble.RandomForestClassifier,
    tree.DecisionTreeClassifier,
    linear_model.LogisticRegression,
]
REGRESSORS = [
    ensemble.GradientBoostingRegressor,
    ensemble.RandomForestRegressor,
    tree.DecisionTreeRegressor,
    linear_model.LinearRegression,
    linear_model.Ridge,
]
SETS = ["iris", "wine", "breast_cancer", "digits"]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with weir.serve(tmp_path_factory.mktemp("project")) as running:
        yield running


def load(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    return pd.DataFrame(x).add_prefix("c"), y


def predictions(cursor, model, x):
    cursor.adbc_ingest("unseen", pa.Table.from_pandas(x.assign(n=range(len(x))), preserve_index=False), "replace")
    cursor.execute(f"SELECT * FROM PREDICT (MODEL {model}, unseen) ORDER BY n")
    return cursor.fetch_df()


def train(cursor, options, rows):
    cursor.adbc_ingest("seen", pa.Table.from_pandas(rows, preserve_index=False), "replace")
    cursor.execute(f"CREATE OR REPLACE MODEL m WITH ({options}) AS (FROM seen)")
    cursor.fetchall()


@pytest.mark.parametrize(
    ("kind", "name"), [(k, n) for k in CLASSIFIERS for n in SETS] + [(k, "diabetes") for k in REGRESSORS]
)
def test_a_trainer_scores_within_two_points_of_its_namesake(cursor, kind, name):
    (x, y), gaps = load(name), []
    score = metrics.r2_score if kind in REGRESSORS else metrics.accuracy_score
    # One tree hangs on how it breaks ties, so its mean needs more splits.
    splits = 2 if name == "digits" else 40 if "DecisionTree" in kind.__name__ else 6
    for seed in range(splits):
        seen, unseen, answers, wanted = model_selection.train_test_split(x, y, test_size=0.3, random_state=seed)
        train(cursor, f"model_class = '{kind.__name__}', target_column = 'y'", seen.assign(y=answers))
        theirs = kind(**{"random_state": seed} if "random_state" in kind().get_params() else {}).fit(seen, answers)
        gaps.append(score(wanted, predictions(cursor, "m", unseen).target) - score(wanted, theirs.predict(unseen)))
    assert np.mean(gaps) > -0.02


@pytest.mark.parametrize("name", SETS)
def test_k_means_finds_clusters_as_tight(cursor, name):
    x, y = load(name)
    train(cursor, f"model_class = 'KMeans', n_clusters = {len(set(y))}", x)
    spread = ((x - x.groupby(predictions(cursor, "m", x).target).transform("mean")) ** 2).to_numpy().sum()
    assert spread < 1.02 * cluster.KMeans(len(set(y)), n_init=10, random_state=0).fit(x).inertia_


def put(server, file, columns=None):
    options = {"training_columns": ",".join(columns)} if columns is not None else {}
    return requests.put(f"http://{server.http}/v1/models/imported", file, params=options)


def check_import(server, cursor, model, file, x, columns=None):
    reply = put(server, file, columns)
    assert reply.ok, reply.text
    classifies = hasattr(model, "predict_proba")
    found = predictions(cursor, "imported WITH PROBABILITIES" if classifies else "imported", x)
    if classifies:
        np.testing.assert_allclose(found.filter(like="probability_"), model.predict_proba(x), atol=1e-5)
        assert list(found.target) == list(model.predict(x))
    else:
        np.testing.assert_allclose(found.target, model.predict(x), rtol=1e-5, atol=1e-5)


def scaled(*steps):
    return pipeline.make_pipeline(preprocessing.StandardScaler(), *steps)


@pytest.mark.parametrize(
    ("model", "name"),
    [(kind(), name) for kind in CLASSIFIERS[:3] for name in ("wine", "breast_cancer")]
    + [(kind(), "diabetes") for kind in REGRESSORS]
    + [
        (scaled(linear_model.LogisticRegression()), "breast_cancer"),
        (scaled(decomposition.PCA(4), linear_model.LogisticRegression()), "wine"),
        (scaled(neural_network.MLPClassifier(8, random_state=0)), "iris"),
        (scaled(cluster.KMeans(3, random_state=0)), "iris"),
    ],
    ids=str,
)
def test_onnx_gives_scikit_learns_predictions(server, cursor, model, name):
    x, y = load(name)
    x = x.astype("float32")
    file = to_onnx(model.fit(x, y), x[:1].to_numpy()).SerializeToString()
    check_import(server, cursor, model, file, x, x.columns)


def mixed(name):
    """With gaps, and a column of text that matters."""
    x, y = load(name)
    x = x.astype("float32").mask(np.random.default_rng(0).random(x.shape) < 0.1)
    return x.assign(kind=[["a", "b", "c", "d"][int(label + n % 2) % 4] for n, label in enumerate(y)]), y


def test_an_onnx_pipeline_takes_named_columns_and_gives_text_labels(server, cursor):
    x, y = mixed("iris")
    numbers = pipeline.make_pipeline(impute.SimpleImputer(), preprocessing.MinMaxScaler())
    columns = compose.make_column_transformer(
        (numbers, ["c0", "c1", "c2", "c3"]), (preprocessing.OneHotEncoder(), ["kind"])
    )
    model = pipeline.make_pipeline(columns, linear_model.LogisticRegression()).fit(x, np.array(["x", "y", "z"])[y])
    check_import(server, cursor, model, to_onnx(model, x[:1].astype({"kind": object})).SerializeToString(), x)


@pytest.mark.parametrize("name", ["wine", "breast_cancer", "diabetes"])
@pytest.mark.parametrize("form", ["lightgbm", "json", "ubj"])
@pytest.mark.parametrize("has_text", [False, True])
def test_boosted_trees_give_their_librarys_predictions(server, cursor, name, form, has_text):
    x, y = mixed(name)
    x = x.astype({"kind": "category"}) if has_text else x.drop(columns="kind")
    if form == "lightgbm":
        kind = lightgbm.LGBMRegressor if name == "diabetes" else lightgbm.LGBMClassifier
        model = kind(verbose=-1, min_data_per_group=5).fit(x, y)
        file = model.booster_.model_to_string().encode()
    else:
        kind = xgboost.XGBRegressor if name == "diabetes" else xgboost.XGBClassifier
        model = kind(enable_categorical=True).fit(x, y)
        file = bytes(model.get_booster().save_raw(form))
    check_import(server, cursor, model, file, x)


def test_a_damaged_file_is_refused_or_still_predicts(server):
    x, y = load("iris")
    boosted = xgboost.XGBClassifier(n_estimators=2).fit(x, y).get_booster()
    files = [
        to_onnx(
            scaled(ensemble.RandomForestClassifier(2, random_state=0)).fit(x, y), x[:1].to_numpy("float32")
        ).SerializeToString(),
        lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(x, y).booster_.model_to_string().encode(),
        boosted.save_raw("json"),
        boosted.save_raw("ubj"),
    ]
    draw, row = np.random.default_rng(0), json.dumps({"rows": x[:3].to_dict("records")})
    for file in files:
        for _ in range(100):
            damaged = bytearray(file)
            for place in draw.integers(len(file), size=2):
                damaged[place] = draw.choice(list(b"\x00\x01\x7f\xff-0179"))
            reply = put(server, bytes(damaged), x.columns)
            if reply.ok:
                reply = requests.post(
                    f"{reply.url.split('?')[0]}/predict", row, headers={"content-type": "application/json"}
                )
            assert reply.status_code < 500, reply.text
