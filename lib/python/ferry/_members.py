# SPDX-License-Identifier: MIT
"""The members of a bundle, and the library's bundle that is prepared from them."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from . import _core, _occupancy, _probes, _registration, _storage, _streams, _views
from ._arguments import HOST
from ._array import Array, View
from ._errors import Error, FailedPrecondition, InvalidArgument
from ._streams import Stream
from ._views import Operand


class Form(IntEnum):
    """How core/form.c finds out that an array was changed in place."""

    FIXED = 0
    NUMPY = 1
    TORCH = 2
    CUPY = 3
    UNKNOWN = 4


_FORMS = {
    "numpy": Form.NUMPY,
    "torch": Form.TORCH,
    "cupy": Form.CUPY,
    "jax": Form.FIXED,
    "ferry": Form.FIXED,
}


class Member(NamedTuple):
    tensor: Any
    view: View
    guard: object
    form: Form


# As _views._make_view(). A plain list pays for this once for each member and operation.
_make_member: Callable[[tuple[Any, ...]], Member] = functools.partial(tuple.__new__, Member)


def member_stream(stream: Any) -> Any:
    """For _views.operand(): Prepared.stream() finds the current ones, once for all members."""
    return False if stream is None else stream


def member(operand: Operand) -> Member:
    tensor, view, _ = operand
    framework = _views.framework_of(tensor)
    is_unknown = framework == "torch" and not _probes.knows_tensors()
    form = Form.UNKNOWN if is_unknown else _FORMS[framework]
    if _registration.registered:
        _registration.end_if_stale(view.data)
    return _make_member((tensor, view, _storage.guard(operand), form))


def own_member(view: View) -> Member:
    """For memory of Ferry's, which nobody moves."""
    return Member(Array(view), view, None, Form.FIXED)


def check_count(count: int) -> None:
    if count > _core.MAX_MEMBERS:
        raise InvalidArgument(f"there are {count} tensors, and the limit is {_core.MAX_MEMBERS}")


def at_member(name: str | int, error: Exception) -> Exception:
    """The same error, worded as the library's about a member."""
    named = copy.copy(error) if isinstance(error, Error) else TypeError()
    named.args = (
        f'member "{name[:120]}": {error}' if isinstance(name, str) else f"member {name}: {error}",
    )
    return named


def _stream_group(each: Member) -> object:
    """Members that have the same follow the same stream. Another producer has to be asked."""
    framework = _views.framework_of(each.tensor)
    if framework in ("ferry", "jax") and not isinstance(each.tensor, Array):
        return id(each.tensor)
    return framework, each.view.device, _views.is_temporary(each.view)


def _stream_of(each: Member, stream: Any) -> Stream | None:
    if each.view.device != HOST and isinstance(_stream_group(each), int):
        return _views.operand(each.tensor, stream).stream
    # The current stream fills it, whichever the caller has named.
    if _views.is_temporary(each.view):
        stream = None
    return _views.stream_of(_views.framework_of(each.tensor), each.view.device, stream)


class Prepared:
    """A bundle of the library's. What takes a loop over its members is worked out once."""

    def __init__(
        self,
        members: Sequence[Member],
        names: list[str] | None = None,
        flags: list[int] | None = None,
        metadata: bytes = b"",
        is_kept: bool = True,
    ) -> None:
        self.members = tuple(members)
        self.names, self.flags, self.metadata = names, flags, metadata
        use = 0 if is_kept else _core.BUNDLE_ONE_USE
        self.handle = _core.make_bundle(self.members, names, flags, metadata, use)
        on_gpus = (each for each in members if each.view.device != HOST)
        self._leaders = list({_stream_group(each): each for each in on_gpus}.values())
        # The first GPU, if there is any.
        self.device = self._leaders[0].view.device if self._leaders else HOST
        self._pools: dict[int | None, _occupancy.Pool] = {}

    def first_on_gpu(self) -> Any:
        return self._leaders[0].tensor

    def name_of(self, index: int) -> str | int:
        return index if self.names is None else self.names[index]

    @functools.cached_property
    def nbytes(self) -> int:
        return sum(each.view.nbytes for each in self.members)

    @functools.cached_property
    def ranks(self) -> set[int]:
        return {len(each.view.shape) for each in self.members}

    @functools.cached_property
    def _read_only(self) -> list[int]:
        return [
            index
            for index, (tensor, view, _, _) in enumerate(self.members)
            if view.readonly or _views.framework_of(tensor) == "jax"
        ]

    def check_writable(self) -> None:
        for index in self._read_only:
            try:
                _views.refuse_as_destination(self.members[index].tensor)
            except InvalidArgument as error:
                raise at_member(self.name_of(index), error) from None

    def stream(self, stream: Any) -> Stream | None:
        """One that follows those of all members. `stream` is as for _views.operand()."""
        if not self._leaders:
            return _views.stream_of("ferry", HOST, stream)
        if len(self._leaders) == 1:
            return _stream_of(self._leaders[0], stream)
        return _streams.behind([_stream_of(each, stream) for each in self._leaders], self.device)

    def operands(self, stream: Any) -> list[Operand]:
        """Each member with its own stream."""
        streams = {_stream_group(each): _stream_of(each, stream) for each in self._leaders}
        on_host = None if stream is None else self.stream(stream)
        return [
            Operand(each.tensor, each.view, streams.get(_stream_group(each), on_host))
            for each in self.members
        ]

    def pool(self, axis: int | None) -> _occupancy.Pool:
        if (pool := self._pools.get(axis)) is None:
            pool = self._pools[axis] = _occupancy.pool_of(
                [each.view for each in self.members], axis
            )
        return pool

    def check_landed(self) -> None:
        """Raises if a member has left the memory into which it was received."""
        for index in self.handle.changed(False):
            tensor, view, guard, _ = self.members[index]
            try:
                _storage.check_landed(Operand(tensor, view, None), guard)
            except FailedPrecondition as error:
                raise at_member(self.name_of(index), error) from None


class Bundled(NamedTuple):
    """What an Operand is for one tensor. `tensor` is what the caller has passed."""

    tensor: Any
    view: Prepared
    stream: Stream | None
