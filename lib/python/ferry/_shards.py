# SPDX-License-Identifier: MIT
"""Sharded state dicts: which part of which tensor each of their own tensors is."""

from __future__ import annotations

import array
import operator
import sys
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core, _dtensor, _views
from ._arguments import MAX_INDEX
from ._bundle import Bundle, name_of
from ._errors import Error, InvalidArgument
from ._manifest import entry, has_method
from ._members import Prepared, check_count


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


class Leaf(NamedTuple):
    key: Any
    value: Any  # the caller's
    tensor: Any  # that has its memory
    # All else that decides its boxes. A DTensor's is the same object for as long as it is true.
    layout: object


def entries_of(state: Any) -> Mapping[Any, Any]:
    if isinstance(state, Bundle):
        state = state._tensors
    elif has_method(state, "state_dict"):
        module = getattr(sys.modules.get("torch.nn"), "Module", None)
        # Detaching a DTensor takes longer than all else that is done with it here.
        is_plain = module and type(state).state_dict is module.state_dict
        state = state.state_dict(keep_vars=True) if is_plain else state.state_dict()
    if not isinstance(state, Mapping):
        raise TypeError(f"shards are in a module or a dict, and not in a {type(state).__name__}")
    return state


def _is_part(value: object) -> bool:
    return isinstance(value, Shard) or _dtensor.is_dtensor(value)


def is_sharded(state: Any) -> bool:
    """Whether it has a DTensor or a Shard as an entry of its own."""
    if isinstance(state, Mapping):
        values: Iterable[Any] = state.values()
    elif "torch.distributed.tensor" in sys.modules and has_method(state, "parameters"):
        values = state.parameters()
    else:
        return False
    return any(
        _is_part(each[0] if type(each) in (list, tuple) and each else each) for each in values
    )


def _leaves(entries: Mapping[Any, Any]) -> Iterator[Leaf]:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    for key, value in entries.items():
        if isinstance(value, dtensor):
            yield Leaf(key, value, value._local_tensor, value._spec)
        elif _views.is_tensor(value):
            yield Leaf(key, value, value, None)
        else:
            shards = value if type(value) in (list, tuple) and value else [value]
            if not all(isinstance(each, Shard) for each in shards):
                raise TypeError(
                    f"{entry((key,))} is a {type(value).__name__}, and beside shards there are "
                    "only tensors, DTensors, ferry.Shard and lists of that"
                )
            yield from (Leaf(key, each, each.tensor, (each.offset, each.shape)) for each in shards)


def _packed(numbers: Sequence[int] | None) -> bytes | None:
    return None if numbers is None else array.array("q", numbers).tobytes()


def _alias(tensor: Any) -> Any:
    """It does not refer to a parameter's hooks, and so not to its module."""
    return tensor.detach() if _views.framework_of(tensor) == "torch" else tensor


def _is_same(alias: Any, tensor: Any) -> bool:
    if _views.framework_of(tensor) != "torch":
        return alias is tensor
    if alias.dtype is not tensor.dtype or alias.device != tensor.device:
        return False
    return bool(alias.is_set_to(tensor) or (not alias.numel() and alias.shape == tensor.shape))


class Layout:
    """A bundle with each box of some leaves, and their places."""

    def __init__(self, leaves: list[Leaf]) -> None:
        check_count(len(leaves))
        self._leaves = [
            Leaf(key, None, _alias(tensor), layout) for key, _, tensor, layout in leaves
        ]
        self.lacks_shape: Any = None  # the key of a Shard that has none
        tensors, places = [], []
        for (key, value, _, _), (_, _, alias, _) in zip(leaves, self._leaves, strict=True):
            try:
                name = name_of(key)
                for tensor, offset, shape in self._boxes(key, value, alias):
                    # A bundle would call it by its number.
                    _views.operand(tensor, False)
                    tensors.append(tensor)
                    places.append((name, _packed(offset), _packed(shape)))
            except (Error, TypeError) as error:
                kind = TypeError if isinstance(error, TypeError) else InvalidArgument
                raise kind(f"{entry((key,))}: {error}") from None
        self.bundle = Bundle(tensors)
        self.places = _core.make_places(tuple(places))

    def _boxes(self, key: Any, value: Any, alias: Any) -> Iterator[tuple[Any, Any, Any]]:
        if isinstance(value, Shard):
            Shard(alias, value.offset, value.shape)
            self.lacks_shape = key if value.shape is None else self.lacks_shape
            yield alias, value.offset, value.shape
        elif _dtensor.is_dtensor(value):
            for offset, within in _dtensor.boxes(value, alias):
                yield alias[within], offset, value.shape
        else:
            yield alias, None, alias.shape

    def is_true_of(self, leaves: list[Leaf]) -> bool:
        return len(leaves) == len(self._leaves) and all(
            own.key == given.key
            and (own.layout is given.layout or own.layout == given.layout)
            and _is_same(own.tensor, given.tensor)
            for own, given in zip(self._leaves, leaves, strict=True)
        )


# By the id of their first DTensor or Shard, for as long as that lives.
_layouts: dict[int, Layout] = {}


def layout_of(entries: Mapping[Any, Any]) -> Layout:
    """The same model, or the same Shard objects, are taken apart only once."""
    leaves = list(_leaves(entries))
    anchor = next((leaf.value for leaf in leaves if leaf.layout is not None), None)
    if anchor is None:
        return Layout(leaves)
    layout = _layouts.get(id(anchor))
    if layout is None:
        weakref.finalize(anchor, _layouts.pop, id(anchor), None)
    if layout is None or not layout.is_true_of(leaves):
        layout = _layouts[id(anchor)] = Layout(leaves)
    return layout


def is_in_place(entries: Mapping[Any, Any], layout: Layout) -> bool:
    return layout.is_true_of(list(_leaves(entries)))


def as_source(bundle: Bundle) -> Prepared:
    """Its metadata tells a reader without a destination whose arrays these are."""
    members = bundle._prepared(False).members
    frameworks = {_views.framework_of(each.tensor) for each in members} or {"ferry"}
    return Prepared(members, metadata=max(frameworks).encode())
