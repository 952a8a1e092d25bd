# SPDX-License-Identifier: GPL-2.0-only
"""The rows of the comparison, and their targets."""

from __future__ import annotations

from dataclasses import dataclass

from .work import KIB, MIB, Work


@dataclass(frozen=True)
class Row:
    name: str
    work: Work
    # For each peer, how many times its speed Ferry should reach; None to show it only.
    targets: dict[str, float | None]
    copy_threads: int | None = None

    @property
    def needs(self) -> list[str]:
        """Things for tests/have."""
        return ["gpu", "cuda-build"] if self.work.memory == "cuda" else []


def stream(size: int, transport: str = "shm", memory: str = "ferry") -> Work:
    return Work("bandwidth", size, 32 if size < 64 * MIB else 4, transport, memory)


def gpu_ping_pong(label: str, size: int, default_ratio: float | None = None) -> Row:
    targets = {"ucx": 1 / 1.05, "ucx-default": default_ratio}
    return Row(f"gpu-latency-{label}", Work("latency", size, memory="cuda"), targets)


ROWS = [
    Row("shm-latency-8", Work("latency", 8), {"ucx-multi": 1, "ucx": None}),
    Row("shm-rate-8", Work("rate", 8, 64), {"ucx-multi": 1, "ucx": None}),
    Row("shm-64K", stream(64 * KIB), {"ucx": 1}),
    Row("shm-1M", stream(MIB), {"ucx": 1}),
    Row("shm-64M", stream(64 * MIB), {"ucx": 2, "ucx-default": None, "memcpy": 0.85}),
    Row("shm-64M-1-thread", stream(64 * MIB), {"ucx": 1.2, "memcpy": 0.85}, copy_threads=1),
    Row("malloc-64M", stream(64 * MIB, memory="malloc"), {"ucx": 1.3}),
    Row("malloc-64M-1-thread", stream(64 * MIB, memory="malloc"), {"ucx": 0.95}, copy_threads=1),
    Row("tcp-latency-8", Work("latency", 8, transport="tcp"), {"ucx": 1 / 1.1}),
    Row("tcp-64M", stream(64 * MIB, "tcp"), {"ucx": 2, "ucx-default": None}),
    Row("gpu-256M", Work("bandwidth", 256 * MIB, 32, memory="cuda"), {"ucx": 0.97}),
    gpu_ping_pong("4K", 4 * KIB),
    gpu_ping_pong("64K", 64 * KIB, 3),
    gpu_ping_pong("256K", 256 * KIB, 3),
    gpu_ping_pong("1M", MIB),
    Row("gpu-tcp-64M", stream(64 * MIB, "tcp", "cuda"), {"ucx": 3}),
]
