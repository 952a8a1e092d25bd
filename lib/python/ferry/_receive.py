# SPDX-License-Identifier: MIT
"""Receives, fetches and borrows, and handing each tensor to its caller exactly once.

A receive holds its tensor on trust until the caller claims it. If the handle goes first, the
library takes the tensor back for the next receive. It reads the tensor from the destination, so a
receive that is about to write there first moves the earlier one out of the way.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import operator
import secrets
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, cast

from . import _blocks, _bundle, _core, _occupancy, _storage, _streams, _tracebacks, _views
from ._arguments import (
    FOREVER,
    HOST,
    Deadline,
    Selection,
    Timeout,
    device_name,
    device_number,
    wait_ns,
)
from ._array import Array, Framework, View, check_framework, convert
from ._arrived import Arrived
from ._bundle import Posted
from ._errors import (
    DataLoss,
    DeadlineExceeded,
    Error,
    FailedPrecondition,
    InvalidArgument,
    ResourceExhausted,
    Unavailable,
    from_status,
)
from ._given_up import ANY_PEER
from ._manifest import Reader, is_manifest
from ._members import Bundled
from ._operation import SLICE_NS, T, called_back
from ._transfer import BLOCKS, DEVICE, FLAGS, GUARD, STEP, TIMEOUT, VIEW, Transfer, Verb, arguments
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer

NOT_YET: Any = object()
_DOING: dict[int, str] = {Verb.FETCH: "fetching", Verb.BORROW: "borrowing"}
_SENDING = frozenset((Verb.SEND, Verb.SEND_DEAD))
_IN_LINE = frozenset((Verb.RECV, Verb.RECV_ANY))
# An event loop can afford to copy this much.
_QUICK_BYTES = 4 << 20
# A step that no program uses, so that no recv_any() takes a tensor on its way into place.
_MOVING_STEP = secrets.randbits(62) | 1 << 62
# And one in which nothing is ever sent.
_EMPTY_STEP = _MOVING_STEP + 1

_SHARED_BLOCKS = "another receive, whose table was on a GPU, has some of the same blocks"

_serials = itertools.count()


class Receive(Transfer[T]):
    """A transfer that gives a tensor or a bundle."""

    __slots__ = (
        "_arguments",
        "_callbacks",
        "_deadline",
        "_error",
        "_framework",
        "_giving_back",
        "_has_shown_parts",
        "_into",
        "_is_aside",
        "_is_awaited",
        "_line",
        "_place",
        "_serial",
        "_tensor",
    )

    def __init__(
        self,
        posted: _core.PostArguments,
        node: Node,
        peer: Peer | None,
        into: Posted | None,
        framework: Framework,
    ) -> None:
        self._arguments = posted
        self._into = into
        self._framework = framework
        self._tensor = NOT_YET
        self._error: Error | None = None
        self._deadline = Deadline(posted[TIMEOUT] / 1e9) if posted[TIMEOUT] else None
        self._line = posted[STEP], posted[2], peer._address if peer else ANY_PEER
        self._serial = next(_serials)
        # None until it is given up.
        self._giving_back: threading.RLock | None = None
        # Whether it receives into memory of its own, since a later one has its destination.
        self._is_aside = False
        self._place: object = None
        # The caller computes on its parts, so it stays reserved until it gives its tensor back.
        self._has_shown_parts = False
        # Whether a wait has it reserved too.
        self._is_awaited = False
        # Those that wait while it is recalled.
        self._callbacks: tuple[Callable[[], None], ...] = ()
        if _tracebacks.errors:
            _tracebacks.release_frames()
        place = into and self._take_destination(into, replaces=posted[STEP] != _MOVING_STEP)
        given_up = node._given_up
        if given_up.returns or given_up.recalled or given_up.backlogs.by_line:
            with node._ordering:
                given_up.restore_order(node)
                if self._joins_backlog(posted, node, peer):
                    self._place = place
                    return
        try:
            Transfer.__init__(self, posted, node, peer)
        except Unavailable:
            # A lost peer's last tensor may be with the receive that this one replaces.
            if self._verb not in _IN_LINE or not given_up.give_back_for(node, self):
                raise
            Transfer.__init__(self, posted, node, peer)
        self._place = place
        if self._verb in _IN_LINE:
            self._op.join_line(given_up.lines, given_up.returns, self._line, self)
        if into and _is_temporary(into):
            self._op.cancel_if_dropped(True)

    def _joins_backlog(self, posted: _core.PostArguments, node: Node, peer: Peer | None) -> bool:
        """If it must. Posting it where it meets nothing still checks its arguments now."""
        given_up = node._given_up
        if posted[0] not in _IN_LINE or not (
            rivals := given_up.rivals_in_backlog(node, self._line)
        ):
            return False
        trial: Any = (*posted[:STEP], _EMPTY_STEP, *posted[STEP + 1 :])
        with contextlib.suppress(Error):
            Transfer.__init__(self, trial, node, peer)
            if self._op.recall():
                self._op.cancel_if_dropped(not self._into or _is_temporary(self._into))
                given_up.backlogs.add(node, [self], rivals)
                return True
            self._op.claim()
        given_up.post_all(node)
        return False

    def _take_destination(self, into: Posted, replaces: bool) -> object:
        """Clears it of other receives' tensors, and gives what marks it as this one's."""
        blocks = self._arguments[BLOCKS]
        place: object
        if isinstance(into, Bundled):
            place, earlier = into.view.pool(blocks[0] if blocks else None).occupy(blocks, self)
        elif _views.is_temporary(into.view):
            place = None
            _, earlier = _occupancy.occupy(_views.original_memory(into), blocks, self)
        else:
            place, earlier = _occupancy.occupy(into.view, blocks, self)
        if earlier:
            _occupancy.clear(earlier, replaces)
        return place

    def _stand_back(self) -> None:
        """As _make_way(), for a receive that may not turn out to write its destination."""
        if self._verb in _IN_LINE or self._op.wait(0):
            self._make_way(False)

    def _spoil(self) -> None:
        """Another receive was let into its blocks, because a GPU had yet to tell which they are."""
        with self._node._ordering:
            if self._place is None:
                return
            self._error = DataLoss(f"{self._title()}: {_SHARED_BLOCKS}")
            self._leave_backlog()
            self._op.cancel()
            self._claim()

    def _read_tables(self) -> bool:
        """Those of its pool, which may spoil it. Returns whether any that could is not ready."""
        place = self._place
        return isinstance(place, _occupancy.Lease) and place.pool.is_in_doubt()

    def _make_way(self, is_replaced: bool) -> None:
        """Its destination is about to be written, for a new receive if it `is_replaced`."""
        if self._place is None or self._node.closed:
            return
        is_in_line = self._verb in _IN_LINE
        if self._giving_back and (is_replaced or not is_in_line):
            self._give_back()
        # That has done nothing if the caller is waiting for it again.
        if is_in_line and _core.is_intact(self._arguments[GUARD]):
            self._step_aside()
        self._place = None

    def _step_aside(self) -> None:
        """It may yet be waited for or given up, so it keeps its turn and its tensor."""
        with self._node._ordering:
            op, self._is_aside = self._op, True
            # wait_all() or a gather() may have reserved it, and can still give it up.
            op.unreserve()
            # One that is dropped before it has filled its destination can never do so.
            if op.is_recalled() or not op.wait(0):
                self._end_if_dropped()
            self._node._given_up.post_again_from(self._node, self)
            # A thread that waits for it may have reserved it meanwhile.
            while op.unreserve():
                self._node._given_up.post_again_from(self._node, self)
            if op is self._op and not op.is_recalled():
                self._is_aside = False
                op.claim()

    def _recall(self) -> None:
        """Its callbacks are kept for its next posting, or they would all ask for that at once."""
        self._callbacks += tuple(self._node._watcher.unwatch(self._op))
        self._op.recall()

    def _when_done(self, callback: Callable[[], None]) -> None:
        if not self._op.is_recalled():
            self._node._watcher.watch(self._op, callback)
            return
        with self._node._ordering:
            self._callbacks += (callback,)
            self._watch_again()

    def _watch_again(self) -> None:
        if self._callbacks and not self._op.is_recalled():
            for callback in self._callbacks:
                self._node._watcher.watch(self._op, callback)
            self._callbacks = ()

    def _leave_backlog(self) -> None:
        """Its operation reads as cancelled already, and has no tensor."""
        if self._op.is_recalled():
            self._node._given_up.backlogs.let_go(self)
            self._place = None
            self._op.claim()
            self._watch_again()

    def _aside_device(self) -> int:
        return self._into.view.device if self._into else HOST

    def _post_again(self) -> None:
        unwanted, self._tensor = self._op.is_unwanted(), NOT_YET
        self._has_shown_parts = False
        posted: list[Any] = list(self._arguments)
        if self._deadline:
            posted[TIMEOUT] = max(wait_ns(self._deadline.left()), 1)
        if self._is_aside:
            posted[DEVICE] = self._aside_device()
            posted[VIEW] = posted[BLOCKS] = posted[GUARD] = None
            posted[FLAGS] = 0
        try:
            self._op = op = _core.post(*posted)
        except Error as error:
            self._error = error.with_traceback(None)
            self._leave_backlog()
            return
        op.cancel_if_dropped(unwanted)
        op.join_line(self._node._given_up.lines, self._node._given_up.returns, self._line, self)
        if self._verb is Verb.RECV_ANY:
            self._peer = None
        self._watch_again()

    def _stays(self, op: _core.Op) -> bool:
        """Puts the lines in order. False if that has replaced the operation."""
        with self._node._ordering:
            self._node._given_up.restore_order(self._node, self)
            return op is self._op

    def _try_reserve(self, op: _core.Op) -> bool:
        if op.reserve(False):
            return True
        with self._node._ordering:
            return self._stays(op) and op.reserve(True)

    def _wait(self, timeout_ns: int) -> bool:
        while (op := self._op).wait(timeout_ns):
            if not op.is_overtaken() or self._stays(op):
                return True
        return False

    def _reserve(self, timeout_ns: int) -> bool:
        while (op := self._op).wait(timeout_ns):
            self._is_awaited = True
            if self._try_reserve(op):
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

    def _has_destination(self) -> bool:
        return self._into is not None

    def done(self) -> bool:
        if not self._wait(0):
            return False
        # The caller now knows where the tensor is, or that it has no bytes.
        with contextlib.suppress(Error):
            op = self._op
            if self._has_destination() or op.has_failed() or not (op.result()[2] or op.is_bundle()):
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
        # Other receives may have to make way, so this takes no lock.
        was_aside = self._is_aside
        self._read_tables()
        if (into := self._into) and (was_aside or self._place is None):
            self._prepare_delivery(into)
        with self._node._ordering:
            if was_aside or not self._is_aside:
                return self._checked_value()
        return self._value()

    def _checked_value(self) -> Any:
        try:
            if self._error:
                raise copy.copy(self._error)
            if self._tensor is NOT_YET:
                self._tensor = None if self._op.is_dead() else self._take()
            else:
                self._op.check()
        except Error:
            # One whose failure is known must not be posted again.
            self._claim()
            raise
        return self._tensor

    def _prepare_delivery(self, into: Posted) -> None:
        """For a tensor that has not come straight into its destination."""
        self._reserve(FOREVER)
        if self._error or self._op.has_failed() or self._op.is_dead():
            return
        if self._is_aside:
            try:
                self._move_into_place(into)
            except Error as error:
                self._refuse(error)
        elif self._tensor is NOT_YET and _is_temporary(into):
            self._take_destination(into, replaces=False)

    def _move_into_place(self, into: Posted) -> None:
        if not _core.is_intact(self._arguments[GUARD]):
            raise FailedPrecondition(_storage.MOVED)
        source: Posted
        if self._op.is_bundle():
            source = Arrived(self._op).as_source()
        else:
            source = _views.operand(Array(View._make(self._op.take_tensor())), False)
        # Another thread that waits has been quicker, and may have freed that memory.
        if not self._is_aside:
            return
        axis, indices = self._blocks()
        blocks = None if indices is None else (axis, bytes(indices))
        copy_locally(self._node, source, into, blocks=blocks)

    def _blocks(self) -> tuple[int, Sequence[int] | None]:
        blocks = self._arguments[BLOCKS]
        return (blocks[0], _blocks.on_host(blocks[1])) if blocks else (0, None)

    def _take(self) -> Any:
        try:
            if (into := self._into) is None:
                return self._allocated()
            if isinstance(into, Bundled):
                if not self._is_aside and self._op.is_diverted():
                    raise InvalidArgument("a state dict was sent, which recv_state_dict() can take")
                into.view.check_landed()
                return into.tensor
            _storage.check_landed(into, self._arguments[GUARD])
            if not _views.is_temporary(into.view):
                return into.tensor
            axis, blocks = self._blocks()
            return _views.deliver(into, blocks, axis)
        except Error as error:
            raise self._refuse(error) from error

    def _allocated(self) -> Any:
        if self._op.is_bundle():
            if not is_manifest((arrived := Arrived(self._op)).metadata):
                return arrived.arrays(self._framework)
            reader = Reader(arrived)
            return reader.build(reader.arrays(dict.fromkeys(reader.slots, self._framework), {}))
        view, borrows = View._make(self._op.take_tensor()), self._verb is Verb.BORROW
        array = Array(view._replace(readonly=True), private=True) if borrows else Array(view)
        return convert(array, self._framework)

    def _refuse(self, error: Error) -> Error:
        """Fails it, and leaves the tensor that it cannot hand over to the next receive."""
        self._op.give_back((error.code, str(error)))
        message = f"{self._title()}: {error}"
        self._error = from_status(error.code, message, error.source, error.native)
        return copy.copy(self._error)

    def _claim(self) -> None:
        if (given_up := self._node._given_up).backlogs.by_line:
            with self._node._ordering:
                given_up.post_more(self._line)
        self._place, self._is_aside = None, False
        self._op.claim()

    def cancel(self) -> None:
        with self._node._ordering:
            was_given_up = self._giving_back
            self._leave_backlog()
            self._op.cancel()
            self._give_up()
        # Whoever cancels after a timeout takes the destination for theirs again.
        if was_given_up and self._into is not None and self._op.wait(0):
            self._give_back()

    def _end_if_dropped(self) -> bool:
        """False if it has been claimed."""
        self._node._given_up.backlogs.let_go(self)
        return self._op.cancel_if_dropped(True)

    def _give_up(self) -> None:
        if self._end_if_dropped() and not self._giving_back:
            self._giving_back = threading.RLock()
            # Dropping it now reads its destination, and runs no code that could check that first.
            if self._read_tables():
                self._stand_back_from_tables()

    def _stand_back_from_tables(self) -> None:
        """One may get ready, and its receive write these blocks, while they are being read."""
        op, lease = self._op, cast(_occupancy.Lease, self._place)
        self._stand_back()
        lease.pool.read_tables()
        if not (lease.is_spoiled and self._is_aside):
            return
        self._error = DataLoss(f"{self._title()}: {_SHARED_BLOCKS}")
        # It has to take what it has returned, so that no other receive gets those bytes.
        if op.has_returned():
            self._node._given_up.restore_order(self._node, self)
        else:
            self._leave_backlog()
            self._op.cancel()
        self._claim()

    def _wait_was_cut_short(self) -> None:
        with self._node._ordering:
            self._is_awaited = False
            if not self._has_shown_parts:
                self._op.unreserve()
            self._give_up()

    def _keeps_from(self, key: str, peer: int) -> bool:
        """Whether it was given up, and may have what that peer sent under that key."""
        if not self._giving_back or self._verb is Verb.RECV:
            return bool(self._giving_back)
        sender = self._op.peer() if self._op.wait(0) else None
        return sender is not None and (sender.describe()[0], self._op.key()) == (peer, key)

    def _give_back(self) -> bool:
        """If another thread is doing so, this too returns only once the destination is free."""
        lock = None if self._node.closed else self._giving_back
        with lock or contextlib.nullcontext():
            if self._has_shown_parts and not self._is_awaited:
                self._op.unreserve()
            while not (returned := (op := self._op).give_back(None)):
                with self._node._ordering:
                    if op is self._op:
                        self._leave_backlog()
                        break
            self._place = None
            return returned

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
        if into is None or into.view.device == HOST or self._is_aside or _is_temporary(into):
            return self.wait(timeout)
        if stream is None:
            tensor = into.view.first_on_gpu() if isinstance(into, Bundled) else into.tensor
            waiter = _views.current_stream(_views.framework_of(tensor), into.view.device)
        else:
            waiter = _streams.named(stream, into.view.device)
        try:
            self._await_last_copy(waiter, Deadline(timeout))
            self._read_tables()
            if self._error:
                raise copy.copy(self._error)
            # A bundle that was diverted has ended without writing its destination.
            if isinstance(into, Bundled) and self._op.wait(0):
                self._value()
        except BaseException as error:
            if self._op.wait(0) and self._op.has_failed():
                self._claim()
            self._wait_was_cut_short()
            _tracebacks.note_error(error)
            del self
            raise
        self._claim()
        return cast(T, into.tensor)

    def _await_last_copy(self, waiter: _streams.Stream, deadline: Deadline) -> None:
        while not self._try_reserve(self._op):
            pass
        if self._error:
            raise copy.copy(self._error)
        while not self._op.order_stream(waiter.handle, _slice_ns(deadline)):
            if self._wait(0):
                self._value()
                return
            if deadline.left() == 0:
                raise DeadlineExceeded(f"{self._title()}: its last copy is not queued yet")

    def wait_parts(self, count: int, timeout: Timeout = None) -> None:
        if not 0 <= (count := operator.index(count)) <= (parts := self._count_parts()):
            raise InvalidArgument(f"{self._title()}: `into` has {parts} parts, and not {count}")
        try:
            if not self._await_parts(count, Deadline(timeout)):
                raise self._timed_out(timeout)
        except BaseException as error:
            self._wait_was_cut_short()
            _tracebacks.note_error(error)
            del self
            raise

    def _count_parts(self) -> int:
        if (into := self._into) is None:
            raise InvalidArgument(f"{self._title()}: without `into` it has no parts to wait for")
        return len(into.view.members) if isinstance(into, Bundled) else 1

    def _has_parts(self) -> bool:
        return isinstance(self._into, Bundled) and not self._is_aside

    def _await_parts(self, count: int, deadline: Deadline) -> bool:
        """It is reserved then, or the parts that the caller reads could become another tensor's."""
        while count:
            op, slice_ns = self._op, _slice_ns(deadline)
            if not self._has_parts():
                has_landed = op.wait(slice_ns)
            else:
                has_landed = op.wait_parts(count, slice_ns) or op.wait(0)
            if has_landed and self._try_reserve(op):
                if op.wait(0):
                    self._value()
                self._has_shown_parts, self._is_awaited = True, False
                break
            if not has_landed and deadline.left() == 0:
                return False
        return True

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


