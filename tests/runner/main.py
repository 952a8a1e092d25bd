# SPDX-License-Identifier: GPL-2.0-only
"""The options of tests/run, and its steps: set up, build, prepare, run."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from . import suites
from .batch import Batch, Result
from .report import Report
from .tap import Outcome

SANITIZERS = {"asan": "address,undefined", "tsan": "thread"}
PLACES = ("native", *SANITIZERS, *suites.GUESTS)
EXAMPLES = """\
examples:
  tests/run                       the default tests, natively and in a guest
  tests/run --place native tools  one area, without a guest
  tests/run --all                 what CI runs
  BUILD=/opt/ferry tests/run --prebuilt
"""


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/run",
        description="Installs what is missing, builds, and runs the tests in tests/suites.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    tier = partial(add, dest="tier", action="store_const", default="default")
    add("areas", nargs="*", metavar="AREA", help="a file in tests/suites; by default all")
    tier("--all", const="all", help="add more kernels, slower tests and the sanitizers")
    tier("--long", const="long", help="add to that the tests that are too slow for CI")
    add("--place", action="append", choices=PLACES, help="run only there; may be repeated")
    add("--prebuilt", action="store_true", help="install, build and fetch nothing; no guests")
    add("-y", "--yes", action="store_true", help="install packages without asking")
    add("-j", "--jobs", type=int, default=1, metavar="N", help="places to run at once")
    add("--timeout", type=int, metavar="SECONDS", help="for each command: 600, or 7200 if --long")
    add("--suites", type=Path, default="tests/suites", metavar="DIR", help="read the areas there")
    add("-v", "--verbose", action="store_true", help="show the output of what passes too")
    options = parser.parse_intermixed_args()
    if options.timeout is None:
        options.timeout = 7200 if options.tier == "long" else 600
    if min(options.jobs, options.timeout) < 1:
        parser.error("--jobs and --timeout take a number above zero")
    return options


def plan(lines: list[suites.Line], options: argparse.Namespace) -> list[Batch]:
    build = os.environ.get("BUILD", "build")
    places = options.place or [
        place
        for place in PLACES
        if (place == "native" or not options.prebuilt)
        and (place not in SANITIZERS or options.tier != "default")
    ]
    batches = []
    for place in dict.fromkeys(places):
        if place in SANITIZERS:
            chosen = [line for line in lines if line.is_sanitized]
            batches.append(Batch(place, "native", f"{build}/{place}", chosen, options.timeout))
        else:
            chosen = [line for line in lines if line.place == place]
            batches.append(Batch(place, place, build, chosen, options.timeout))
    return [batch for batch in batches if batch.lines]


def set_up(batches: list[Batch], tier: str, yes: bool) -> None:
    places = {batch.place for batch in batches}
    groups = ["build", "test", "python"]
    groups += ["guest"] if places & set(suites.GUESTS) else []
    groups += ["all", "deb"] if tier != "default" else []
    groups += ["long"] if tier == "long" else []
    groups += ["debug"] if "debug" in places else []
    status = subprocess.run(["tools/setup", *(["--yes"] if yes else []), *groups]).returncode
    if status:
        sys.exit(status)


def make(batch: Batch) -> Result:
    argv = ["make", f"-j{len(os.sched_getaffinity(0))}", f"BUILD={batch.build}", "tests"]
    if batch.label in SANITIZERS:
        # The instrumentation makes gcc warn of what cannot happen.
        argv += [f"SANITIZE={SANITIZERS[batch.label]}", "CFLAGS=-O1 -g", "WERROR=0"]
    print(f"building in {batch.build}", flush=True)
    done = subprocess.run(
        argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace"
    )
    outcome = Outcome(failures=["the build failed"] if done.returncode else [])
    return Result("build", " ".join(argv), outcome, done.stdout.splitlines())


def run(batch: Batch, report: Report) -> None:
    for result in batch.run():
        report.add(result)


def main() -> int:
    options = parse_options()
    try:
        lines = suites.select(options.suites, options.areas, options.tier)
    except (suites.SuiteError, OSError) as error:
        sys.exit(f"tests/run: {error}")
    batches = plan(lines, options)
    if not batches:
        sys.exit("tests/run: these options select no test")

    report = Report(options.verbose)
    if not options.prebuilt:
        set_up(batches, options.tier, options.yes)
        for batch in {batch.build: batch for batch in batches}.values():
            result = make(batch)
            if result.outcome.failures:
                report.add(result)
                return report.close()
        preparations = [line for line in lines if line.place == "prepare"]
        run(Batch("prepare", "prepare", batches[0].build, preparations, options.timeout), report)

    pool = ThreadPoolExecutor(options.jobs)
    try:
        list(pool.map(lambda batch: run(batch, report), batches))
    except KeyboardInterrupt:
        pool.shutdown(cancel_futures=True)
        return 130
    return report.close()
