# SPDX-License-Identifier: GPL-2.0-only
"""store_worker.py FOLDER RANK HOST: one of two ranks whose store is a folder. Only rank 1 dials."""

from __future__ import annotations

import sys
from pathlib import Path

import ferry


class Folder:
    def __init__(self, path: str, rank: str, host: str) -> None:
        self.path, self.rank, self.ranks, self.prefix = Path(path), int(rank), 2, "test"
        self.one_host, self.trusted = host == "one-host", False
        self.host = host if host and not self.one_host else None

    def put(self, key: str, value: str) -> None:
        draft = self.path / f"draft{self.rank}"
        draft.write_text(value)
        draft.rename(self.path / key.replace("/", "."))

    def get(self, key: str) -> str | None:
        file = self.path / key.replace("/", ".")
        return file.read_text() if file.exists() else None


with ferry.Job(store=Folder(*sys.argv[1:]), timeout=60) as job:
    if job.rank:
        print(f"rank 0 is at {job.member(0).address}")
        job.peer(0).send("word", b"hello").wait(60)
    else:
        assert job.node.recv_any("word").wait(60).tobytes() == b"hello"
