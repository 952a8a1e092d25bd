# SPDX-License-Identifier: GPL-2.0-only
"""Runs the rows that a command line names, each in a process of its own, and prints their table."""

from __future__ import annotations

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from fnmatch import fnmatch
from pathlib import Path
from typing import TextIO, TypeVar

from . import figures
from .crew import apart
from .main import describe_machine
from .verdicts import HEADING, Figure
from .work import CannotRun, Json, RunFailed

T = TypeVar("T")


def parse_options(
    parser: argparse.ArgumentParser, rows: Mapping[str, object], rounds: int
) -> argparse.Namespace:
    parser.epilog = f"rows: {', '.join(rows)}"
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="a row, or a pattern like '*gpu*'; default all")
    add("--rounds", type=int, default=rounds, metavar="N", help=f"after the first ({rounds})")
    add("--shrink", action="store_true", help="few and small tensors, to see that the rows run")
    add("--json", type=Path, metavar="FILE", help="also write all figures there, after each row")
    add("--check", action="store_true", help="exit with 1 if a target is missed or a row not run")
    options = parser.parse_intermixed_args()
    if not 1 <= options.rounds <= 100:
        parser.error("--rounds takes from 1 to 100")
    for pattern in options.patterns:
        if not any(fnmatch(name, pattern) for name in rows):
            parser.error(f"no row matches '{pattern}'")
    return options


def run_row(name: str, row: Callable[[T], Iterator[Figure]], terms: T, table: TextIO) -> Json:
    def measure() -> list[Json]:
        found = []
        for figure in row(terms):
            print(figure.line(name), file=table)
            found.append(figure.as_json())
        return found

    start = time.monotonic()
    try:
        return {"figures": apart(measure), "took_seconds": round(time.monotonic() - start, 1)}
    except CannotRun as reason:
        print(f"{name:14} not run: {reason}", file=table)
        return {"not_run": str(reason)}
    except RunFailed as error:
        print(f"{name:14} failed: {error}", file=table)
        return {"error": str(error)}


def run(
    rows: Mapping[str, Callable[[T], Iterator[Figure]]], terms: T, options: argparse.Namespace
) -> int:
    # What the peers print is to stay out of the table.
    table = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    machine, results = describe_machine(), dict[str, Json]()
    if disturbance := figures.disturbance(machine):
        print(f"warning: {disturbance}", file=table)
    print(HEADING, file=table)
    for name, row in rows.items():
        if any(fnmatch(name, pattern) for pattern in options.patterns or ["*"]):
            results[name] = run_row(name, row, terms, table)
            if options.json:
                report = {"machine": machine, **vars(terms), "rows": results}
                options.json.write_text(json.dumps(report, indent=1) + "\n")
    failed = any("error" in each for each in results.values())
    missed = any(
        "not_run" in each or any(figure["met"] is False for figure in each.get("figures", []))
        for each in results.values()
    )
    return int(failed or (options.check and missed))
