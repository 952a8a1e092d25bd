# SPDX-License-Identifier: GPL-2.0-only
"""A tensor from one of Ray's actors to another, through Ferry and through the object store."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

import ferry.ray
import ray
import torch

from ...frameworks.ray_cluster import cluster
from ..verdicts import Figure, Target
from ..work import MIB, RunFailed
from .terms import Terms


class Actor:
    def fill(self, nbytes: int, value: int) -> None:
        self.tensor = torch.full([nbytes // 4], value, dtype=torch.int32)

    def by_store(self) -> Any:
        return self.tensor

    def by_ferry(self) -> Any:
        return self.tensor

    by_ferry = ray.method(tensor_transport=ferry.ray.NAME)(by_ferry)

    def take(self, tensor: Any) -> None:
        self.tensor = tensor

    def drop(self, value: int) -> bool:
        tensor, self.tensor = self.tensor, None
        return bool((tensor == value).all())


def figures(terms: Terms, device: str) -> Iterator[Figure]:
    nbytes, values = terms.scaled(64 * MIB), itertools.count(1)

    def move(method: Any) -> float:
        ray.get(source.fill.remote(nbytes, value := next(values)))
        start = time.perf_counter()
        ray.get(reader.take.remote(method.remote()))
        seconds = time.perf_counter() - start
        if not ray.get(reader.drop.remote(value)):
            raise RunFailed("the values are wrong")
        return seconds

    with cluster(store_bytes=512 * MIB):
        actor = ray.remote(num_cpus=0, enable_tensor_transport=True)(Actor)
        source, reader = actor.remote(), actor.remote()
        ours, store = partial(move, source.by_ferry), partial(move, source.by_store)
        yield terms.contest(
            "64 MiB, actor to actor", Target("at least", 8), ours, {"the object store": store}
        )