def _is_temporary(into: Posted) -> bool:
    return isinstance(into, Operand) and _views.is_temporary(into.view)


def _slice_ns(deadline: Deadline) -> int:
    """Only the main thread hears Ctrl-C."""
    hears = threading.current_thread() is threading.main_thread()
    return min(wait_ns(deadline.left()), SLICE_NS if hears else FOREVER)


def copy_locally(node: Node, source: Posted, into: Posted | None, **options: Any) -> Transfer[Any]:
    """By a transfer of the node to itself, which can do any device, strides and blocks."""
    if node.closed:
        from ._node import Node

        with Node() as stand_in:
            return copy_locally(stand_in, source, into, **options)
    me, key = node._adopt(node._handle.connect(None, FOREVER, False)), secrets.token_hex(16)
    send = post(Verb.SEND, node, me, key, source, step=_MOVING_STEP)
    try:
        receive = post(Verb.RECV, node, me, key, into, step=_MOVING_STEP, **options)
        receive.wait()
        return receive
    finally:
        send.cancel()
        send._wait(FOREVER)


def destination(
    node: Node, into: Any, stream: Any, device: object, framework: Framework | None
) -> tuple[Posted | None, int, Framework]:
    """What a receive writes; or else where it allocates, and as what it gives that."""
    where = device_number(device, _streams.current_gpu)
    if into is None:
        check_framework(framework or node.framework, where)
        return None, where, framework or node.framework
    operand: Posted
    if isinstance(into, _bundle.CONTAINERS):
        operand = _bundle.bundled(into, stream, written=True)
    else:
        operand = _views.destination(into, stream)
    if device is not None and where != operand.view.device:
        actual = device_name(operand.view.device)
        raise InvalidArgument(f"the device is {device_name(where)}, and `into` is on {actual}")
    return operand, HOST, "ferry"


def post(
    verb: Verb,
    node: Node,
    peer: Peer | None,
    key: str,
    operand: Posted | None,
    device: int = HOST,
    framework: Framework = "ferry",
    *,
    step: int = 0,
    timeout: Timeout = None,
    path: str | None = None,
    note: bytes | str = b"",
    blocks: _blocks.Blocks | None = None,
    selection: Selection | None = None,
) -> Transfer[Any]:
    target = peer._handle if peer else node._handle
    posted = arguments(
        verb, target, key, operand, device, step, timeout, path, note, blocks, selection
    )
    if verb in _SENDING:
        return Transfer(posted, node, peer)
    return Receive(posted, node, peer, operand, framework)
