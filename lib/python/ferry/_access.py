# SPDX-License-Identifier: MIT
"""One-sided access: exposed memory, and the reads and writes of peers that have its token."""

from __future__ import annotations

import array
import itertools
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _blocks, _core, _occupancy, _views
from ._arguments import FOREVER, HOST, Ranges, Timeout, option_ns
from ._array import Array, View
from ._bundle import CONTAINERS, Posted, bundled
from ._errors import Cancelled, InvalidArgument
from ._members import Bundled
from ._receive import Receive
from ._temporaries import NotInPlace
from ._transfer import SELECTION, Transfer, Verb, arguments

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer

_RANGE_BYTES = 24


def _memory(tensor: Any, stream: Any, written: bool) -> Posted:
    """Offsets count the caller's own bytes, so no temporary copy can stand for them."""
    if isinstance(tensor, CONTAINERS):
        return bundled(tensor, stream, written, may_copy=False)
    try:
        operand = _views.operand(tensor, stream, written=written)
        if not _views.is_temporary(operand.view):
            return operand
    except NotInPlace:
        pass
    raise InvalidArgument("one-sided access takes memory that is row-major without gaps")


def _views_of(memory: Posted) -> list[View]:
    members = memory.view.members if isinstance(memory, Bundled) else [memory]
    return [each.view for each in members]


def _whole(local: Posted) -> list[tuple[int, int, int]]:
    """A range for each member, at the same offset at both ends."""
    sizes = [view.nbytes for view in _views_of(local)]
    starts = itertools.accumulate(sizes, initial=0)
    return [(start, start, size) for start, size in zip(starts, sizes, strict=False)]


def _pack(ranges: Any) -> bytes:
    numbers: Any
    if _views.is_tensor(ranges):
        if len(ranges.shape) != 2 or ranges.shape[1] != 3:
            raise InvalidArgument(f"ranges have the shape [n, 3], and not {list(ranges.shape)}")
        if isinstance(ranges, Array):
            numbers = Array(ranges._view._replace(shape=(3 * ranges.shape[0],), strides=None))
        else:
            numbers = ranges.reshape(-1)
    else:
        given = ranges if isinstance(ranges, Iterable) else [ranges]
        rows = list(itertools.islice(given, _core.MAX_RANGES + 1))
        if not all(hasattr(row, "__len__") and len(row) == 3 for row in rows):
            raise InvalidArgument("each range is (remote offset, local offset, bytes)")
        numbers = list(itertools.chain.from_iterable(rows))
    try:
        packed = bytes(_blocks.on_host(_blocks.read_indices(numbers, None)))
    except InvalidArgument as error:
        raise InvalidArgument(f"ranges are integers, like blocks: {error}") from None
    # The library would take a negative number for a huge one.
    if not packed[7::8].isascii():
        raise InvalidArgument(f"a range has the negative number {min(array.array('q', packed))}")
    return packed


def _ranges(token: bytes, ranges: Any, local: Posted, notify: str | None) -> Ranges:
    try:
        token = bytes(memoryview(token))
    except TypeError:
        kind = type(token).__name__
        raise TypeError(f"a token is the bytes of Exposure.token, and no {kind}") from None
    if len(token) != _core.TOKEN_BYTES:
        raise InvalidArgument(f"a token has {_core.TOKEN_BYTES} bytes, and not {len(token)}")
    return token, _pack(_whole(local) if ranges is None else ranges), notify


class Exposure(Transfer[None]):
    """Memory that peers with `token` may read or write.

    It ends by revoke(), the end of a `with` block, its lease, the closing of its node, or when this
    handle is dropped. As an operation it completes once no peer can touch the memory any more.
    Waiting then raises DeadlineExceeded if its lease ran out, and Cancelled if its node was closed.
    """

    __slots__ = ("_is_revoked", "token")

    def __init__(
        self, node: Node, memory: Any, read: bool, write: bool, lease: Timeout, stream: Any
    ) -> None:
        if not (read or write):
            raise InvalidArgument("an exposure allows reading, writing or both")
        flags = (_core.OP_READABLE if read else 0) | (_core.OP_WRITABLE if write else 0)
        operand, token = _memory(memory, stream, write), bytearray(_core.TOKEN_BYTES)
        posted = arguments(
            Verb.EXPOSE, node._handle, "", operand, HOST, 0, lease, selection=token, flags=flags
        )
        for view in _views_of(operand) if write else ():
            _occupancy.clear(_occupancy.occupants(view), replaces=False)
        super().__init__(posted, node, None)
        self.token = bytes(token)
        self._is_revoked = False

    def renew(self, lease: Timeout) -> None:
        """Give it a new lease from now, or none. Raises FailedPrecondition if it has ended."""
        self._op.renew(option_ns(lease))

    def revoke(self) -> None:
        """End it. Once this has returned, nothing lands, and no read gets what is there later."""
        self.cancel()
        self._op.wait(FOREVER)

    def cancel(self) -> None:
        """As revoke(), but it never waits."""
        self._is_revoked |= not self._op.wait(0)
        self._op.cancel()

    def _has_failed(self) -> bool:
        return not self._is_revoked and super()._has_failed()

    def _value(self) -> None:
        try:
            self._op.check()
        except Cancelled:
            if not self._is_revoked:
                raise

    def _title(self) -> str:
        return "exposing memory"

    def __enter__(self) -> Exposure:
        return self

    def __exit__(self, *exception: object) -> None:
        self.revoke()


class Read(Receive[Any]):
    __slots__ = ()

    def _take_destination(self, into: Posted, replaces: bool) -> object:
        """It writes only ranges, so other reads may share the memory, and it holds no place."""
        super()._take_destination(into, replaces=False)
        return self._line

    def _count_parts(self) -> int:
        return len(self._arguments[SELECTION][1]) // _RANGE_BYTES

    def _has_parts(self) -> bool:
        return True

    def _title(self) -> str:
        return f"reading from {self.peer.name}"


class Write(Transfer[None]):
    __slots__ = ()

    def _title(self) -> str:
        return f"writing to {self.peer.name}"


def post(
    verb: Verb,
    peer: Peer,
    token: bytes,
    tensor: Any,
    ranges: Any,
    notify: str | None,
    stream: Any,
    **options: Any,
) -> Transfer[Any]:
    local = _memory(tensor, stream, written=verb is Verb.READ)
    which = _ranges(token, ranges, local, notify)
    posted = arguments(verb, peer._handle, "", local, HOST, selection=which, **options)
    if verb is Verb.READ:
        return Read(posted, peer.node, peer, local, "ferry")
    return Write(posted, peer.node, peer)
