# SPDX-License-Identifier: GPL-2.0-only
"""Small random models that have each kind of cache."""

import itertools
import random

import torch
import transformers

VOCABULARY = 512
BLOCK_SIZE = 32
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 512,
    "initializer_range": 0.1,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
CONFIGS = {
    "dense": lambda: transformers.LlamaConfig(**SIZES, num_key_value_heads=2),
    "window": lambda: transformers.Gemma3TextConfig(
        **SIZES,
        num_key_value_heads=2,
        head_dim=32,
        query_pre_attn_scalar=32,
        sliding_window=40,
        layer_types=["sliding_attention", "full_attention"] * 2,
    ),
    "mla": lambda: transformers.DeepseekV3Config(
        **SIZES,
        num_key_value_heads=4,
        first_k_dense_replace=4,
        q_lora_rank=64,
        n_routed_experts=8,
        n_group=1,
        topk_group=1,
        moe_intermediate_size=32,
    ),
}
# Of the dense one: 4 layers, with K and V of 2 heads of 32 floats.
BLOCK_BYTES = BLOCK_SIZE * 4 * 2 * 2 * 32 * 4
seeds = itertools.count()


def new_model(kind, seed=0):
    torch.manual_seed(seed)
    return transformers.AutoModelForCausalLM.from_config(CONFIGS[kind]())


def saved(folder, kind):
    if not (folder / kind).exists():
        new_model(kind).save_pretrained(folder / kind)
    return folder / kind


def new_prompt(tokens=100):
    return random.Random(next(seeds)).choices(range(3, VOCABULARY), k=tokens)
