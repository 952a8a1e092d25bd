#!/usr/bin/env python3
# SPDX-License-Identifier: MIT
# mypy: disable-error-code="import-not-found"
"""Reinforcement learning in small: after each step, FSDP2 trainers update tensor-parallel workers.

Two ranks train a policy to answer a number with the next one. Two replicas, of two workers each,
fetch every version, sample answers and send those back. All six run here, on the CPU.
"""

import os
import tempfile

import ferry
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

NUMBERS, WIDTH, BATCH, VERSIONS = 5, 64, 256, 6
# The trainer has as many ranks as there are replicas, and each learns from one of them.
REPLICAS = RANKS = 2
TIMEOUT = 120


def make_policy() -> nn.Sequential:
    layers = nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, NUMBERS)
    return nn.Sequential(nn.Embedding(NUMBERS, WIDTH), *layers)


def train(rank: int, addresses: dist.Store) -> None:
    torch.manual_seed(0)
    policy = fully_shard(make_policy(), mesh=init_device_mesh("cpu", (RANKS,)))
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.5)
    with ferry.Job(framework="torch") as job:
        addresses.set(str(rank), job.node.address)
        for version in range(1, VERSIONS + 1):
            job.publish_state_dict("policy", policy, version, dtype=torch.bfloat16)

            rollout = job.node.recv_any("rollout").wait(TIMEOUT)
            logits = policy(rollout["questions"])
            # The workers have sampled from these very weights, rounded to bfloat16.
            torch.testing.assert_close(rollout["logits"], logits, rtol=0.02, atol=0.05)
            rewards = (rollout["answers"] == (rollout["questions"] + 1) % NUMBERS).float()
            surprise = nn.functional.cross_entropy(logits, rollout["answers"], reduction="none")
            ((rewards - rewards.mean()) * surprise).mean().backward()
            optimizer.step()
            optimizer.zero_grad()
            if rank == 0:
                print(f"version {version}: reward {rewards.mean():.2f}", flush=True)


def serve(replica: int, rank: int, addresses: dist.Store) -> None:
    torch.manual_seed(1 + replica)
    plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
    policy = parallelize_module(make_policy().bfloat16(), init_device_mesh("cpu", (RANKS,)), plan)
    # A worker listens only so that the other replica's can take the weights from it.
    with ferry.Node(listen="127.0.0.1:0") as node, torch.no_grad():
        trainer = node.connect(addresses.get(str(replica)).decode())
        relayed = 0
        for version in range(1, VERSIONS + 1):
            op = trainer.fetch_state_dict("policy", policy, version=version, wait=True, relay=True)
            op.wait(TIMEOUT)
            relayed += op.relayed_bytes

            questions = torch.randint(NUMBERS, (BATCH,))
            logits = policy(questions).float()
            answers = torch.distributions.Categorical(logits=logits).sample()
            if rank == 0:
                rollout = {"questions": questions, "answers": answers, "logits": logits}
                trainer.send("rollout", rollout).wait(TIMEOUT)
    print(f"worker {rank} of replica {replica}: {relayed} bytes came from relays", flush=True)


def run(number: int, directory: str) -> None:
    """The trainer and each replica are a process group, as under a torchrun each."""
    group, rank = divmod(number, RANKS)
    torch.set_num_threads(1)
    store = dist.FileStore(f"{directory}/group{group}")
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    addresses = dist.FileStore(f"{directory}/addresses")
    if group == 0:
        train(rank, addresses)
    else:
        serve(group - 1, rank, addresses)
    dist.destroy_process_group()


if __name__ == "__main__":
    os.environ |= {"MASTER_ADDR": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
    with tempfile.TemporaryDirectory() as directory:
        count = (1 + REPLICAS) * RANKS
        torch.multiprocessing.start_processes(run, (directory,), count, start_method="fork")
