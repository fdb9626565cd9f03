"""Comprehensions against Python itself, and through Flight SQL."""

import collections
import datetime
import decimal
import json
import math
import random
import re
import runpy
import statistics
from pathlib import Path

import adbc_driver_flightsql.dbapi
import pandas
import pyarrow
import pytest
from harness import weir

EXAMPLES = Path(__file__).parents[2] / "examples" / "comprehensions"
NAMES = {
    **{module.__name__: module for module in (json, math, re, statistics)},
    **{name: getattr(datetime, name) for name in ("date", "datetime", "time", "timedelta")},
    "Counter": collections.Counter,
    "Decimal": decimal.Decimal,
}
EXPRESSIONS = Path(__file__).with_name("expressions.txt").read_text().splitlines()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with weir.serve(tmp_path_factory.mktemp("project")) as running:
        yield running


def in_python(expression):
    try:
        return repr(eval(expression, dict(NAMES)))
    except Exception as error:
        # Python has finer kinds of some errors.
        return next(kind.__name__ for kind in type(error).__mro__ if kind.__module__ == "builtins")


def in_weir(server, expression):
    body = json.dumps({"query": f"repr({expression})", "language": "comprehension"}).encode()
    try:
        return json.loads(server.post("/v1/query", body))["data"]
    except RuntimeError as problem:
        return json.loads(str(problem))["code"]


def differences(server, expressions):
    both = ((expression, in_weir(server, expression), in_python(expression)) for expression in expressions)
    return "\n".join(f"{text}\n  weir   {ours}\n  python {theirs}" for text, ours, theirs in both if ours != theirs)


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_functions_mean_what_they_do_in_python(server):
    assert differences(server, EXPRESSIONS) == ""


def test_random_operations_mean_what_they_do_in_python(server):
    draw = random.Random(1)
    numbers = ["0", "1", "-1", "2", "-7", "12", "True", "0.0", "0.5", "-2.5", "2.675", "1e16", "1e-5", "1234.5678"]
    others = ["None", "''", "'añb c'", "[]", "[1, 2, 3]", "(1, 2)", "{1: 2}"]
    bounds = ["", "0", "1", "-1", "2", "-2", "9", "-9"]
    operators = ["+", "-", "/", "//", "<", "<=", "==", "!=", "and", "or", "in"]
    specs = ["", "5", "<7", "*^9", "+", ".2f", "08.3f", ",.1f", ".3e", "g", ".2g", ".1%", ",d", "#x", ".3"]

    def operation():
        a, b = (draw.choice(draw.choice([numbers, numbers, others])) for _ in range(2))
        x, y = draw.choice(numbers), draw.choice(numbers)
        return draw.choice(
            [
                f"({a}) {draw.choice(operators)} ({b})",
                f"({x}) {draw.choice(['%', '*', '//'])} ({y})",
                f"{draw.choice(others[1:-1])}[{':'.join(draw.choices(bounds, k=draw.choice([2, 3])))}]",
                f"round({x}, {draw.randrange(-2, 4)})",
                f"format({x}, '{draw.choice(specs)}')",
            ]
        )

    assert differences(server, [operation() for _ in range(600)]) == ""


def test_a_dataframe_goes_through_a_comprehension(server):
    summarise = runpy.run_path(str(EXAMPLES / "dataframes.py"))["summarise"]
    readings = pandas.DataFrame({"station": ["b", "a", "b"], "degrees": [-2.0, 4.0, 1.0]})
    summary = summarise(f"grpc://{server.flight}", readings)
    assert summary[["station", "mean"]].values.tolist() == [["a", 4.0], ["b", -0.5]]
    assert [list(frosts) for frosts in summary["frosts"]] == [[], [-2.0]]


def test_nested_results_are_nested_arrow(server):
    headers = {"adbc.flight.sql.rpc.call_header.weir-language": "comprehension"}
    address = f"grpc://{server.flight}"
    with (
        adbc_driver_flightsql.dbapi.connect(address, db_kwargs=headers, autocommit=True) as link,
        link.cursor() as cursor,
    ):
        cursor.execute(
            "[select (n, [{'at': k} for k in range(n % 3)] as steps) for n in range(20000) where n < top]", (3,)
        )
        table = cursor.fetch_arrow_table()
        assert table.schema.field("steps").type == pyarrow.list_(pyarrow.struct([("at", pyarrow.int64())]))
        assert table.to_pylist()[1:] == [{"n": 1, "steps": [{"at": 0}]}, {"n": 2, "steps": [{"at": 0}, {"at": 1}]}]
        cursor.execute("[1, 'one', None]")
        table = cursor.fetch_arrow_table()
        assert table.schema.types == [pyarrow.json_()]
        assert table["value"].to_pylist() == ["1", '"one"', None]
        with pytest.raises(adbc_driver_flightsql.dbapi.Error, match="ZeroDivisionError"):
            cursor.execute("1 / 0")
