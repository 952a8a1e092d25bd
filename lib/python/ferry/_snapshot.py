# SPDX-License-Identifier: MIT
"""Copies of tensors that are to be published, in memory that goes from one version to the next."""

from __future__ import annotations

import array
import collections
import os
import sys
import threading
import time
import weakref
from typing import Any, NamedTuple

from . import _copying, _core, _dtypes, _views
from ._arguments import HOST, device_name
from ._array import Array, View
from ._blocks import Blocks, on_host
from ._bundle import Posted
from ._copying import Copier
from ._errors import ResourceExhausted
from ._members import Bundled, Prepared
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
    # The last that filled it, by its places.
    copiers: dict[object, Copier]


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
            return Block(view.owner, view.data + -view.data % _ALIGNMENT, HOST, nbytes, True, {})
        owner, data = _core.allocate(View(None, 0, device, _dtypes.UINT8, (nbytes,), None, False))
        self._shared += device == HOST
        return Block(owner, data, device, nbytes, False, {})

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


class _Places:
    """Where some views' copies lie, counting from 0 in a block on each device. Ties stay."""

    def __init__(
        self,
        sources: list[View],
        device: int | None,
        dtype: _dtypes.DType | None,
        picks: Blocks | None,
    ) -> None:
        self.sizes = collections.Counter[int]()
        self._views: list[View] = []
        firsts: dict[object, int] = {}
        for index, view in enumerate(sources):
            if (first := firsts.setdefault(view.identity, index)) < index:
                self._views.append(self._views[first])
                continue
            where = view.device if device is None else device
            kind = dtype if dtype and _dtypes.is_floating(view.dtype) else view.dtype
            place = View(None, self.sizes[where], where, kind, _picked(view, picks), None, True)
            self._views.append(place)
            self.sizes[where] += _padded(place.nbytes)
        self.firsts = list(firsts.values())

    def within(self, blocks: dict[int, Block]) -> list[View]:
        return [
            View(block.owner, block.data + each.data, *each[2:])
            if (block := blocks.get(each.device))
            else each
            for each in self._views
        ]


# Those of a prepared bundle, by the device and the type that were asked for.
_places = weakref.WeakKeyDictionary[Prepared, dict[object, _Places]]()


class Snapshot:
    """Dense copies of one version's tensors, each on its own device unless one is given.

    `dtype` is that of the copies of floating-point tensors.
    """

    def __init__(self, device: int | None, must_share: bool, dtype: _dtypes.DType | None) -> None:
        self._form = device, dtype
        self._pool = _pool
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
            self._get_blocks(places := _Places([source.view], *self._form, picks))
            (dense,) = places.within(self._blocks)
            _copying.copy(dense, source, picks)
            return Operand(Array(dense), dense, source.stream), every
        copier = self._copier(source.view, picks)
        return Bundled(None, copier.copied, copier.run(source.view, stream, picks)), every

    def _copier(self, source: Prepared, picks: Blocks | None) -> Copier:
        """A bundle that is published again finds the one that it has left with a block."""
        known = {} if picks else _places.setdefault(source, {})
        if (places := known.get(self._form)) is None:
            views = [each.view for each in source.members]
            places = known[self._form] = _Places(views, *self._form, picks)
        self._get_blocks(places)
        kept = next(iter(self._blocks.values())).copiers if len(self._blocks) == 1 else {}
        if (copier := kept.get(places)) is None:
            kept.clear()
            copier = kept[places] = Copier(source, places.within(self._blocks), places.firsts)
        return copier

    def _get_blocks(self, places: _Places) -> None:
        for device, nbytes in (+places.sizes).items():
            self._blocks[device] = self._get_block(device, nbytes)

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
