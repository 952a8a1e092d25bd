# SPDX-License-Identifier: GPL-2.0-only
"""The work that Ferry and a peer are both given, and what one run of it shows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

KIB, MIB = 1 << 10, 1 << 20


class RunFailed(Exception):
    """A contender could not be installed or run. The message says why."""


@dataclass(frozen=True)
class Work:
    case: str  # latency, bandwidth or rate
    size: int
    in_flight: int = 1
    transport: str = "shm"
    memory: str = "ferry"  # ferry, malloc or cuda; a peer uses its own allocator for the first two


@dataclass(frozen=True)
class Sample:
    """An operation is one transfer, so a round trip is two."""

    seconds_per_op: float
    cpu_seconds_per_op: float
    threads: int
    detail: str = ""


@dataclass(frozen=True)
class Contender:
    """A program with one set of settings. `run` measures the work for about that many seconds."""

    settings: str
    run: Callable[[float], Sample]


def operations(work: Work, iterations: int) -> int:
    return iterations * (2 if work.case == "latency" else 1)


class Pace:
    """Chooses iterations for a program that cannot be given a duration, from its last run."""

    def __init__(self, work: Work) -> None:
        self.work = work
        self.seconds_per_op: float | None = None

    def iterations(self, seconds: float) -> int:
        if self.seconds_per_op:
            count = int(seconds / self.seconds_per_op / operations(self.work, 1))
        else:
            count = min(256 * MIB // self.work.size, 500 if self.work.memory == "cuda" else 20_000)
        return max(count, 2 * self.work.in_flight)
