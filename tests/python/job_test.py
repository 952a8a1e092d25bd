# SPDX-License-Identifier: GPL-2.0-only
"""Jobs from a list and from a store. The launchers' own tests are with the library's."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ferry
import pytest
from helpers import LONG


@dataclass
class Table:
    values: dict
    rank: int
    ranks: int = 3
    prefix: str = "test"
    host: str | None = None
    one_host: bool = True
    trusted: bool = False

    def put(self, key, value):
        self.values[key] = value

    def get(self, key):
        return self.values.get(key)


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("PMIX_", "FERRY_MEMBERS", "TF_CONFIG", "RANK")):
            monkeypatch.delenv(name)


@pytest.mark.parametrize("source", ["list", "store"])
def test_all_ranks_exchange_by_rank_and_by_name(source, tmp_path):
    values, members = {}, {f"w{rank}": f"unix:{tmp_path}/{rank}" for rank in range(3)}

    def work(rank):
        place = (
            {"store": Table(values, rank)}
            if source == "store"
            else {"members": members, "me": rank}
        )
        with ferry.Job(name=f"w{rank}", timeout=LONG, **place) as job:
            assert (job.rank, job.size, job.source) == (rank, 3, source)
            assert job.peer("w1") is job.peer(1) and job.member(2).name == "w2"
            for other in range(job.size):
                job.peer(other).send("x", bytes([rank, other]))
            ops = [job.node.recv_any("x") for _ in range(job.size)]
            ferry.wait_all(ops, LONG)
            return {job.rank_of(op.peer): op.wait().tobytes() for op in ops}

    with ThreadPoolExecutor(3) as pool:
        for rank, got in enumerate(pool.map(work, range(3))):
            assert got == {other: bytes([other, rank]) for other in range(3)}


def test_a_missing_rank_times_out_and_closing_ends_the_wait():
    job = ferry.Job(store=Table({}, 0))
    for call in (
        lambda: job.barrier(0.02),
        lambda: job.peer(1, 0.02),
        lambda: job.member("w", 0.02),
    ):
        with pytest.raises(ferry.DeadlineExceeded):
            call()
    with pytest.raises(ferry.OutOfRange, match="no rank -1"):
        job.peer(-1)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(job.peer, 1)
        job.close()
        with pytest.raises(ferry.Cancelled):
            waiting.result(LONG)


def test_no_job_and_a_failing_store_are_explained(monkeypatch):
    with pytest.raises(ferry.NotFound):
        ferry.Job()
    with pytest.raises(ferry.Unavailable, match="TypeError: 'NoneType' object"):
        ferry.Job(store=Table(None, 0))
    for name in ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"):
        monkeypatch.setenv(name, "x")
    with pytest.raises(ferry.InvalidArgument, match="RANK is 'x'"):
        ferry.Job()
