# SPDX-License-Identifier: GPL-2.0-only
"""torch.distributed on one machine, with the back ends ferry and Gloo."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial

import ferry.torch
import torch
import torch.distributed as dist

from ..crew import Crew, Process, on_each
from ..verdicts import Figure, Target
from ..work import MIB, RunFailed
from .terms import Terms


class Rank:
    def __init__(self, backend: str, folder: str, rank: int) -> None:
        ferry.torch.register()
        dist.init_process_group(backend, f"file://{folder}/{backend}", world_size=2, rank=rank)
        self.rank, self.tensor = rank, torch.empty(0)

    def time(self, step: Callable[[], None], nbytes: int, count: int, expected: float) -> float:
        self.tensor.resize_(nbytes // self.tensor.itemsize).fill_(self.rank + 1)
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            step()
        seconds = (time.perf_counter() - start) / count
        if not (self.tensor == expected).all():
            raise RunFailed("the values are wrong")
        return seconds

    def send(self, nbytes: int, count: int) -> float:
        """Half of the way there and back."""

        def round_trip() -> None:
            for call in (dist.recv, dist.send) if self.rank else (dist.send, dist.recv):
                call(self.tensor, 1 - self.rank)

        return self.time(round_trip, nbytes, count, 1) / 2

    def all_reduce(self, nbytes: int, count: int) -> float:
        return self.time(partial(dist.all_reduce, self.tensor), nbytes, count, 3 << (count - 1))


def slowest(
    ranks: list[Process[Rank]], work: Callable[[Rank, int, int], float], nbytes: int, count: int
) -> float:
    return max(on_each(ranks, work, nbytes, count))


def figures(terms: Terms, device: str) -> Iterator[Figure]:
    large = terms.scaled(64 * MIB)
    with Crew() as crew, tempfile.TemporaryDirectory() as folder:
        groups = [crew.start(2, partial(Rank, name, folder)) for name in ("ferry", "gloo")]
        for what, ratio, work, nbytes, count in (
            ("send and receive, 8 B", 2, Rank.send, 8, terms.scaled(1000)),
            ("send and receive, 64 MiB", 2, Rank.send, large, 2),
            ("all-reduce, 64 MiB", 1, Rank.all_reduce, large, 2),
        ):
            ours, gloo = (partial(slowest, each, work, nbytes, count) for each in groups)
            yield terms.contest(what, Target("at least", ratio), ours, {"Gloo": gloo})
