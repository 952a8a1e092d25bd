# SPDX-License-Identifier: GPL-2.0-only
"""Ferry and its peers, as things that can be run on a piece of work."""

from __future__ import annotations

import ctypes
import json
import os
import re
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from . import ucx
from .processes import run_pair
from .work import MIB, Contender, Pace, RunFailed, Sample, Work, operations


@dataclass(frozen=True)
class Setting:
    """What a row is run with."""

    work: Work
    copy_threads: int
    ucx_prefix: Path | None


def ferry(program: Path, setting: Setting) -> Contender:
    work = setting.work
    # The peers' benchmarks use one buffer for all that is in flight.
    options = (
        f"{work.case} --size {work.size} --in-flight {work.in_flight} --one-buffer --memory "
        f"{work.memory} --transport {work.transport} --copy-threads {setting.copy_threads}"
    )

    def run(seconds: float) -> Sample:
        argv = [str(program), "bench", *options.split(), "--rounds", "1", "--json"]
        done = subprocess.run([*argv, f"--duration={seconds:.6f}"], capture_output=True, text=True)
        if done.returncode:
            raise RunFailed(done.stderr.strip())
        result = json.loads(done.stdout)
        count = operations(work, result["iterations"])
        return Sample(
            result["seconds"] / count,
            result["cpu_seconds"] / count,
            result["threads"],
            f"{result['path']}, copies {result['copies']}",
        )

    return Contender(f"ferry bench {options}", run)


def ucx_with(thread_mode: str, tuned: bool = True) -> Callable[[Setting], list[Contender]]:
    def contenders(setting: Setting) -> list[Contender]:
        prefix, _ = ucx.locate(setting.ucx_prefix)
        choices = ucx.settings_to_try(setting.work)[: None if tuned else 1]
        return [ucx.contender(prefix, setting.work, each, thread_mode) for each in choices]

    return contenders


def memcpy(setting: Setting) -> list[Contender]:
    """The C library's copy, with a share of the bytes for each thread. ctypes frees the GIL."""
    size, threads = setting.work.size, setting.copy_threads
    share = size // threads

    def run(seconds: float) -> Sample:
        source, destination = ctypes.create_string_buffer(os.urandom(size)), ctypes.c_buffer(size)

        def copy(index: int, until: float) -> int:
            at, copied = index * share, 0
            while not copied or time.monotonic() < until:
                ctypes.memmove(ctypes.byref(destination, at), ctypes.byref(source, at), share)
                copied += share
            return copied

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(copy, range(threads), [0.0] * threads))
            start, cpu_start = time.monotonic(), time.process_time()
            count = sum(pool.map(copy, range(threads), [start + seconds] * threads)) / size
            elapsed, cpu_seconds = time.monotonic() - start, time.process_time() - cpu_start
        return Sample(elapsed / count, cpu_seconds / count, threads)

    return [Contender(f"{threads} threads", run)]


def ib_write_bw(setting: Setting) -> list[Contender]:
    work, pace = setting.work, Pace(setting.work)
    pace.seconds_per_op = 0.1  # An emulated device is that slow, and the first run corrects it.

    def run(seconds: float) -> Sample:
        iterations = max(pace.iterations(seconds), 5)
        options = f"-s {work.size} -n {iterations} -t {work.in_flight} -F --output=bandwidth"

        def argv(port: int, client: bool) -> list[str]:
            return ["ib_write_bw", "-p", str(port), *options.split(), *["127.0.0.1"] * client]

        pair = run_pair(argv, {})
        result = re.search(r"^\s*(\d+\.\d+)\s*$", pair.output, re.MULTILINE)
        if not result or not float(result[1]):
            raise RunFailed(f"ib_write_bw printed no result: {pair.output[-400:].strip()}")
        pace.seconds_per_op = work.size / (float(result[1]) * MIB)
        return Sample(pace.seconds_per_op, pace.seconds_per_op * pair.busy_cpus, pair.threads)

    return [Contender(f"-t {work.in_flight}", run)]


# Each gives the settings to try. The peer's figure is that of the best.
PEERS: dict[str, Callable[[Setting], list[Contender]]] = {
    "ucx": ucx_with("single"),
    "ucx-multi": ucx_with("multi"),
    "ucx-default": ucx_with("single", tuned=False),
    "memcpy": memcpy,
    "ib_write_bw": ib_write_bw,
}
