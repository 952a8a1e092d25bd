# SPDX-License-Identifier: GPL-2.0-only
"""Llama 3 8B's weights, as trainers and workers hold them, and their values in each version."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Any

import ferry

from ..models import HIDDEN, ITEM_BYTES, LLAMA_LAYER, LLAMA_LAYERS, VOCABULARY, Shape
from ..movers.data import WORD_BYTES, Pattern, Tensor, torch
from ..work import RunFailed

Shards = dict[str, ferry.Shard]

# In the order of LLAMA_LAYER.
LAYER_NAMES = [
    *(f"self_attn.{kind}_proj" for kind in "qkvo"),
    *(f"mlp.{kind}_proj" for kind in ("gate", "up", "down")),
    "input_layernorm",
    "post_attention_layernorm",
]
FUSED = {"q_proj": "qkv", "k_proj": "qkv", "v_proj": "qkv", "gate_proj": "gu", "up_proj": "gu"}
CUT_BY_COLUMNS = ("o_proj", "down_proj")
# More words than a model's pattern has, and odd, so that all of a word changes with the version.
VERSION_WORDS = (1 << 52) + 1


@dataclass(frozen=True)
class Model:
    divisor: int = 1  # of each dimension
    layers: int = LLAMA_LAYERS
    device: str = "cpu"

    def shapes(self) -> dict[str, Shape]:
        shapes: dict[str, Shape] = {"model.embed_tokens": (VOCABULARY, HIDDEN)}
        for layer in range(self.layers):
            names = (f"model.layers.{layer}.{name}" for name in LAYER_NAMES)
            shapes |= zip(names, LLAMA_LAYER, strict=True)
        shapes |= {"model.norm": (HIDDEN,), "lm_head": (VOCABULARY, HIDDEN)}
        return {
            f"{name}.weight": tuple(size // self.divisor for size in shape)
            for name, shape in shapes.items()
        }

    @property
    def nbytes(self) -> int:
        return sum(map(prod, self.shapes().values())) * ITEM_BYTES

    def zeros(self, shape: Shape, dtype: str = "bfloat16") -> Tensor:
        return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

    def synchronize(self) -> None:
        if self.device == "cuda":
            torch.cuda.current_stream().synchronize()


def cut(whole: Shape, axis: int, rank: int, ranks: int) -> tuple[Shape, Shape]:
    """The offset and shape of what torch.chunk() gives that rank."""
    step = -(-whole[axis] // ranks)
    offset, shape = [0] * len(whole), list(whole)
    offset[axis], shape[axis] = rank * step, min(step, whole[axis] - rank * step)
    return tuple(offset), tuple(shape)


def fully_sharded(model: Model, rank: int, ranks: int, dtype: str = "bfloat16") -> Shards:
    """As FSDP cuts: dimension 0 of every tensor."""
    shards = {}
    for name, whole in model.shapes().items():
        offset, shape = cut(whole, 0, rank, ranks)
        shards[name] = ferry.Shard(model.zeros(shape, dtype), offset, whole)
    return shards


def tensor_parallel(model: Model, rank: int, ranks: int) -> Shards:
    """As an inference engine cuts, and with its fused parameters. Each rank has all of a norm."""
    parameters: dict[str, list[tuple[str, Shape, Shape]]] = {}
    wholes, shards = model.shapes(), {}
    for name, whole in wholes.items():
        kind = name.split(".")[-2]
        place = (rank, ranks) if len(whole) > 1 else (0, 1)
        parts = parameters.setdefault(name.replace(kind, FUSED.get(kind, kind)), [])
        parts.append((name, *cut(whole, int(kind in CUT_BY_COLUMNS), *place)))
    for parts in parameters.values():
        rows = [shape[0] for _, _, shape in parts]
        parameter = model.zeros((sum(rows), *parts[0][2][1:]))
        for (name, offset, _), view in zip(parts, parameter.split(rows), strict=True):
            shards[name] = ferry.Shard(view, offset, wholes[name])
    return shards


def as_module(tensors: dict[str, Tensor]) -> Any:
    """It has a submodule for each part of a name, as the real model has."""
    root = torch.nn.Module()
    for name, tensor in tensors.items():
        module = root
        for part in name.split(".")[:-1]:
            if not hasattr(module, part):
                module.add_module(part, torch.nn.Module())
            module = getattr(module, part)
        module.weight = torch.nn.Parameter(tensor)
    return root


def box_of(whole: Tensor, shard: ferry.Shard, first_row: int = 0) -> Tensor:
    """`whole` may lack the rows before `first_row`."""
    starts = (shard.offset[0] - first_row, *shard.offset[1:])
    sizes = shard.tensor.shape
    return whole[tuple(slice(at, at + size) for at, size in zip(starts, sizes, strict=True))]


class Weights:
    """Some shards, whose values follow from the version and from the place in the whole model."""

    def __init__(self, model: Model, shards: Shards) -> None:
        self.model, self.shards = model, shards
        self.pattern = Pattern(model.device)
        self.nbytes: int = sum(shard.tensor.nbytes for shard in shards.values())

    def values(self, version: int) -> Iterator[tuple[str, Tensor, Tensor]]:
        """Each shard's name and tensor, and what that is to hold, in bfloat16."""
        for index, (name, whole) in enumerate(self.model.shapes().items()):
            shard = self.shards[name]
            row_bytes, rows = prod(whole[1:]) * ITEM_BYTES, len(shard.tensor)
            seed = version * VERSION_WORDS + shard.offset[0] * row_bytes // WORD_BYTES
            words = self.pattern.words(seed, index, (rows * row_bytes // WORD_BYTES,))
            values = words.view(torch.bfloat16).view(rows, *whole[1:])
            yield name, shard.tensor, box_of(values, shard, shard.offset[0])

    def fill(self, version: int) -> None:
        for _, tensor, values in self.values(version):
            tensor.copy_(values)
        self.model.synchronize()

    def check(self, version: int) -> None:
        for name, tensor, values in self.values(version):
            if not torch.equal(tensor.view(torch.int16), values.view(torch.int16)):
                raise RunFailed(f"what arrived in {name} is not version {version}")
