# SPDX-License-Identifier: GPL-2.0-only
"""The rows and options of tests/bench/weights."""

from __future__ import annotations

import argparse
import os
import secrets
from collections.abc import Callable, Iterator

from .. import table
from ..verdicts import Figure
from . import gpu, links, memory, planning
from .terms import Terms

ROWS: dict[str, Callable[[Terms], Iterator[Figure]]] = {
    "relay": links.relay,
    "fsdp": links.fsdp,
    "gpu-fetch": gpu.reshard,
    "gpu-pause": gpu.pause,
    "memory": memory.extra_memory,
    "plan": planning.plan,
}


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="tests/bench/weights",
        description="Measures how sharded weights get from a trainer to its workers. It takes "
        "python3 if that has PyTorch, and else installs one for the CPU. Run make bench first.",
    )
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu: host memory for gpu-*"
    )
    options = table.parse_options(parser, ROWS, rounds=5)
    os.environ["FERRY_SECRET"] = secrets.token_hex()
    return table.run(ROWS, Terms(options.rounds, options.device, options.shrink), options)
