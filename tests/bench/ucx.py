# SPDX-License-Identifier: GPL-2.0-only
"""UCX as a peer: ucx_perftest's tag-matching tests, under each setting that may be its best."""

from __future__ import annotations

import re
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

from . import packages
from .processes import UNPACED, run_pair
from .work import KIB, MIB, Contender, Pace, RunFailed, Sample, Work

VERSION = "1.22"
ENVIRONMENT = {"UCX_NET_DEVICES": "lo", "UCX_WARN_UNUSED_ENV_VARS": "n"}
BLOCKS_IN_FLIGHT = 256
# A line of CSV. Its fourth figure is the mean time of an operation in microseconds.
RESULT = re.compile(r"^ *\d+,[\d.]+,[\d.]+,([\d.]+),[\d.]+,[\d.]+,[\d.]+,([\d.]+)$", re.MULTILINE)


@cache
def locate(given: Path | None) -> tuple[Path, str]:
    """The prefix and the version."""
    prefix = (given or packages.from_conda_forge(f"ucx-{VERSION}", f"ucx={VERSION}")).resolve()
    try:
        output = subprocess.run([prefix / "bin/ucx_info", "-v"], capture_output=True, text=True)
    except OSError as error:
        raise RunFailed(str(error)) from error
    if version := re.search(r"version[:=] ?([\d.]+)", output.stdout):
        return prefix, version[1]
    raise RunFailed(f"ucx_info failed: {output.stderr.strip()}")


def settings_to_try(work: Work) -> list[dict[str, str]]:
    """The first is UCX's default for this transport and memory."""
    large = work.size >= 64 * KIB
    if work.transport == "tcp":
        base = {"UCX_TLS": "tcp,cuda_copy" if work.memory == "cuda" else "tcp"}
        segments = {"UCX_TCP_TX_SEG_SIZE": "1m", "UCX_TCP_RX_SEG_SIZE": "1m"}
        return [base, base | segments | UNPACED] if large else [base]
    if work.memory == "cuda":
        choices = [{"UCX_TLS": "sm,self,cuda_copy,cuda_ipc"}, {"UCX_TLS": "sm,self,cuda_copy"}]
        if work.case == "blocks":
            # A put does not wait for the receiver's turn on the GPU.
            return [*choices, choices[0] | {"test": "ucp_put_bw"}]
        # Without IPC the bytes cross PCIe twice, which only a small transfer can gain from.
        return choices if work.size <= 4 * MIB else choices[:1]
    base = {"UCX_TLS": "sm,self"}
    # Through shared segments, both processes copy at once.
    eager = {"UCX_RNDV_THRESH": "inf", "UCX_MM_SEG_SIZE": "65000"}
    return [base, base | eager] if large else [base]


def parse_seconds_per_op(output: str) -> float:
    result = RESULT.search(output)
    if not result:
        raise RunFailed(f"ucx_perftest printed no result: {output[-400:].strip()}")
    # The time has three decimals and the rate none, so take whichever has more digits.
    microseconds, rate = float(result[1]), float(result[2])
    return microseconds / 1e6 if microseconds > 10 else 1 / rate


def contender(
    given: Path | None, work: Work, settings: dict[str, str], thread_mode: str
) -> Contender:
    prefix, version = locate(given)
    variables = dict(settings)
    name = variables.pop("test", "tag_lat" if work.case == "latency" else "tag_bw")
    environment = variables | ENVIRONMENT | {"UCX_MODULE_DIR": str(prefix / "lib/ucx")}
    # It takes no list of that length, so each block is a message.
    if work.case == "blocks":
        work = replace(work, in_flight=BLOCKS_IN_FLIGHT)
    pace = Pace(work)

    def run(seconds: float) -> Sample:
        iterations = pace.iterations(seconds)
        test = {
            "-t": name,
            "-s": work.size,
            "-n": iterations,
            "-w": max(iterations // 10, work.in_flight),
            "-O": work.in_flight,
            "-m": "cuda" if work.memory == "cuda" else "host",
            "-M": thread_mode,
        }

        def argv(port: int, client: bool) -> list[str]:
            server = [str(prefix / "bin/ucx_perftest"), "-p", str(port)]
            options = [str(word) for pair in test.items() for word in pair]
            return [*server, "127.0.0.1", "-f", "-v", *options] if client else server

        pair = run_pair(argv, environment)
        pace.seconds_per_op = parse_seconds_per_op(pair.output)
        whole = pace.seconds_per_op * work.blocks
        return Sample(whole, whole * pair.busy_cpus, pair.threads, version=version)

    words = [f"{key}={value}" for key, value in settings.items()]
    return Contender(" ".join([*words, "-M", thread_mode]), run)
