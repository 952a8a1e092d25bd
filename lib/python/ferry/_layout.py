# SPDX-License-Identifier: MIT
"""Which box of which tensor each part of a sharded state dict is, worked out once for a model."""

from __future__ import annotations

import array
import functools
import itertools
import sys
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from . import _core, _dtensor, _probes, _views
from ._bundle import Bundle, name_of
from ._errors import Error, InvalidArgument
from ._manifest import entry
from ._members import check_count
from ._shard import Shard

# A kept layout may hold this much memory that its caller has dropped. A model's norms fit.
_MAX_UNWATCHED_BYTES = 16 << 20


class Leaf(NamedTuple):
    key: str
    value: Any  # the caller's
    tensor: Any  # that has its memory
    placement: object  # all else that decides its boxes


# As _views._make_view(). A model pays for this with each tensor and version.
_make_leaf: Callable[[tuple[Any, ...]], Leaf] = functools.partial(tuple.__new__, Leaf)


def _shard_leaf(key: str, shard: Shard) -> Leaf:
    return _make_leaf((key, shard, shard.tensor, (shard.offset, shard.shape)))


def leaves_of(entries: Mapping[Any, Any]) -> list[Leaf]:
    dtensor, leaves = _dtensor.classes(), []
    for key, value in entries.items():
        if isinstance(value, Shard):
            leaves.append(_shard_leaf(key, value))
        elif isinstance(value, dtensor):
            leaves.append(_make_leaf((key, value, value._local_tensor, value._spec)))
        elif _views.is_tensor(value):
            leaves.append(_make_leaf((key, value, value, None)))
        elif type(value) in (list, tuple) and value and all(isinstance(n, Shard) for n in value):
            leaves += (_shard_leaf(key, each) for each in value)
        else:
            raise TypeError(
                f"{entry((key,))} is a {type(value).__name__}, and a flat dict of shards "
                "has only tensors, DTensors, ferry.Shard and lists of ferry.Shard"
            )
    return leaves


def _stamp(leaves: list[Leaf]) -> object:
    """Leaves that have the same are the same. None unless they are all PyTorch's."""
    keys, _, tensors, placements = zip(*leaves, strict=True) if leaves else [()] * 4
    examples = dict(zip(map(type, tensors), tensors, strict=True)).values()
    if set(map(_views.framework_of, examples)) != {"torch"} or not _probes.knows_tensors():
        return None
    return keys, placements, _core.torch_forms(tensors)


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
    return bool(alias.is_set_to(tensor) or not alias.numel())


def _boxes(
    value: Any, alias: Any, by_fsdp: bool
) -> list[tuple[Any, Sequence[int] | None, Sequence[int] | None]]:
    """Each one's tensor and offset, and the whole tensor's shape."""
    if isinstance(value, Shard):
        checked = Shard(alias, value.offset, value.shape)
        return [(alias, checked.offset, checked.shape)]
    if _dtensor.is_dtensor(value):
        return [(*box, value.shape) for box in _dtensor.boxes(value, alias, by_fsdp)]
    return [(alias, None, alias.shape)]


class Layout:
    """A bundle with each box of some leaves, and their places."""

    def __init__(self, leaves: list[Leaf], by_fsdp: bool) -> None:
        check_count(len(leaves))
        self._leaves = [each._replace(value=None, tensor=_alias(each.tensor)) for each in leaves]
        self._shapes = [each.tensor.shape for each in leaves]
        self._stamp = _stamp(leaves)
        self.key_without_shape: str | None = None
        self.watchers: list[weakref.ref[Any]] = []
        self.keys: list[str] = []  # of each member
        # By what errors call them.
        tensors: dict[str, Any] = {}
        places, serials = [], itertools.count(1)
        for (key, value, _, _), own in zip(leaves, self._leaves, strict=True):
            if not isinstance(key, str):
                raise TypeError(f"the keys of shards are text, and {key!r:.120} is not")
            try:
                boxes = _boxes(value, own.tensor, by_fsdp)
            except (Error, RuntimeError) as error:
                raise InvalidArgument(f"{entry((key,))}: {error}") from None
            for tensor, offset, shape in boxes:
                label = key
                while label in tensors:
                    label = f"{key:.100} at {offset} ({next(serials)})"
                tensors[label] = tensor
                self.keys.append(key)
                places.append((name_of(key), _packed(offset), _packed(shape)))
                if shape is None:
                    self.key_without_shape = key
        self.bundle = Bundle(tensors)
        self.places = _core.make_places(tuple(places))

    def first_changed(self, leaves: list[Leaf]) -> str | None:
        """The key of a leaf of which it is not true, if there is one."""
        if (stamp := _stamp(leaves)) and stamp == self._stamp:
            return None
        for own, shape, given in itertools.zip_longest(self._leaves, self._shapes, leaves):
            if not (
                own
                and given
                and own.key == given.key
                and (own.placement is given.placement or own.placement == given.placement)
                and shape == given.tensor.shape
                and _is_same(own.tensor, given.tensor)
            ):
                return str((own or given).key)
        self._stamp = stamp
        return None


def is_module(state: object) -> bool:
    return isinstance(state, getattr(sys.modules.get("torch.nn"), "Module", ()))


def is_parameter(tensor: object) -> bool:
    return isinstance(tensor, getattr(sys.modules.get("torch.nn"), "Parameter", ()))


def _holder(leaf: Leaf) -> object:
    """An object that has the leaf's memory for as long as it lives, and that can be watched.

    A parameter is given other memory by Module.to(), and PyTorch swaps no tensor that has a weak
    reference. So only a Shard, and a DTensor's local tensor, will do.
    """
    if isinstance(leaf.value, Shard):
        return None if is_parameter(leaf.tensor) else leaf.value
    return None if leaf.value is leaf.tensor else leaf.tensor


def _held_bytes(tensor: Any) -> int:
    if _views.framework_of(tensor) == "torch":
        return int(tensor.untyped_storage().nbytes())
    while _views.is_tensor(base := getattr(tensor, "base", None)):
        tensor = base
    return int(getattr(tensor, "nbytes", sys.maxsize))


# By the id of their first holder. Each goes as soon as any of its holders does.
_kept: dict[int, Layout] = {}


def layout_of(leaves: list[Leaf], state: Any) -> Layout:
    """They are the state's. The same model, or the same Shards, are taken apart only once."""
    key = id(next((each for each in map(_holder, leaves) if each is not None), None))
    if (layout := _kept.get(key)) and layout.first_changed(leaves) is None:
        return layout
    _kept.pop(key, None)
    layout = Layout(leaves, by_fsdp=is_module(state) and _dtensor.has_fsdp(state))
    holders = list(map(_holder, leaves))
    unwatched = (leaf.tensor for leaf, each in zip(leaves, holders, strict=True) if each is None)
    if key != id(None) and sum(map(_held_bytes, unwatched)) <= _MAX_UNWATCHED_BYTES:
        forget = functools.partial(_kept.pop, key)
        layout.watchers = [weakref.ref(each, forget) for each in holders if each is not None]
        _kept[key] = layout
    return layout
