# SPDX-License-Identifier: MIT
"""A worker's KV cache, and which of its heads each rank of another engine has too."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
import vllm
from vllm.distributed.kv_transfer.kv_connector import utils

from .._bundle import Bundle
from .._errors import FailedPrecondition


class Description(NamedTuple):
    rank: int
    ranks: int
    facts: dict[str, str]  # that both ends must share
    # For each group and layer, the shape of a block of each of its views.
    shapes: list[dict[str, dict[str, tuple[int, ...]]]]


def _facts_of(config: Any, groups: list[Any], views: list[dict[str, Any]]) -> dict[str, str]:
    model, drafter = config.model_config, config.speculative_config
    dtypes = {view.dtype for group in views for layer in group.values() for view in layer.values()}
    facts = {
        "vLLM's version": vllm.__version__,
        "the model": model.model,
        "its revision": model.revision,
        "its quantization": model.quantization,
        "its rotary embedding": getattr(model.hf_text_config, "rope_parameters", None),
        "its drafter": (drafter.method, drafter.model) if drafter and drafter.use_eagle() else None,
        "its architecture": model.architectures,
        "its type": model.dtype,
        "the number of KV heads": model.get_total_num_kv_heads(),
        "the cache's type": (config.cache_config.cache_dtype, *sorted(map(str, dtypes))),
        "the attention back end": sorted(
            {each.get_name() for each in utils.get_current_attn_backends(config)}
        ),
        "the block size": [each.block_size for each in groups],
        "the number of layers": [len(each.layer_names) for each in groups],
        "the sliding window": [each.sliding_window_reach for each in groups],
    }
    return {name: str(value) for name, value in facts.items()}


class Cache:
    def __init__(self, config: Any, cache_config: Any, tensors: dict[str, Any], rank: int) -> None:
        groups = cache_config.transfer_groups
        self._block_count = cache_config.num_blocks
        self._views = [
            {
                name: spec.slice_for_tp_transfer(tensors[name])
                for name, spec in sorted(specs.items())
            }
            for specs in (group.kv_cache_specs for group in groups)
        ]
        shapes = [
            {
                name: {part: self._block_shape(view) for part, view in layer.items()}
                for name, layer in group.items()
            }
            for group in self._views
        ]
        ranks = config.parallel_config.tensor_parallel_size
        self.description = Description(rank, ranks, _facts_of(config, groups, self._views), shapes)

    def _block_shape(self, view: Any) -> tuple[int, ...]:
        """A kernel may cut each of the scheduler's blocks into several of its own."""
        return (len(view) // self._block_count, *view.shape[1:])

    def check_facts(self, other: Description) -> None:
        differences = [
            f"{name} is {own} here, and {other.facts.get(name)} there"
            for name, own in self.description.facts.items()
            if own != other.facts.get(name)
        ]
        if differences:
            raise FailedPrecondition(f"the two engines differ: {'; '.join(differences)}")

    def _pair(
        self, layer: dict[str, Any], theirs: dict[str, Any], ranks: int, is_reading: bool
    ) -> dict[int, list[Any]]:
        """The views of one layer, by the other rank that has the same heads."""
        others = {
            part: torch.empty(shape[0] * self._block_count, *shape[1:], device="meta")
            for part, shape in theirs.items()
        }
        own = self.description
        pairs = utils.pair_shards(layer, own.ranks, own.rank, others, ranks, receiving=is_reading)
        return {
            rank: [view.unflatten(0, (self._block_count, -1)) for view, _ in found]
            for rank, found in pairs.items()
        }

    def shared_with(self, other: Description, is_reading: bool) -> dict[int, list[Bundle]]:
        """For each rank of that engine with which it shares heads, a bundle for each group."""
        self.check_facts(other)
        views: dict[int, list[list[Any]]] = {}
        for number, group in enumerate(self._views):
            for name, layer in group.items():
                try:
                    paired = self._pair(layer, other.shapes[number][name], other.ranks, is_reading)
                except (NotImplementedError, LookupError) as error:
                    raise FailedPrecondition(
                        f"the two engines lay out {name} differently: {error}"
                    ) from None
                for rank, found in paired.items():
                    views.setdefault(rank, [[] for _ in self._views])[number] += found
        return {rank: list(map(Bundle, groups)) for rank, groups in views.items()}
