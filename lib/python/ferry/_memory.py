# SPDX-License-Identifier: MIT
"""Memory that takes the fastest paths: allocated by Ferry, or registered with it."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, overload

from . import _core, _dtypes, _streams, _views
from ._arguments import device_number
from ._array import Array, Framework, View, check_framework, convert
from ._errors import InvalidArgument


@overload
def empty(
    shape: int | Sequence[int],
    dtype: object = ...,
    device: object = ...,
    *,
    framework: Literal["ferry"] = ...,
) -> Array: ...
@overload
def empty(
    shape: int | Sequence[int], dtype: object = ..., device: object = ..., *, framework: Framework
) -> Any: ...
def empty(
    shape: int | Sequence[int],
    dtype: object = "float32",
    device: object = "cpu",
    *,
    framework: Framework = "ferry",
) -> Any:
    """Allocate an array that peers and NICs reach without a copy, and that peers can borrow.

    Host memory is zeroed, and stays shared with a forked child. GPU memory is not cleared.
    """
    lengths = tuple(map(operator.index, shape if isinstance(shape, Sequence) else [shape]))
    where = device_number(device, _streams.current_gpu)
    check_framework(framework, where)
    view = View(None, 0, where, _dtypes.parse(dtype), lengths, None, False)
    owner, data = _core.allocate(view)
    return convert(Array(view._replace(owner=owner, data=data)), framework)


# The library must never keep a registration whose memory has gone.
_registered: dict[int, View] = {}


class Registration:
    """What register() gives. It keeps the array's memory until it is closed."""

    def __init__(self, view: View) -> None:
        _core.register(view.device, view.data, view.nbytes)
        self._data: int | None = view.data
        _registered[view.data] = view

    def close(self) -> None:
        """End it. That raises FailedPrecondition while an operation uses the memory."""
        if self._data is not None:
            _core.deregister(self._data)
            del _registered[self._data]
            self._data = None

    def __enter__(self) -> Registration:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def register(tensor: Any) -> Registration:
    """Have a NIC register a long-lived array, such as a KV cache, once for all its transfers."""
    view = _views.operand(tensor, False).view
    if not view.is_dense:
        raise InvalidArgument("only an array without gaps can be registered: pass its base")
    return Registration(view)
