# SPDX-License-Identifier: MIT
"""Which receives may have a tensor in which of the caller's memory, throughout the process.

A tensor that is given back is read from its receive's destination, so whatever is about to write
there has to ask first. The answer is exact for any strides and blocks. core/footprint.c finds the
views. A bundle's members, or a tensor with blocks, form a pool. Its footprints stay from one
operation to the next, and its occupants are told apart by their indices.

Indices on a GPU are not known until their stream has got there. Such an occupant is taken to be
clear of the others in its pool, and that is checked before any of them gives its tensor.
"""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from . import _core
from ._array import View
from ._blocks import Blocks, Table, on_host

# Each occupant that has to go, and whether it is certain to be in the way.
Found: TypeAlias = dict[Any, bool]

_ALL = -1
# The indices of an occupant of a pool that has no axis.
_WHOLE = (0,)

_serials = itertools.count()


class _Member:
    """One view of a pool. The tree of footprints leads here."""

    __slots__ = ("__weakref__", "footprint", "pool", "view")

    def __init__(self, pool: Pool, view: View) -> None:
        self.pool = weakref.ref(pool)
        self.view = view
        self.footprint = _core.footprint(view)

    def blocks_within(
        self, other: _core.Footprint, axis: int, first: int, count: int
    ) -> Iterator[int]:
        if not other.meets(_core.footprint(self.view, axis, first, count)):
            return
        if count == 1:
            yield first
        else:
            yield from self.blocks_within(other, axis, first, count // 2)
            yield from self.blocks_within(other, axis, first + count // 2, count - count // 2)


class Lease:
    """One occupant's share of a pool, which lasts until it is dropped."""

    __slots__ = ("__weakref__", "is_spoiled", "occupant", "pool", "serial")

    def __init__(self, pool: Pool, occupant: object) -> None:
        self.pool = pool
        self.occupant: weakref.ref[Any] = weakref.ref(occupant)
        self.serial = next(_serials)
        self.is_spoiled = False


class Pool:
    def __init__(self, views: Iterable[View], axis: int | None) -> None:
        self.axis = axis
        # The library refuses a member that lacks the axis.
        self._members = [_Member(self, v) for v in views if axis is None or axis < len(v.shape)]
        self._leases: set[weakref.ref[Lease]] = set()
        # An entry that is dead stays until the block is occupied again, or the pool is empty.
        self._blocks: dict[int, weakref.ref[Lease]] = {}
        # By their leases' serials, the indices that are entered there only once somebody asks.
        self._unentered: dict[int, tuple[Iterable[int], weakref.ref[Lease]]] = {}
        # The tables that have not been read, by the serials of their leases.
        self._unread: dict[int, tuple[weakref.ref[Lease], Table]] = {}
        # The pools that share memory with it, and whether a lone view may.
        self._neighbours: set[weakref.ref[Pool]] = set()
        self.may_have_guests = False
        self._meet_neighbours()
        for member in self._members:
            member.footprint.occupy(member)

    def _meet_neighbours(self) -> None:
        self.may_have_guests = False
        for member in self._members:
            for reference in member.footprint.occupants(_ALL):
                if not isinstance(owner := reference(), _Member):
                    self.may_have_guests = True
                elif (other := owner.pool()) and other is not self:
                    self._neighbours.add(weakref.ref(other, self._neighbours.discard))
                    other._neighbours.add(weakref.ref(self, other._neighbours.discard))

    def _holders(self, indices: Iterable[int]) -> list[Lease]:
        for serial, entry in list(self._unentered.items()):
            self._blocks.update(dict.fromkeys(*entry))
            self._unentered.pop(serial, None)
        references = dict.fromkeys(filter(None, map(self._blocks.get, indices)))
        return [lease for each in references if (lease := each())]

    def _unknown(self) -> list[Lease]:
        return [lease for each, _ in list(self._unread.values()) if (lease := each())]

    def read_tables(self) -> None:
        """Those that are ready. Occupants that turn out to share a block are spoiled."""
        busy: set[object] = set()
        for serial, (reference, table) in list(self._unread.items()):
            if table.stream.handle in busy or not table.is_ready():
                busy.add(table.stream.handle)
                continue
            indices, own = on_host(table), reference()
            if not self._unread.pop(serial, None):
                continue
            # One that has gone cannot have written over those that came after it.
            rivals = [each for each in self._holders(indices) if own or each.serial < serial]
            if own:
                self._blocks.update(dict.fromkeys(indices, reference))
            for each in filter(None, [*rivals, own]) if rivals else ():
                each.is_spoiled = True
                if occupant := each.occupant():
                    occupant._spoil()

    def is_in_doubt(self) -> bool:
        """Whether, even after reading what can be read, its occupants may share a block."""
        if not self._unread or (
            len(self._leases) < 2 and self._unknown() and len(self._unread) < 2
        ):
            return False
        self.read_tables()
        return bool(self._unread)

    def note_within(self, member: _Member, other: _core.Footprint, found: Found) -> None:
        """Adds those that occupy the part of a member which the other footprint covers."""
        if not self._leases:
            return
        self.read_tables()
        indices: Iterable[int] = _WHOLE
        if (axis := self.axis) is not None:
            indices = member.blocks_within(other, axis, 0, member.view.shape[axis])
        _note(found, self._holders(indices), True)
        _note(found, self._unknown(), False)

    def _footprints(self, indices: Sequence[int] | None) -> Iterator[_core.Footprint]:
        for member in self._members:
            if self.axis is None or indices is None:
                yield member.footprint
            else:
                yield from (_core.footprint(member.view, self.axis, each, 1) for each in indices)

    def _note_outsiders(self, indices: Sequence[int] | None, found: Found) -> None:
        """With None, those anywhere in the pool, which may not be in the way."""
        if self.may_have_guests:
            self._meet_neighbours()
        neighbours = (each() for each in self._neighbours.copy())
        if self.may_have_guests or any(each._leases for each in neighbours if each):
            outsiders: Found = {}
            for footprint in self._footprints(indices):
                _note_owners(footprint, footprint.occupants(_ALL), outsiders, self)
            found.update(dict.fromkeys(outsiders, False) if indices is None else outsiders)

    def occupy(self, blocks: Blocks | None, occupant: object) -> tuple[Lease, Found]:
        found: Found = {}
        table = blocks[1] if blocks and isinstance(blocks[1], Table) else None
        indices = None if table else on_host(blocks[1]) if blocks else _WHOLE
        if self._leases:
            self.read_tables()
            _note(found, self._holders(indices or ()), True)
            # Once a receive is given up, dropping it reads its blocks without asking anybody.
            leases = [each() for each in self._leases.copy()] if table else self._unknown()
            doubtful = (each.occupant() for each in leases if each)
            found |= {each: False for each in doubtful if each and each._giving_back}
        else:
            self._unentered.clear()
            self._blocks.clear()
            self._unread.clear()
        if self.may_have_guests or self._neighbours:
            self._note_outsiders(indices, found)
        lease = Lease(self, occupant)
        self._leases.add(reference := weakref.ref(lease, self._leases.discard))
        if table:
            self._unread[lease.serial] = reference, table
        else:
            self._unentered[lease.serial] = indices or (), reference
        return lease, found


def _note(found: Found, leases: list[Lease], is_certain: bool) -> None:
    for lease in leases:
        if (occupant := lease.occupant()) is not None:
            found[occupant] = is_certain or found.get(occupant, False)


def _note_owners(
    footprint: _core.Footprint, owners: list[weakref.ref[Any]], found: Found, own: Pool | None
) -> None:
    """`own` is the pool that the footprint is of, if any."""
    for reference in owners:
        if not isinstance(owner := reference(), _Member):
            if owner is not None:
                found[owner] = True
        elif (pool := owner.pool()) and pool is not own:
            pool.may_have_guests |= own is None
            pool.note_within(owner, footprint, found)


_pools = weakref.WeakValueDictionary[object, Pool]()


def pool_of(views: Iterable[View], axis: int | None) -> Pool:
    """The same views give the same pool, for as long as anybody holds it."""
    layouts = tuple([view[1:6] for view in views])
    if (pool := _pools.get((layouts, axis))) is None:
        # Without their owners, and tied ones only once.
        distinct = [View(None, *layout, False) for layout in dict.fromkeys(layouts)]
        pool = _pools.setdefault((layouts, axis), Pool(distinct, axis))
    return pool


def occupants(view: View) -> Found:
    found: Found = {}
    footprint = _core.footprint(view)
    _note_owners(footprint, footprint.occupants(_ALL), found, None)
    return found


def clear(found: Found, replaces: bool) -> None:
    """Their memory is about to be written, for a new receive if that `replaces` them."""
    while found:
        occupant, is_certain = found.popitem()
        if is_certain:
            occupant._make_way(replaces)
        else:
            occupant._stand_back()


def occupy(view: View, blocks: Blocks | None, occupant: object) -> tuple[object, Found]:
    """Gives what holds the place until it is dropped, and those that were there."""
    if blocks:
        return pool_of([view], blocks[0]).occupy(blocks, occupant)
    found: Found = {}
    footprint = _core.footprint(view)
    owners = footprint.occupants(_ALL)
    footprint.occupy(occupant)
    if owners:
        _note_owners(footprint, owners, found, None)
    return footprint, found
