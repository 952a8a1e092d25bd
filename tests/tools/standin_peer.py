# SPDX-License-Identifier: GPL-2.0-only
"""A peer for the tests of tests/bench/drivers. It moves bytes through the ends' own pipe."""

import os

from tests.bench.drivers.arena import HostArena
from tests.bench.drivers.base import Driver


class Piped(Driver):
    """Its setting "fault" starts with the second piece of work that it is asked to measure."""

    version = "0.0"

    def __init__(self, end):
        super().__init__(end)
        self.source, self.destination = HostArena(), HostArena()
        self.works = 0

    def prepare(self, work):
        self.work = work
        self.works += 1
        self.fault = self.end.settings.get("fault") if self.works > 1 else None
        if self.fault == "crash":
            os.write(2, b"last words\n")
            os._exit(1)

    def blocks_of(self, arena):
        return arena.read(0, self.work.total_bytes).reshape(self.work.blocks, -1)

    def move(self, sends, source=(0,), destination=(0,)):
        if sends:
            return self.end.connection.send(self.blocks_of(self.source)[list(source)])
        blocks = self.end.connection.recv()
        if self.fault == "misplace":
            destination = source
        if self.fault != "lose":
            self.blocks_of(self.destination)[list(destination)] = blocks

    def ping_pong(self, round_trips):
        for _ in range(round_trips):
            self.move(self.end.leads)
            self.move(not self.end.leads)

    def stream(self, transfers):
        for _ in range(transfers):
            self.move(self.end.leads)

    def move_blocks(self, source, destination):
        self.move(self.end.leads, source, destination)
