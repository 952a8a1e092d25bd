# SPDX-License-Identifier: MIT
"""One tensor's operation, and posting it."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, cast

from . import _core, _streams, _views
from ._arguments import (
    HOST,
    PATHS,
    Deadline,
    Selection,
    Timeout,
    block_list,
    device_name,
    device_number,
    option_ns,
    wait_ns,
)
from ._array import Array, Framework, View, check_framework, convert
from ._errors import DeadlineExceeded, FailedPrecondition, InvalidArgument
from ._operation import Operation, T
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer

# The longest that Ctrl-C goes unheard.
SLICE_NS = 50_000_000


class Verb(IntEnum):
    SEND = 0
    SEND_DEAD = 1
    RECV = 2
    FETCH = 3
    BORROW = 4
    RECV_ANY = 5
    PUBLISH = 6
    PUBLISH_UNLENT = 7


_RECEIVING = frozenset((Verb.RECV, Verb.FETCH, Verb.BORROW, Verb.RECV_ANY))


class Transfer(Operation[T]):
    """The sending, receiving, fetching or borrowing of one tensor.

    The properties tell how it went. They raise its failure, or FailedPrecondition until then.
    """

    __slots__ = ("_framework", "_into", "_key", "_node", "_op", "_peer", "_taken", "_verb")

    def __init__(
        self,
        op: _core.Op,
        verb: Verb,
        key: str,
        node: Node,
        peer: Peer | None,
        into: Operand | None,
        framework: Framework,
    ) -> None:
        self._op = op
        self._verb = verb
        self._key = key
        self._node = node
        self._peer = peer
        self._into = into
        self._framework = framework
        self._taken: list[Any] = []

    @property
    def path(self) -> str:
        """How the bytes travelled, such as "cuda-ipc"."""
        return self._op.result()[0]

    @property
    def copies(self) -> int:
        """How often they were copied, besides the one move from source to destination."""
        return self._op.result()[1]

    @property
    def nbytes(self) -> int:
        return self._op.result()[2]

    @property
    def note(self) -> bytes:
        """What the sender gave as its note."""
        return self._op.result()[3]

    @property
    def version(self) -> int:
        """What a fetch or a borrow got; otherwise 0."""
        return self._op.result()[4]

    @property
    def key(self) -> str:
        """For recv_any(), the whole key of the send that it has met."""
        return self._op.key() if self._verb is Verb.RECV_ANY and self.done() else self._key

    @property
    def peer(self) -> Peer:
        """The other end. For recv_any() that is known once it has met a send."""
        if self._peer is None:
            handle = self._op.peer() if self.done() else None
            if handle is None:
                raise FailedPrecondition(f"{self._title()}: it has met no send")
            self._peer = self._node._adopt(handle)
        return self._peer

    def cancel(self) -> None:
        self._op.cancel()

    def order_stream(self, stream: Any = None, timeout: Timeout = None) -> T:
        """Make a stream, by default the current one, wait for a receive, and give its tensor.

        The host waits only until the last GPU copy is queued. The receive can still fail, so what
        the stream computes counts only once wait() has succeeded.
        """
        into = self._into
        if into is None or into.view.device == HOST:
            return self.wait(timeout)
        if stream is None:
            waiter = _views.current_stream(_views.framework_of(into.tensor), into.view.device)
        else:
            waiter = _streams.named(stream, into.view.device)
        deadline = Deadline(timeout)
        while not self._op.order_stream(waiter.handle, min(wait_ns(deadline.left()), SLICE_NS)):
            if self.done():
                return self.wait()
            if deadline.left() == 0:
                raise DeadlineExceeded(f"{self._title()}: its last copy is not queued yet")
        return cast(T, into.tensor)

    def _wait(self, timeout_ns: int) -> bool:
        return self._op.wait(timeout_ns)

    def _value(self) -> Any:
        if self._verb not in _RECEIVING:
            return self._op.check()
        *_, dead = self._op.result()
        if dead:
            return None
        if self._into is not None:
            return self._into.tensor
        with self._node._lock:
            if not self._taken:
                view = View._make(self._op.take_tensor())
                self._taken.append(Array(view._replace(readonly=self._verb is Verb.BORROW)))
        if len(self._taken) == 1:
            self._taken.append(convert(self._taken[0], self._framework))
        return self._taken[1]

    def _when_done(self, callback: Callable[[], None]) -> None:
        self._node._watcher.watch(self._op, callback)

    def _wait_was_cut_short(self) -> None:
        if self._verb in _RECEIVING:
            self._op.cancel_if_dropped()

    def _title(self) -> str:
        doing = {Verb.FETCH: "fetching", Verb.BORROW: "borrowing"}.get(self._verb, "receiving")
        other = self._peer.name if self._peer else "any peer"
        if self._verb in _RECEIVING:
            return f'{doing} "{self._key[:200]}" from {other}'
        return f'sending "{self._key[:200]}" to {other}'


def destination(
    node: Node, into: Any, stream: Any, device: object, framework: Framework | None
) -> tuple[Operand | None, int, Framework]:
    """What a receive writes; or else where it allocates, and as what it gives that."""
    where = device_number(device, _streams.current_gpu)
    if into is None:
        check_framework(framework or node.framework, where)
        return None, where, framework or node.framework
    operand = into if isinstance(into, Operand) else _views.operand(into, stream, written=True)
    if device is not None and where != operand.view.device:
        actual = device_name(operand.view.device)
        raise InvalidArgument(f"the device is {device_name(where)}, and `into` is on {actual}")
    return operand, HOST, "ferry"


def post(
    verb: Verb,
    node: Node,
    peer: Peer | None,
    key: str,
    operand: Operand | None,
    device: int = HOST,
    framework: Framework = "ferry",
    *,
    step: int = 0,
    timeout: Timeout = None,
    path: str | None = None,
    note: bytes | str = b"",
    blocks: Any = None,
    axis: int = 0,
    selection: Selection | None = None,
) -> Transfer[Any]:
    if not isinstance(key, str):
        raise TypeError(
            f"the first argument is a key, which is text, and not a {type(key).__name__}"
        )
    if axis < 0 and operand:
        axis += len(operand.view.shape)
    op = _core.post(
        verb,
        peer._handle if peer else node._handle,
        key,
        operand.view if operand else None,
        step,
        option_ns(timeout),
        PATHS.number(path),
        device,
        note.encode() if isinstance(note, str) else note,
        block_list(blocks, axis),
        operand.stream.handle if operand and operand.stream else None,
        selection,
    )
    return Transfer(op, verb, key, node, peer, operand if verb in _RECEIVING else None, framework)
