"""Timings, and the targets that are judged by their medians."""

import contextlib
import math
import operator
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from bench.host import server_flags
from harness import Server

WAYS = {"at most": operator.le, "below": operator.lt, "at least": operator.ge}


@dataclass
class Timing:
    name: str
    milliseconds: list[float] = field(default_factory=list)

    @contextlib.contextmanager
    def measure(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.milliseconds.append((time.perf_counter() - start) * 1000)

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)

    @property
    def p90(self) -> float:
        return sorted(self.milliseconds)[math.ceil(0.9 * len(self.milliseconds)) - 1]


class Report:
    """Of one runtime."""

    def __init__(self, runtime: str) -> None:
        self.runtime = runtime
        self.all_met = True
        self._timings: list[Timing] = []
        self._targets: list[tuple[str, str, str, str]] = []

    def server(self, pool: int) -> Server:
        return Server(*server_flags(self.runtime, pool))

    def timing(self, name: str) -> Timing:
        self._timings.append(Timing(name))
        return self._timings[-1]

    def at_most(
        self, name: str, value: float, limit: float | None, unit: str, aim: float | None = None
    ) -> None:
        self._judge(name, value, unit, "at most", limit, aim)

    def below(
        self, name: str, value: float, limit: float | None, unit: str, aim: float | None = None
    ) -> None:
        self._judge(name, value, unit, "below", limit, aim)

    def at_least(
        self, name: str, value: float, limit: float | None, unit: str, aim: float | None = None
    ) -> None:
        self._judge(name, value, unit, "at least", limit, aim)

    def render(self) -> str:
        timings = [
            (t.name, f"{t.median:.2f}", f"{t.p90:.2f}", str(len(t.milliseconds)))
            for t in self._timings
            if t.milliseconds
        ]
        return "\n\n".join(
            [
                _table(("Timing", "Median, ms", "p90, ms", "Runs"), timings),
                _table(("Measure", "Result", "Target", "Aim"), self._targets),
            ]
        )

    def _judge(
        self, name: str, value: float, unit: str, way: str, limit: float | None, aim: float | None
    ) -> None:
        """A missed limit fails the run. An aim lies beyond it, and is only reported."""

        def verdict(bound: float | None) -> str:
            if bound is None:
                return ""
            return f"{way} {bound:.4g}: {'met' if WAYS[way](value, bound) else 'MISSED'}"

        self.all_met &= limit is None or WAYS[way](value, limit)
        self._targets.append((name, f"{value:.2f} {unit}", verdict(limit), verdict(aim)))


def _table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(len(row[i]) for row in [head, *rows]) for i in range(len(head))]
    lines = [head, ["-" * width for width in widths], *rows]
    return "\n".join(
        "| " + " | ".join(cell.ljust(w) for cell, w in zip(line, widths, strict=True)) + " |"
        for line in lines
    )
