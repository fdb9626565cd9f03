"""Trains a model in scikit-learn, and lets Weir serve it. Start `weir demo`, then run `python serve_model.py [URL]`."""

import json
import sys
from typing import Any
from urllib.request import Request, urlopen

import numpy
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier

ADDRESS = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8080"
ORDERS = "SELECT quantity, price FROM shop.orders o JOIN lake.products p ON p.id = o.product_id"


def call(method: str, path: str, body: bytes | dict[str, Any]) -> dict[str, Any]:
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    with urlopen(Request(ADDRESS + path, data, method=method)) as reply:
        return dict(json.load(reply))


rows = call("POST", "/v1/query", {"query": ORDERS})["data"]
features = numpy.array([[row["quantity"], row["price"]] for row in rows], numpy.float32)
model = RandomForestClassifier(10, random_state=0).fit(features, (features.prod(axis=1) > 100).astype(int))
call("PUT", "/v1/models/large_order?training_columns=quantity,price", to_onnx(model, features[:1]).SerializeToString())

print("scikit-learn:", model.predict(features).sum())
in_sql = call("POST", "/v1/query", {"query": f"SELECT sum(target) AS n FROM PREDICT (MODEL large_order, {ORDERS})"})
print("Weir:", in_sql["data"][0]["n"])
print("One order:", call("POST", "/v1/models/large_order/predict", {"rows": [{"quantity": 2, "price": 189}]})["data"])
