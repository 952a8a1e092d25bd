# SPDX-License-Identifier: MIT
"""Filling a snapshot's memory from the caller's tensors, in the order of their streams."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from . import _core, _streams, _views
from ._arguments import FOREVER, HOST
from ._array import Array, View
from ._blocks import Blocks
from ._errors import Error, InvalidArgument
from ._members import Prepared, at_member, own_member
from ._streams import Stream
from ._views import Operand


def _is_in_stream_order(tensor: Any, view: View) -> bool:
    """Only these two allocators keep freed memory from other work until a stream is past it."""
    return view.device != HOST and _views.framework_of(tensor) in ("torch", "cupy")


def _wait_for(stream: Stream) -> None:
    _core.wait_event(_core.record_event(stream.handle), FOREVER)


def _record(tensors: Iterable[Any], device: int, stream: Stream | None) -> None:
    """Tells PyTorch's allocator of a stream that it may not know to be reading them."""
    if stream and stream.native and device != HOST:
        own = sys.modules["torch"].cuda.ExternalStream(stream.native, device)
        for tensor in tensors:
            tensor.record_stream(own)


def _as_torch(view: View) -> Any:
    try:
        return Array(view._replace(readonly=False)).torch()
    except Error as error:
        raise InvalidArgument(f"casting takes PyTorch: {error}") from None


@contextlib.contextmanager
def _casting(device: int, stream: Stream | None) -> Iterator[None]:
    """PyTorch casts, so that each bit is as from its own to()."""
    with contextlib.ExitStack() as stack:
        # The places are kept, and one that was made in this mode can be written in no other.
        stack.enter_context(sys.modules["torch"].inference_mode())
        if stream and device == HOST:
            _wait_for(stream)
        elif stream and stream.native != _streams.of_torch(device).native:
            stack.enter_context(_streams.working_on("torch", device, stream))
        yield


def _cast(dense: Any, given: Any) -> None:
    """The host has several loops for that, and each gives a NaN other bits."""
    is_as_to = given.device == dense.device and (given.is_cuda or given.is_contiguous())
    dense.copy_(given if is_as_to else given.to(dense.dtype))


def copy(to: View, source: Operand, picks: Blocks | None) -> None:
    tensor, view, stream = source
    is_torch, is_ordered = _views.framework_of(tensor) == "torch", _is_in_stream_order(tensor, view)
    if to.dtype == view.dtype:
        _core.copy(to, view, stream and stream.handle, not is_ordered, picks)
    elif to.nbytes:
        dense, given = _as_torch(to), tensor if is_torch else _as_torch(view)
        with _casting(view.device, stream):
            _cast(dense, given)
        if stream and not is_ordered:
            _wait_for(stream)
    if is_torch:
        _record([tensor], view.device, stream)


class Copier:
    """Copies one bundle's members to the same places, as often as it is asked.

    It does not hold that bundle. `places` has one for each member, and the same for tied ones.
    """

    def __init__(self, source: Prepared, places: list[View], firsts: list[int]) -> None:
        self._places, self._firsts = places, firsts
        members = source.members
        self.copied = Prepared(
            list(map(own_member, places)), source.names, source.flags, source.metadata
        )
        self._cast = [
            at for at in firsts if places[at].dtype != members[at].view.dtype and places[at].nbytes
        ]
        self._plain = [at for at in firsts if places[at].dtype == members[at].view.dtype]
        devices = {view.device for view in (*places, *(each.view for each in members))}
        frameworks = {_views.framework_of(each.tensor) for each in members}
        # Then they have one stream too, unless one is a temporary.
        is_alike = len(devices) == 1 and frameworks == {"torch"}
        self._is_uniform = is_alike and not any(_views.is_temporary(each.view) for each in members)

    @functools.cached_property
    def _cast_places(self) -> list[Any]:
        return [_as_torch(self._places[at]) for at in self._cast]

    def _copy_each(
        self, source: Prepared, operands: dict[int, Operand], picks: Blocks | None
    ) -> None:
        for at, operand in operands.items():
            try:
                copy(self._places[at], operand, picks)
            except Error as error:
                raise at_member(source.name_of(at), error) from None

    def _copy_uniform(self, source: Prepared, stream: Stream | None) -> None:
        """A GPU copies a model in milliseconds, which leaves little time for each member."""
        members = source.members
        if self._cast:
            places = self._cast_places
            with _casting(source.device, stream):
                for place, at in zip(places, self._cast, strict=True):
                    _cast(place, members[at].tensor)
            plain = {at: Operand(*members[at][:2], stream) for at in self._plain}
            self._copy_each(source, plain, None)
        else:
            _core.copy_bundle(self.copied.handle, source.handle, stream and stream.handle)
        _record((each.tensor for each in members), source.device, stream)

    def run(self, source: Prepared, stream: Any, picks: Blocks | None) -> Stream | None:
        """Gives the stream that may have yet to do it. `stream` is as the caller gave it."""
        if self._is_uniform and not picks:
            self._copy_uniform(source, own := source.stream(stream))
            return own
        operands = source.operands(stream)
        self._copy_each(source, {at: operands[at] for at in self._firsts}, picks)
        return _streams.behind((each.stream for each in operands), source.device)
