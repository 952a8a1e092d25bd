# SPDX-License-Identifier: MIT
"""The caller's memory that is registered with Ferry."""

from __future__ import annotations

import bisect
import contextlib
import itertools
from typing import Any

from . import _core, _storage, _views
from ._array import View
from ._errors import FailedPrecondition, InvalidArgument

# The library must never keep a registration whose memory has gone. These are sorted by address.
registered: list[Registration] = []
_turns = itertools.count()


def _start(registration: Registration) -> int:
    return registration._view.data


class Registration:
    """What register() gives. It keeps the array until it is closed, or its storage is resized."""

    def __init__(self, view: View, guard: object) -> None:
        _core.register(view.device, view.data, view.nbytes)
        self._view = view
        self._guard = guard
        self._stands = True
        bisect.insort(registered, self, key=_start)

    def close(self) -> None:
        """End it. That raises FailedPrecondition while an operation uses the memory."""
        if self._stands:
            _core.deregister(self._view.data)
            self._stands = False
            del registered[bisect.bisect_left(registered, self._view.data, key=_start)]
            self._view, self._guard = self._view._replace(owner=None), None

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def end_if_stale(address: int, nbytes: int = 1) -> None:
    """A NIC would reach the old pages of a storage that was freed, whatever lies there now."""
    at = bisect.bisect(registered, address, key=_start)
    end = bisect.bisect_left(registered, address + nbytes, at, key=_start)
    for each in registered[max(at - 1, 0) : end]:
        if not _core.is_intact(each._guard) and address < _start(each) + each._view.nbytes:
            each.close()


def register(tensor: Any) -> Registration:
    """Have a NIC register a long-lived array, such as a KV cache, once for all its transfers."""
    operand = _views.operand(tensor, False)
    if not operand.view.is_dense or _views.is_temporary(operand.view):
        raise InvalidArgument("only an array without gaps can be registered: pass its base")
    end_if_stale(operand.view.data, operand.view.nbytes)
    # Others that are stale keep pages pinned, so each call looks at two more of them.
    for _ in range(2):
        with contextlib.suppress(FailedPrecondition, IndexError):
            end_if_stale(_start(registered[next(_turns) % max(len(registered), 1)]))
    return Registration(operand.view, _storage.guard(operand))
