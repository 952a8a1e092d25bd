# SPDX-License-Identifier: MIT
"""Plain copies of the views that DLPack cannot describe, made by their own frameworks.

Those are the views whose strides are no whole elements, such as a structured array's fields, and
the views whose memory holds other values: byte-swapped, conjugate and negative ones.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Sequence
from typing import Any

from ._array import Framework
from ._errors import InvalidArgument


class NotInPlace(InvalidArgument):
    """The view has to go through a temporary."""


def _native(dtype: Any) -> Any:
    return dtype if dtype.isnative else dtype.newbyteorder("=")


def empty_like(array: Any, framework: Framework) -> Any:
    module = sys.modules[framework]
    if framework == "torch":
        return module.empty(array.shape, dtype=array.dtype, device=array.device)
    if framework == "cupy":
        with array.device:
            return module.empty(array.shape, _native(array.dtype))
    return module.empty(array.shape, _native(array.dtype))


def _cupy_bytes(array: Any) -> Any:
    """CuPy's kernels fault on an element that is not aligned, and know no byte order."""
    numbers = 2 if array.dtype.kind == "c" else 1
    size = array.dtype.itemsize // numbers
    shape, strides = (*array.shape, numbers, size), (*array.strides, size, 1)
    raw = sys.modules["cupy"].ndarray(shape, "uint8", array.data, strides)
    return raw if array.dtype.isnative else raw[..., ::-1]


def assign(to: Any, source: Any, framework: Framework, index: tuple[Any, ...] = ()) -> None:
    """`to[index] = source[index]`. On a GPU it is queued on the framework's current stream."""
    index = (*index, ...)
    if framework == "torch":
        with sys.modules["torch"].inference_mode(to.is_inference()):
            to.detach()[index] = source.detach()[index]
    elif framework == "cupy":
        with to.device:
            _cupy_bytes(to)[index] = _cupy_bytes(source)[index]
    else:
        to[index] = source[index]


def _overlaps(shape: Sequence[int], strides: Sequence[int], size: int) -> bool:
    dimensions = sorted((abs(by), n) for by, n in zip(strides, shape, strict=True) if n != 1)
    reach, nested = size, True
    for stride, length in dimensions:
        nested &= stride >= reach
        reach += stride * (length - 1)
    if nested or not all(shape):
        return False
    if not dimensions[0][0] or math.prod(shape) * size > reach:
        return True
    # Only strides that interleave come this far.
    places = sorted(map(sum, itertools.product(*(range(0, by * n, by) for by, n in dimensions))))
    return any(b - a < size for a, b in itertools.pairwise(places))


def check_disjoint(shape: Sequence[int], strides: Sequence[int], size: int) -> None:
    """`size` is an element's, in the unit of the strides."""
    if _overlaps(shape, strides, size):
        raise InvalidArgument("the destination's strides make its elements overlap")


def check_can_hold(array: Any, framework: Framework) -> None:
    if framework == "numpy" and not array.flags.writeable:
        raise InvalidArgument(
            f"this {type(array).__name__} is read-only, so it cannot be a destination"
        )
    strides, size = (array.stride(), 1) if framework == "torch" else (array.strides, array.itemsize)
    check_disjoint(array.shape, strides, size)
