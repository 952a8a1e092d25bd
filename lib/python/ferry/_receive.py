# SPDX-License-Identifier: MIT
"""Receives, fetches and borrows, and handing each tensor to its caller exactly once.

A receive holds its tensor on trust until the caller claims it. If the handle goes first, the
library takes the tensor back for the next receive.
"""

from __future__ import annotations

import contextlib
import copy
from typing import TYPE_CHECKING, Any, cast

from . import _core, _given_up, _storage, _streams, _views
from ._arguments import HOST, Deadline, Selection, Timeout, device_name, device_number, wait_ns
from ._array import Array, Framework, View, check_framework, convert
from ._errors import (
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    from_status,
)
from ._operation import SLICE_NS, T, called_back
from ._transfer import BLOCKS, DEVICE, GUARD, TIMEOUT, Transfer, Verb, arguments
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer

_NOT_YET: Any = object()
_DOING: dict[int, str] = {Verb.FETCH: "fetching", Verb.BORROW: "borrowing"}
_SENDING = frozenset((Verb.SEND, Verb.SEND_DEAD))
_IN_LINE = frozenset((Verb.RECV, Verb.RECV_ANY))
# An event loop can afford to copy this much.
_QUICK_BYTES = 4 << 20


class Receive(Transfer[T]):
    """A transfer that gives a tensor."""

    __slots__ = ("_arguments", "_deadline", "_error", "_framework", "_into", "_tensor")

    def __init__(
        self,
        posted: _core.PostArguments,
        node: Node,
        peer: Peer | None,
        into: Operand | None,
        framework: Framework,
    ) -> None:
        self._arguments = posted
        self._into = into
        self._framework = framework
        self._tensor = _NOT_YET
        self._error: Error | None = None
        self._deadline = Deadline(posted[TIMEOUT] / 1e9) if posted[TIMEOUT] else None
        if _given_up.errors:
            _given_up.release_frames()
        if into is not None and node._given_up.has_destinations:
            with node._ordering:
                earlier = node._given_up.take_overlapping(self)
            while earlier:
                earlier.pop()._give_back()
        try:
            Transfer.__init__(self, posted, node, peer)
        except Unavailable:
            # A lost peer's last tensor may be with the receive that this one replaces.
            if not node._given_up.give_back_line(self):
                raise
            Transfer.__init__(self, posted, node, peer)
        self._join_line()

    def _line(self) -> object:
        verb, target, key, _, step = self._arguments[:5]
        return verb, target, key, step

    def _join_line(self) -> None:
        if self._verb in _IN_LINE:
            self._op.join_line(self._line(), self)
        if self._into is not None and _views.is_temporary(self._into):
            self._op.cancel_if_dropped()

    def _destination(self) -> object:
        """None unless it writes the caller's memory."""
        if self._into is None or 0 in self._into.view.shape:
            return None
        return self._into.view.data, self._arguments[BLOCKS]

    def _extent(self) -> range:
        """Empty unless it writes all of one range of the caller's."""
        if self._into is None or self._arguments[BLOCKS] or not self._into.view.is_dense:
            return range(0)
        return range(self._into.view.data, self._into.view.data + self._into.view.nbytes)

    def _first_byte(self) -> range:
        """What a destination with strides is sure to write. Empty for a list of blocks."""
        if self._into is None or self._arguments[BLOCKS] or 0 in self._into.view.shape:
            return range(0)
        return range(self._into.view.data, self._into.view.data + 1)

    def _restore_order(self) -> None:
        """Posts this receive's line again, now that an earlier tensor has come back to it."""
        line = [receive for owner in self._op.line() if (receive := owner())]
        for receive in reversed([each for each in line if each._op.recall()]):
            receive._post_again()

    def _post_again(self) -> None:
        unwanted, self._tensor = self._op.is_unwanted(), _NOT_YET
        posted: list[Any] = list(self._arguments)
        if self._deadline:
            posted[TIMEOUT] = max(wait_ns(self._deadline.left()), 1)
        try:
            self._op = _core.post(*posted)
        except Error as error:
            self._error = error.with_traceback(None)
            return
        if self._verb is Verb.RECV_ANY:
            self._peer = None
        self._join_line()
        if unwanted:
            self._op.cancel_if_dropped()

    def _stays(self, op: _core.Op) -> bool:
        """Puts the line of an overtaken operation in order. False if that has replaced it."""
        with self._node._ordering:
            if op is self._op and not self._error and op.is_overtaken():
                self._restore_order()
                # Ctrl-C has come between an earlier recall and its posting.
                if op is self._op and not self._error and op.is_recalled():
                    self._post_again()
            return op is self._op

    def _wait(self, timeout_ns: int) -> bool:
        while (op := self._op).wait(timeout_ns):
            if not op.is_overtaken() or self._stays(op):
                return True
        return False

    def _reserve(self, timeout_ns: int) -> bool:
        while (op := self._op).wait(timeout_ns):
            if op.reserve() or (self._stays(op) and self._error):
                return True
        return False

    def _accept(self) -> bool:
        """The caller learns enough of its tensor to act on it, so that is not received again."""
        if not self._reserve(0):
            return False
        with contextlib.suppress(Error):
            self._value()
            self._claim()
        return True

    def done(self) -> bool:
        if not self._wait(0):
            return False
        # The caller now knows where the tensor is, or that it has no bytes.
        with contextlib.suppress(Error):
            if self._into is not None or self._op.has_failed() or not self._op.result()[2]:
                return self._accept()
        return True

    def _result(self) -> _core.Result:
        self.done()
        if self._error:
            raise copy.copy(self._error)
        return self._op.result()

    @property
    def note(self) -> bytes:
        """What the sender gave as its note."""
        self._accept()
        return self._result()[3]

    def _has_failed(self) -> bool:
        try:
            if self._reserve(0):
                self._value()
        except Error:
            return True
        return False

    def _value(self) -> Any:
        with self._node._ordering:
            try:
                if self._error:
                    raise copy.copy(self._error)
                if self._tensor is _NOT_YET:
                    self._tensor = None if self._op.is_dead() else self._take()
                else:
                    self._op.check()
            except Error:
                # One whose failure is known must not be posted again.
                self._claim()
                raise
            return self._tensor

    def _take(self) -> Any:
        try:
            if (into := self._into) is None:
                view, borrows = View._make(self._op.take_tensor()), self._verb is Verb.BORROW
                array = (
                    Array(view._replace(readonly=True), private=True) if borrows else Array(view)
                )
                return convert(array, self._framework)
            _storage.check_landed(into, self._arguments[GUARD])
            if not _views.is_temporary(into):
                return into.tensor
            axis, indices = self._arguments[BLOCKS] or (0, None)
            blocks = None if indices is None else memoryview(indices).cast("q")
            return _views.deliver(into, blocks, axis)
        except Error as error:
            self._op.give_back((error.code, str(error)))
            message = f"{self._title()}: {error}"
            self._error = from_status(error.code, message, error.source, error.native)
            raise copy.copy(self._error) from error

    def _claim(self) -> None:
        self._op.claim()

    def cancel(self) -> None:
        with self._node._ordering:
            was_given_up = self in self._node._given_up
            self._op.cancel()
            self._give_up()
        # Whoever cancels after a timeout takes the destination for theirs again.
        if was_given_up and self._into is not None and self._op.wait(0):
            self._give_back()

    def _give_up(self) -> None:
        if self._op.cancel_if_dropped():
            self._node._given_up.add(self)

    def _wait_was_cut_short(self) -> None:
        with self._node._ordering:
            self._op.unreserve()
            self._give_up()

    def _give_back(self) -> bool:
        while not (op := self._op).give_back(None):
            with self._node._ordering:
                if op is self._op:
                    return False
        return True

    def _gives_back_quickly(self) -> bool:
        if self._into is None:
            return self._arguments[DEVICE] == HOST
        return self._into.view.nbytes <= _QUICK_BYTES and self._op.wait(0)

    async def _abandon(self) -> None:
        """Giving back stops it too, but lets a transfer finish that cancelling would fail."""
        self._wait_was_cut_short()
        if not self._gives_back_quickly():
            with contextlib.suppress(ResourceExhausted):
                await called_back(self._node._start(self._give_back).when_done)
                return
        self._give_back()

    def order_stream(self, stream: Any = None, timeout: Timeout = None) -> T:
        into = self._into
        if into is None or into.view.device == HOST or _views.is_temporary(into):
            return self.wait(timeout)
        if stream is None:
            waiter = _views.current_stream(_views.framework_of(into.tensor), into.view.device)
        else:
            waiter = _streams.named(stream, into.view.device)
        try:
            self._await_last_copy(waiter, Deadline(timeout))
        except BaseException as error:
            if self._op.wait(0) and self._op.has_failed():
                self._claim()
            self._wait_was_cut_short()
            _given_up.note_error(error)
            del self
            raise
        self._claim()
        return cast(T, into.tensor)

    def _await_last_copy(self, waiter: _streams.Stream, deadline: Deadline) -> None:
        while not (op := self._op).reserve():
            if self._stays(op) and self._error:
                raise copy.copy(self._error)
        while not self._op.order_stream(waiter.handle, min(wait_ns(deadline.left()), SLICE_NS)):
            if self._wait(0):
                self._value()
                return
            if deadline.left() == 0:
                raise DeadlineExceeded(f"{self._title()}: its last copy is not queued yet")

    @property
    def key(self) -> str:
        """For recv_any(), the whole key of the send that it has met."""
        return self._op.key() if self._verb is Verb.RECV_ANY and self._accept() else self._key

    @property
    def peer(self) -> Peer:
        """The other end. For recv_any() that is known once it has met a send."""
        if self._peer is None:
            handle = self._op.peer() if self._accept() else None
            if handle is None:
                raise FailedPrecondition(f"{self._title()}: it has met no send")
            self._peer = self._node._adopt(handle)
        return self._peer

    def _title(self) -> str:
        doing = _DOING.get(self._verb, "receiving")
        return f'{doing} "{self._key[:200]}" from {self._peer.name if self._peer else "any peer"}'


def destination(
    node: Node, into: Any, stream: Any, device: object, framework: Framework | None
) -> tuple[Operand | None, int, Framework]:
    """What a receive writes; or else where it allocates, and as what it gives that."""
    where = device_number(device, _streams.current_gpu)
    if into is None:
        check_framework(framework or node.framework, where)
        return None, where, framework or node.framework
    operand = into if isinstance(into, Operand) else _views.destination(into, stream)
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
    target = peer._handle if peer else node._handle
    posted = arguments(
        verb, target, key, operand, device, step, timeout, path, note, blocks, axis, selection
    )
    if verb in _SENDING:
        return Transfer(posted, node, peer)
    return Receive(posted, node, peer, operand, framework)
