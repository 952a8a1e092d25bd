# SPDX-License-Identifier: MIT
"""Lists of blocks, from how users write them to what the library takes."""

from __future__ import annotations

import array
import contextlib
import operator
import sys
from collections.abc import Collection, Sequence
from typing import Any, TypeAlias

from . import _core, _dtypes, _streams, _views
from ._arguments import FOREVER, HOST, MAX_INDEX, SourceBlocks
from ._array import View
from ._errors import InvalidArgument

_MAX_RANK = 64
_INT32, _INT64 = _dtypes.BY_NAME["int32"], _dtypes.BY_NAME["int64"]
_INTEGER_CODES = (0, 1)


class Table:
    """Indices on a GPU, which work on `stream` may have yet to write.

    It is a copy of the caller's, since a receive may be posted again after that has changed.
    """

    __slots__ = ("_indices", "_written", "stream", "view")

    def __init__(self, given: Any, view: View, stream: _streams.Stream) -> None:
        self.stream = stream
        self.view = _copy_of(given, view, stream)
        self._written = _core.record_event(stream.handle)
        self._indices: bytes | None = None

    def is_ready(self) -> bool:
        return self._indices is not None or _core.wait_event(self._written, 0)

    def read(self) -> bytes:
        """Waits until it is ready."""
        if self._indices is None:
            _core.wait_event(self._written, FOREVER)
            copy = array.array("i" if self.view.dtype == _INT32 else "q", bytes(self.view.nbytes))
            _core.copy(
                self.view._replace(data=copy.buffer_info()[0], device=HOST), self.view, None, True
            )
            self._indices = array.array("q", copy).tobytes()
        return self._indices


# The axis, and the indices: as int64, or on a GPU.
Blocks: TypeAlias = tuple[int, bytes | Table]


def _copy_of(table: Any, view: View, stream: _streams.Stream) -> View:
    """Without gaps, and of a width that the library reads."""
    framework = _views.framework_of(table)
    dtype = _INT32 if view.dtype == _INT32 else _INT64
    if framework not in ("torch", "cupy"):
        if view.dtype != dtype:
            raise InvalidArgument("such a table of blocks on a GPU has to be int32 or int64")
        owner, data = _core.allocate(copy := view._replace(strides=None))
        _core.copy(copy := copy._replace(owner=owner, data=data), view, stream.handle, False)
        return copy._replace(owner=(owner, view.owner))
    _streams.refuse_capture(view.device)
    with contextlib.ExitStack() as stack:
        if framework == "cupy" or stream.native != _streams.of_torch(view.device).native:
            stack.enter_context(_streams.working_on(framework, view.device, stream))
        module = sys.modules[framework]
        kind = getattr(module, _dtypes.name_of(dtype))
        if framework == "cupy":
            made = table.astype(kind, order="C")
        else:
            made = table.to(kind, copy=True, memory_format=module.contiguous_format)
    data = made.data.ptr if framework == "cupy" else made.data_ptr()
    # The original is held too: its allocator does not know that a named stream has yet to read it.
    return View((made, view.owner), data, view.device, dtype, view.shape, None, True)


def _from_tensor(tensor: Any, stream: Any) -> bytes | Table:
    try:
        made, view, waiter = _views.operand(tensor, None if stream is False else stream)
    except InvalidArgument as error:
        raise InvalidArgument(f"the blocks: {error}") from None
    if view.shape == (0,):
        return b""
    if len(view.shape) != 1 or view.dtype[0] not in _INTEGER_CODES:
        form = f"{_dtypes.name_of(view.dtype)}{list(view.shape)}"
        raise InvalidArgument(f"blocks are one dimension of integers, and {form} is not")
    if view.device != HOST and waiter:
        return Table(made, view, waiter)
    # Pinned memory may be written by the stream that was named.
    if waiter and _views.framework_of(made) == "torch" and made.is_pinned():
        _core.wait_event(_core.record_event(waiter.handle), FOREVER)
    code = "bhiq"[view.dtype[1].bit_length() - 4]
    copy = array.array(code.upper() if view.dtype[0] else code, bytes(view.nbytes))
    _core.copy(view._replace(data=copy.buffer_info()[0], strides=None), view, None, True)
    return (copy if copy.itemsize == 8 else array.array("q", copy)).tobytes()


def _from_sequence(indices: Any) -> bytes:
    try:
        # A range can be far longer than memory.
        if isinstance(indices, range) and len(indices) > _core.MAX_BLOCKS:
            raise TypeError(f"there are more than {_core.MAX_BLOCKS}")
        if type(indices) is not list:
            if isinstance(indices, set | frozenset):
                raise TypeError("a set has no order")
            indices = list(indices)
        if packed := _core.pack_indices(indices):
            return packed
        for each in indices:
            if "bool" in str(getattr(each, "dtype", type(each).__name__)):
                raise TypeError("this is a mask")
        return array.array("q", indices).tobytes()
    except (TypeError, OverflowError) as error:
        raise InvalidArgument(f"blocks are a sequence of indices: {error}") from None


def read_indices(given: Any, stream: Any) -> bytes | Table:
    if type(given) is list or not _views.is_tensor(given):
        return _from_sequence(given)
    is_numpy = type(given) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if is_numpy and given.ndim == 1 and given.dtype.kind in "iu":
        return bytes(given.astype("int64", copy=False).tobytes())
    return _from_tensor(given, stream)


def on_host(indices: bytes | Table) -> Sequence[int]:
    """For a table, this waits until it is ready."""
    return memoryview(indices.read() if isinstance(indices, Table) else indices).cast("q")


def _axis_number(axis: int, ranks: Collection[int]) -> int:
    """`ranks` are those of the pools."""
    number = operator.index(axis)
    if number < 0 and len(ranks) > 1:
        raise InvalidArgument(f"the members differ in rank, so the axis cannot be {axis}")
    number += sum(ranks) if number < 0 else 0
    if not 0 <= number < _MAX_RANK:
        raise InvalidArgument(f"the axis of the blocks is from 0 to 63, and {number} is not")
    return number


def block_list(blocks: Any, axis: int, ranks: Collection[int], stream: Any) -> Blocks:
    return _axis_number(axis, ranks), read_indices(blocks, stream)


def source_blocks(given: Any, axis: int, ranks: Collection[int]) -> SourceBlocks:
    """They travel in the request, so those on a GPU are waited for."""
    if given is None:
        return None
    axis = _axis_number(axis, ranks)
    if not isinstance(given, slice):
        positions = on_host(read_indices(given, None))
        return axis, 0, len(positions), bytes(positions)
    bounds = given.start or 0, MAX_INDEX if given.stop is None else given.stop, given.step or 1
    start, stop, step = on_host(_from_sequence(bounds))
    if not 0 <= start <= stop or step < 1 or given.step == 0 or (step > 1 and given.stop is None):
        raise InvalidArgument(
            f"a slice of source blocks has 0 <= start <= stop, and with a step a stop: {given!r}"
        )
    if step > 1:
        return source_blocks(range(start, stop, step), axis, ranks)
    return axis, start, -1 if given.stop is None else stop - start, None
