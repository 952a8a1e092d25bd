# SPDX-License-Identifier: MIT
"""Jobs: peers by rank, under a launcher or from a list."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from . import _core, _sharded, torchrun
from ._arguments import SOURCES, Deadline, Timeout, wait_ns
from ._background import Attempt, Call, interruptibly
from ._errors import Cancelled, DeadlineExceeded, InvalidArgument, NotFound, OutOfRange, Unavailable
from ._node import CONNECT_TIMEOUT, Node, Options, publishing_terms
from ._peer import Peer
from ._publication import Publication


class Store(Protocol):
    """A table of text that all ranks share. The fields are those of struct ferry_store."""

    rank: int
    ranks: int
    prefix: str
    host: str | None
    one_host: bool
    trusted: bool

    def put(self, key: str, value: str) -> None: ...

    def get(self, key: str) -> str | None:
        """None if there is no such key. It does not wait for one."""


class Member(NamedTuple):
    name: str
    # Empty if it does not listen.
    address: str


class StoreCalls:
    """What the library calls, which cannot take an exception."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def call(self, key: str, value: str | None) -> tuple[int, str]:
        try:
            if value is not None:
                self._store.put(key, value)
                return 0, ""
            found = self._store.get(key)
        except Exception as error:
            return Unavailable.code, f"{type(error).__name__}: {error}"
        return (NotFound.code, "") if found is None else (0, found)

    def describe(self) -> tuple[object, int, int, int, str | None, str | None]:
        store = self._store
        flags = (_core.STORE_ONE_HOST if store.one_host else 0) | (
            _core.STORE_TRUSTED if store.trusted else 0
        )
        return self, store.rank, store.ranks, flags, store.prefix, store.host


class _JobNode(Node):
    """A node that joining opens."""

    def __init__(self, join: Callable[[Options], _core.Node], **options: Any) -> None:
        self._join = join
        super().__init__(**options)
        del self._join

    def _open(self, options: Options) -> _core.Node:
        return self._join(options)


def _torch_store(timeout: float) -> Store | None:
    try:
        return torchrun.find_store(timeout)
    except TimeoutError as error:
        raise DeadlineExceeded(str(error)) from error
    except ConnectionError as error:
        raise Unavailable(str(error)) from error
    except ValueError as error:
        raise InvalidArgument(str(error)) from error


def _list_text(members: str | Sequence[str] | Mapping[str, str] | None) -> str | None:
    if members is None or isinstance(members, str):
        return members
    if isinstance(members, Mapping):
        return ",".join(f"{name}={address}" for name, address in members.items())
    return ",".join(members)


