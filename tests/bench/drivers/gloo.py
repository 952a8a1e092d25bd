# SPDX-License-Identifier: GPL-2.0-only
"""PyTorch's Gloo process group, called directly. The ends meet through a file."""

from __future__ import annotations

from importlib import import_module

from ..work import Work
from .arena import HostArena
from .base import Driver, End


class Gloo(Driver):
    source: HostArena
    destination: HostArena

    def __init__(self, end: End) -> None:
        super().__init__(end)
        self.torch, distributed = import_module("torch"), import_module("torch.distributed")
        self.version = self.torch.__version__.partition("+")[0]
        self.source, self.destination = HostArena(), HostArena()
        self.other = int(end.leads)
        store = distributed.FileStore(f"{end.directory}/store", 2)
        distributed.init_process_group("gloo", store=store, rank=1 - self.other, world_size=2)
        self.group = distributed.group.WORLD

    def prepare(self, work: Work) -> None:
        self.in_flight = work.in_flight
        self.outgoing, self.incoming = (
            [self.torch.from_numpy(arena.read(0, work.size).view("uint8"))]
            for arena in (self.source, self.destination)
        )

    def ping_pong(self, round_trips: int) -> None:
        send, receive = self.group.send, self.group.recv
        # Gloo sends only once it has heard of the receive, so that is always posted a turn ahead.
        receiving = receive(self.incoming, self.other, 0)
        for left in reversed(range(round_trips)):
            if self.end.leads:
                send(self.outgoing, self.other, 0).wait()
            receiving.wait()
            if left:
                receiving = receive(self.incoming, self.other, 0)
            if not self.end.leads:
                send(self.outgoing, self.other, 0).wait()

    def stream(self, transfers: int) -> None:
        leads, tags = self.end.leads, range(self.in_flight)
        post, tensors = (
            (self.group.send, self.outgoing) if leads else (self.group.recv, self.incoming)
        )
        # With several interfaces, the tag chooses the connection.
        pending = [post(tensors, self.other, tag) for tag in tags]
        for _ in range(transfers // self.in_flight - 1):
            for tag in tags:
                pending[tag].wait()
                pending[tag] = post(tensors, self.other, tag)
        for each in pending:
            each.wait()
        self.end.exchange()
