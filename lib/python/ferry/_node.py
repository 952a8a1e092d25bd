# SPDX-License-Identifier: MIT
"""A node: one process's end of its connections."""

from __future__ import annotations

import atexit
import contextlib
import functools
import operator
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

from . import _bundle, _core, _snapshot, _state, _streams
from ._acceptor import Acceptor
from ._access import Exposure
from ._arguments import TRANSPORTS, Deadline, Timeout, device_number, option_ns, wait_ns
from ._array import Framework, check_framework
from ._background import Attempt, Call, briefly_or_interruptibly, can_be_interrupted, interruptibly
from ._completion import call_in
from ._errors import Aborted, DeadlineExceeded, Error, InvalidArgument, ResourceExhausted
from ._given_up import GivenUp, Line
from ._operation import SLICE_NS, T, called_back
from ._peer import Peer
from ._publication import Content, Publication, Publications, Terms
from ._receive import destination, post
from ._relays import Relays
from ._transfer import Transfer, Verb, blocks_of
from ._watcher import Watcher

Options: TypeAlias = tuple[str | None, str | None, str | None, int, int, int, int, int, int]

CONNECT_TIMEOUT = 60.0

_open_nodes: set[Node] = set()


class Node:
    """Opens a node, which stays open until close(), the end of a `with` block, or exit.

    name:             what peers and messages call it. By default "HOSTNAME:PID"
    listen:           "HOST:PORT" or "unix:PATH". Port 0 picks a free one
    secret:           what peers must know, beyond one user and machine. By default $FERRY_SECRET
    transport:        use only "shm", "verbs" or "tcp"
    framework:        as what a receive without `into` gives its tensor
    tls:              carry what crosses TCP in TLS. Both ends must ask for it
    force_copy:       never give a peer access to a tensor's memory
    map_gpu:          let the CPU write small tensors straight into GPU memory
    copy_threads:     how many threads share a large copy
    tcp_connections:  how many connections share a large tensor
    peer_timeout:     a peer that is silent for this long is lost. By default 15 s
    grace:            how long cancelling and closing wait for a peer's answer. By default 5 s
    """

    def __init__(
        self,
        name: str | None = None,
        listen: str | None = None,
        *,
        secret: str | None = None,
        transport: str | None = None,
        framework: Framework = "ferry",
        tls: bool = False,
        force_copy: bool = False,
        map_gpu: bool = False,
        copy_threads: int = 0,
        tcp_connections: int = 0,
        peer_timeout: Timeout = None,
        grace: Timeout = None,
    ) -> None:
        check_framework(framework)
        if copy_threads < 0 or tcp_connections < 0:
            raise InvalidArgument("a number of threads or connections cannot be negative")
        flags = (
            (_core.NODE_TLS if tls else 0)
            | (_core.NODE_FORCE_COPY if force_copy else 0)
            | (_core.NODE_MAP_GPU if map_gpu else 0)
        )
        counts, times = (copy_threads, tcp_connections), (option_ns(peer_timeout), option_ns(grace))
        self._handle = self._open(
            (name, listen, secret, TRANSPORTS.number(transport), flags, *counts, *times)
        )
        own_name, address, incarnation = self._handle.describe()
        self.name: str = own_name
        # Where it listens, with the real port.
        self.address: str | None = address
        self.incarnation: int = incarnation
        self.framework: Framework = framework
        # Guards the tables below, and is never held during a wait.
        self._lock = threading.RLock()
        self._closing = threading.RLock()
        self._is_closing = False
        # Held while a receive hands its tensor over, or receives are put back in order.
        self._ordering = threading.RLock()
        self._given_up = GivenUp()
        self._peers: weakref.WeakValueDictionary[int, Peer] = weakref.WeakValueDictionary()
        # Dropping a Peer must not disconnect it, or discard what it has sent.
        self._held: set[Peer] = set()
        self._held_limit = 0
        # Peers that have connected, and that a call took just as it was cancelled.
        self._unaccepted: list[_core.Peer] = []
        self._acceptor = Acceptor()
        # The receives of state dicts that were dropped, and have yet to load their destinations.
        self._dropped_states: dict[Line, dict[Any, bool]] = {}
        self._publications = Publications()
        self._relays = Relays()
        # Closing joins them. One that outlived its work could be freeing tensors as Python exits.
        self._threads: list[threading.Thread] = []
        self._threads_limit = 0
        self._watcher = Watcher(self._handle)
        _open_nodes.add(self)
        _close_with_worker(os.getpid())

    def _open(self, options: Options) -> _core.Node:
        return _core.open_node(options)

    def _adopt(self, handle: _core.Peer) -> Peer:
        """One connection has one Peer."""
        with self._lock:
            address = handle.describe()[0]
            peer = self._peers.get(address)
            if peer is None:
                if len(self._held) >= self._held_limit:
                    self._held = {each for each in self._held if each._is_needed()}
                    self._held_limit = 2 * len(self._held) + 8
                peer = Peer(self, handle)
                self._peers[peer._address] = peer
                self._held.add(peer)
            for each in self._unaccepted.copy():
                if each.describe()[0] == address:
                    self._unaccepted.remove(each)
        return peer

    def _forget(self, peer: Peer) -> None:
        self._given_up.post_all(self)
        with self._lock:
            self._held.discard(peer)
            if self._peers.get(peer._address) is peer:
                del self._peers[peer._address]

    def _start(self, work: Callable[[], T]) -> Call[T]:
        """Runs work that ends when the node is closed."""
        call = Call(work)
        with self._lock:
            if len(self._threads) >= self._threads_limit:
                self._threads = [each for each in self._threads if each.is_alive()]
                self._threads_limit = 2 * len(self._threads) + 8
            self._threads.append(call.thread)
        return call

    def _dial(
        self, address: str | None, timeout: Timeout, is_running: bool
    ) -> Callable[[], _core.Peer]:
        return functools.partial(self._handle.connect, address, wait_ns(timeout), is_running)

    def _undo_dial(self, handle: _core.Peer) -> None:
        """The dial may have found a connection that the peer had made, which accept() is owed."""
        with self._lock:
            is_new = not self._is_closing and handle.describe()[0] not in self._peers
            if is_new and handle.is_initiator():
                self._unaccepted.append(handle)
                self._acceptor.wake_one()
                return
        handle.close()

    def connect(
        self,
        address: str | None = None,
        timeout: Timeout = CONNECT_TIMEOUT,
        *,
        is_running: bool = False,
    ) -> Peer:
        """Connect to the node that listens there, or to this one. Either side may start first.

        Two nodes share one connection, so connecting again gives the same Peer until that is lost.
        With `is_running` that node has been listening, so it is Unavailable if nobody does now.
        """
        return self._adopt(interruptibly(self._dial(address, timeout, is_running), self._undo_dial))

    async def connect_async(
        self,
        address: str | None = None,
        timeout: Timeout = CONNECT_TIMEOUT,
        *,
        is_running: bool = False,
    ) -> Peer:
        """As connect(), for asyncio. Cancelling it ends the dial."""
        with Attempt(self._dial(address, timeout, is_running), self._undo_dial) as attempt:
            call = self._start(attempt.run)
            await called_back(call.when_done)
            call.result()
            return self._adopt(attempt.take())

    def _accept(self, deadline: Deadline, slice_ns: int) -> Peer | None:
        if self.closed or not self._unaccepted:
            self._handle.accept(self._unaccepted, min(wait_ns(deadline.left()), slice_ns))
        with self._lock:
            if self._unaccepted:
                return self._adopt(self._unaccepted[0])
        if deadline.left() == 0:
            raise DeadlineExceeded(f"nobody connected to {self.address} in time")
        return None

    def accept(self, timeout: Timeout = None) -> Peer:
        """Take the next peer that has connected."""
        deadline = Deadline(timeout)
        with self._acceptor.waking(self) as when_ready:
            while not (peer := self._accept(deadline, SLICE_NS)):
                # The main thread has to wake anyway, for signals.
                if not can_be_interrupted():
                    with contextlib.suppress(ResourceExhausted):
                        when_ready((ready := threading.Event()).set)
                        ready.wait(min(wait_ns(deadline.left()) / 1e9, threading.TIMEOUT_MAX))
        return peer

    async def accept_async(self, timeout: Timeout = None) -> Peer:
        """As accept(), for asyncio. Cancelling it loses no peer."""
        import asyncio

        deadline = Deadline(timeout)
        loop = asyncio.get_running_loop()
        with self._acceptor.waking(self) as when_ready:
            while not (peer := self._accept(deadline, 0)):
                ready, left = asyncio.Event(), deadline.left()
                when_ready(functools.partial(call_in, loop, ready.set))
                with contextlib.ExitStack() as stack:
                    if left is not None:
                        stack.callback(loop.call_later(left, ready.set).cancel)
                    await ready.wait()
        return peer

    def recv_any(
        self,
        prefix: str = "",
        into: Any = None,
        *,
        step: int = 0,
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
        blocks: Any = None,
        axis: int = 0,
        device: object = None,
        framework: Framework | None = None,
    ) -> Transfer[Any]:
        """As Peer.recv(), from any peer and under any key with a prefix. See `key` and `peer`."""
        where = destination(self, into, stream, device, framework)
        return post(
            Verb.RECV_ANY,
            self,
            None,
            prefix,
            *where,
            step=step,
            timeout=timeout,
            path=path,
            blocks=blocks_of(where[0], blocks, axis, stream),
        )

    def publish(
        self,
        name: str,
        tensor: Any,
        version: int | None = None,
        *,
        lease: Timeout = None,
        stream: Any = None,
        blocks: Any = None,
        axis: int = 0,
        readers: int | None = None,
        note: bytes | str = b"",
        keep: int | None = 2,
        copy: bool = True,
        device: object = None,
        lend: bool | None = None,
    ) -> Publication:
        """Let any peer fetch a snapshot of a tensor or a bundle, which may be changed at once.

        version:  by default the next in the name's count
        lease:    it ends after so many seconds
        blocks:   only these indices of the dimension `axis` are offered
        readers:  it ends, and succeeds, once so many fetches have succeeded
        keep:     how many versions of the name go on standing once their handles are dropped
        copy:     if False, publish the tensor itself, which must stay unchanged until withdrawn
        device:   where the snapshot goes, such as "cpu". By default where the tensor is
        lend:     whether a borrow maps the memory, or gets a copy. By default only a snapshot is
                  lent. A tensor that has been lent must never be written again
        """
        terms = publishing_terms(name, lease, readers, copy, device, lend)
        source = _bundle.source(tensor, stream)
        content = Content(source, stream, blocks_of(source, blocks, axis, stream), note)
        return self._publications.add(self, name, version, content, terms, keep)

    def publish_state_dict(
        self,
        name: str,
        state: Any,
        version: int | None = None,
        *,
        lease: Timeout = None,
        stream: Any = None,
        readers: int | None = None,
        keep: int | None = 2,
        copy: bool = True,
        device: object = None,
        lend: bool | None = None,
    ) -> Publication:
        """As publish(), for what Peer.send_state_dict() takes. Each tensor is also "NAME/KEY"."""
        terms = publishing_terms(name, lease, readers, copy, device, lend)
        content = Content(_state.source(state, stream), stream)
        return self._publications.add(self, name, version, content, terms, keep)

    def withdraw(self, name: str, version: int | None = None) -> None:
        """Withdraw that version of a name, or all of them, as Publication.withdraw() does.

        Without a version it also stops relaying the name, and lets go of that destination.
        """
        if version is None:
            self._relays.close(name)
        self._publications.withdraw(name, version)

    def expose(
        self,
        memory: Any,
        *,
        read: bool = True,
        write: bool = False,
        lease: Timeout = None,
        stream: Any = None,
    ) -> Exposure:
        """Let any peer that is given the result's `token` read or write ranges of some memory.

        That is a tensor without gaps, or a bundle of such, whose bytes count as one row.
        """
        return Exposure(self, memory, read, write, lease, stream)

    def flush(self, timeout: Timeout = None) -> None:
        """Peer.flush() for all peers at once. One that was lost too soon is reported once."""
        briefly_or_interruptibly(self._handle.flush, timeout)

    def abort_step(self, step: int, cause: str | BaseException = "the step was aborted") -> None:
        """Fail a step's operations, here and at every peer, until cleanup_step().

        They fail with the cause if it is one of Ferry's exceptions, and otherwise with Aborted.
        """
        error = cause if isinstance(cause, Error) else Aborted()
        message = str(cause) if isinstance(cause, str | Error) else repr(cause)
        self._given_up.post_all(self)
        self._handle.abort_step(step, error.code, message, error.native)

    def cleanup_step(self, step: int | None) -> None:
        """Forget a step, or with None all, on this node. What is pending fails with Aborted."""
        self._given_up.post_all(self)
        self._handle.cleanup_step(step)

    @property
    def closed(self) -> bool:
        """It also counts as closed in a forked child."""
        return self not in _open_nodes

    def close(self) -> None:
        """Deliver the completed sends, cancel what is pending, and disconnect.

        Results stay valid. Any thread may call it.
        """
        with self._closing:
            if self.closed:
                return
            self._is_closing = True
            self._given_up.post_all(self)
            self._handle.shutdown()
            _open_nodes.discard(self)
            self._watcher.close()
            self._relays.close_all()
            for thread in self._threads.copy():
                thread.join()
            self._held, self._unaccepted = set(), []
            if not _open_nodes:
                _snapshot.drop_spares()

    def __enter__(self) -> Node:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else f" on {self.address}" if self.address else ""
        return f"<ferry.Node {self.name!r}{state}>"


