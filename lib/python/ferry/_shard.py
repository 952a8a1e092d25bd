# SPDX-License-Identifier: MIT
"""A tensor that stands for a part of a larger one."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

from . import _dtensor, _views
from ._arguments import MAX_INDEX
from ._errors import InvalidArgument

BELONGS = "shards go to Job.publish_state_dict() and fetch_state_dict(), in a module or a flat dict"


def _indices(given: Iterable[int], what: str) -> tuple[int, ...]:
    try:
        numbers = tuple(map(operator.index, given))
    except TypeError:
        raise TypeError(
            f"a shard's {what} has an integer for each dimension, and {given!r:.80} has not"
        ) from None
    if not all(0 <= each <= MAX_INDEX for each in numbers):
        raise InvalidArgument(f"a shard's {what} is {numbers}, which is negative or too large")
    return numbers


class Shard:
    """A tensor that is a box of a larger one, such as a view of some rows of a fused parameter.

    offset:  the index, in each dimension of the whole tensor, of its first element
    shape:   the whole tensor's. Publishing needs it, and a fetch checks it if it is given

    A list of them stands for several boxes of one tensor.
    """

    __slots__ = ("__weakref__", "offset", "shape", "tensor")

    def __init__(
        self, tensor: Any, offset: Sequence[int], shape: Sequence[int] | None = None
    ) -> None:
        if not _views.is_tensor(tensor) or _dtensor.is_dtensor(tensor):
            raise TypeError(f"a shard has a plain tensor, and no {type(tensor).__name__}")
        self.tensor = tensor
        self.offset = _indices(offset, "offset")
        self.shape = None if shape is None else _indices(shape, "shape")
        for what, numbers in (("offset", self.offset), ("shape", self.shape)):
            if numbers is not None and len(numbers) != len(tensor.shape):
                raise InvalidArgument(
                    f"a shard has {len(tensor.shape)} dimensions, and its {what} is {numbers}"
                )

    def __repr__(self) -> str:
        return f"<ferry.Shard of shape {tuple(self.tensor.shape)} at {self.offset}>"
