# SPDX-License-Identifier: MIT
"""Receives whose wait was cut short, and which their caller may be about to replace.

Such a one lives until its last reference goes, and that is often after its successor was posted.
"""

from __future__ import annotations

import contextlib
import inspect
import traceback
import weakref
from typing import TYPE_CHECKING, Any

from ._errors import Error

if TYPE_CHECKING:
    from ._receive import Receive

_RESUMABLE = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Those that waits have raised since the last receive was posted, and that are still alive.
errors: set[weakref.ref[Error]] = set()


def note_error(error: BaseException) -> None:
    """Keeps the traceback from holding receives that the caller has dropped."""
    traceback.clear_frames(error.__traceback__)
    if isinstance(error, Error):
        errors.add(weakref.ref(error, errors.discard))


def release_frames() -> None:
    """The same for the caller's own functions that the errors have ended since."""
    for reference in errors.copy():
        errors.discard(reference)
        error = reference()
        for frame, _ in traceback.walk_tb(error.__traceback__ if error else None):
            # Clearing would close a suspended coroutine, which has no caller. A running one raises.
            if frame.f_back or not frame.f_code.co_flags & _RESUMABLE:
                with contextlib.suppress(RuntimeError):
                    frame.clear()


class GivenUp:
    """One node's."""

    def __init__(self) -> None:
        self.has_destinations = False
        self._all = weakref.WeakKeyDictionary["Receive[Any]", None]()
        self._by_destination = weakref.WeakValueDictionary[object, "Receive[Any]"]()
        self._last: weakref.ref[Receive[Any]] | None = None

    def __contains__(self, receive: Receive[Any]) -> bool:
        return receive in self._all

    def add(self, receive: Receive[Any]) -> None:
        self._all[receive] = None
        if (destination := receive._destination()) is not None:
            self.has_destinations = True
            self._by_destination[destination] = receive
            self._last = weakref.ref(receive)

    def clear_destination(self, successor: Receive[Any]) -> None:
        """One of them may have its tensor in the memory that `successor` is about to write."""
        if (earlier := self._by_destination.pop(successor._destination(), None)) is not None:
            earlier._give_back()
        if self._last and (last := self._last()) and last._overlaps(successor):
            last._give_back()

    def give_back_line(self, successor: Receive[Any]) -> bool:
        """Whether one that came before `successor` had a tensor."""
        alive = filter(None, (reference() for reference in self._all.keyrefs()))
        return sum(each._give_back() for each in alive if each._line() == successor._line()) > 0
