# SPDX-License-Identifier: GPL-2.0-only
"""Finds what is built, and runs and watches a benchmark that comes as a server and a client."""

from __future__ import annotations

import os
import resource
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

from .work import RunFailed

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
CPUS = len(os.sched_getaffinity(0))
COPY_THREADS = min(CPUS, 8)  # as in the library's default
# Variables that would change a peer's settings, or send it to a metadata server.
PEER_PREFIXES = ("UCX_", "NIXL_", "MC_", "GLOO_", "TCP_CONGESTION")
# What Ferry asks for on loopback. No peer has an option for it, so loopback.c reads this.
UNPACED = {"TCP_CONGESTION": "reno"}
LIMIT_S = 120
LISTEN_LIMIT_S = 3
LISTEN_STATE = "0A"


@dataclass(frozen=True)
class PairRun:
    output: str  # the client's
    busy_cpus: float  # of both, on average from the client's start
    threads: int  # the most that both had at once


def built(name: str) -> Path:
    if not (BUILD / name).exists():
        raise RunFailed(f"there is no {BUILD / name}; run make bench")
    return BUILD / name


def with_library_of(build: Path | None) -> dict[str, str]:
    """The environment in which Ferry's programs load the library of another build, or their own."""
    if not build:
        return dict(os.environ)
    if not (build / "lib/libferry.so").exists():
        raise RunFailed(f"there is no {build / 'lib/libferry.so'}")
    paths = [str(build.resolve() / "lib"), os.environ.get("LD_LIBRARY_PATH")]
    return os.environ | {"LD_LIBRARY_PATH": ":".join(filter(None, paths))}


def peer_environment(own: dict[str, str]) -> dict[str, str]:
    kept = {key: value for key, value in os.environ.items() if not key.startswith(PEER_PREFIXES)}
    return kept | own | {"LD_PRELOAD": str(built("tests/bench/loopback.so"))}


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(port: int) -> bool:
    """Connecting to find out would use up the one connection that such a server takes."""
    tables = [path for name in ("tcp", "tcp6") if (path := Path("/proc/net", name)).exists()]
    rows = [line.split() for table in tables for line in table.read_text().splitlines()]
    return any(row[1].endswith(f":{port:04X}") and row[3] == LISTEN_STATE for row in rows)


def count_threads(pid: int) -> int:
    with suppress(OSError):
        return len(os.listdir(f"/proc/{pid}/task"))
    return 0


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cpu_meter() -> Callable[[], float]:
    """What it gives tells how many of the machine's CPUs have been busy since, on average."""

    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts) - counts[3] - counts[4], sum(counts)

    def busy_cpus() -> float:
        busy, total = (now - then for now, then in zip(ticks(), before, strict=True))
        return busy / max(total, 1) * (os.cpu_count() or 1)

    before = ticks()
    return busy_cpus


def run_pair(argv_of: Callable[[int, bool], list[str]], environment: dict[str, str]) -> PairRun:
    """`argv_of` takes the port, and whether it is for the client."""
    environment = peer_environment(environment)
    port, deadline = free_port(), time.monotonic() + LIMIT_S
    cpu_before = children_cpu_seconds()
    with ExitStack() as stack:
        logs = [stack.enter_context(tempfile.TemporaryFile("w+", errors="replace")) for _ in "sc"]
        ends: list[subprocess.Popen[bytes]] = []

        def start(client: bool) -> None:
            argv, log = argv_of(port, client), logs[client]
            ends.append(subprocess.Popen(argv, env=environment, stdout=log, stderr=log))
            stack.enter_context(ends[-1])
            stack.callback(ends[-1].kill)

        def check() -> None:
            for end, log in zip(ends, logs, strict=False):
                if end.poll():
                    log.seek(0)
                    raise RunFailed(f"exit status {end.returncode}: {log.read()[-400:].strip()}")
            if time.monotonic() > deadline:
                raise RunFailed(f"no result within {LIMIT_S} s")

        start(client=False)
        # Some sandboxes list no sockets.
        listens_by = time.monotonic() + LISTEN_LIMIT_S
        while not is_listening(port) and time.monotonic() < listens_by:
            check()
            time.sleep(0.01)
        started, threads = time.monotonic(), 0
        start(client=True)
        while any(end.poll() is None for end in ends):
            check()
            threads = max(threads, sum(count_threads(end.pid) for end in ends))
            time.sleep(0.02)
        check()
        busy_cpus = (children_cpu_seconds() - cpu_before) / (time.monotonic() - started)
        logs[1].seek(0)
        return PairRun(logs[1].read(), busy_cpus, threads)
