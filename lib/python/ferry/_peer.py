# SPDX-License-Identifier: MIT
"""A connection to another node, and all that can be posted on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from . import _access, _blocks, _bundle, _core, _sharded, _state
from ._arguments import HOST, Part, Timeout, selection
from ._array import Framework
from ._background import briefly_or_interruptibly
from ._destination import Terms
from ._errors import Error, InvalidArgument
from ._members import Bundled
from ._receive import destination, post
from ._state import StateTransfer
from ._transfer import Transfer, Verb, arguments, blocks_of

if TYPE_CHECKING:
    from ._node import Node


class Peer:
    """The other end of a connection, from Node.connect(), Node.accept() or Job.peer().

    No call waits for the peer: each gives an operation. A ferry.Bundle, or a list, a tuple
    or a dict of tensors, goes wherever a tensor goes. The calls share these options.

    step:       keys match only within a step, which can be aborted as a whole
    timeout:    the operation fails with DeadlineExceeded that many seconds after it is posted
    path:       fail rather than take any other path than this one, such as "cuda-ipc"
    stream:     whose work comes first. By default the framework's current one; False for none
    blocks:     only these indices of the dimension `axis` travel, in this order, of each member
    device:     where a receive without `into` allocates. By default "cpu"
    framework:  as what it gives that memory. By default the node's
    """

    def __init__(self, node: Node, handle: _core.Peer) -> None:
        self.node = node
        self._handle = handle
        self._address, name, incarnation, transport, note = handle.describe()
        self.name: str = name
        self.incarnation: int = incarnation
        self.transport: str = transport
        # Why each faster transport was passed over.
        self.transport_note: str = note

    def send(
        self,
        key: str,
        tensor: Any,
        *,
        step: int = 0,
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
        blocks: Any = None,
        axis: int = 0,
        note: bytes | str = b"",
        dead: bool = False,
    ) -> Transfer[None]:
        """Offer a tensor, which must stay unchanged until the operation completes.

        The receiver gets `note`, of up to 256 bytes. Of a `dead` tensor it gets only None.
        """
        source = _bundle.source(tensor, stream)
        if dead and isinstance(source, Bundled):
            raise InvalidArgument("only a lone tensor can be dead")
        return post(
            Verb.SEND_DEAD if dead else Verb.SEND,
            self.node,
            self,
            key,
            source,
            step=step,
            timeout=timeout,
            path=path,
            note=note,
            blocks=blocks_of(source, blocks, axis, stream),
        )

    def recv(
        self,
        key: str,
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
        """Ask for the next tensor that is sent under a key. Waiting gives `into`, or a new array.

        If `into` has another type or shape, nothing is written and the send stays for the next.
        """
        where = destination(self.node, into, stream, device, framework)
        return post(
            Verb.RECV,
            self.node,
            self,
            key,
            *where,
            step=step,
            timeout=timeout,
            path=path,
            blocks=blocks_of(where[0], blocks, axis, stream),
        )

    def fetch(
        self,
        name: str,
        into: Any = None,
        *,
        version: int | None = None,
        at_least: int | None = None,
        wait: bool = False,
        part: Part = None,
        source_blocks: Any = None,
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
        blocks: Any = None,
        axis: int = 0,
        device: object = None,
        framework: Framework | None = None,
    ) -> Transfer[Any]:
        """Copy what the peer has published: that version, or the newest, or a `part` of it.

        The newest may be required to be `at_least` some version. If there is none, the operation
        fails with NotFound, unless it is to `wait` for one.

        `source_blocks` is a slice or a sequence of positions in the list of blocks that is offered,
        or if there is none on `axis`.
        """
        where = destination(self.node, into, stream, device, framework)
        ranks = _bundle.ranks_of(where[0]) if axis < 0 else ()
        which = selection(
            version, at_least, wait, part, _blocks.source_blocks(source_blocks, axis, ranks)
        )
        return post(
            Verb.FETCH,
            self.node,
            self,
            name,
            *where,
            timeout=timeout,
            path=path,
            blocks=blocks_of(where[0], blocks, axis, stream),
            selection=which,
        )

    def borrow(
        self,
        name: str,
        *,
        version: int | None = None,
        at_least: int | None = None,
        wait: bool = False,
        part: Part = None,
        timeout: Timeout = None,
        framework: Framework | None = None,
    ) -> Transfer[Any]:
        """As fetch(), but map what a peer on this machine lends, or else get a copy: see `path`.

        It stays as it is for as long as it is viewed, even if the publisher dies. A write to it
        raises, or changes only a private copy.
        """
        which = selection(version, at_least, wait, part)
        where = destination(self.node, None, None, None, framework)
        return post(Verb.BORROW, self.node, self, name, *where, timeout=timeout, selection=which)

    def read(
        self,
        token: bytes,
        into: Any,
        ranges: Any = None,
        *,
        notify: str | None = None,
        note: bytes | str = b"",
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
    ) -> Transfer[Any]:
        """Copy bytes of what the peer has exposed. Waiting gives `into`.

        ranges:  rows of (remote offset, local offset, bytes). By default all of the local memory
        notify:  once the bytes are in place, the peer is sent an empty tensor under this key
        note:    what goes with that
        """
        return _access.post(
            Verb.READ,
            self,
            token,
            into,
            ranges,
            notify,
            stream,
            note=note,
            timeout=timeout,
            path=path,
        )

    def write(
        self,
        token: bytes,
        source: Any,
        ranges: Any = None,
        *,
        notify: str | None = None,
        note: bytes | str = b"",
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
    ) -> Transfer[None]:
        """Copy bytes into what the peer has exposed, as read(). It succeeds once they are there."""
        return _access.post(
            Verb.WRITE,
            self,
            token,
            source,
            ranges,
            notify,
            stream,
            note=note,
            timeout=timeout,
            path=path,
        )

    def send_state_dict(
        self, key: str, state: Any, *, step: int = 0, timeout: Timeout = None, stream: Any = None
    ) -> StateTransfer[None]:
        """Offer a nested dict of tensors and plain values, a Bundle, or what has a state_dict().

        It completes once a receive has all of it.
        """
        source = _state.source(state, stream)
        posted = arguments(
            Verb.SEND, self._handle, key, source, HOST, step, timeout, flags=_core.OP_CONFIRM
        )
        return StateTransfer(posted, self.node, self)

    def recv_state_dict(
        self,
        key: str,
        into: Any = None,
        *,
        strict: bool = True,
        step: int = 0,
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
        device: object = None,
        framework: Framework | None = None,
    ) -> StateTransfer[Any]:
        """Ask for the next state dict under a key. Waiting gives it.

        `into` is a Bundle, anything with load_state_dict(), or dicts and lists of those, tensors
        and plain values. Unless it is `strict`, entries that only one end has are skipped. Without
        `into` the tensors are new, and of the sender's framework by default. A misfit leaves `into`
        as it was, and the state dict for the next receive.
        """
        terms = self._terms(strict, device, framework)
        options = {"step": step, "timeout": timeout, "path": path}
        return _state.receive(_state.Call(Verb.RECV, self, key, options), into, stream, terms)

    def fetch_state_dict(
        self,
        name: str,
        into: Any = None,
        *,
        strict: bool = True,
        version: int | None = None,
        at_least: int | None = None,
        wait: bool = False,
        relay: bool = False,
        atomic: bool = False,
        timeout: Timeout = None,
        path: str | None = None,
        stream: Any = None,
        device: object = None,
        framework: Framework | None = None,
    ) -> StateTransfer[Any]:
        """Copy one version of a published state dict. See fetch() and recv_state_dict().

        If a job has published it, this peer is any of its ranks. Only what `into` holds travels,
        and that may have DTensors and ferry.Shard.

        relay:   take it from readers that want the same, and pass it on until the next fetch
        atomic:  leave `into` as it was if the fetch fails, at the price of a second copy meanwhile
        """
        which = selection(version, at_least, wait, None)
        terms = self._terms(strict, device, framework)
        options = {"selection": which, "timeout": timeout, "path": path}
        call = _state.Call(Verb.FETCH, self, name, options, relay, atomic)
        receive = _sharded.fetch if _sharded.has_shards(into) else _state.receive
        fetch = receive(call, into, stream, terms)
        if not relay:
            self.node._relays.close(name)
        return fetch

    def _terms(self, strict: bool, device: object, framework: Framework | None) -> Terms:
        own = self.node.framework
        return Terms(strict, device, framework or (None if own == "ferry" else own))

    def flush(self, timeout: Timeout = None) -> None:
        """Wait until the peer's node has every send that has completed, received or not.

        A small send completes before it arrives. Closing and exiting wait for that too.
        """
        briefly_or_interruptibly(self._handle.flush, timeout)

    def _is_needed(self) -> bool:
        return self.connected or self._handle.unreceived() > 0

    def check(self) -> None:
        """Raise the reason if the peer is lost or closed."""
        self._handle.check()

    @property
    def connected(self) -> bool:
        try:
            self.check()
        except Error:
            return False
        return True

    def close(self) -> None:
        """Disconnect, which cancels the pending operations. A job's members stay connected."""
        self.node._forget(self)
        self._handle.close()

    def __enter__(self) -> Peer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return (
            f"<ferry.Peer {self.name!r} over {self.transport}{'' if self.connected else ', gone'}>"
        )
