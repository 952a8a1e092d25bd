# SPDX-License-Identifier: GPL-2.0-only
"""The rows that a program of their own measures."""

from __future__ import annotations

import re
import subprocess
from statistics import median

from .processes import ROOT, built
from .work import MIB, Json, RunFailed, limit, verdict

# Enough for several of the node's timers.
IDLE_RUNS = 20
VERBS_TARGET = 0.9


def figures_of(pattern: str, *argv: str) -> list[list[float]]:
    done = subprocess.run(argv, capture_output=True, text=True)
    if found := re.findall(pattern, done.stdout):
        return [[float(word) for word in line] for line in found]
    raise RunFailed(f"{argv[0]} printed no result: {(done.stdout + done.stderr)[-400:].strip()}")


def idle(rounds: int, seconds: float) -> Json:
    argv = (str(built("tests/bench/scale")), "shm", str(seconds * IDLE_RUNS))
    ((percent, kib),) = figures_of(r"([\d.]+)% of a core, (-?\d+) KiB for each peer", *argv)
    return {
        "limits": [
            limit("CPU", percent, "% of a core", under=0.5),
            limit("memory for each peer", max(kib, 0) / 1024, "MiB", under=4),
        ]
    }


def verbs(rounds: int, seconds: float) -> Json:
    turns = figures_of(
        r"ferry ([\d.]+) MiB/s, ib_write_bw ([\d.]+) MiB/s", str(ROOT / "tests/bench/verbs")
    )
    own, other = (median(speeds) * MIB for speeds in zip(*turns, strict=True))
    peer = {"bytes_per_second": other, "target": VERBS_TARGET}
    return {
        "ferry": {"bytes_per_second": own},
        "peers": {"ib_write_bw": peer | verdict(1 / own, 1 / other, VERBS_TARGET)},
    }
