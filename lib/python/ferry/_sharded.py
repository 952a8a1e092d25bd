# SPDX-License-Identifier: MIT
"""Publishing a job's shards, and fetching into shards."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from . import _core, _dtensor, _dtypes, _views
from ._arguments import HOST
from ._background import Attempt, can_be_interrupted
from ._bundle import Bundle
from ._destination import Terms as Loading
from ._errors import Error, FailedPrecondition, InvalidArgument, Unknown
from ._layout import Layout, Leaf, is_module, is_parameter, layout_of, leaves_of
from ._manifest import entry, has_method
from ._members import Bundled, Prepared
from ._operation import T
from ._publication import Content, Publication, Terms
from ._shard import Shard
from ._state import Call, StateArrival, StateTransfer
from ._storage import MOVED
from ._transfer import SELECTION, Verb

if TYPE_CHECKING:
    from ._node import Node


def _entries_of(state: Any) -> Mapping[Any, Any]:
    if isinstance(state, Bundle):
        state = state._tensors
    elif is_module(state) and type(state).state_dict is sys.modules["torch.nn"].Module.state_dict:
        # Detaching a DTensor takes longer than all else that is done with it here.
        state = state.state_dict(keep_vars=True)
    elif has_method(state, "state_dict"):
        state = state.state_dict()
    if not isinstance(state, Mapping):
        raise TypeError(f"shards are in a module or a dict, and not in a {type(state).__name__}")
    return state


def _module_has_shards(module: Any) -> bool:
    # After a forward pass, FSDP leaves whole copies in place of its DTensors.
    tensors = itertools.chain(module.parameters(), module.buffers())
    return _dtensor.has_fsdp(module) or any(map(_dtensor.is_dtensor, tensors))


def has_shards(state: Any) -> bool:
    """Whether it has a DTensor or a Shard as an entry of its own."""
    if not isinstance(state, Mapping):
        return bool(_dtensor.classes()) and is_module(state) and _module_has_shards(state)
    kinds = set(map(type, state.values()))
    if list in kinds or tuple in kinds:
        kinds |= {type(each[0]) for each in state.values() if type(each) in (list, tuple) and each}
    return any(issubclass(each, (Shard, *_dtensor.classes())) for each in kinds)


def cast_type(dtype: object) -> _dtypes.DType | None:
    if dtype is None:
        return None
    if not _dtypes.is_floating(parsed := _dtypes.parse(dtype)):
        raise InvalidArgument(f"weights are cast to a floating-point type, and {dtype} is none")
    return parsed


def _as_source(bundle: Bundle) -> Prepared:
    """Its metadata tells a reader without a destination whose arrays these are."""
    plain = bundle._prepared(False)
    frameworks = {_views.framework_of(each.tensor) for each in plain.members} or {"ferry"}
    return Prepared(plain.members, plain.names, metadata=max(frameworks).encode())


class Agreement:
    """One rank's call. If it fails before the others have heard from it, they are told."""

    def __init__(self, node: Node, name: str, timeout_ns: int) -> None:
        self._node, self._name, self.timeout_ns = node, name, timeout_ns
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
        self._meet(lambda: _core.job_decline(handle, self._name, code, text, self.timeout_ns))

    def _meet(self, function: Callable[[], T], undo: Callable[[T], None] | None = None) -> T:
        """As interruptibly(), but it has ended when this raises, or it would meet the next call."""
        if not can_be_interrupted():
            self._has_begun = True
            return function()
        attempt = Attempt(function, undo)
        call = self._node._start(attempt.run)
        try:
            self._has_begun = True
            call.result()
        except BaseException:
            attempt.cancel()
            call.wait()
            raise
        return attempt.take()

    def _post(self, posted: _core.PostArguments, places: object) -> _core.Op:
        arguments: Any = [Verb.PUBLISH_SHARDS, *posted[1:]]
        # The extension would refuse it without a word to the other ranks.
        if not 0 <= (version := arguments[SELECTION][0]) < 2**64:
            raise InvalidArgument(f"a version is from 1 to 2**64 - 1, and {version} is not")
        arguments[SELECTION] = version, places, self.timeout_ns
        return self._meet(lambda: _core.post(*arguments), _core.Op.cancel)

    def publish(
        self, state: Any, version: int | None, stream: Any, terms: Terms, keep: int | None
    ) -> Publication:
        layout = layout_of(leaves_of(_entries_of(state)), state)
        if layout.key_without_shape is not None:
            which = entry((layout.key_without_shape,))
            raise InvalidArgument(f"{which}: a Shard that is published needs the whole shape=")
        prepared = layout.bundle._prepared(False, _as_source)
        content = Content(
            Bundled(state, prepared, prepared.stream(stream)),
            stream,
            post=lambda posted: self._post(posted, layout.places),
        )
        return self._node._publications.add(self._node, self._name, version, content, terms, keep)


