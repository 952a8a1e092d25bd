# SPDX-License-Identifier: MIT
"""Making a job of a process group's ranks, through the group's store."""

from __future__ import annotations

import time
from datetime import timedelta
from typing import Any

from .. import torchrun
from .._job import Job
from .._peer import Peer
from .._station import host_id

_LEAST_PEER_TIMEOUT = timedelta(seconds=15)


def _is_one_host(table: torchrun.TorchStore, timeout: timedelta) -> bool:
    """Waits for all ranks. A subgroup may have one host even if the launcher has several."""
    store, here = table.store, f"{table.prefix}/hosts/{host_id()}"
    store.add(here, 1)
    if store.add(f"{table.prefix}/counted", 1) == table.ranks:
        store.set(f"{table.prefix}/all", "counted")
    store.wait([f"{table.prefix}/all"], timeout)
    return bool(store.add(here, 0) == table.ranks)


def table_in(
    store: Any, prefix: str, rank: int, size: int, timeout: timedelta
) -> torchrun.TorchStore:
    table = torchrun.TorchStore(store, rank, size, prefix, torchrun.host_of(store), False)
    # A group that is made again, or after a restart, has the same keys.
    table.prefix += "/" + torchrun.agree_on_attempt(
        table, time.monotonic() + timeout.total_seconds()
    )
    table.one_host = _is_one_host(table, timeout)
    return table


def join(store: Any, rank: int, size: int, timeout: timedelta) -> tuple[Job, dict[int, Peer]]:
    """Connects to all others now, since the store may end with the first rank that is done."""
    table = table_in(store, "ferry", rank, size, timeout)
    # A rank may be suspended for as long as the others would wait for it. An exit shows at once.
    silence = max(timeout, _LEAST_PEER_TIMEOUT)
    job = Job(store=table, timeout=timeout, peer_timeout=silence, framework="torch")
    try:
        others = ((rank + distance) % size for distance in range(1, size))
        peers = {other: job.peer(other) for other in others}
        job.barrier()
    except BaseException:
        job.close()
        raise
    return job, peers
