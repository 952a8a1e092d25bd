# SPDX-License-Identifier: GPL-2.0-only
"""NIXL's Python interface, with the back ends FERRY and UCX, between two processes."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from ferry import _nixl
from nixl._api import nixl_agent, nixl_agent_config

from ..crew import Crew, Process, awake, on_each
from ..verdicts import Figure, Target
from ..work import MIB, RunFailed
from .terms import Terms

POOL_BYTES = 256 * MIB
# A round repeats its request for so long, with other blocks each time.
ROUND_SECONDS = 0.02
# The back end, and whether the end that posts has a progress thread too.
CONTENDERS = {"UCX": ("UCX", True), "UCX, one thread": ("UCX", False), "FERRY": ("FERRY", True)}


class Blocks(NamedTuple):
    title: str
    nbytes: int
    number: int


SCATTERED = Blocks("4,096 blocks of 4 KiB", 4096, 4096)
SHAPES = (
    Blocks("4 KiB", 4096, 1),
    Blocks("1 MiB", MIB, 1),
    Blocks("64 MiB", 64 * MIB, 1),
    SCATTERED,
    Blocks("1,024 blocks of 64 KiB", 65536, 1024),
)


class Agent:
    """The second makes no call while it is read or written, as a busy engine would not."""

    def __init__(self, backend: str, poster_has_thread: bool, device: str, rank: int) -> None:
        config = nixl_agent_config(
            enable_prog_thread=poster_has_thread or bool(rank), backends=[backend]
        )
        self.agent = nixl_agent(f"agent{rank}", config)
        self.pool = torch.zeros(POOL_BYTES // 8, dtype=torch.int64, device=device)
        self.kind = "VRAM" if self.pool.is_cuda else "DRAM"
        self.agent.register_memory([self.pool])
        self.chance = np.random.default_rng(0)

    def describe(self) -> tuple[bytes, int]:
        return self.agent.get_agent_metadata(), self.pool.data_ptr()

    def add(self, metadata: bytes, address: int) -> None:
        self.ends = {"": self.pool.data_ptr(), self.agent.add_remote_agent(metadata): address}

    def prepare(self, shape: Blocks) -> None:
        self.shape, self.lists = shape, []
        for name, address in self.ends.items():
            table = np.zeros((POOL_BYTES // shape.nbytes, 3), np.uint64)
            table[:, 0] = range(address, address + POOL_BYTES, shape.nbytes)
            table[:, 1] = shape.nbytes
            self.lists.append(self.agent.prep_xfer_dlist(name, table, self.kind))

    def draw(self) -> Any:
        count = POOL_BYTES // self.shape.nbytes
        return self.chance.choice(count, self.shape.number, replace=False).astype(np.int32)

    def move(self, operation: str, own: Any, theirs: Any) -> float:
        start = time.perf_counter()
        request = self.agent.make_prepped_xfer(operation, self.lists[0], own, self.lists[1], theirs)
        state = self.agent.transfer(request)
        while state == "PROC":
            state = self.agent.check_xfer_state(request)
        self.agent.release_xfer_handle(request)
        if state != "DONE":
            raise RunFailed(f"a {operation} has ended as {state}")
        return time.perf_counter() - start

    def time(self, operation: str) -> float:
        times = list[float]()
        while sum(times) < ROUND_SECONDS:
            times.append(self.move(operation, self.draw(), self.draw()))
        return median(times)

    def check(self) -> None:
        """Writes blocks, and reads them back into others."""
        rows = self.pool.view(-1, self.shape.nbytes // 8)
        first, there, second = self.draw(), self.draw(), self.draw()
        written = self.pool.random_().view_as(rows)[first].cpu()
        self.move("WRITE", first, there)
        self.pool.zero_().sum().item()
        self.move("READ", second, there)
        if not torch.equal(rows[second].cpu(), written):
            raise RunFailed("the values are wrong")


def ask(pair: list[Process[Agent]], method: Callable[..., Any], *arguments: object) -> Any:
    with awake(pair):
        return on_each(pair[:1], method, *arguments)[0]


def figures(terms: Terms, device: str) -> Iterator[Figure]:
    os.environ["NIXL_PLUGIN_DIR"] = str(_nixl.plugin_dir())
    with Crew() as crew:
        pairs = {}
        for name, settings in CONTENDERS.items():
            pair = pairs[name] = crew.start(2, partial(Agent, *settings, device))
            ask(pair, Agent.add, *on_each(pair[1:], Agent.describe)[0])
        for shape in SHAPES:
            for pair in pairs.values():
                ask(pair, Agent.prepare, shape._replace(number=terms.scaled(shape.number)))
                ask(pair, Agent.check)
            ratio = 10 if shape is SCATTERED and device == "cuda" else 0.95
            for operation in ("READ", "WRITE"):
                peers = {name: partial(ask, pairs[name], Agent.time, operation) for name in pairs}
                what = f"{operation.lower()} {shape.title}"
                yield terms.contest(what, Target("at least", ratio), peers.pop("FERRY"), peers)
