# SPDX-License-Identifier: GPL-2.0-only
"""The planner's row, which tests/bench/plan.c measures."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator
from statistics import median

from ..processes import built
from ..verdicts import Figure, Target
from ..work import RunFailed
from .terms import Terms

TENSORS, OWNERS, GROWTH = 100_000, 256, 10
# As in tests/bench/growth, this leaves room for caches that no longer hold it all.
LINEAR = Target("under", 2 * GROWTH)
LAYOUTS = {"cut": "each cut over all owners", "spread": "spread over the owners"}


def planning_seconds(layout: str, tensors: int) -> float:
    """Each plan is the first of its process, since a reader makes only one."""
    argv = [str(built("tests/bench/plan")), layout, str(tensors), str(OWNERS)]
    done = subprocess.run(argv, capture_output=True, text=True)
    if done.returncode:
        raise RunFailed(f"exit status {done.returncode}: {done.stderr.strip()}")
    return float(done.stdout)


def plan(terms: Terms) -> Iterator[Figure]:
    tensors = TENSORS // 100 if terms.shrunk else TENSORS
    for layout, what in LAYOUTS.items():
        rounds = [
            [planning_seconds(layout, count) for count in (tensors, tensors // GROWTH)]
            for _ in range(terms.rounds)
        ]
        many, few = map(median, zip(*rounds, strict=True))
        yield Figure(what, "seconds", many, "the limit", 1, Target("under", 1))
        yield Figure(what, "seconds", many, "a tenth of the tensors", few, LINEAR)
