# SPDX-License-Identifier: GPL-2.0-only
"""A worker under torchrun. It carries out the steps that its arguments name, in turn."""

from __future__ import annotations

import importlib
import os
import sys
import time
from pathlib import Path

import ferry

torch = importlib.import_module("torch")
RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ELEMENTS = 65536


def say(text: str) -> None:
    os.write(1, f"{text}\n".encode())


def all_to_all(names: list[str]) -> None:
    """As the C example does, but it asks for each peer by name."""

    def part(sender: int, receiver: int) -> object:
        return torch.arange(ELEMENTS) + 1000003 * sender + 1009 * receiver

    with ferry.Job(name=names[RANK], framework="torch") as job:
        assert (job.rank, job.size, job.source) == (RANK, SIZE, "store")
        say(f"{names[RANK]} is dialled at {job.member(RANK).address}")
        peers = [job.peer(name) for name in names]
        sends = [peer.send("part", part(RANK, rank)) for rank, peer in enumerate(peers)]
        for rank, peer in enumerate(peers):
            state = "whole" if torch.equal(peer.recv("part").wait(), part(rank, RANK)) else "wrong"
            say(f"{names[RANK]} got rank {job.rank_of(peer)}'s part {state} over {peer.transport}")
        for send in sends:
            send.wait()


def fail_once(names: list[str], directory: Path) -> None:
    """In the first attempt all join under each other's names, and then the last rank dies."""
    if (directory / "failed").exists():
        return
    job = ferry.Job(name=names[RANK - 1])
    job.barrier()
    if RANK == SIZE - 1:
        (directory / "failed").touch()
        os._exit(3)
    time.sleep(600)


def count_childs_sockets() -> None:
    job = ferry.Job()
    job.barrier()
    if not (child := os.fork()):
        links = [os.path.realpath(path) for path in Path("/proc/self/fd").iterdir()]
        tables = Path("/proc/net/tcp").read_text() + Path("/proc/net/tcp6").read_text()
        inodes = [line.split()[9] for line in tables.splitlines()]
        count = sum(link.endswith(f"socket:[{inode}]") for link in links for inode in inodes)
        say(f"rank {RANK}'s child has {count} TCP sockets")
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    job.barrier()
    job.close()


def main(steps: list[str]) -> None:
    names = [f"worker{rank}" for rank in range(SIZE)]
    for step in steps:
        if step == "exchange":
            all_to_all(names)
        elif step == "count":
            say(f"rank {RANK} has restarted {os.environ['TORCHELASTIC_RESTART_COUNT']} times")
        elif step == "group":
            torch.distributed.init_process_group("gloo")
            del os.environ["MASTER_PORT"]  # so that only the group's store is left
        elif step == "ferry-group":
            importlib.import_module("ferry.torch")
            torch.distributed.init_process_group("ferry")
        elif step == "sum":
            total = torch.tensor(RANK + 1)
            torch.distributed.all_reduce(total)
            say(f"rank {RANK} has the sum {total}")
            torch.distributed.destroy_process_group()
        elif step == "linger":
            time.sleep(0 if RANK else 0.5)
        elif step == "regroup":
            torch.distributed.init_process_group("gloo")
        elif step == "ungroup":
            torch.distributed.destroy_process_group()
        elif step == "fork":
            count_childs_sockets()
        elif step == "alone":
            if RANK == 0:
                ferry.Job(timeout=5)
        else:
            fail_once(names, Path(step.removeprefix("fail-once=")))


main(sys.argv[1:])