class Job:
    """Joins the job that a launcher or a list describes, and opens this process's `node`.

    Without arguments it finds torchrun's store, $FERRY_MEMBERS, $TF_CONFIG or PMIx, and raises
    NotFound if there is none. Leaving a `with` block waits for all ranks, unless by an exception.
    Another job may follow in the same processes.

    members:      addresses in the order of their ranks, a dict of names and addresses, or text
    me:           which of them this process is: a name or a rank
    port_offset:  added to each of their ports
    store:        a table that all ranks share, in place of torchrun's
    source:       use only "store", "list", "tf-config" or "pmix"
    network:      where to listen, such as "ib*" or "10.1.0.0/16"
    advertise:    the "HOST[:PORT]" that the others dial, if it is not where the node listens
    timeout:      for joining, and for each later call that is given none
    options:      those of Node
    """

    def __init__(
        self,
        members: str | Sequence[str] | Mapping[str, str] | None = None,
        me: str | int | None = None,
        *,
        store: Store | None = None,
        source: str | None = None,
        network: str | None = None,
        advertise: str | None = None,
        port_offset: int = 0,
        timeout: Timeout = 5 * CONNECT_TIMEOUT,
        **options: Any,
    ) -> None:
        self.rank: int
        self.size: int
        self.source: str
        self._timeout_ns = wait_ns(timeout)
        self._peers: dict[int | str, Peer] = {}
        self._barrier: Call[None] | None = None
        listed = members is not None or os.getenv("FERRY_MEMBERS") or os.getenv("TF_CONFIG")
        if store is None and (source == "store" or (source in (None, "auto") and not listed)):
            store = _torch_store(self._timeout_ns / 1e9)
        place = (
            None if store is None else StoreCalls(store).describe(),
            SOURCES.number(source),
            _list_text(members),
            None if me is None else str(me),
            network,
            advertise,
            port_offset,
        )

        def join(node_options: Options) -> _core.Node:
            handle, self.rank, self.size, self.source = interruptibly(
                lambda: _core.join_job(node_options, *place, self._timeout_ns),
                undo=lambda joined: joined[0].shutdown(),
            )
            return handle

        self.node: Node = _JobNode(join, **options)
        self._handle = self.node._handle

    def _limit_ns(self, timeout: Timeout) -> int:
        return self._timeout_ns if timeout is None else wait_ns(timeout)

    def _rank(self, who: int | str, timeout_ns: int) -> int:
        if isinstance(who, str):
            return interruptibly(lambda: _core.job_find(self._handle, who, timeout_ns))
        if not 0 <= who < self.size:
            raise OutOfRange(f"there is no rank {who} in a job of {self.size}")
        return who

    def _connect(self, who: int | str, anew: bool, timeout: Timeout) -> Peer:
        deadline = Deadline(self._limit_ns(timeout) / 1e9)
        peer = self._peers.get(who)
        if peer is None or not peer.connected:
            rank = self._rank(who, wait_ns(deadline.left()))
            handle = interruptibly(
                lambda: _core.job_peer(self._handle, rank, anew, wait_ns(deadline.left()))
            )
            peer = self._peers[who] = self.node._adopt(handle)
        return peer

    def peer(self, who: int | str, timeout: Timeout = None) -> Peer:
        """The member with that rank or name, connected now if it never was. It may be lost."""
        return self._connect(who, False, timeout)

    def reconnect(self, who: int | str, timeout: Timeout = None) -> Peer:
        """As peer(), but in place of a lost peer wait for that member's return.

        If the process at either end has closed this job and joined again, this takes it back in.
        """
        return self._connect(who, True, timeout)

    def rank_of(self, peer: Peer) -> int:
        """The rank of a peer, such as the one that recv_any() has met."""
        return _core.job_rank_of(self._handle, peer._handle)

    def member(self, who: int | str, timeout: Timeout = None) -> Member:
        """Look a member up, without connecting to it."""
        timeout_ns = self._limit_ns(timeout)
        rank = self._rank(who, timeout_ns)
        return Member(*interruptibly(lambda: _core.job_member(self._handle, rank, timeout_ns)))

    def barrier(self, timeout: Timeout = None) -> None:
        """Wait until every rank has called this. The next call resumes one that was given up."""
        timeout_ns = self._limit_ns(timeout)
        # One that was interrupted may have ended by itself, and then answers this call.
        if self._barrier:
            with contextlib.suppress(Cancelled, DeadlineExceeded):
                return self._finish_barrier(self._barrier)
        with Attempt(lambda: _core.job_barrier(self._handle, timeout_ns)) as attempt:
            self._barrier = self.node._start(attempt.run)
            return self._finish_barrier(self._barrier)

    def _finish_barrier(self, call: Call[None]) -> None:
        call.wait()
        self._barrier = None
        call.result()

    def publish_state_dict(
        self,
        name: str,
        state: Any,
        version: int | None = None,
        *,
        dtype: object = None,
        lease: Timeout = None,
        stream: Any = None,
        keep: int | None = 2,
        copy: bool = True,
        device: object = None,
        timeout: Timeout = None,
    ) -> Publication:
        """Publish what this rank holds of a model. Every rank calls it, and waits for the others.

        `state` is a module, or a dict of tensors, DTensors and ferry.Shard. `dtype` casts those of
        floating-point types in the snapshot. The rest is as for Node.publish().
        """
        if not isinstance(name, str):
            raise TypeError(
                f"the first argument is a name, which is text, and not a {type(name).__name__}"
            )
        with _sharded.Agreement(self.node, name, self._timeout_ns) as agreement:
            agreement.timeout_ns = self._limit_ns(timeout)
            terms = publishing_terms(name, lease, None, copy, device, False)
            terms = terms._replace(dtype=_sharded.cast_type(dtype))
            return agreement.publish(state, version, stream, terms, keep)

    def close(self) -> None:
        """Leave the job and close the node, without waiting for any other rank."""
        self.node.close()

    def __enter__(self) -> Job:
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None and not self.node.closed:
                self.barrier()
        finally:
            self.close()

    def __repr__(self) -> str:
        return f"<ferry.Job rank {self.rank} of {self.size}, from {self.source}>"
