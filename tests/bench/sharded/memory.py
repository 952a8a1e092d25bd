# SPDX-License-Identifier: GPL-2.0-only
"""
The peak of what is resident, beyond what was before the node opened. Each end has a host of its
own, since on one machine a worker maps the trainers' snapshots, which then count as its own too.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from pathlib import Path

from ..crew import on_each
from ..verdicts import Figure, Target
from ..work import MIB
from .ends import End, Trainer, Worker
from .network import Network
from .terms import Terms

DIVISOR = 4  # which leaves 479 MiB for each process
RANKS, WORKERS, KEEP = 2, 2, 2
WORKER_LIMIT = 256 * MIB
# A tenth of a shard is left for the node and its connections.
TRAINER_TARGET = Target("under", KEEP + 1.1)
# The last has no target. It shows that a copy of the weights would be seen.
FETCHES: dict[str, dict[str, bool]] = {
    "a worker": {},
    "a worker that relays": {"relay": True},
    "a worker, with atomic": {"atomic": True},
}


def peak_bytes(end: End) -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def reset_peak(end: End) -> int:
    """Leaves out what filling and checking have freed. Gives what is resident."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak_bytes(end)


def extra_memory(terms: Terms) -> Iterator[Figure]:
    """A figure is the most of any process in any version."""
    model, version = terms.model(DIVISOR), 0
    with Network(None) as network:
        trainers = network.hosts(RANKS, lambda rank: Trainer(model, rank, RANKS))
        # They are replicas of one rank of two, so that one can relay to the other.
        workers = network.hosts(WORKERS, lambda _: Worker(model, 0, 2))
        ends = [*trainers, *workers]
        # This brings in the pattern's own memory, and PyTorch's code for it.
        on_each(ends, End.fill, version)
        on_each(ends, End.check, version)
        before, trainer_extra = on_each(ends, reset_peak), 0
        network.connect(trainers, workers)
        for what, options in FETCHES.items():
            worker_extra = 0
            for _ in terms.versions:
                version += 1
                on_each(trainers, End.fill, version)
                on_each(ends, reset_peak)
                on_each(trainers, Trainer.publish, version, keep=KEEP)
                on_each(workers, Worker.fetch, version, **options)
                peaks = on_each(ends, peak_bytes)
                on_each(workers, End.check, version)
                extra = [peak - base for peak, base in zip(peaks, before, strict=True)]
                trainer_extra = max(trainer_extra, *extra[:RANKS])
                worker_extra = max(worker_extra, *extra[RANKS:])
            if "atomic" in options:
                weights = max(on_each(workers, End.nbytes))
                yield Figure(what, "bytes", worker_extra, "its weights", weights)
            else:
                target = Target("under", 1)
                yield Figure(what, "bytes", worker_extra, "the limit", WORKER_LIMIT, target)
        shard = max(on_each(trainers, End.nbytes))
    what = f"a trainer rank, in {version} versions"
    yield Figure(what, "bytes", trainer_extra, "its shard", shard, TRAINER_TARGET)
