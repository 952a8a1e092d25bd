# SPDX-License-Identifier: GPL-2.0-only
"""Times a driver as `ferry bench` times Ferry: warm, on fresh data, with every byte checked."""

from __future__ import annotations

import ctypes
import os
import random
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial

import numpy as np

from ..work import Json, Sample, Work, operations
from .arena import Arena, pattern
from .base import Driver

LIBC = ctypes.CDLL(None)
MAX_GROWTH = 30
# Added to a seed, it gives words that are nowhere in that seed's data.
POISON = 1 << 62


def fill(arena: Arena, work: Work, seed: int) -> None:
    for offset, words in pattern(work, seed):
        arena.write(offset, words)


class Rounds:
    def __init__(self, driver: Driver) -> None:
        self.driver, self.end = driver, driver.end
        self.work: Work | None = None
        self.seconds_per_iteration = self.elapsed = self.cpu_seconds = 0.0

    def meet(self) -> None:
        """Waking the other end tends to draw it onto this CPU, where two that spin would crawl."""
        taken, allowed = self.end.exchange(LIBC.sched_getcpu()), os.sched_getaffinity(0)
        if not self.end.leads and len(allowed) > 1:
            os.sched_setaffinity(0, allowed - {taken})
            os.sched_setaffinity(0, allowed)
        self.end.signal()
        while not self.end.signalled():
            os.sched_yield()

    def timed(self, action: Callable[[], None]) -> None:
        self.meet()
        cpu_start, start = time.process_time(), time.perf_counter()
        action()
        self.elapsed += time.perf_counter() - start
        self.cpu_seconds += time.process_time() - cpu_start

    def run(self, work: Work, iterations: int, seed: int) -> None:
        self.elapsed = self.cpu_seconds = 0.0
        if work.case == "latency":
            self.timed(partial(self.driver.ping_pong, iterations))
        elif work.case == "blocks":
            shuffle = np.random.default_rng(seed).permutation
            for _ in range(iterations):
                self.orders = [shuffle(work.blocks).astype(np.int32) for _ in "sd"]
                self.timed(partial(self.driver.move_blocks, *self.orders))
        else:
            self.timed(partial(self.driver.stream, iterations))
        self.seconds_per_iteration = self.end.from_leader(self.elapsed) / iterations

    def iterations(self, work: Work, seconds: float) -> int:
        return max(int(seconds / self.seconds_per_iteration / work.in_flight), 1) * work.in_flight

    def warm_up(self, work: Work, seconds: float) -> None:
        self.work = work
        self.driver.prepare(work)
        # Pages that were never written are all the same page.
        fill(self.driver.source, work, 0)
        tried, enough = 0, work.in_flight
        while enough > 2 * tried:
            tried = enough
            self.run(work, tried, 0)
            enough = min(self.iterations(work, seconds / 4), tried * MAX_GROWTH)

    def check(self, work: Work, seed: int) -> None:
        origins = self.orders[0][np.argsort(self.orders[1])] if work.case == "blocks" else None
        for offset, words in pattern(work, seed, origins):
            if not np.array_equal(self.driver.destination.read(offset, words.nbytes), words):
                raise ValueError("what arrived is not what was sent")

    def measure(self, work: Work, seconds: float) -> Json:
        if work != self.work:
            self.warm_up(work, seconds)
        own_seed = random.getrandbits(62)
        other_seed = self.end.exchange(own_seed)
        receives = self.end.leads == self.driver.pulls
        if not receives or work.case == "latency":
            fill(self.driver.source, work, own_seed)
        if receives := receives or work.case == "latency":
            fill(self.driver.destination, work, other_seed + POISON)

        iterations = self.iterations(work, seconds)
        self.run(work, iterations, own_seed ^ other_seed)
        if receives:
            self.check(work, other_seed)

        threads = len(os.listdir("/proc/self/task"))
        other_cpu_seconds, other_threads = self.end.exchange((self.cpu_seconds, threads))
        count = operations(work, iterations)
        cpu_seconds = (self.cpu_seconds + other_cpu_seconds) / count
        threads += other_threads
        return asdict(Sample(self.elapsed / count, cpu_seconds, threads, "", self.driver.version))
