# SPDX-License-Identifier: MIT
"""The operation of a tensor or a bundle, and what the library takes to post it."""

from __future__ import annotations

from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Final, cast

from . import _core, _registration, _storage, _streams
from ._arguments import PATHS, Ranges, Selection, Timeout, option_ns
from ._blocks import Blocks, Table, block_list
from ._bundle import Posted, ranks_of
from ._errors import InvalidArgument
from ._members import Bundled
from ._operation import Operation, T

if TYPE_CHECKING:
    from ._node import Node
    from ._peer import Peer
    from ._watcher import Watcher


class Verb(IntEnum):
    SEND = 0
    SEND_DEAD = 1
    WRITE = 2
    RECV = 3
    FETCH = 4
    BORROW = 5
    READ = 6
    RECV_ANY = 7
    PUBLISH = 8
    EXPOSE = 9
    PUBLISH_SHARDS = 10


# Places in what arguments() gives.
VIEW: Final = 3
STEP: Final = 4
TIMEOUT: Final = 5
DEVICE: Final = 7
BLOCKS: Final = 9
SELECTION: Final = 11
FLAGS: Final = 12
GUARD: Final = 13


class Transfer(Operation[T]):
    """The sending, receiving, fetching or borrowing of a tensor or a bundle.

    The properties tell how it went. They raise its failure, or FailedPrecondition until then.
    """

    __slots__ = ("_key", "_node", "_op", "_peer", "_verb")

    def __init__(self, posted: _core.PostArguments, node: Node, peer: Peer | None) -> None:
        self._verb: int = posted[0]
        self._key = posted[2]
        self._node = node
        self._peer = peer
        self._op = _core.post(*posted)

    def _result(self) -> _core.Result:
        return self._op.result()

    @property
    def path(self) -> str:
        """How the bytes travelled, such as "cuda-ipc"."""
        return self._result()[0]

    @property
    def paths(self) -> dict[str, int]:
        """How many members of a bundle or a state dict that was received took each path."""
        self._result()
        counts = ((name, self._op.members_by_path(path)) for name, path in PATHS.numbers.items())
        return {str(name): count for name, count in counts if count}

    @property
    def copies(self) -> int:
        """How often they were copied, besides the one move from source to destination."""
        return self._result()[1]

    @property
    def nbytes(self) -> int:
        return self._result()[2]

    @property
    def note(self) -> bytes:
        """What the sender gave as its note."""
        return self._result()[3]

    @property
    def version(self) -> int:
        """What a fetch or a borrow got; otherwise 0."""
        return self._result()[4]

    @property
    def key(self) -> str:
        """For recv_any(), the whole key of the send that it has met."""
        return self._key

    @property
    def peer(self) -> Peer:
        """The other end. For recv_any() that is known once it has met a send."""
        return cast("Peer", self._peer)

    def cancel(self) -> None:
        self._op.cancel()

    def order_stream(self, stream: Any = None, timeout: Timeout = None) -> T:
        """Make a stream, by default the current one, wait for a receive, and give its tensor.

        The host waits only until the last GPU copy is queued. The receive can still fail, so what
        the stream computes counts only once wait() has succeeded.
        """
        return self.wait(timeout)

    def wait_parts(self, count: int, timeout: Timeout = None) -> None:
        """Wait until the first `count` members of a receive's `into` are in place.

        The receive can still fail, so what is computed from them counts only once wait() has
        succeeded. DeadlineExceeded from this timeout, and KeyboardInterrupt, leave it pending.
        """
        raise InvalidArgument(f"{self._title()}: only a receive or a fetch has parts to wait for")

    def _wait(self, timeout_ns: int) -> bool:
        return self._op.wait(timeout_ns)

    _reserve = _wait

    def _has_failed(self) -> bool:
        return self._op.wait(0) and self._op.has_failed()

    def _value(self) -> Any:
        return self._op.check()

    def _when_done(self, callback: Callable[[], None]) -> None:
        self._node._watcher.watch(self._op, callback)

    def _watcher(self) -> Watcher:
        return self._node._watcher

    def _why_pending(self) -> str:
        misfit = self._op.misfit()
        return f"; earlier, {misfit}" if misfit else ""

    def _title(self) -> str:
        return f'sending "{self._key[:200]}" to {self.peer.name}'


def blocks_of(operand: Posted | None, blocks: Any, axis: int, stream: Any) -> Blocks | None:
    if blocks is None:
        return None
    return block_list(blocks, axis, ranks_of(operand) if axis < 0 else (), stream)


def arguments(
    verb: Verb,
    target: _core.Node | _core.Peer,
    key: str,
    operand: Posted | None,
    device: int,
    step: int = 0,
    timeout: Timeout = None,
    path: str | None = None,
    note: bytes | str = b"",
    blocks: Blocks | None = None,
    selection: Selection | Ranges | bytearray | None = None,
    flags: int = 0,
    readers: int = 0,
    stream: _streams.Stream | None = None,
) -> _core.PostArguments:
    """`stream` is for an operation without an operand."""
    if not isinstance(key, str):
        raise TypeError(
            f"the first argument is a key, which is text, and not a {type(key).__name__}"
        )
    view: Any = None
    guard: object = None
    if isinstance(operand, Bundled):
        view, stream, guard = operand.view.handle, operand.stream, operand.view.handle
    elif operand:
        view, stream, guard = operand.view, operand.stream, _storage.guard(operand)
        if _registration.registered:
            _registration.end_if_stale(view.data)
    if blocks and isinstance(table := blocks[1], Table):
        stream = _streams.behind([stream, table.stream], table.view.device)
    return (
        verb,
        target,
        key,
        view,
        step,
        option_ns(timeout),
        PATHS.number(path),
        device,
        note.encode() if isinstance(note, str) else note,
        blocks,
        stream and stream.handle,
        selection,
        flags,
        guard,
        readers,
    )
