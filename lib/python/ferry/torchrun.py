# SPDX-License-Identifier: MIT
"""A job's store under torchrun: PyTorch's own client, behind the put and get that a job needs."""

from __future__ import annotations

import importlib
import ipaddress
import itertools
import os
import secrets
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_LONGEST_TIMEOUT_S = 30 * 24 * 3600.0  # a timedelta cannot be infinite
_RANKS_TOLD = 8
_joins = itertools.count()


@dataclass
class TorchStore:
    """One of torch.distributed's stores, and this process's place in it."""

    store: Any
    rank: int
    ranks: int
    prefix: str
    host: str | None
    one_host: bool
    trusted: bool = False  # whoever reaches its port can read and write it

    def put(self, key: str, value: str) -> None:
        self.store.set(key, value)

    def get(self, key: str) -> str | None:
        return str(self.store.get(key).decode()) if self.store.check([key]) else None


def find_store(timeout: float) -> TorchStore | None:
    """The process group's store, or else the one that env:// names; None if there is neither.

    Every rank must call this as often as the others, and each call is for a new job.
    """
    deadline = time.monotonic() + timeout
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        store = distributed.distributed_c10d._get_default_store()
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
    elif all(os.environ.get(name) for name in _VARIABLES):
        store, rank, ranks = _connect(timeout)
    else:
        return None

    host = _host_of(store)
    local_ranks = os.environ.get("LOCAL_WORLD_SIZE")
    one_host = local_ranks == str(ranks) if local_ranks else ranks == 1 or _is_loopback(host)
    found = TorchStore(store, rank, ranks, f"ferry/{next(_joins)}", host, one_host)
    if os.environ.get("TORCHELASTIC_RUN_ID"):
        found.prefix += "/" + _agree_on_attempt(found, deadline)
    return found


def _connect(timeout: float) -> tuple[Any, int, int]:
    for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"):
        if not os.environ[name].isdecimal():
            raise ValueError(f"{name} is {os.environ[name]!r}, which is not a number")
    if int(os.environ["RANK"]) >= int(os.environ["WORLD_SIZE"]):
        raise ValueError("RANK is {RANK}, and WORLD_SIZE only {WORLD_SIZE}".format_map(os.environ))
    try:
        distributed = importlib.import_module("torch.distributed")
    except ImportError as error:
        raise ImportError(
            "RANK and MASTER_ADDR are set, and only PyTorch can reach that store; "
            "install torch, or set FERRY_MEMBERS"
        ) from error
    patience = timedelta(seconds=min(max(timeout, 0.001), _LONGEST_TIMEOUT_S))
    try:
        store, rank, ranks = next(distributed.rendezvous("env://", timeout=patience))
    except RuntimeError as error:
        where = "MASTER_ADDR={MASTER_ADDR} MASTER_PORT={MASTER_PORT}".format_map(os.environ)
        raise ConnectionError(f"reaching the store at {where}: {error}") from error
    return store, rank, ranks


def _host_of(store: Any) -> str | None:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "host", None) or os.environ.get("MASTER_ADDR")


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def _until(deadline: float) -> Iterator[None]:
    """Yields at once, and then after longer and longer pauses."""
    pause = 0.001
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(2 * pause, 0.25)
        yield


def _agree_on_attempt(table: TorchStore, deadline: float) -> str:
    """A word that this attempt's workers share, and that no earlier attempt had.

    The store outlives a restart, and TORCHELASTIC_RESTART_COUNT differs between hosts: an agent
    counts only its own workers' failures. So each worker draws a ticket, and rank 0 posts its word
    with the number of tickets drawn so far. A post that covers a worker's ticket was made after the
    worker started, and so not by a rank 0 of the past.
    """
    store, tickets, post = table.store, f"{table.prefix}/tickets", f"{table.prefix}/attempt"
    if table.rank:
        ticket = store.add(tickets, 1)
        for _ in _until(deadline):
            word, _, covered = (table.get(post) or " 0").partition(" ")
            if int(covered) >= ticket:
                store.set(f"{post}/{word}/{table.rank}", "here")
                store.add(f"{post}/{word}", 1)
                return word
        raise TimeoutError(f"joining as rank {table.rank}: rank 0 has not joined")

    word = secrets.token_hex(8)
    for _ in _until(deadline):
        store.set(post, f"{word} {store.add(tickets, 0)}")
        if store.add(f"{post}/{word}", 0) >= table.ranks - 1:
            return word
    late = (rank for rank in range(1, table.ranks) if not store.check([f"{post}/{word}/{rank}"]))
    told = ", ".join(map(str, itertools.islice(late, _RANKS_TOLD)))
    raise TimeoutError(f"joining as rank 0: not every rank has joined, such as rank {told}")
