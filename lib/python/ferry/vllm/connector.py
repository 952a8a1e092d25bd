# SPDX-License-Identifier: MIT
"""The KV connector for disaggregated prefill and decode. vLLM makes one in its scheduler, and one
in each worker."""

from __future__ import annotations

import dataclasses
from typing import Any

from vllm import envs
from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.distributed.kv_transfer.kv_connector.v1 import base
from vllm.v1.metrics.cache_hit_source import CacheHitSource

from .._errors import InvalidArgument, Unimplemented
from .._station import Contact, Station
from ._cache import Cache
from ._decode import Decode
from ._prefill import Prefill
from ._scheduling import Loading, Offering, Orders
from ._stats import Metrics, Stats

__all__ = ["FerryConnector"]

_LEASE_SECONDS = 30


@dataclasses.dataclass
class _Handshake(base.KVConnectorHandshakeMetadata):
    contact: Contact


def _check_supported(config: Any, cache_config: Any) -> None:
    parallel, groups = config.parallel_config, cache_config.transfer_groups
    unsupported = {
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        "context parallelism": parallel.decode_context_parallel_size > 1
        or parallel.prefill_context_parallel_size > 1,
        "layers with a recurrent state": cache_config.has_mamba_layers,
        "a cache that is partly on the host": any(each.host_resident for each in groups),
        "a window that is replayed after a load": any(n.prefix_replay_tokens for n in groups),
    }
    if found := [name for name, is_used in unsupported.items() if is_used]:
        raise Unimplemented(f"FerryConnector does not work with {' or '.join(found)}")


def _lease_of(transfer_config: Any) -> float:
    lease = transfer_config.get_from_extra_config("kv_lease_duration", _LEASE_SECONDS)
    if type(lease) not in (int, float) or not 0 < lease < float("inf"):
        raise InvalidArgument(f"kv_lease_duration is a number of seconds, and {lease!r} is none")
    return float(lease)


def _station(role: str) -> Station:
    return Station(f"vllm-{role}", envs.VLLM_HOST_IP or None)


class FerryConnector(base.KVConnectorBase_V1, base.SupportsHMA):
    """Any engine may prefill one request and decode the next, whatever its kv_role."""

    _cache_hit_source = CacheHitSource.P2P

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any) -> None:
        super().__init__(vllm_config, role, kv_cache_config)
        _check_supported(vllm_config, kv_cache_config)
        self._lease = _lease_of(vllm_config.kv_transfer_config)
        self._station: Station | None = None
        self._stats = Stats()
        self._loading = Loading(vllm_config, kv_cache_config)
        self._offering: Offering
        self._prefill: Prefill
        self._decode: Decode | None = None

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        """vLLM refuses EXPORTS_FD with some of its settings, and this with none."""
        return KVCacheAccess.REGISTERS | KVCacheAccess.LEGACY_IPC

    @classmethod
    def get_required_kvcache_layout(cls, vllm_config: Any) -> str | None:
        """In this one, a block of some heads has no gaps."""
        return None if not vllm_config.model_config or vllm_config.model_config.use_mla else "LBHNC"

    @classmethod
    def supports_sleep_mode(cls, kv_transfer_config: Any) -> bool:
        return False

    @classmethod
    def build_kv_connector_stats(cls, data: dict[str, Any] | None = None) -> Stats:
        return Stats(data or {})

    @classmethod
    def build_prom_metrics(cls, *arguments: Any) -> Metrics:
        return Metrics(*arguments)

    @property
    def requires_kv_delivery(self) -> bool:
        return True

    def shutdown(self) -> None:
        if self._station:
            self._station.node.close()
        if self._decode:
            self._decode.close()

    # In the scheduler.

    def set_xfer_handshake_metadata(self, metadata: dict[int, _Handshake]) -> None:
        self._station = _station("scheduler")
        workers = [metadata[rank].contact for rank in range(len(metadata))]
        self._offering = Offering(
            self._vllm_config, self._kv_cache_config, self._station, workers, self._lease
        )

    def on_new_request(self, request: Any) -> None:
        self._loading.add(request)
        self._offering.shorten(request)

    def get_num_new_matched_tokens(
        self, request: Any, num_computed_tokens: int
    ) -> tuple[int, bool]:
        count = self._loading.tokens_to_load(request, num_computed_tokens)
        return count, count > 0

    def get_loaded_kv_cache_group_ids(self, request: Any) -> Any:
        return self._kv_cache_config.transfer_group_ids

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._loading.place(request, blocks.blocks, num_external_tokens > 0)

    def build_connector_meta(self, scheduler_output: Any) -> Orders:
        orders = self._loading.take_orders()
        orders.offer, self._offering.unordered = self._offering.unordered, []
        return orders

    def has_pending_push_work(self) -> bool:
        """Orders reach the workers only with a step."""
        return self._loading.has_orders() or bool(self._offering.unordered)

    def update_connector_output(self, connector_output: Any) -> None:
        self._loading.note_loaded(connector_output.finished_recving or set())

    def request_finished_all_groups(
        self, request: Any, block_ids: Any
    ) -> tuple[bool, dict[str, Any] | None]:
        self._loading.finish(request.request_id)
        parameters = self._offering.offer(request, block_ids)
        return parameters is not None, parameters

    def request_finished(
        self, request: Any, block_ids: list[int]
    ) -> tuple[bool, dict[str, Any] | None]:
        return self.request_finished_all_groups(request, (block_ids,))

    # In a worker.

    @property
    def supports_transfer_polling(self) -> bool:
        return True

    @property
    def has_unordered_loads(self) -> bool:
        return True

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        rank = get_tensor_model_parallel_rank()
        cache = Cache(self._vllm_config, self._kv_cache_config, kv_caches, rank)
        self._station = _station(f"worker{rank}")
        self._prefill = Prefill(self._station.node, cache, self._lease, self._stats)
        self._decode = Decode(self._station, cache, self._stats)

    def get_handshake_metadata(self) -> _Handshake | None:
        return _Handshake(self._station.contact) if self._station else None

    def start_load_kv(self, forward_context: Any, **kwargs: Any) -> None:
        orders, decode = self._get_connector_metadata(), self._decode
        assert decode
        for offer in orders.offer:
            self._prefill.hold(offer)
        for request, wanted in orders.load.items():
            decode.begin(request, wanted)
        for request in orders.abort:
            decode.abort(request)
        if get_tensor_model_parallel_rank() == 0:
            decode.keep(orders.keep)
            for ticket in orders.release:
                decode.release(ticket)

    def get_transfer_results(self, finished_req_ids: set[str]) -> Any:
        assert self._decode
        loads = self._decode.ended()
        failed = {request for request, has_succeeded in loads.items() if not has_succeeded}
        return base.KVConnectorTransferResults(self._prefill.freed(), set(loads), failed)

    def get_kv_connector_stats(self) -> Stats | None:
        return self._stats.take()

    def wait_for_layer_load(self, layer_name: str) -> None:
        """A request runs only once all of it is loaded."""

    def save_kv_layer(self, *arguments: Any, **options: Any) -> None:
        """Blocks are offered where they are."""

    def wait_for_save(self) -> None:
        pass
