"""How a workload is timed and reported."""

import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.tpch_data import Tpch


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def race(runs: int, *contenders: Callable[[], object]) -> list[float]:
    """The median time of each. They take turns, so that a noisy moment slows them all."""
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(runs):
        for contender, own_times in zip(contenders, times, strict=True):
            started = time.perf_counter()
            contender()
            own_times.append(time.perf_counter() - started)
    return [statistics.median(own_times) for own_times in times]


@dataclass
class Result:
    workload: str
    ours: float
    peer: str
    theirs: float
    notes: str = ""

    def row(self) -> str:
        times = f"{duration(self.ours)} | {self.peer} | {duration(self.theirs)}"
        return f"| {self.workload} | {times} | {self.theirs / self.ours:.2f}x | {self.notes} |"


@dataclass
class Figure:
    """A measure that has no peer."""

    workload: str
    value: str
    notes: str = ""

    def row(self) -> str:
        return f"| {self.workload} | {self.value} | | | | {self.notes} |"


@dataclass
class Bench:
    data: Tpch
    seed: int
    runs: int
    trino: Path | None = None

    def race(self, *contenders: Callable[[], object]) -> list[float]:
        return race(self.runs, *contenders)
