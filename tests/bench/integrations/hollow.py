# SPDX-License-Identifier: GPL-2.0-only
"""
vLLM's engine core, scheduler and connector over a real KV cache, with a stand-in for the model.

vLLM runs on its CPU platform, which needs none of its compiled code. Its own functions plan,
allocate and lay out the cache, on the host or a GPU. In place of attention, a step checks what the
cache has of a request, and writes values that follow from its tokens.
"""

from __future__ import annotations

import itertools
import os
import random
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

os.environ.update(
    VLLM_TARGET_DEVICE="cpu", VLLM_CPU_OMP_THREADS_BIND="nobind", VLLM_ENABLE_V1_MULTIPROCESSING="0"
)
# vLLM demands Triton, and takes that for working without a GPU only if the list of them is empty.
if not Path("/dev/nvidiactl").exists():
    os.environ["CUDA_VISIBLE_DEVICES"] = ""

import ferry.vllm
import torch
from vllm import EngineArgs, SamplingParams, distributed
from vllm.config import KVTransferConfig
from vllm.distributed import kv_transfer
from vllm.model_executor.model_loader.utils import initialize_model
from vllm.platforms import current_platform
from vllm.utils.torch_utils import set_default_torch_dtype
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor import Executor
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.worker import utils, worker_base
from vllm.v1.worker.cpu.attn_utils import get_kv_cache_layer_configs
from vllm.v1.worker.gpu.kv_connector import ActiveKVConnector

from ..processes import free_port
from ..work import RunFailed

PATIENCE_S = 60
# Every type of a cache holds the whole numbers below this one exactly.
VALUES = 251


