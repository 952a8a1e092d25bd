# SPDX-License-Identifier: GPL-2.0-only
"""What a row is run with, and how Ferry and its peer take turns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ..verdicts import Figure, Target, later, timed


@dataclass(frozen=True)
class Terms:
    rounds: int
    shrunk: bool

    def scaled(self, count: int) -> int:
        return max(count // 64, 1) if self.shrunk else count

    def contest(
        self,
        what: str,
        target: Target | None,
        ferry: Callable[[], float],
        peers: Mapping[str, Callable[[], float]],
    ) -> Figure:
        """Each gives the seconds of one round. Ferry is held against the fastest peer."""
        times = {name: list[float]() for name in ("", *peers)}
        for _ in range(self.rounds + 1):
            for name, measure in {"": ferry, **peers}.items():
                times[name].append(measure())
        best = min(peers, key=lambda name: later(times[name]))
        return timed(what, times[""], best, later(times[best]), target=target, is_speed=True)
