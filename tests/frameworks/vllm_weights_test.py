# SPDX-License-Identifier: GPL-2.0-only
"""Both halves of the weight transfer, on the host or a GPU, with a stand-in for vLLM's model."""

import os
from types import SimpleNamespace
from unittest import mock

os.environ["VLLM_TARGET_DEVICE"] = "cpu"

import ferry
import pytest
import torch
from ferry.vllm import weights
from ranks import on_ranks
from small_models import new_model
from torch.distributed import init_device_mesh
from torch.distributed.fsdp import fully_shard
from vllm.distributed.weight_transfer import base

BATCH_BYTES = 300_000


def client_of(device, batches, change_start=lambda start: start):
    def load_weights(named):
        batches.append({name: tensor.clone() for name, tensor in named})

    model = SimpleNamespace(load_weights=load_weights)
    engine = weights.Engine(None, mock.MagicMock(), torch.device(device), model)
    return mock.Mock(
        init_weight_transfer_engine=lambda start: engine.init_transfer_engine(
            engine.parse_init_info(change_start(start))
        ),
        update_weights=lambda update: engine.receive_weights(engine.parse_update_info(update)),
    )


def test_uneven_shards_arrive_cast_and_a_batch_at_a_time(device, monkeypatch):
    monkeypatch.setattr(weights, "_BATCH_BYTES", BATCH_BYTES)

    @on_ranks(3)
    def _(rank):
        expected, batches = new_model("dense").to(device, torch.bfloat16).state_dict(), []
        model = fully_shard(new_model("dense").to(device), mesh=init_device_mesh(device, (3,)))
        trainer = weights.Trainer.trainer_init(
            weights.TrainerInfo(rank=rank, dtype=torch.bfloat16),
            client=client_of(device, batches),
            source=base.ModuleSource(model),
        )
        trainer.send_weights()
        trainer.shutdown()
        if not rank:
            found = {name: tensor for batch in batches for name, tensor in batch.items()}
            torch.testing.assert_close(found, dict(expected), rtol=0, atol=0)
            assert max(sum(n.nbytes for n in batch.values()) for batch in batches) <= BATCH_BYTES


def test_a_trainer_on_another_host_needs_the_secret():
    def moved(start):
        return start | {"trainer": weights.Contact(*start["trainer"])._replace(host="elsewhere")}

    @on_ranks(1, None)
    def _(rank):
        with pytest.raises(ferry.FailedPrecondition, match="FERRY_SECRET is not set"):
            weights.Trainer.trainer_init(
                weights.TrainerInfo(rank=rank),
                client=client_of("cpu", [], moved),
                source=base.ModuleSource(new_model("dense")),
            )
