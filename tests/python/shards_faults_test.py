# SPDX-License-Identifier: GPL-2.0-only
"""Owners and relays that are killed or stopped at seeded random moments of an update."""

import contextlib
import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import ferry
import numpy as np
import pytest
from helpers import LONG
from trainers import rows_of

RANKS, WORKERS, SHAPE, FIRST_COLUMN = 3, 3, (3000, 2048), 512
PEER_TIMEOUT = 4

processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload([__name__])


def weights(version):
    return np.arange(np.prod(SHAPE), dtype=np.int32).reshape(SHAPE) * version


def answer(pipe, call):
    """Gives call(version), or its failure, for each version that it is sent."""
    while True:
        version = pipe.recv()
        try:
            pipe.send(call(version))
        except ferry.Error as error:
            pipe.send(str(error))


@dataclass
class Directory:
    """A job's store, with which its ranks need no fixed ports."""

    path: str
    rank: int
    ranks: int = RANKS
    prefix: str = "test"
    host: str = "127.0.0.1"
    one_host: bool = True
    trusted: bool = False

    def put(self, key, value):
        Path(self.path, f"{self.rank}.new").write_text(value)
        Path(self.path, f"{self.rank}.new").rename(Path(self.path, key.encode().hex()))

    def get(self, key):
        file = Path(self.path, key.encode().hex())
        return file.read_text() if file.exists() else None


def own(pipe, store, options):
    rank = store.rank
    job = ferry.Job(store=store, name=f"t{rank}", timeout=LONG, **options)
    pipe.send(job.node.address)

    def publish(version):
        job.publish_state_dict("p", {"w": rows_of(weights(version), rank, RANKS)}, version)

    answer(pipe, publish)


def work(pipe, address, atomic, options):
    peer = ferry.Node(listen="127.0.0.1:0", **options).connect(address)
    into = {"w": ferry.Shard(weights(0)[:, FIRST_COLUMN:], (0, FIRST_COLUMN))}
    pipe.send(None)

    def fetch(version):
        """Without a version it tells which one it has all of, if any."""
        if version:
            peer.fetch_state_dict("p", into, version=version, relay=True, atomic=atomic).wait()
            return None
        got = into["w"].tensor
        return [n for n in range(3) if np.array_equal(got, weights(n)[:, FIRST_COLUMN:])]

    answer(pipe, fetch)


class Member:
    def __init__(self, stack, main, *arguments):
        self.pipe, theirs = processes.Pipe()
        self.process = processes.Process(target=main, args=(theirs, *arguments))
        self.process.start()
        stack.callback(self.process.join)
        stack.callback(self.process.kill)

    def hear(self):
        assert self.pipe.poll(LONG), "it hangs"
        return self.pipe.recv()


def tell(members, version):
    for each in members:
        each.pipe.send(version)


def hear(members):
    return [each.hear() for each in members]


def ask(members, version):
    tell(members, version)
    return hear(members)


def check_update(seed, role, fate):
    """Gives whether a worker's fetch has failed."""
    rng = random.Random(seed)
    options = {"transport": rng.choice(["shm", "tcp"]), "peer_timeout": PEER_TIMEOUT}
    atomic, number = rng.random() < 0.5, rng.randrange(RANKS if role == "owner" else WORKERS)
    with contextlib.ExitStack() as stack:
        path = stack.enter_context(tempfile.TemporaryDirectory())
        owners = [Member(stack, own, Directory(path, rank), options) for rank in range(RANKS)]
        addresses = hear(owners)
        workers = [
            Member(stack, work, rng.choice(addresses), atomic, options) for _ in range(WORKERS)
        ]
        hear(workers)
        assert ask(owners, 1) == ask(owners, 2) == [None] * RANKS
        start = time.monotonic()
        assert ask(workers, 1) == [None] * WORKERS
        moment = rng.random() ** 2 * (time.monotonic() - start)
        tell(workers, 2)
        time.sleep(moment)
        os.kill((owners if role == "owner" else workers).pop(number).process.pid, fate)
        tell(owners, 3)
        failures, refusals = hear(workers), hear(owners)
        for failure, has in zip(failures, ask(workers, None), strict=True):
            if failure is None:
                assert has == [2], seed
                continue
            assert role == "owner" and f"t{number}" in failure, (seed, failure)
            if atomic or "nothing was written" in failure:
                assert has == [1] and "nothing was written" in failure, (seed, failure)
        for refusal in refusals:
            assert f"rank {number}" in refusal if role == "owner" else not refusal, (seed, refusal)
        return any(failures)


CASES = list(itertools.product(["owner", "relay"], [signal.SIGKILL, signal.SIGSTOP]))


def test_results_are_exact_or_the_error_names_the_rank():
    """They mostly wait for timeouts, so they run at once."""
    with ThreadPoolExecutor(len(CASES)) as pool:
        list(pool.map(check_update, itertools.count(), *zip(*CASES, strict=True)))


@pytest.mark.parametrize(("role", "fate"), CASES)
def test_a_long_run_of_faults(role, fate):
    first = 100 * (1 + CASES.index((role, fate)))
    with ThreadPoolExecutor(3) as pool:
        failed = list(
            pool.map(lambda seed: check_update(seed, role, fate), range(first, first + 30))
        )
    assert any(failed) == (role == "owner")