class _ShardFetch(StateArrival[T]):
    __slots__ = ("_layout", "_state")

    def __init__(
        self, call: Call, posted: _core.PostArguments, into: Bundled, layout: Layout, state: Any
    ) -> None:
        """`state` is the caller's module, or a copy of its dict."""
        self._layout, self._state = layout, state
        super().__init__(posted, call.peer.node, call.peer, into, "ferry")

    def _count_parts(self) -> int:
        return len(self._into.tensor) if self._into else 0

    def _has_parts(self) -> bool:
        """The bundle's members are boxes, and not the caller's entries."""
        return False

    def _take(self) -> Any:
        entries = super()._take()
        # Asking a module again also makes FSDP drop whole copies that it has gathered meanwhile.
        if (key := self._layout.first_changed(leaves_of(_entries_of(self._state)))) is not None:
            raise self._refuse(FailedPrecondition(f"{entry((key,))} of `into`: {MOVED}"))
        unmet = {self._layout.keys[at] for at in memoryview(self._op.unpublished()).cast("I")}
        return (
            {key: each for key, each in entries.items() if key not in unmet} if unmet else entries
        )


def _storage_of(tensor: Any) -> int:
    local = tensor._local_tensor if _dtensor.is_dtensor(tensor) else tensor
    return int(local.untyped_storage()._cdata)


def _refuse_copies(module: Any, leaves: list[Leaf]) -> None:
    """A hook may make state_dict() give them, and writing those would load nothing."""
    if others := [each for each in leaves if not is_parameter(each.value)]:
        own = set(map(_storage_of, itertools.chain(module.parameters(), module.buffers())))
        for key, _, tensor, _ in others:
            if _views.framework_of(tensor) != "torch" or _storage_of(tensor) not in own:
                raise InvalidArgument(
                    f"{entry((key,))} of the module's state_dict() is no parameter or buffer, so "
                    "it cannot be written in place: fetch into that dict, and then load it"
                )


def _note_writes(leaves: list[Leaf]) -> None:
    """A backward pass that needs the old values must fail, and it asks the DTensor itself."""
    dtensor = _dtensor.classes()
    if written := [each.value for each in leaves if isinstance(each.value, dtensor)]:
        sys.modules["torch"].autograd.graph.increment_version(written)


def fetch(call: Call, into: Any, stream: Any, terms: Loading) -> StateTransfer[Any]:
    if terms.device is not None:
        raise InvalidArgument("give either `into` or a device")
    entries = dict(_entries_of(into))
    layout = layout_of(leaves := leaves_of(entries), into)
    if is_module(into):
        _refuse_copies(into, leaves)
    prepared = layout.bundle._prepared(True)
    _note_writes(leaves)
    bundled = Bundled(entries, prepared, prepared.stream(stream))
    flags = 0 if terms.strict else _core.OP_PARTIAL
    with call.arguments(bundled, HOST, layout.places, flags=flags) as posted:
        return _ShardFetch(call, posted, bundled, layout, into if is_module(into) else entries)
