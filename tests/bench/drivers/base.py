# SPDX-License-Identifier: GPL-2.0-only
"""What a peer's driver does. Both ends make the same calls, and the leader's are timed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from ..work import MIB, Work
from .arena import Arena, Indices


@dataclass
class End:
    leads: bool
    on_gpu: bool
    settings: dict[str, str]
    directory: str  # for both ends' files
    connection: Connection
    # Two words in shared memory: how often the follower and the leader have signalled.
    signals: memoryview
    signals_seen: int = 0

    def exchange(self, own: Any = None) -> Any:
        self.connection.send(own)
        return self.connection.recv()

    def from_leader(self, own: Any) -> Any:
        other = self.exchange(own)
        return own if self.leads else other

    def signal(self) -> None:
        self.signals[self.leads] += 1

    def signalled(self) -> bool:
        if self.signals[not self.leads] == self.signals_seen:
            return False
        self.signals_seen += 1
        return True


class Driver(ABC):
    version: str
    source: Arena
    destination: Arena
    pulls = False  # the leader reads from the follower, where otherwise it writes to it

    def __init__(self, end: End) -> None:
        self.end = end

    @abstractmethod
    def prepare(self, work: Work) -> None:
        """Does all that an application could do once for many such transfers."""

    @abstractmethod
    def ping_pong(self, round_trips: int) -> None: ...

    @abstractmethod
    def stream(self, transfers: int) -> None:
        """`transfers` is a multiple of those in flight."""

    def move_blocks(self, source: Indices, destination: Indices) -> None:
        raise NotImplementedError


class OneSidedDriver(Driver):
    """The leader posts batches of transfers, and the follower need only stay responsive."""

    def __init__(self, end: End) -> None:
        super().__init__(end)
        # Where the caller's thread does the copy, only more callers put more in flight.
        self.threads = int(end.settings.get("threads", 1))
        self.pool = ThreadPoolExecutor(self.threads)

    def prepare(self, work: Work) -> None:
        self.work = work
        # Batches spare the peer most of Python's time, and with two the link never runs dry.
        self.batch = max(work.in_flight // 2, 1) if work.size <= MIB else 1
        self.slots = work.in_flight // self.batch

    @abstractmethod
    def post(self, slot: int) -> None: ...

    @abstractmethod
    def wait(self, slot: int) -> None: ...

    @abstractmethod
    def repeat_batch(self, batch: int, times: int) -> None:
        """One thread's part of a stream."""

    @abstractmethod
    def transfer_blocks(self, source: Indices, destination: Indices) -> None: ...

    def serve(self) -> None:
        self.end.connection.recv()

    def dismiss(self) -> None:
        self.end.connection.send(None)

    def stream(self, transfers: int) -> None:
        if not self.end.leads:
            return self.serve()
        if self.threads == 1:
            self.stream_in_slots(transfers)
        else:
            threads = max(
                count for count in range(1, self.threads + 1) if self.work.in_flight % count == 0
            )
            batch, times = self.work.in_flight // threads, transfers // self.work.in_flight
            list(self.pool.map(self.repeat_batch, [batch] * threads, [times] * threads))
        self.dismiss()

    def stream_in_slots(self, transfers: int) -> None:
        slots, post, wait = range(self.slots), self.post, self.wait
        for slot in slots:
            post(slot)
        for _ in range(transfers // self.work.in_flight - 1):
            for slot in slots:
                wait(slot)
                post(slot)
        for slot in slots:
            wait(slot)

    def move_blocks(self, source: Indices, destination: Indices) -> None:
        if not self.end.leads:
            return self.serve()
        self.transfer_blocks(source, destination)
        self.dismiss()
