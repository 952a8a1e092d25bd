# SPDX-License-Identifier: MIT
"""A job's store under torchrun: PyTorch's own client, behind the put and get that a job needs."""

from __future__ import annotations

import ctypes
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

from . import _store_sockets

_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_LONGEST_TIMEOUT_S = 30 * 24 * 3600.0  # a timedelta cannot be infinite
_RANKS_TOLD = 8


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


@dataclass
class _Connection:
    """The store that env:// names. It lasts as long as the process.

    Without torchrun's agent it lives in rank 0. If it ended with each job, a faster rank's next
    job or process group would connect to it just before it went.
    """

    store: Any
    place: tuple[str, ...]  # the values of _VARIABLES
    sockets: set[_store_sockets.Socket]  # the client's
    served_port: int | None
    all_on_loopback: bool


_connection: _Connection | None = None
_joins = 0
# Rank 0's word for a join that has not succeeded yet, which some ranks may have taken.
_words: dict[str, str] = {}


def find_store(timeout: float) -> TorchStore | None:
    """The process group's store, or else the one that env:// names; None if there is neither.

    Each call that succeeds is for a new job, so every rank must make as many as the others.
    """
    global _joins
    deadline = time.monotonic() + timeout
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        store = distributed.distributed_c10d._get_default_store()
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        on_loopback = _is_loopback(host_of(store))
    elif all(os.environ.get(name) for name in _VARIABLES):
        connection = _connect(deadline)
        store, on_loopback = connection.store, connection.all_on_loopback
        rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    else:
        return None

    local_ranks = os.environ.get("LOCAL_WORLD_SIZE")
    one_host = local_ranks == str(ranks) if local_ranks else ranks == 1 or on_loopback
    found = TorchStore(store, rank, ranks, f"ferry/{_joins}", host_of(store), one_host)
    if os.environ.get("TORCHELASTIC_RUN_ID"):
        found.prefix += "/" + agree_on_attempt(found, deadline)
    _joins += 1
    return found


def _check_variables() -> None:
    for name in ("RANK", "WORLD_SIZE", "MASTER_PORT"):
        if not os.environ[name].isdecimal():
            raise ValueError(f"{name} is {os.environ[name]!r}, which is not a number")
    if int(os.environ["RANK"]) >= int(os.environ["WORLD_SIZE"]):
        raise ValueError("RANK is {RANK}, and WORLD_SIZE only {WORLD_SIZE}".format_map(os.environ))


def _import_distributed() -> Any:
    try:
        return importlib.import_module("torch.distributed")
    except ImportError as error:
        raise ImportError(
            "RANK and MASTER_ADDR are set, and only PyTorch can reach that store; "
            "install torch, or set FERRY_MEMBERS"
        ) from error


def _connect(deadline: float) -> _Connection:
    global _connection
    place = tuple(os.environ[name] for name in _VARIABLES)
    if _connection and _connection.place == place and _answers(_connection.store):
        return _connection
    _connection = None
    _check_variables()
    distributed = _import_distributed()
    # A store that goes meanwhile was a process group's, which a slower rank 0 has now ended.
    for _ in _until(deadline):
        try:
            _connection = _open(distributed, place, deadline)
            return _connection
        except RuntimeError as error:
            cause = error.with_traceback(None)
            if os.environ["RANK"] == "0":
                break
    where = "MASTER_ADDR={MASTER_ADDR} MASTER_PORT={MASTER_PORT}".format_map(os.environ)
    raise ConnectionError(f"reaching the store at {where}: {cause}") from cause


def _answers(store: Any) -> bool:
    try:
        store.check(["ferry"])
    except RuntimeError:
        return False
    return True


def _open(distributed: Any, place: tuple[str, ...], deadline: float) -> _Connection:
    port = int(os.environ["MASTER_PORT"])
    patience = timedelta(seconds=min(max(deadline - time.monotonic(), 0.001), _LONGEST_TIMEOUT_S))
    earlier = _store_sockets.find(port, remote=True)
    store, rank, ranks = next(distributed.rendezvous("env://", timeout=patience))
    sockets = _store_sockets.find(port, remote=True) - earlier
    serves = rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    on_loopback = _is_loopback(host_of(store))
    if not os.environ.get("TORCHELASTIC_RUN_ID"):
        on_loopback = _meet(store, rank, ranks, on_loopback, deadline)
    return _Connection(store, place, sockets, port if serves else None, on_loopback)


def _meet(store: Any, rank: int, ranks: int, on_loopback: bool, deadline: float) -> bool:
    """Waits until every rank holds this store, and returns whether all reach it over loopback."""
    if not on_loopback:
        store.set("ferry/remote", "yes")
    _count_once(store, "ferry/connected", rank)
    for _ in _until(deadline):
        if store.add("ferry/connected", 0) >= ranks:
            return not store.check(["ferry/remote"])
    raise _name_the_late(store, "ferry/connected", rank, range(ranks))


def _count_once(store: Any, counter: str, rank: int) -> None:
    """A rank may try again, or restart."""
    if not store.check([f"{counter}/{rank}"]):
        store.set(f"{counter}/{rank}", "here")
        store.add(counter, 1)


def _name_the_late(store: Any, counter: str, rank: int, awaited: range) -> TimeoutError:
    late = (other for other in awaited if not store.check([f"{counter}/{other}"]))
    told = ", ".join(map(str, itertools.islice(late, _RANKS_TOLD)))
    return TimeoutError(f"joining as rank {rank}: not every rank has joined, such as rank {told}")


def _disown_connection() -> None:
    global _connection
    if not _connection:
        return
    _store_sockets.sever(_connection.sockets)
    if _connection.served_port:
        _store_sockets.sever(_store_sockets.find(_connection.served_port, remote=False))
    # Its destructor would stop the parent's server, and wait for a thread that is not here.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(_connection.store))
    _connection = None


os.register_at_fork(after_in_child=_disown_connection)


def host_of(store: Any) -> str | None:
    while hasattr(store, "underlying_store"):
        store = store.underlying_store
    return getattr(store, "host", None) or os.environ.get("MASTER_ADDR")


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address((host or "").strip("[]")).is_loopback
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


def agree_on_attempt(table: TorchStore, deadline: float) -> str:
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
                _count_once(store, f"{post}/{word}", table.rank)
                return word
        raise TimeoutError(f"joining as rank {table.rank}: rank 0 has not joined")

    word = _words.setdefault(table.prefix, secrets.token_hex(8))
    for _ in _until(deadline):
        store.set(post, f"{word} {store.add(tickets, 0)}")
        if store.add(f"{post}/{word}", 0) >= table.ranks - 1:
            return _words.pop(table.prefix)
    raise _name_the_late(store, f"{post}/{word}", 0, range(1, table.ranks))
