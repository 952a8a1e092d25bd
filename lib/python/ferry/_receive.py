# SPDX-License-Identifier: MIT
"""Receives, fetches and borrows, and handing each tensor to its caller exactly once.

A receive holds its tensor on trust until the caller claims it. If the handle goes first, the
library takes the tensor back for the next receive.
"""

from __future__ import annotations

import contextlib
import copy
import traceback
from typing import TYPE_CHECKING, Any, cast

from . import _core, _storage, _streams, _views
from ._arguments import HOST, Deadline, Selection, Timeout, device_name, device_number, wait_ns
from ._array import Array, Framework, View, check_framework, convert
from ._errors import DeadlineExceeded, Error, FailedPrecondition, InvalidArgument, from_status
from ._operation import SLICE_NS, T, called_back
from ._transfer import Transfer, Verb, arguments
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer

_NOT_YET: Any = object()
_DOING: dict[int, str] = {Verb.FETCH: "fetching", Verb.BORROW: "borrowing"}
_SENDING = frozenset((Verb.SEND, Verb.SEND_DEAD))
_IN_LINE = frozenset((Verb.RECV, Verb.RECV_ANY))


class Receive(Transfer[T]):
    """A transfer that gives a tensor."""

    __slots__ = ("_arguments", "_error", "_framework", "_into", "_tensor")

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
        if into is not None and node._cut_short:
            self._supersede(node)
        Transfer.__init__(self, posted, node, peer)
        self._join_line()

    def _join_line(self) -> None:
        verb, target, key, _, step = self._arguments[:5]
        if verb in _IN_LINE:
            self._op.join_line((target, key, step), self)
        if self._into is not None and _views.is_temporary(self._into):
            self._op.cancel_if_dropped()

    def _destination(self) -> object:
        view, blocks = self._arguments[3], self._arguments[9]
        return view and view[1], blocks

    def _supersede(self, node: Node) -> None:
        """One that was given up, and not yet dropped, may have its tensor in this destination."""
        if (earlier := node._cut_short.pop(self._destination(), None)) is not None:
            earlier._give_back()

    def _restore_order(self) -> None:
        """Posts this receive's line again, now that an earlier tensor has come back to it."""
        line = [receive for owner in self._op.line() if (receive := owner())]
        for receive in reversed([each for each in line if each._op.recall()]):
            receive._post_again()

    def _post_again(self) -> None:
        unwanted, self._tensor = self._op.is_unwanted(), _NOT_YET
        try:
            self._op = _core.post(*self._arguments)
        except Error as error:
            self._error = error.with_traceback(None)
            return
        if self._verb is Verb.RECV_ANY:
            self._peer = None
        self._join_line()
        if unwanted:
            self._op.cancel_if_dropped()

    def _wait(self, timeout_ns: int) -> bool:
        while (op := self._op).wait(timeout_ns):
            if not op.is_overtaken():
                return True
            with self._node._ordering:
                if op is self._op and not self._error and op.is_overtaken():
                    self._restore_order()
                if op is self._op:
                    return True
        return False

    def done(self) -> bool:
        if not self._wait(0):
            return False
        # The caller now knows where the tensor is, or that it has no bytes.
        with contextlib.suppress(Error):
            if self._into is not None or not self._op.result()[2]:
                self._value()
                self._claim()
        return True

    def _result(self) -> _core.Result:
        self.done()
        if self._error:
            raise copy.copy(self._error)
        return self._op.result()

    @property
    def note(self) -> bytes:
        """What the sender gave as its note."""
        note = self._result()[3]
        self._claim()
        return note

    def _has_failed(self) -> bool:
        return self._wait(0) and (self._error is not None or self._op.has_failed())

    def _value(self) -> Any:
        if self._tensor is _NOT_YET:
            with self._node._ordering:
                if self._error:
                    raise copy.copy(self._error)
                if self._tensor is _NOT_YET:
                    self._tensor = None if self._op.is_dead() else self._take()
        return self._tensor

    def _take(self) -> Any:
        try:
            if (into := self._into) is None:
                view, borrows = View._make(self._op.take_tensor()), self._verb is Verb.BORROW
                array = (
                    Array(view._replace(readonly=True), private=True) if borrows else Array(view)
                )
                return convert(array, self._framework)
            _storage.check_in_place(into)
            if not _views.is_temporary(into):
                return into.tensor
            axis, indices = self._arguments[9] or (0, None)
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
            self._op.cancel()
        self._wait_was_cut_short()

    def _wait_was_cut_short(self) -> None:
        if self._op.cancel_if_dropped() and self._into is not None:
            self._node._cut_short[self._destination()] = self

    def _give_back(self) -> None:
        if self._op.give_back(None):
            self._tensor = _NOT_YET

    async def _abandon(self) -> None:
        """Giving back stops it too, but lets a transfer finish that cancelling would fail."""
        self._wait_was_cut_short()
        is_private = self._into is None and self._arguments[7] == HOST
        if is_private:
            self._give_back()
        else:
            await called_back(self._node._start(self._give_back).when_done)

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
            self._wait_was_cut_short()
            traceback.clear_frames(error.__traceback__)
            del self
            raise
        self._claim()
        return cast(T, into.tensor)

    def _await_last_copy(self, waiter: _streams.Stream, deadline: Deadline) -> None:
        if self._op.is_overtaken():
            with self._node._ordering:
                self._restore_order()
        while not self._op.order_stream(waiter.handle, min(wait_ns(deadline.left()), SLICE_NS)):
            if self._wait(0):
                self._value()
                return
            if deadline.left() == 0:
                raise DeadlineExceeded(f"{self._title()}: its last copy is not queued yet")

    @property
    def key(self) -> str:
        """For recv_any(), the whole key of the send that it has met."""
        return self._op.key() if self._verb is Verb.RECV_ANY and self._wait(0) else self._key

    @property
    def peer(self) -> Peer:
        """The other end. For recv_any() that is known once it has met a send."""
        if self._peer is None:
            handle = self._op.peer() if self._wait(0) else None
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
