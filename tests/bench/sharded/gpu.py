# SPDX-License-Identifier: GPL-2.0-only
"""The rows on one GPU. The floor is one copy_() of as many contiguous elements, in one process."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from ..crew import Crew, apart, on_each
from ..models import ITEM_BYTES
from ..movers.data import torch
from ..processes import ROOT, free_port
from ..verdicts import Figure, Target, later, timed
from ..work import CannotRun
from .ends import NAME, End, Trainer, Worker, seconds_of, update
from .llama import Model, Weights, as_module, fully_sharded
from .terms import Terms

RANKS = 2


def whole_model(terms: Terms) -> Model:
    if terms.device == "cuda":
        for need in ("gpu", "cuda-build"):
            if subprocess.run([ROOT / "tests/have", need], cwd=ROOT).returncode:
                raise CannotRun(f"needs {need}; see also --device")
        if not torch.version.cuda:
            raise CannotRun("needs a python3 that has PyTorch for CUDA")
    return terms.model(1, terms.device)


def plain_copy(terms: Terms, model: Model, nbytes: int, dtype: str = "bfloat16") -> float:
    """The seconds for that many bytes of bfloat16, from a source of that type."""
    shape = (nbytes // ITEM_BYTES,)
    source, destination, times = model.zeros(shape, dtype).fill_(1), model.zeros(shape), []
    for _ in terms.versions:
        model.synchronize()
        start = time.monotonic()
        destination.copy_(source)
        model.synchronize()
        times.append(time.monotonic() - start)
    return later(times)


def reshard(terms: Terms) -> Iterator[Figure]:
    model = whole_model(terms)
    members = [f"127.0.0.1:{free_port()}" for _ in range(RANKS)]
    with Crew() as crew:
        trainers = crew.start(RANKS, lambda rank: Trainer(model, rank, RANKS))
        workers = crew.start(RANKS, lambda rank: Worker(model, rank, RANKS))
        on_each(trainers, Trainer.join, members)
        on_each(workers, Worker.connect, members[0])
        # With one more snapshot, both ends would not fit in 80 GB.
        times = [update(trainers, workers, each, keep=1).fetching_s for each in terms.versions]
        nbytes = sum(on_each(workers, End.nbytes))
        path = on_each(workers, Worker.last_path)[0]
    floor = apart(partial(plain_copy, terms, model, nbytes))
    target = Target("at least", 0.7)
    what = f"{RANKS} ranks to {RANKS} workers"
    yield timed(what, times, "one copy", floor, target=target, is_speed=True, note=path)


class HalfModel(Model):
    """One rank's shards as a model of their own, since a job's shards may leave no gap."""

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: (rows // RANKS, *rest) for name, (rows, *rest) in super().shapes().items()}


def as_dtensors(trainer: Trainer) -> Any:
    """A module. Its mesh is made from a group of Gloo's, which keeps NCCL out."""
    distributed, dtensor = torch.distributed, import_module("torch.distributed.tensor")
    if not distributed.is_initialized():
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    mesh = dtensor.DeviceMesh.from_group(distributed.group.WORLD, trainer.weights.model.device)
    return as_module(
        {
            name: dtensor.DTensor.from_local(shard.tensor, mesh, [dtensor.Shard(0)])
            for name, shard in trainer.weights.shards.items()
        }
    )


def pauses(terms: Terms, model: Model, dtype: str) -> list[Figure]:
    floor = plain_copy(terms, model, model.nbytes, dtype)
    if model.device == "cuda":
        torch.cuda.empty_cache()
    trainer, found = Trainer(model, 0, 1, dtype), []
    trainer.join([f"127.0.0.1:{free_port()}"])
    arrived = Weights(model, fully_sharded(model, 0, 1))
    cast = None if dtype == "bfloat16" else torch.bfloat16
    version = 0
    for form, state in (("Shards", trainer.state), ("DTensors", as_dtensors(trainer))):
        trainer.state, times = state, []
        for _ in terms.versions:
            version += 1
            trainer.fill(version)
            times.append(seconds_of([trainer.publish(version, dtype=cast)]))
        trainer.job.peer(0).fetch_state_dict(NAME, arrived.shards).wait()
        arrived.check(version)
        what = f"{form}, from {dtype}"
        found.append(timed(what, times, "one copy", floor, target=Target("at most", 1.3)))
    return found


def pause(terms: Terms) -> Iterator[Figure]:
    model = HalfModel(**vars(whole_model(terms)))
    for dtype in ("bfloat16", "float32"):
        yield from apart(partial(pauses, terms, model, dtype))
