# SPDX-License-Identifier: GPL-2.0-only
"""The rows between hosts, whose links are so slow that the CPU is not the limit."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import ferry

from ..crew import on_each
from ..movers.data import torch
from ..verdicts import Figure, Target, later, timed
from .ends import End, Span, Trainer, Worker, seconds_of, update
from .llama import Model, Weights, as_module, box_of
from .network import INTERFACE, Network, sent_bytes
from .terms import Terms

distributed = torch.distributed

LINK_BYTES_PER_SECOND = 25_000_000
DIVISOR = 16  # which leaves 60 MiB
RELAY_RANKS, RELAY_WORKERS = 2, 8
FSDP_RANKS, TP_WORKERS = 4, 2


def relay(terms: Terms) -> Iterator[Figure]:
    """Each worker holds the whole model."""
    model, alone, together, sent = terms.model(DIVISOR), [], [], list[float]()
    with Network(LINK_BYTES_PER_SECOND) as network:
        trainers = network.hosts(RELAY_RANKS, lambda rank: Trainer(model, rank, RELAY_RANKS))
        single, *fleet = network.hosts(1 + RELAY_WORKERS, lambda _: Worker(model, 0, 1))
        network.connect(trainers, [single, *fleet])
        for version in terms.versions:
            before = sum(on_each(trainers, sent_bytes))
            together.append(update(trainers, fleet, 2 * version - 1, relay=True))
            sent.append(sum(on_each(trainers, sent_bytes)) - before)
            alone.append(update(trainers, [single], 2 * version).fetching_s)
    what, times = f"{RELAY_WORKERS} relaying workers", [each.fetching_s for each in together]
    note = f"{later([each.busy_cpus for each in together]):.2f} CPUs busy"
    yield timed(what, times, "1 worker", later(alone), target=Target("at most", 1.5), note=note)
    what, target = "the most that the trainers send", Target("at most", 1.25)
    yield Figure(what, "bytes", max(sent[1:]), "the model", model.nbytes, target, first=sent[0])


class GlooEnd(End):
    """What is done without Ferry: the ranks gather each tensor, and the first broadcasts it."""

    world_rank: int

    def meet(self, path: str) -> None:
        os.environ["GLOO_SOCKET_IFNAME"] = INTERFACE
        size = FSDP_RANKS + TP_WORKERS
        store = distributed.FileStore(path, size)
        distributed.init_process_group("gloo", store=store, rank=self.world_rank, world_size=size)
        self.ranks = distributed.new_group(list(range(FSDP_RANKS)))
        self.audience = distributed.new_group([0, *range(FSDP_RANKS, size)])

    def broadcast(self) -> Span:
        start = time.monotonic()
        with torch.no_grad():
            for name, shape in self.weights.model.shapes().items():
                self.pass_on(name, shape)
        return self.span_since(start)

    def pass_on(self, name: str, shape: tuple[int, ...]) -> None:
        raise NotImplementedError


class FsdpTrainer(Trainer, GlooEnd):
    def __init__(self, model: Model, rank: int) -> None:
        super().__init__(model, rank, FSDP_RANKS)
        self.world_rank = rank

    def shard(self) -> None:
        """Its state becomes a module of FSDP2's."""
        model, fully_shard = self.weights.model, distributed.fsdp.fully_shard
        mesh = distributed.DeviceMesh.from_group(self.ranks, "cpu")
        self.state = as_module({name: model.zeros(shape) for name, shape in model.shapes().items()})
        for module in (*self.state.model.layers.children(), self.state):
            fully_shard(module, mesh=mesh)
        self.parameters: dict[str, Any] = self.state.state_dict()
        shards = {
            name: ferry.Shard(self.parameters[name].to_local(), shard.offset)
            for name, shard in self.weights.shards.items()
        }
        self.weights = Weights(model, shards)

    def pass_on(self, name: str, shape: tuple[int, ...]) -> None:
        whole = self.parameters[name].full_tensor()
        if self.rank == 0:
            distributed.broadcast(whole, 0, self.audience)


class TpWorker(Worker, GlooEnd):
    def __init__(self, model: Model, rank: int) -> None:
        super().__init__(model, rank, TP_WORKERS)
        self.world_rank = FSDP_RANKS + rank

    def pass_on(self, name: str, shape: tuple[int, ...]) -> None:
        whole, shard = torch.empty(shape, dtype=torch.bfloat16), self.weights.shards[name]
        distributed.broadcast(whole, 0, self.audience)
        shard.tensor.copy_(box_of(whole, shard))


def fsdp(terms: Terms) -> Iterator[Figure]:
    model, updates, gloo = terms.model(DIVISOR), [], []
    with Network(LINK_BYTES_PER_SECOND) as network, tempfile.TemporaryDirectory() as directory:
        import_module("torch.distributed.fsdp")
        trainers = network.hosts(FSDP_RANKS, lambda rank: FsdpTrainer(model, rank))
        workers = network.hosts(TP_WORKERS, lambda rank: TpWorker(model, rank))
        on_each([*trainers, *workers], GlooEnd.meet, f"{directory}/store")
        on_each(trainers, FsdpTrainer.shard)
        network.connect(trainers, workers)
        for version in terms.versions:
            updates.append(update(trainers, workers, 2 * version - 1))
            on_each(trainers, End.fill, 2 * version)
            gloo.append(seconds_of(on_each([*trainers, *workers], GlooEnd.broadcast)))
            on_each(workers, End.check, 2 * version)
        floor = max(on_each(workers, End.nbytes)) / LINK_BYTES_PER_SECOND
    what, target = f"{FSDP_RANKS} ranks to {TP_WORKERS} workers", Target("at least", 0.9)
    times = [each.fetching_s for each in updates]
    note = f"{later([each.busy_cpus for each in updates]):.2f} CPUs busy"
    yield timed(what, times, "a worker's link", floor, target=target, is_speed=True, note=note)
    what, target = "the same, with the publishing", Target("above", 1)
    times = [each.publishing_s + each.fetching_s for each in updates]
    yield timed(what, times, "full_tensor(), Gloo", later(gloo), target=target, is_speed=True)
