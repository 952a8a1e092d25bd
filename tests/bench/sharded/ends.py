# SPDX-License-Identifier: GPL-2.0-only
"""A trainer's rank and an inference worker, and one update of the weights between such."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import ferry

from ..crew import Process, on_each
from ..processes import cpu_meter
from .llama import Model, Shards, Weights, fully_sharded, tensor_parallel

NAME = "policy"


class Span(NamedTuple):
    """By a clock that all processes share."""

    start: float
    end: float


def seconds_of(spans: Sequence[Span]) -> float:
    return max(span.end for span in spans) - min(span.start for span in spans)


class End:
    address = "127.0.0.1"

    def __init__(self, model: Model, shards: Shards) -> None:
        self.weights = Weights(model, shards)

    def nbytes(self) -> int:
        return self.weights.nbytes

    def fill(self, version: int) -> None:
        self.weights.fill(version)

    def check(self, version: int) -> None:
        self.weights.check(version)

    def span_since(self, start: float) -> Span:
        self.weights.model.synchronize()
        return Span(start, time.monotonic())


class Trainer(End):
    def __init__(self, model: Model, rank: int, ranks: int, dtype: str = "bfloat16") -> None:
        super().__init__(model, fully_sharded(model, rank, ranks, dtype))
        self.rank = rank
        self.state: Any = self.weights.shards

    def join(self, members: list[str]) -> None:
        self.job = ferry.Job(members, self.rank)

    def publish(self, /, version: int, **options: Any) -> Span:
        start = time.monotonic()
        self.job.publish_state_dict(NAME, self.state, version, **options)
        return self.span_since(start)


class Worker(End):
    def __init__(self, model: Model, rank: int, ranks: int) -> None:
        super().__init__(model, tensor_parallel(model, rank, ranks))

    def connect(self, trainer: str) -> None:
        self.node = ferry.Node(listen=f"{self.address}:0")
        self.peer = self.node.connect(trainer)

    def fetch(self, /, version: int, **options: Any) -> Span:
        start = time.monotonic()
        fetch = self.peer.fetch_state_dict(NAME, self.weights.shards, version=version, **options)
        fetch.wait()
        span = self.span_since(start)
        self.path = fetch.path
        return span

    def last_path(self) -> str:
        return self.path


class Update(NamedTuple):
    publishing_s: float
    fetching_s: float
    busy_cpus: float  # of the whole machine, during the fetches


def update(
    trainers: Sequence[Process[Trainer]],
    workers: Sequence[Process[Worker]],
    version: int,
    keep: int = 2,
    **options: bool,
) -> Update:
    """Publishes new values, fetches them with those options, and checks every weight."""
    on_each(trainers, End.fill, version)
    publishing = on_each(trainers, Trainer.publish, version, keep=keep)
    busy_cpus = cpu_meter()
    fetching = on_each(workers, Worker.fetch, version, **options)
    result = Update(seconds_of(publishing), seconds_of(fetching), busy_cpus())
    on_each(workers, End.check, version)
    return result
