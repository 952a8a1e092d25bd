# SPDX-License-Identifier: MIT
"""Publishing a job's shards, and fetching into shards."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core, _dtypes, _shards, _storage
from ._arguments import HOST, Timeout
from ._background import interruptibly
from ._destination import Terms as Loading
from ._errors import Error, FailedPrecondition, InvalidArgument, Unknown
from ._manifest import entry
from ._members import Bundled
from ._operation import T
from ._publication import Content, Publication, Terms
from ._receive import Receive
from ._state import Call, StateTransfer
from ._transfer import SELECTION, Verb

if TYPE_CHECKING:
    from ._node import Node


class Agreement:
    """One rank's call. If it fails before the others have heard from it, they are told."""

    def __init__(self, node: Node, name: str, timeout_ns: int) -> None:
        self._node, self._name, self._timeout_ns = node, name, timeout_ns
        self._has_begun = False

    def __enter__(self) -> Agreement:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._has_begun or not isinstance(error, Exception) or self._node.closed:
            return
        is_bad_input = isinstance(error, TypeError | ValueError)
        fallback = InvalidArgument if is_bad_input else Unknown
        code = error.code if isinstance(error, Error) else fallback.code
        text = str(error).encode(errors="replace").decode().replace("\0", " ")
        handle = self._node._handle
        interruptibly(lambda: _core.job_decline(handle, self._name, code, text, self._timeout_ns))

    def _post(self, posted: _core.PostArguments, places: object) -> _core.Op:
        arguments: Any = [Verb.PUBLISH_SHARDS, *posted[1:]]
        arguments[SELECTION] = arguments[SELECTION][0], places, self._timeout_ns
        self._has_begun = True
        try:
            return interruptibly(lambda: _core.post(*arguments), _core.Op.cancel)
        except (TypeError, OverflowError):
            self._has_begun = False
            raise

    def publish(
        self, state: Any, version: int | None, stream: Any, terms: Terms, keep: int | None
    ) -> Publication:
        layout = _shards.layout_of(_shards.entries_of(state))
        if layout.lacks_shape is not None:
            which = entry((layout.lacks_shape,))
            raise InvalidArgument(f"{which}: a Shard that is published needs the whole shape=")
        prepared = layout.bundle._prepared(False, _shards.as_source)
        content = Content(
            Bundled(state, prepared, prepared.stream(stream)),
            stream,
            post=lambda posted: self._post(posted, layout.places),
        )
        return self._node._publications.add(self._node, self._name, version, content, terms, keep)


def cast_type(dtype: object) -> _dtypes.DType | None:
    if dtype is None:
        return None
    if not _dtypes.is_floating(parsed := _dtypes.parse(dtype)):
        raise InvalidArgument(f"weights are cast to a floating-point type, and {dtype} is none")
    return parsed


class _ShardFetch(Receive[T], StateTransfer[T]):
    __slots__ = ("_is_in_place",)

    def __init__(
        self,
        call: Call,
        posted: _core.PostArguments,
        into: Bundled,
        is_in_place: Callable[[], bool],
    ) -> None:
        self._is_in_place = is_in_place
        super().__init__(posted, call.peer.node, call.peer, into, "ferry")

    def order_stream(self, stream: Any = None, timeout: Timeout = None) -> T:
        return self.wait(timeout)

    def _take(self) -> Any:
        self._node._relays.tidy(self._key)
        entries = super()._take()
        if not self._is_in_place():
            self._error = FailedPrecondition(f"{self._title()}: {_storage.MOVED}")
            raise self._error
        return entries


def fetch(call: Call, into: Any, stream: Any, terms: Loading) -> StateTransfer[Any]:
    if terms.device is not None:
        raise InvalidArgument("give either `into` or a device")
    entries: Mapping[Any, Any] = dict(_shards.entries_of(into))
    layout = _shards.layout_of(entries)
    prepared = layout.bundle._prepared(True)
    bundled = Bundled(entries, prepared, prepared.stream(stream))
    flags = 0 if terms.strict else _core.OP_PARTIAL
    with call.arguments(bundled, HOST, layout.places, flags=flags) as posted:
        return _ShardFetch(call, posted, bundled, lambda: _shards.is_in_place(entries, layout))
