# SPDX-License-Identifier: GPL-2.0-only
"""A worker with which vLLM's official wheel runs on a CPU: --worker-cls vllm_on_cpu.Worker.

That wheel has the CPU platform's Python and none of its kernels, for which these stand in. A block
is [heads, tokens, K and V], as on a GPU.
"""

import torch

# It patches PyTorch for the others.
from vllm.v1.worker.cpu_worker import CPUWorker  # isort: skip
from vllm import _cpu_ops
from vllm.model_executor.layers.rotary_embedding.base import RotaryEmbedding
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl


def blocks_of(cache, table, tokens, block_size):
    return cache[table[: -(-tokens // block_size)].long()]


def write_cache(self, layer, key, value, cache, slots):
    used, block_size = slots >= 0, cache.shape[2]
    rows = torch.cat([key[: len(slots)][used], value[: len(slots)][used]], -1)
    cache[slots[used] // block_size, :, slots[used] % block_size] = rows


def attention(self, layer, query, key, value, cache, batch, output, *arguments, **options):
    if batch is None:
        return output
    starts = batch.query_start_loc.tolist()
    for request, tokens in enumerate(batch.seq_lens.tolist()):
        new = slice(*starts[request : request + 2])
        if new.start == new.stop:
            continue
        past = blocks_of(cache, batch.block_table[request], tokens, cache.shape[2])
        keys, values = past.transpose(0, 1).flatten(1, 2)[:, :tokens].chunk(2, -1)
        positions = torch.arange(tokens)
        distance = positions[new.start - new.stop :, None] - positions
        reach = self.sliding_window if self.sliding_window > 0 else tokens
        output[new] = torch.nn.functional.scaled_dot_product_attention(
            query[new].transpose(0, 1),
            keys,
            values,
            (distance >= 0) & (distance < reach),
            scale=self.scale,
            enable_gqa=True,
        ).transpose(0, 1)
    return output


def latent_attention(output, query, cache, scale, tables, lengths):
    for request, tokens in enumerate(lengths.tolist()):
        past = blocks_of(cache, tables[request], tokens, cache.shape[1]).flatten(0, 1)[:tokens]
        weights = (query[request] @ past.T * scale).softmax(-1)
        output[request] = weights @ past[:, : output.shape[-1]]


CPUAttentionBackendImpl.do_kv_cache_update = write_cache
CPUAttentionBackendImpl.forward = attention
RotaryEmbedding.forward_cpu = RotaryEmbedding.forward_native
_cpu_ops.cpu_attn_get_scheduler_metadata = lambda **options: None
torch.ops._C.mla_decode_kvcache = latent_attention
torch.ops._C.init_cpu_memory_env = lambda nodes: None


class Worker(CPUWorker):
    def scramble_cache(self):
        """For a test that must fail."""
        for cache in self.model_runner.kv_caches:
            cache.copy_(cache.roll(1, 0))
