"""The TPC-H queries with seeded parameters, and the comparison of two engines' answers."""

import math
import random
from collections.abc import Iterable, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

Rows = Sequence[Sequence[Any]]

NATIONS = {
    "AFRICA": ["ALGERIA", "ETHIOPIA", "KENYA", "MOROCCO", "MOZAMBIQUE"],
    "AMERICA": ["ARGENTINA", "BRAZIL", "CANADA", "PERU", "UNITED STATES"],
    "ASIA": ["INDIA", "INDONESIA", "JAPAN", "CHINA", "VIETNAM"],
    "EUROPE": ["FRANCE", "GERMANY", "ROMANIA", "RUSSIA", "UNITED KINGDOM"],
    "MIDDLE EAST": ["EGYPT", "IRAN", "IRAQ", "JORDAN", "SAUDI ARABIA"],
}


def quoted(values: Iterable[object]) -> str:
    return ", ".join(f"'{value}'" for value in values)


def parameters(draw: random.Random, scale: float) -> dict[str, object]:
    def one_of(words: str) -> str:
        return draw.choice(words.split())

    region = draw.choice(list(NATIONS))
    nation, other_nation = draw.sample(NATIONS[region], 2)
    return {
        "adjective": one_of("special pending unusual express"),
        "brands": [f"Brand#{draw.randint(1, 5)}{draw.randint(1, 5)}" for _ in range(3)],
        "codes": quoted(draw.sample(range(10, 35), 7)),
        "color": one_of("almond azure coral forest green ivory khaki lemon navy olive plum salmon tan violet"),
        "container": f"{one_of('SM LG MED JUMBO WRAP')} {one_of('CASE BOX BAG JAR PKG PACK CAN DRUM')}",
        "delta": draw.randint(60, 120),
        "discount": f"0.0{draw.randint(2, 9)}",
        "early_month": f"{draw.randint(1993, 1994)}-{draw.randint(2, 12):02}-01",
        "finish": one_of("ANODIZED BURNISHED PLATED POLISHED BRUSHED"),
        "fraction": f"{0.0001 / scale:.6f}",
        "grade": one_of("STANDARD SMALL MEDIUM LARGE ECONOMY PROMO"),
        "large_quantity": draw.randint(312, 315) if scale >= 1 else 250,
        "march_day": f"1995-03-{draw.randint(1, 31):02}",
        "metal": one_of("TIN NICKEL BRASS STEEL COPPER"),
        "modes": quoted(draw.sample(["REG AIR", "AIR", "RAIL", "SHIP", "TRUCK", "MAIL", "FOB"], 2)),
        "month": f"{draw.randint(1993, 1997)}-{draw.randint(1, 10):02}-01",
        "nation_name": nation,
        "noun": one_of("packages requests accounts deposits"),
        "other_nation": other_nation,
        "quantities": [draw.randint(1, 10), draw.randint(10, 20), draw.randint(20, 30)],
        "quantity": draw.randint(24, 25),
        "region_name": region,
        "segment": one_of("AUTOMOBILE BUILDING FURNITURE MACHINERY HOUSEHOLD"),
        "size": draw.randint(1, 50),
        "sizes": ", ".join(map(str, draw.sample(range(1, 51), 8))),
        "year": f"{draw.randint(1993, 1997)}-01-01",
    }


def queries(sources: dict[str, str], seed: int, scale: float) -> dict[str, str]:
    """`sources` gives the connection of each table."""
    lines = Path(__file__).with_suffix(".sql").read_text().splitlines()
    templates = "\n".join(line for line in lines if not line.startswith("--")).split(";")[:-1]
    return fill(templates, sources, seed, scale)


def fill(templates: list[str], sources: dict[str, str], seed: int, scale: float) -> dict[str, str]:
    tables = {table: f"{source}.{table}" for table, source in sources.items()}
    draw = random.Random(seed)
    return {f"q{n}": text.format(**tables, **parameters(draw, scale)) for n, text in enumerate(templates, 1)}


def same_value(ours: object, theirs: object) -> bool:
    """Exact, except that two doubles may differ by rounding."""
    if isinstance(ours, int | float | Decimal) and isinstance(theirs, int | float | Decimal):
        return math.isclose(ours, theirs, rel_tol=1e-12) if isinstance(theirs, float) else ours == theirs
    return str(ours) == str(theirs)


def check_same(name: str, ours: Rows, theirs: Rows) -> None:
    if len(ours) != len(theirs):
        raise AssertionError(f"{name}: {len(ours)} rows, and the peer has {len(theirs)}")
    for number, (our_row, their_row) in enumerate(zip(ours, theirs, strict=True), 1):
        if not all(same_value(a, b) for a, b in zip(our_row, their_row, strict=True)):
            raise AssertionError(f"{name}, row {number}: {our_row}, and the peer has {their_row}")
