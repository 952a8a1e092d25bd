# SPDX-License-Identifier: MIT
"""The weight-transfer back end "ferry": a trainer publishes, and an engine's workers fetch."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, ClassVar

import torch
import torch.distributed as dist
from vllm.distributed.weight_transfer import base

from .._errors import FailedPrecondition, InvalidArgument, NotFound
from .._job import Job
from .._shard import Shard
from .._state import StateTransfer
from .._station import Alone, Contact, Station, contact_of, has_secret
from ..torch._joining import table_in

__all__ = ["Engine", "Trainer", "TrainerInfo"]

# A worker has two batches at a time. One has at least one tensor.
_BATCH_BYTES = 128 << 20


@dataclasses.dataclass
class _Start(base.WeightTransferInitInfo):
    trainer: list[Any]  # the contact of its first rank
    name: str
    tensors: list[Any]  # each one's name, type and shape


@dataclasses.dataclass
class _Update(base.WeightTransferUpdateInfo):
    version: int


class Engine(base.WeightTransferEngine):
    """In each worker. The model's own load_weights() takes its part of each tensor."""

    init_info_cls, update_info_cls = _Start, _Update
    _station: Station | None = None

    def init_transfer_engine(self, init_info: _Start) -> None:
        self.shutdown()
        self._start, self._station = init_info, Station("vllm-weights", None, framework="torch")
        self._station.reach(Contact(*init_info.trainer))

    def start_weight_update(self) -> None:
        from vllm.model_executor.model_loader.reload import start_reload

        start_reload(self.model)

    def _batches(self) -> Iterator[dict[str, Any]]:
        batch: dict[str, Any] = {}
        nbytes = 0
        for name, type_name, shape in self._start.tensors:
            dtype = getattr(torch, type_name)
            if batch and nbytes + math.prod(shape) * dtype.itemsize > _BATCH_BYTES:
                yield batch
                batch, nbytes = {}, 0
            batch[name] = torch.empty(shape, dtype=dtype, device=self.device)
            nbytes += batch[name].nbytes
        yield batch

    def _load(self, fetch: StateTransfer[Any], batch: dict[str, Any]) -> None:
        if lacking := batch.keys() - fetch.wait().keys():
            raise NotFound(f"version {fetch.version} of the weights lacks {min(lacking)}")
        self.model.load_weights(batch.items())

    def receive_weights(self, update_info: _Update) -> None:
        """The next batch arrives while the model loads this one."""
        if not self._station:
            raise FailedPrecondition(
                "no trainer is known: call init_weight_transfer_engine() first"
            )
        peer = self._station.reach(Contact(*self._start.trainer))
        earlier = None
        for batch in self._batches():
            shards = {key: Shard(each, [0] * each.ndim, each.shape) for key, each in batch.items()}
            fetch = peer.fetch_state_dict(
                self._start.name, shards, version=update_info.version, strict=False
            )
            if earlier:
                self._load(*earlier)
            earlier = fetch, batch
        self._load(fetch, batch)

    def finish_weight_update(self) -> None:
        from vllm.model_executor.model_loader.reload import finish_reload

        finish_reload(self.model, self.model_config, self.device)

    def shutdown(self) -> None:
        if self._station:
            self._station.node.close()
        self._station = None


@dataclasses.dataclass
class TrainerInfo(base.TrainerInitInfo):
    """job:   by default the trainer's ranks join one, through their process group's store
    dtype:  casts floating-point weights as they are published
    """

    backend: ClassVar[str] = "ferry"
    job: Job | None = None
    name: str = "weights"
    dtype: Any = None


def _shard_of(meta: Any, local: Any, rank: int) -> Shard:
    """Each axis of the mesh cuts what the earlier ones have left, as torch.chunk() does."""
    offset, extent = [0] * len(meta.shape), list(meta.shape)
    if meta.placements:
        place = torch.unravel_index(torch.tensor(meta.owners.index(rank)), meta.mesh_shape)
        for placement, at, count in zip(meta.placements, place, meta.mesh_shape, strict=True):
            if isinstance(placement, base.Shard):
                step = -(-extent[dim := placement.dim] // count)
                skipped = min(int(at) * step, extent[dim])
                offset[dim] += skipped
                extent[dim] = min(step, extent[dim] - skipped)
    if list(local.shape) != extent:
        raise InvalidArgument(
            f"{meta.name} is {list(local.shape)} on rank {rank}, and its placements say {extent}"
        )
    return Shard(local.detach(), offset, meta.shape)


def _join() -> Job:
    """With a secret, ranks on one host listen beyond it too, since the engine may be there."""
    if not dist.is_initialized():
        return Job(store=Alone(None))
    store, timeout = dist.distributed_c10d._get_default_store(), dist.default_pg_timeout
    table = table_in(store, "ferry/weights", dist.get_rank(), dist.get_world_size(), timeout)
    table.one_host &= not has_secret()
    return Job(store=table)


class Trainer(base.TrainerWeightTransferEngine):
    """On each rank. Nothing is gathered, if the source has iter_local()."""

    init_info_cls = TrainerInfo

    def __init__(self, info: TrainerInfo, client: Any, source: Any) -> None:
        super().__init__(client=client, source=source, is_sender=info.is_sender, rank=info.rank)
        self._info, self._job = info, info.job or _join()

    def _type_name(self, dtype: Any) -> str:
        cast = self._info.dtype if self._info.dtype and dtype.is_floating_point else dtype
        return str(cast).removeprefix("torch.")

    @classmethod
    def trainer_init(cls, init_info: TrainerInfo, *, client: Any, source: Any = None) -> Trainer:
        if source is None:
            raise InvalidArgument("the back end ferry needs a source, such as ModuleSource(model)")
        trainer = cls(init_info, client, source)
        if trainer.is_sender:
            tensors = [
                [n.name, trainer._type_name(n.dtype), list(n.shape)] for n in source.metadata
            ]
            start = _Start(list(contact_of(trainer._job)), init_info.name, tensors)
            client.init_weight_transfer_engine(dataclasses.asdict(start))
        return trainer

    def _shards(self) -> dict[str, Shard]:
        metas = {each.name: each for each in self.source.metadata}
        if self.source.implements_iter_local():
            return {key: _shard_of(metas[key], n, self.rank) for key, n in self.source.iter_local()}
        return {key: Shard(n.detach(), [0] * n.ndim, n.shape) for key, n in self.source.iter_full()}

    def send_weights(self) -> None:
        """Rank 0 returns once the engine has them. The others may train on at once."""
        name, dtype = self._info.name, self._info.dtype
        # A version stands only once rank 0 has published it, so the last one has been read.
        version = self._job.publish_state_dict(name, self._shards(), dtype=dtype, keep=1).version
        if self.is_sender:
            self.client.start_weight_update()
            self.client.update_weights(dataclasses.asdict(_Update(version)))
            self.client.finish_weight_update()

    def shutdown(self) -> None:
        """Every rank calls it, and waits until the engine has the last version."""
        if not self._job.node.closed:
            self._job.barrier()
            if not self._info.job:
                self._job.close()
