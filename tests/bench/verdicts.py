# SPDX-License-Identifier: GPL-2.0-only
"""A figure beside what it is held against, as a line of a table."""

from __future__ import annotations

import operator
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any, NamedTuple

from . import figures
from .work import MIB, Json

COMPARISONS = {"at least": operator.ge, "at most": operator.le}
COMPARISONS |= {"above": operator.gt, "under": operator.lt}
COLUMNS = "{:14} {:38} {:>9} {:>9}  {:30} {:>6}  {:21} {}"
HEADING = COLUMNS.format("row", "", "figure", "first", "against", "ratio", "target", "").rstrip()


class Target(NamedTuple):
    comparison: str
    ratio: float


@dataclass(frozen=True)
class Figure:
    what: str
    unit: str  # seconds or bytes
    value: float
    against: str
    reference: float
    target: Target | None = None
    is_speed: bool = False  # the ratio is then the reference over the value
    first: float | None = None
    note: str = ""

    @property
    def ratio(self) -> float:
        return self.reference / self.value if self.is_speed else self.value / self.reference

    @property
    def met(self) -> bool | None:
        if not self.target:
            return None
        return bool(COMPARISONS[self.target.comparison](self.ratio, self.target.ratio))

    def as_json(self) -> Json:
        return asdict(self) | {"ratio": self.ratio, "met": self.met}

    def text_of(self, value: float | None) -> str:
        if value is None:
            return ""
        if self.unit == "bytes":
            return f"{figures.number(value / MIB)} MiB"
        return f"{figures.number(value)} s" if value >= 1 else figures.duration(value)

    def line(self, row: str) -> str:
        verdict = ""
        if self.target:
            verdict = "{} {:g}: {}".format(*self.target, "met" if self.met else "MISSED")
        values = self.text_of(self.value), self.text_of(self.first)
        against = f"{self.against}, {self.text_of(self.reference)}"
        ratio = figures.number(self.ratio)
        return COLUMNS.format(row, self.what, *values, against, ratio, verdict, self.note).rstrip()


def later(values: list[float]) -> float:
    return median(values[1:])


def timed(what: str, seconds: list[float], against: str, reference: float, **rest: Any) -> Figure:
    """`seconds` has a time for each round, of which the first is shown apart."""
    return Figure(what, "seconds", later(seconds), against, reference, first=seconds[0], **rest)
