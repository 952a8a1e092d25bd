# SPDX-License-Identifier: GPL-2.0-only
"""The options of tests/bench/weights, and what it prints."""

from __future__ import annotations

import argparse
import json
import os
import secrets
import sys
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from .. import figures
from ..main import describe_machine
from ..work import CannotRun, Json, RunFailed
from . import gpu, links, memory, planning
from .crew import apart
from .results import HEADING, Figure, Terms

ROWS: dict[str, Callable[[Terms], Iterator[Figure]]] = {
    "relay": links.relay,
    "fsdp": links.fsdp,
    "gpu-fetch": gpu.reshard,
    "gpu-pause": gpu.pause,
    "memory": memory.extra_memory,
    "plan": planning.plan,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/weights",
        description="Measures how sharded weights get from a trainer to its workers. It takes "
        "python3 if that has PyTorch, and else installs one for the CPU. Run make bench first.",
        epilog=f"rows: {', '.join(ROWS)}",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="a row, or a pattern like 'gpu-*'; default all")
    add("--rounds", type=int, default=5, metavar="N", help="versions after the first (5)")
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: host memory for gpu-*")
    add("--shrink", action="store_true", help="few and small tensors, to see that the rows run")
    add("--json", type=Path, metavar="FILE", help="also write all figures there, after each row")
    add("--check", action="store_true", help="exit with 1 if a target is missed or a row not run")
    options = parser.parse_intermixed_args()
    if not 1 <= options.rounds <= 100:
        parser.error("--rounds takes from 1 to 100")
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in ROWS):
            parser.error(f"no row matches '{pattern}'")
    return options


def run_row(name: str, terms: Terms) -> Json:
    def measure() -> list[Json]:
        found = []
        for figure in ROWS[name](terms):
            print(figure.line(name))
            found.append(figure.as_json())
        return found

    start = time.monotonic()
    try:
        return {"figures": apart(measure), "took_seconds": round(time.monotonic() - start, 1)}
    except CannotRun as reason:
        print(f"{name:10} not run: {reason}")
        return {"not_run": str(reason)}
    except RunFailed as error:
        print(f"{name:10} failed: {error}")
        return {"error": str(error)}


def main() -> int:
    options = parse_options()
    terms = Terms(options.rounds, options.device, options.shrink)
    os.environ["FERRY_SECRET"] = secrets.token_hex()
    # What Gloo prints is to stay out of the table.
    sys.stdout = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    machine, rows = describe_machine(), dict[str, Json]()
    if disturbance := figures.disturbance(machine):
        print(f"warning: {disturbance}")
    print(HEADING)
    for name in ROWS:
        if any(fnmatch(name, pattern) for pattern in options.patterns or ["*"]):
            rows[name] = run_row(name, terms)
            if options.json:
                report = {"machine": machine, **vars(terms), "rows": rows}
                options.json.write_text(json.dumps(report, indent=1) + "\n")
    failed = any("error" in row for row in rows.values())
    missed = any(
        "not_run" in row or any(figure["met"] is False for figure in row.get("figures", []))
        for row in rows.values()
    )
    return int(failed or (options.check and missed))