class Worker(worker_base.WorkerBase):
    def init_device(self) -> None:
        ferry.vllm.register()
        self.device = torch.device(self.vllm_config.additional_config["device"])
        self.ranks = self.parallel_config.tensor_parallel_size
        distributed.init_distributed_environment(
            self.ranks, self.rank, self.distributed_init_method, self.local_rank, "gloo"
        )
        distributed.set_custom_all_reduce(False)
        distributed.ensure_model_parallel_initialized(self.ranks, 1)
        self.figures: Any = None
        self.wrong_layers = list[str]()

    def load_model(self) -> None:
        """Its attention layers say what cache they need."""
        with torch.device("meta"), set_default_torch_dtype(self.model_config.dtype):
            self.model = initialize_model(self.vllm_config)

    def get_kv_cache_layer_configs(self) -> Any:
        return get_kv_cache_layer_configs(self.vllm_config)

    def determine_available_memory(self) -> Any:
        return self.cache_config.kv_cache_memory_bytes

    def initialize_from_config(self, cache_config: Any) -> None:
        self.groups = cache_config.kv_cache_groups
        layout = self.cache_config.get_resolved_kv_cache_layout()
        self.caches = utils.allocate_kv_cache(cache_config, self.device, layout)
        # NixlConnector takes the kind of memory from the platform. On the CPU's it also binds its
        # process to one core, which suits an engine whose other cores compute.
        with (
            mock.patch.object(current_platform, "device_type", self.device.type),
            mock.patch("os.sched_setaffinity"),
        ):
            kv_transfer.ensure_kv_transfer_initialized(self.vllm_config, cache_config)
        if self.device.type == "cuda":
            current_platform.set_device = torch.cuda.set_device
        self.connector = ActiveKVConnector(self.vllm_config, cache_config, self.caches, None)

    def compile_or_warm_up_model(self) -> Any:
        return worker_base.CompilationTimes(0, 0)

    def get_kv_connector_handshake_metadata(self) -> Any:
        return {(0, self.rank): self.connector.kv_connector.get_handshake_metadata()}

    def _slots(self, request: Any) -> Iterator[tuple[Any, str, tuple[Any, ...], Any]]:
        """For each layer, where each token of the prompt lies, and what belongs there."""
        tokens = torch.tensor(request.prompt_token_ids, device=self.device)
        positions = torch.arange(len(tokens), device=self.device)
        heads = self.model_config.get_num_kv_heads(self.parallel_config)
        all_heads = 1 if self.model_config.use_mla else self.model_config.get_total_num_kv_heads()
        own = torch.arange(heads, device=self.device) + self.rank * all_heads // self.ranks
        for group, table in zip(self.groups, request.block_ids, strict=True):
            blocks = torch.tensor(table, device=self.device)[positions // group.block_size]
            for name in group.layer_names:
                values = (tokens[:, None] + 7 * own + 13 * sum(name.encode())) % VALUES
                slots = blocks, slice(None), positions % group.block_size
                yield group, name, slots, values[..., None].to(self.caches[name].dtype)

    def _forward(self, request: Any) -> None:
        known = request.num_computed_tokens
        for group, name, (blocks, heads, offsets), values in self._slots(request):
            first = max(known - (group.sliding_window_reach or known), 0)
            past = self.caches[name][blocks[first:known], heads, offsets[first:known]]
            if not (past == values[first:known]).all():
                self.wrong_layers.append(name)
            self.caches[name][blocks[known:], heads, offsets[known:]] = values[known:]
        if self.device.type == "cuda":
            torch.cuda.current_stream().synchronize()

    def execute_model(self, step: Any) -> Any:
        for request in step.scheduled_new_reqs:
            self._forward(request)
        found = self.connector.no_forward(step).kv_connector_output
        if found and (stats := found.kv_connector_stats):
            self.figures = self.figures.aggregate(stats) if self.figures else stats
        requests = list(step.num_scheduled_tokens)
        return ModelRunnerOutput(requests, [[0] for _ in requests], kv_connector_output=found)

    def take_findings(self) -> tuple[list[str], dict[str, Any]]:
        findings = self.wrong_layers, self.figures.data if self.figures else {}
        self.wrong_layers, self.figures = [], None
        return findings

    def scramble_cache(self) -> None:
        for cache in self.caches.values():
            cache.copy_(cache.roll(1, 0)).sum().item()


class Engine:
    def __init__(
        self,
        model: Path,
        connector: str,
        device: str,
        cache_bytes: int,
        lease: float = 30,
        **arguments: Any,
    ) -> None:
        ferry.vllm.register()
        os.environ["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(free_port())
        config = EngineArgs(
            str(model),
            skip_tokenizer_init=True,
            worker_cls=f"{__name__}.Worker",
            additional_config={"device": device},
            kv_transfer_config=KVTransferConfig(
                connector,
                kv_role="kv_both",
                kv_buffer_device=device,
                kv_connector_extra_config={"kv_lease_duration": lease},
            ),
            kv_cache_memory_bytes=cache_bytes,
            max_num_batched_tokens=16384,
            enforce_eager=True,
            async_scheduling=False,
            compilation_config={"custom_ops": ["none"]},
            **arguments,
        ).create_engine_config()
        os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"
        self.core = EngineCore(config, Executor.get_class(config), collect_stats=False)
        self.pool = self.core.scheduler.kv_cache_manager.block_pool
        self.numbers, self.has_loaded = itertools.count(), False

    def arrange(self, is_scattered: bool) -> None:
        """An engine that has served for a while hands its blocks out in no order."""
        self.core.scheduler.reset_prefix_cache()
        blocks = self.pool.get_new_blocks(self.pool.get_num_free_blocks())
        blocks.sort(key=lambda each: random.random() if is_scattered else each.block_id)
        self.pool.free_blocks(blocks)

    def request(self, prompt: list[int], parameters: dict[str, Any]) -> Any:
        sampling = SamplingParams(max_tokens=1, extra_args={"kv_transfer_params": parameters})
        name = f"{os.getpid()}-{next(self.numbers)}"
        return Request(name, prompt, sampling, None, block_hasher=self.core.request_block_hasher)

    def steps(self, is_timed: bool = False) -> Iterator[list[Any]]:
        """A server sleeps after an idle one, without which its other threads may never run."""
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            outputs, has_computed = self.core.step()
            yield [each for client in outputs.values() for each in client.outputs]
            if not has_computed and not is_timed:
                time.sleep(0.001)
        raise RunFailed(f"the engine has not got on in {PATIENCE_S} s")

    def _answer(self) -> Any:
        return next(outputs for outputs in self.steps() if outputs)[0]

    def prefill(self, prompt: list[int]) -> dict[str, Any]:
        self.core.add_request(self.request(prompt, {"do_remote_decode": True}))
        parameters = dict(self._answer().kv_transfer_params)
        self.core.step()
        return parameters

    def decode(self, prompt: list[int], parameters: dict[str, Any]) -> float:
        """Gives the time from the request's arrival until the scheduler knows that it is loaded."""
        request, scheduler = self.request(prompt, parameters), self.core.scheduler
        start = time.perf_counter()
        self.core.add_request(request)
        # A connector meets the other engine on a thread, during the first load.
        for outputs in self.steps(is_timed=self.has_loaded):
            if outputs:
                raise RunFailed("the request was not loaded")
            if scheduler.finished_recving_kv_req_ids:
                break
        seconds, self.has_loaded = time.perf_counter() - start, True
        self._answer()
        return seconds

    def settle(self) -> None:
        """Steps until all blocks are free, and the workers have all orders."""
        for _ in self.steps():
            if not self.pool.get_usage() and not self.core.scheduler.has_requests():
                return

    def on_workers(self, method: str) -> list[Any]:
        return list(self.core.collective_rpc(method))

    def close(self) -> None:
        self.core.shutdown()
