# SPDX-License-Identifier: GPL-2.0-only
"""The time in which vLLM's decoder loads a request, with FerryConnector and NixlConnector."""

from __future__ import annotations

import json
import random
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ..crew import Crew, Process, answers, awake, on_each
from ..verdicts import Figure, Target
from ..work import MIB, RunFailed
from .hollow import Engine
from .terms import Terms

# Its cache takes 128 KiB for each token.
LLAMA_3_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 4096,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 8224,
}
# The least that the CPU platform admits. A GPU's default is 16.
BLOCK_SIZE = 32


def hand_over(pair: list[Process[Engine]], tokens: int, is_scattered: bool) -> float:
    prefiller, decoder = pair[:1], pair[1:]
    prompt = random.choices(range(1000), k=tokens)
    on_each(pair, Engine.arrange, is_scattered)
    (parameters,) = on_each(prefiller, Engine.prefill, prompt)
    # A server steps for as long as it holds a request's blocks.
    pair[0].post(Engine.settle)
    (seconds,) = on_each(decoder, Engine.decode, prompt, parameters)
    pair[1].post(Engine.settle)
    answers(pair)
    if any(wrong for wrong, _ in on_each(decoder, Engine.on_workers, "take_findings")[0]):
        raise RunFailed("the values are wrong")
    return seconds


def load(pair: list[Process[Engine]], tokens: int, is_scattered: bool) -> float:
    with awake(pair):
        return hand_over(pair, tokens, is_scattered)


def figures(terms: Terms, device: str) -> Iterator[Figure]:
    target = Target("at least", 3) if device == "cuda" else Target("above", 1)
    works = [(128, True), (1024, True), (1024, False)]
    works += [(8192, True)] * (device == "cuda")
    cache_bytes = (8192 if device == "cuda" else 1280) * MIB
    with Crew() as crew, tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_3_8B))
        make = partial(Engine, Path(folder), device=device, cache_bytes=cache_bytes)
        engines = [
            crew.fork(partial(make, connector, block_size=BLOCK_SIZE))
            for connector in ["FerryConnector"] * 2 + ["NixlConnector"] * 2
        ]
        answers(engines)
        for tokens, is_scattered in works:
            ours, nixl = (
                partial(load, pair, terms.scaled(tokens), is_scattered)
                for pair in (engines[:2], engines[2:])
            )
            what = f"{tokens:,} tokens, {'scattered' if is_scattered else 'consecutive'} blocks"
            yield terms.contest(
                what, target if is_scattered else None, ours, {"NixlConnector": nixl}
            )
