# SPDX-License-Identifier: MIT
"""Receives whose wait was cut short, and which their caller may be about to replace.

Such a one lives until its last reference goes, and that is often after its successor was posted.
"""

from __future__ import annotations

import bisect
import contextlib
import inspect
import operator
import threading
import time
import traceback
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

from ._errors import Error

if TYPE_CHECKING:
    from ._receive import Receive

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# An error in another thread may still be on its way up for this long.
_RISING_SECONDS = 1

# The live errors of waits whose frames have yet to be released, with their thread and time.
errors: dict[weakref.ref[Error], tuple[int, float]] = {}


def _forget(reference: weakref.ref[Error]) -> None:
    errors.pop(reference, None)


def note_error(error: BaseException) -> None:
    """Keeps the traceback from holding receives that the caller has dropped."""
    traceback.clear_frames(error.__traceback__)
    if isinstance(error, Error):
        errors[weakref.ref(error, _forget)] = threading.get_ident(), time.monotonic()


def _clear_if_ended(frame: FrameType) -> None:
    with contextlib.suppress(RuntimeError):  # It is running.
        if not frame.f_code.co_flags & _RESUMABLE:
            frame.clear()
            return
        # Clearing would close a suspended coroutine, which has no caller. This tests and clears
        # without bytecode in between, so no other thread can suspend it meanwhile.
        any(map(FrameType.clear, filter(operator.attrgetter("f_back"), [frame])))


def release_frames() -> None:
    """The same for the caller's own functions that the errors have ended since."""
    for reference, (thread, raised_at) in errors.copy().items():
        if thread == threading.get_ident() or time.monotonic() > raised_at + _RISING_SECONDS:
            _forget(reference)
        error = reference()
        for frame, _ in traceback.walk_tb(error.__traceback__ if error else None):
            _clear_if_ended(frame)


class _Extent(NamedTuple):
    start: int
    stop: int
    receive: weakref.ref[Receive[Any]]


class GivenUp:
    """One node's. The first two methods need its `_ordering`."""

    def __init__(self) -> None:
        self.has_destinations = False
        self._all = weakref.WeakKeyDictionary["Receive[Any]", None]()
        # Those that write a whole range, sorted and disjoint, and those that write with gaps.
        self._extents: list[_Extent] = []
        self._with_gaps = weakref.WeakValueDictionary[object, "Receive[Any]"]()

    def add(self, receive: Receive[Any]) -> None:
        self._all[receive] = None
        if extent := receive._extent():
            if len(self._extents) > 2 * len(self._all):
                self._extents = [each for each in self._extents if each.receive()]
            entry = _Extent(extent.start, extent.stop, weakref.ref(receive))
            self._extents[self._within(extent)] = [entry]
        elif (destination := receive._destination()) is not None:
            self._with_gaps[destination] = receive
        self.has_destinations = bool(self._extents or self._with_gaps)

    def take_overlapping(self, successor: Receive[Any]) -> list[Receive[Any]]:
        """Those that may have their tensor in the memory that `successor` is about to write."""
        found = [self._with_gaps.pop(successor._destination(), None)]
        if extent := successor._extent() or successor._first_byte():
            within = self._within(extent)
            found += [each.receive() for each in self._extents[within]]
            del self._extents[within]
        self.has_destinations = bool(self._extents or self._with_gaps)
        return [each for each in found if each]

    def _within(self, extent: range) -> slice:
        first = bisect.bisect(self._extents, extent.start, key=operator.attrgetter("stop"))
        end = bisect.bisect_left(self._extents, extent.stop, key=operator.attrgetter("start"))
        return slice(first, end)

    def __contains__(self, receive: Receive[Any]) -> bool:
        return receive in self._all

    def give_back_line(self, successor: Receive[Any]) -> bool:
        """Whether one that came before `successor` had a tensor."""
        alive = filter(None, (reference() for reference in self._all.keyrefs()))
        return sum(each._give_back() for each in alive if each._line() == successor._line()) > 0