def publishing_terms(
    name: str, lease: Timeout, readers: int | None, copy: bool, device: object, lend: bool | None
) -> Terms:
    if not isinstance(name, str):
        kind = type(name).__name__
        raise TypeError(f"the first argument is a name, which is text, and not a {kind}")
    if readers is not None and not 0 < operator.index(readers) < 2**64:
        raise InvalidArgument(f"readers is None or at least 1, and {readers} is not")
    where = None if device is None else device_number(device, _streams.current_gpu)
    return Terms(lease, readers or 0, copy, where, lend)


@atexit.register
def _close_all() -> None:
    """Lets completed sends leave, and stops all writing before the interpreter frees tensors."""
    for node in _open_nodes.copy():
        node.close()


def _running_threads() -> list[threading.Thread]:
    """Those that the end of the process waits for, other than this one."""
    alive = (each for each in threading.enumerate() if each.is_alive() and not each.daemon)
    return [each for each in alive if each is not threading.current_thread()]


def _close_after_threads() -> None:
    while running := _running_threads():
        running[0].join()
    _close_all()


def _end_worker() -> None:
    """A worker's other threads may still use its nodes. Whoever joins them joins this one too."""
    if _running_threads():
        threading.Thread(target=_close_after_threads, name="ferry-exit", daemon=False).start()
    else:
        _close_all()


@functools.cache
def _close_with_worker(pid: int) -> None:
    """A forked worker of multiprocessing ends by os._exit(), and runs only its own finalizers."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _end_worker, exitpriority=-100)


def _disown_all() -> None:
    for node in _open_nodes:
        # Another thread may have held these, and it is not in the child.
        node._lock, node._closing = threading.RLock(), threading.RLock()
        node._ordering, node._publications.lock = threading.RLock(), threading.RLock()
        node._relays.lock = threading.RLock()
        node._is_closing = True
    _open_nodes.clear()


os.register_at_fork(after_in_child=_disown_all)
