# SPDX-License-Identifier: GPL-2.0-only
"""Each way of training gives the losses that it gives on Gloo, whose ranks are on the CPU."""

import pytest
import torch
import torch.distributed as dist
from ranks import on_ranks
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import parallel

STEPS, WIDTH, BATCH = 5, 24, 16


def model_on(device):
    blocks = (
        nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), nn.Tanh(), nn.Linear(2 * WIDTH, WIDTH))
        for _ in range(4)
    )
    return nn.Sequential(*blocks).to(device)


def batch_of(seed, device):
    inputs = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(seed)).to(device)
    return inputs, inputs.flip(1)


def train(model, device, seed):
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.5), []
    inputs, targets = batch_of(seed, device)
    for _ in range(STEPS):
        optimizer.zero_grad()
        (loss := nn.functional.mse_loss(model(inputs), targets)).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def ddp(rank, device):
    model = nn.parallel.DistributedDataParallel(model_on(device), bucket_cap_mb=0.01)
    return train(model, device, rank)


def ddp_compressed(rank, device):
    model = nn.parallel.DistributedDataParallel(model_on(device))
    model.register_comm_hook(None, default_hooks.fp16_compress_hook)
    return train(model, device, rank)


def ddp_power_sgd(rank, device):
    model = nn.parallel.DistributedDataParallel(model_on(device))
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return train(model, device, rank)


def sharded(model, mesh):
    for block in model:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def fsdp(rank, device):
    mesh = dist.init_device_mesh(device, (dist.get_world_size(),))
    return train(sharded(model_on(device), mesh), device, rank)


def hsdp(rank, device):
    mesh = dist.init_device_mesh(device, (2, 2), mesh_dim_names=("replicas", "shards"))
    return train(sharded(model_on(device), mesh), device, rank)


def tensor_parallel(model, mesh):
    for block in model:
        plan = {"0": parallel.ColwiseParallel(), "2": parallel.RowwiseParallel()}
        parallel.parallelize_module(block, mesh, plan)
    return model


def fsdp_and_tensor_parallel(rank, device):
    mesh, model = (
        dist.init_device_mesh(device, (2, 2), mesh_dim_names=("dp", "tp")),
        model_on(device),
    )
    return train(sharded(tensor_parallel(model, mesh["tp"]), mesh["dp"]), device, rank // 2)


def pipeline(kind, stages_each):
    def run(rank, device):
        model, count, losses = model_on(device), 2 * stages_each, []
        group = None
        if dist.get_world_size() == 4:
            mesh = dist.init_device_mesh(device, (2, 2), mesh_dim_names=("pp", "tp"))
            model, group = tensor_parallel(model, mesh["tp"]), mesh["pp"].get_group()
        numbers = range(dist.get_rank(group), count, 2)
        parts = [model[n * 4 // count : (n + 1) * 4 // count] for n in numbers]
        stages = [
            pipelining.PipelineStage(part, n, count, torch.device(device), group=group)
            for part, n in zip(parts, numbers, strict=True)
        ]
        given = stages if stages_each > 1 else stages[0]
        schedule = getattr(pipelining, kind)(given, 4, loss_fn=nn.functional.mse_loss)
        optimizer = torch.optim.SGD(nn.ModuleList(parts).parameters(), 0.5)
        inputs, targets = batch_of(0, device)
        for _ in range(STEPS):
            optimizer.zero_grad()
            last = {"target": targets, "losses": (found := [])} if count - 1 in numbers else {}
            schedule.step(*([inputs] if 0 in numbers else []), **last)
            optimizer.step()
            losses += [sum(found).item()] if last else []
        return losses

    run.__name__ = kind
    return run


WAYS = [
    (ddp, 3),
    (ddp_compressed, 2),
    (ddp_power_sgd, 2),
    (fsdp, 3),
    (hsdp, 4),
    (fsdp_and_tensor_parallel, 4),
    (pipeline("ScheduleGPipe", 1), 2),
    (pipeline("Schedule1F1B", 1), 2),
    (pipeline("Schedule1F1B", 1), 4),
    (pipeline("ScheduleInterleaved1F1B", 2), 2),
    (pipeline("ScheduleInterleavedZeroBubble", 2), 2),
]


@pytest.mark.parametrize(("way", "size"), WAYS, ids=[f"{n.__name__}-{size}" for n, size in WAYS])
def test_the_losses_are_gloos(way, size, device):
    @on_ranks(size, "gloo")
    def expected(rank):
        # PowerSGD takes any tensor for a GPU's, if there is one.
        torch.cuda.is_available = lambda: False
        return way(rank, "cpu")

    found = on_ranks(size)(lambda rank: way(rank, device))
    assert any(expected) and all(each[-1] < each[0] for each in expected if each)
    # Sums of more than two come in another order, and a GPU rounds otherwise.
    tolerance = 1e-3 if device == "cuda" else 1e-5 if size > 2 else 0
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=0)
