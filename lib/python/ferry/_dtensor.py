# SPDX-License-Identifier: MIT
"""Which boxes of the whole tensor a DTensor's local tensor has, by its placements."""

from __future__ import annotations

import itertools
import math
import sys
from typing import Any, NamedTuple, TypeAlias

from ._errors import InvalidArgument

# The whole tensor's indices in one dimension, in the order in which the local tensor has them.
Runs: TypeAlias = list[range]


class Cut(NamedTuple):
    """What one dimension of the mesh does to a dimension of the tensor."""

    ranks: int
    coordinate: int
    # Each of so many parts is cut by itself. That is above 1 only where FSDP cuts a TP shard.
    parts: int


class Box(NamedTuple):
    tensor: Any  # the local one, or a view of it
    offset: tuple[int, ...]


def classes() -> tuple[type[Any], ...]:
    """Whoever has a DTensor has imported its package, so that is not imported here."""
    found = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return (found,) if found else ()


def is_dtensor(value: object) -> bool:
    return isinstance(value, classes())


def has_fsdp(module: Any) -> bool:
    fsdp = getattr(sys.modules.get("torch.distributed.fsdp"), "FSDPModule", None)
    return bool(fsdp and any(isinstance(each, fsdp) for each in module.modules()))


def _length(runs: Runs) -> int:
    return sum(map(len, runs))


def _chunk(runs: Runs, count: int, index: int) -> Runs:
    """As torch.chunk() cuts: all are equally long, until nothing is left."""
    size = -(-_length(runs) // count)
    start, stop, taken = index * size, (index + 1) * size, []
    for run in runs:
        taken.append(run[max(start, 0) : max(stop, 0)])
        start, stop = start - len(run), stop - len(run)
    return [run for run in taken if run]


def _joined(runs: Runs) -> Runs:
    joined: Runs = []
    for run in runs:
        if joined and joined[-1].stop == run.start:
            joined[-1] = range(joined[-1].start, run.stop)
        else:
            joined.append(run)
    return joined


def _apply(size: int, cuts: list[Cut]) -> Runs:
    runs = [range(size)]
    for ranks, coordinate, parts in cuts:
        pieces = (_chunk(_chunk(runs, parts, part), ranks, coordinate) for part in range(parts))
        runs = list(itertools.chain.from_iterable(pieces))
    return _joined([run for run in runs if run])


def _as_fsdp_cuts(cuts: list[Cut]) -> list[Cut]:
    """FSDP cuts last, and its placement only stands for that. Uneven shards can differ from it."""
    for at, cut in enumerate(cuts):
        if cut.parts > 1 and cut.parts == math.prod(later.ranks for later in cuts[at + 1 :]):
            return [*cuts[:at], *_as_fsdp_cuts(cuts[at + 1 :]), cut._replace(parts=1)]
    return cuts


def _runs(size: int, cuts: list[Cut], local_size: int, dimension: int, by_fsdp: bool) -> Runs:
    readings = [_apply(size, each) for each in (cuts, _as_fsdp_cuts(cuts))]
    fitting = [runs for runs in readings if _length(runs) == local_size]
    if not fitting:
        raise InvalidArgument(
            f"its local tensor has {local_size} in dimension {dimension}, and its placements give "
            f"{_length(readings[0])}: pass a ferry.Shard"
        )
    if fitting[0] != fitting[-1] and not by_fsdp:
        raise InvalidArgument(
            f"it is cut twice, unevenly, in dimension {dimension}, so FSDP and distribute_tensor() "
            "would give this rank other rows: pass FSDP's module itself, or a ferry.Shard"
        )
    return fitting[-1]


def _order_of_cuts(tensor: Any) -> list[int]:
    """Of the mesh's dimensions. Strided placements have their order in their split factors."""
    is_strided = any(hasattr(each, "split_factor") for each in tensor.placements)
    orders = () if is_strided else getattr(tensor._spec, "shard_order", None) or ()
    named = [axis for each in orders for axis in each.mesh_dims]
    return named + [axis for axis in range(len(tensor.placements)) if axis not in named]


def _cuts(tensor: Any, coordinates: list[int]) -> list[list[Cut]]:
    """For each dimension of the tensor."""
    cuts: list[list[Cut]] = [[] for _ in tensor.shape]
    for axis in _order_of_cuts(tensor):
        placement = tensor.placements[axis]
        if type(placement).__name__ in ("Shard", "_StridedShard"):
            parts = getattr(placement, "split_factor", 1)
            cuts[placement.dim].append(Cut(tensor.device_mesh.size(axis), coordinates[axis], parts))
        elif not placement.is_replicate():
            raise InvalidArgument(
                f"it has the placement {placement!r}, so no rank has its values as they are: "
                "redistribute() it to Shard or Replicate"
            )
    return cuts


def _no_box(tensor: Any, local: Any) -> Box:
    return Box(local.new_empty((0,) * tensor.ndim), (0,) * tensor.ndim)


def boxes(tensor: Any, local: Any, by_fsdp: bool) -> list[Box]:
    """A rank that has nothing of it gets an empty box, unless that would need a dimension."""
    if (coordinates := tensor.device_mesh.get_coordinate()) is None:
        return [_no_box(tensor, local)] if tensor.ndim else []
    cuts = _cuts(tensor, list(coordinates))
    if local.dim() != len(cuts):
        raise InvalidArgument(f"it has {len(cuts)} dimensions, and its local tensor {local.dim()}")
    if not local.numel() and not all(
        _length(_apply(size, each)) for size, each in zip(tensor.shape, cuts, strict=True)
    ):
        return [_no_box(tensor, local)]
    choices = []
    for dimension, size in enumerate(tensor.shape):
        runs = _runs(size, cuts[dimension], local.shape[dimension], dimension, by_fsdp) or [
            range(0)
        ]
        ends = itertools.accumulate(map(len, runs))
        choices.append(
            [(run.start, slice(end - len(run), end)) for run, end in zip(runs, ends, strict=True)]
        )
    if all(len(each) == 1 for each in choices):
        return [Box(local, tuple(start for ((start, _),) in choices))]
    return [
        Box(local[tuple(within for _, within in each)], tuple(start for start, _ in each))
        for each in itertools.product(*choices)
    ]
