# SPDX-License-Identifier: MIT
"""Copies of tensors that are to be published, in memory that goes from one version to the next."""

from __future__ import annotations

import array
import collections
import contextlib
import os
import sys
import threading
import time
from typing import Any, NamedTuple

from . import _core, _dtypes, _streams, _views
from ._arguments import FOREVER, HOST, device_name
from ._array import Array, View
from ._blocks import Blocks, on_host
from ._bundle import Posted
from ._errors import Error, InvalidArgument, ResourceExhausted
from ._members import Bundled, Prepared, at_member, own_member
from ._views import Operand

SPARE_SECONDS = 30
_ALIGNMENT = 256
# Each holds a descriptor, and select() takes none above 1,023. Further ones are private memory.
_MAX_SHARED_BLOCKS = 256


class Block(NamedTuple):
    """One version's tensors on one device."""

    owner: object
    data: int
    device: int
    nbytes: int
    is_private: bool


class _Pool:
    """Keeps the blocks of ended versions for a while, but no more bytes than are in use."""

    def __init__(self) -> None:
        # A finalizer may put a block while its thread is in here.
        self._lock = threading.RLock()
        # A plain dict would pass over every entry that was removed, to find its first or last.
        self._spare = collections.OrderedDict[int, tuple[Block, float]]()
        self._by_size: dict[tuple[int, int], collections.OrderedDict[int, None]] = {}
        self._spare_bytes = self._used_bytes = self._shared = 0

    def _take_spare(self, data: int) -> Block:
        block, _ = self._spare.pop(data)
        size = block.device, block.nbytes
        del self._by_size[size][data]
        if not self._by_size[size]:
            del self._by_size[size]
        self._spare_bytes -= block.nbytes
        return block

    def _forget(self, block: Block) -> None:
        self._shared -= block.device == HOST and not block.is_private

    def trim(self, max_bytes: int = 0, max_age: float = float("inf")) -> None:
        with self._lock:
            while self._spare:
                block, since = next(iter(self._spare.values()))
                if self._spare_bytes <= max_bytes and time.monotonic() - since < max_age:
                    break
                self._forget(self._take_spare(block.data))

    def _allocate(self, device: int, nbytes: int, must_share: bool) -> Block:
        if device == HOST and self._shared >= _MAX_SHARED_BLOCKS and not must_share:
            view = _views.operand(bytearray(nbytes + _ALIGNMENT)).view
            return Block(view.owner, view.data + -view.data % _ALIGNMENT, HOST, nbytes, True)
        owner, data = _core.allocate(View(None, 0, device, _dtypes.UINT8, (nbytes,), None, False))
        self._shared += device == HOST
        return Block(owner, data, device, nbytes, False)

    def get(self, device: int, nbytes: int, must_share: bool) -> Block:
        with self._lock:
            fitting = next(reversed(self._by_size.get((device, nbytes), {})), None)
            if fitting is not None and not (must_share and self._spare[fitting][0].is_private):
                block = self._take_spare(fitting)
            else:
                self.trim(self._used_bytes)
                try:
                    block = self._allocate(device, nbytes, must_share)
                except (ResourceExhausted, MemoryError):
                    self.trim()
                    _empty_caches(device)
                    block = self._allocate(device, nbytes, must_share)
            self._used_bytes += nbytes
            return block

    def put(self, block: Block, is_reusable: bool) -> None:
        # What a peer has borrowed must never change.
        is_reusable = is_reusable and not _core.is_frozen(block.data)
        with self._lock:
            self._used_bytes -= block.nbytes
            if not is_reusable:
                self._forget(block)
                return
            self._spare[block.data] = block, time.monotonic()
            size = block.device, block.nbytes
            self._by_size.setdefault(size, collections.OrderedDict())[block.data] = None
            self._spare_bytes += block.nbytes


def _empty_caches(device: int) -> None:
    """PyTorch's allocator keeps what it has once had, and that is most of a trainer's GPU."""
    torch = sys.modules.get("torch")
    if device != HOST and torch and torch.cuda.is_initialized():
        torch.cuda.empty_cache()


_pool = _Pool()


def _start_afresh() -> None:
    """A forked child shares its parent's spare blocks, so it must not write them."""
    global _pool
    _pool = _Pool()


os.register_at_fork(after_in_child=_start_afresh)


def drop_spares(older_than: float = 0) -> None:
    _pool.trim(sys.maxsize, older_than)


def _padded(nbytes: int) -> int:
    return nbytes + -nbytes % _ALIGNMENT


def _picked(view: View, blocks: Blocks | None) -> tuple[int, ...]:
    """The shape of its copy. Copying refuses an axis that it lacks."""
    if not blocks:
        return view.shape
    axis, indices = blocks
    return (*view.shape[:axis], len(on_host(indices)), *view.shape[axis + 1 :])


class Snapshot:
    """Dense copies of one version's tensors, each on its own device unless one is given.

    `dtype` is that of the copies of floating-point tensors.
    """

    def __init__(self, device: int | None, must_share: bool, dtype: _dtypes.DType | None) -> None:
        self._dtype = dtype
        self._pool = _pool
        self._device = device
        self._must_share = must_share
        self._blocks: dict[int, Block] = {}

    def take(
        self, source: Posted, stream: Any, blocks: Blocks | None
    ) -> tuple[Posted, Blocks | None]:
        """Gives the copy, whose streams may have yet to fill it, and the list of all its blocks."""
        # The copies are queued now, so a table on a GPU has to be waited for.
        picks = blocks and (blocks[0], bytes(on_host(blocks[1])))
        every = picks and (picks[0], array.array("q", range(len(on_host(picks[1])))).tobytes())
        if isinstance(source, Operand):
            (dense,) = self._place([source.view], picks)
            _copy(dense, source, picks)
            return Operand(Array(dense), dense, source.stream), every
        return self._take_bundle(source.view, stream, picks), every

    def _take_bundle(self, prepared: Prepared, stream: Any, picks: Blocks | None) -> Bundled:
        """Tied members stay tied."""
        sources, firsts = prepared.operands(stream), dict[object, int]()
        ties = [firsts.setdefault(each.view.identity, index) for index, each in enumerate(sources)]
        places = self._place([sources[index].view for index in firsts.values()], picks)
        copies = dict(zip(firsts.values(), places, strict=True))
        for index, dense in copies.items():
            try:
                _copy(dense, sources[index], picks)
            except Error as error:
                raise at_member(prepared.name_of(index), error) from None
        members = [own_member(copies[tie]) for tie in ties]
        copied = Prepared(members, prepared.names, prepared.flags, prepared.metadata)
        return Bundled(
            None, copied, _streams.behind((each.stream for each in sources), prepared.device)
        )

    def _place(self, sources: list[View], picks: Blocks | None) -> list[View]:
        sizes = collections.Counter[int]()
        places = []
        for view in sources:
            where = view.device if self._device is None else self._device
            dtype = self._dtype if self._dtype and _dtypes.is_floating(view.dtype) else view.dtype
            places.append(View(None, sizes[where], where, dtype, _picked(view, picks), None, True))
            sizes[where] += _padded(places[-1].nbytes)
        for where, nbytes in (+sizes).items():
            self._blocks[where] = self._get_block(where, nbytes)
        return [
            View(block.owner, block.data + each.data, *each[2:])
            if (block := self._blocks.get(each.device))
            else each
            for each in places
        ]

    def _get_block(self, device: int, nbytes: int) -> Block:
        try:
            return self._pool.get(device, nbytes, self._must_share)
        except (ResourceExhausted, MemoryError) as error:
            elsewhere = "on a GPU" if device == HOST else 'such as device="cpu"'
            raise ResourceExhausted(
                f"there is no room on {device_name(device)} for a snapshot of {nbytes} bytes "
                f"({error}): put it elsewhere with device=, {elsewhere}, or publish the tensors "
                "themselves with copy=False"
            ) from None

    def release(self, is_reusable: bool) -> None:
        """Nothing reads it any more. If nothing writes it either, it is reusable."""
        while self._blocks:
            self._pool.put(self._blocks.popitem()[1], is_reusable)


def _cast(to: View, source: Operand) -> None:
    """PyTorch does it, so that each bit is as from its own cast."""
    tensor, view, stream = source
    is_torch = _views.framework_of(tensor) == "torch"
    try:
        given = tensor if is_torch else Array(view._replace(readonly=False)).torch()
        dense = Array(to._replace(readonly=False)).torch()
    except Error as error:
        raise InvalidArgument(f"casting takes PyTorch: {error}") from None
    with contextlib.ExitStack() as stack:
        if (
            stream
            and view.device != HOST
            and stream.native != _streams.of_torch(view.device).native
        ):
            given.record_stream(
                stack.enter_context(_streams.working_on("torch", view.device, stream))
            )
        elif stream and view.device == HOST:
            _core.wait_event(_core.record_event(stream.handle), FOREVER)
        # A copy between devices would cast on the host, where a NaN gets other bits.
        dense.copy_(given if to.device == view.device else given.to(dense.dtype))
    if stream and not is_torch:
        _core.wait_event(_core.record_event(stream.handle), FOREVER)


def _copy(to: View, source: Operand, picks: Blocks | None) -> None:
    tensor, view, stream = source
    if to.dtype != view.dtype:
        return _cast(to, source) if to.nbytes else None
    framework = _views.framework_of(tensor)
    # Only these two allocators keep freed memory from other work until a stream is past it.
    in_stream_order = framework in ("torch", "cupy") and view.device != HOST
    _core.copy(to, view, stream and stream.handle, not in_stream_order, picks)
    if framework == "torch" and in_stream_order and stream and stream.native:
        torch = sys.modules["torch"]
        tensor.record_stream(torch.cuda.ExternalStream(stream.native, view.device))
