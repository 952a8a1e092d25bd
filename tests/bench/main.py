# SPDX-License-Identifier: GPL-2.0-only
"""The options of tests/bench/compare, and what it prints."""

from __future__ import annotations

import argparse
import ctypes
import json
import logging
import os
import platform
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path

from . import figures
from .contenders import PEERS
from .contest import run_row
from .model_contenders import MODEL_CONTENDERS
from .model_contest import ModelContest, Terms
from .processes import BUILD, COPY_THREADS, CPUS, ROOT, cpu_meter
from .rows import ROWS, AnyRow, ModelRow, ProgramRow, Row
from .work import Json, RunFailed, Setting

BASELINE_TARGET = 0.95
VERDICTS = {True: "met", False: "MISSED"}
COLUMNS = "{:24} {:12} {:>20} {:>7} {:>9} {:>6} {:>11}  {}"
ALL_PEERS = [name for name in PEERS | MODEL_CONTENDERS if name != "ferry"]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/compare",
        description="Runs Ferry and its peers in turn on the same work. A ratio above 1 means that "
        "Ferry is faster. Run make bench first.",
        epilog=f"rows: {', '.join(row.name for row in ROWS)}",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="a row, or a pattern like 'gpu-*'; default all")
    add("--rounds", type=int, default=5, metavar="N", help="to take the median of (5)")
    add("--duration", type=float, default=0.5, metavar="SECONDS", help="of each run (0.5)")
    add("--peers", metavar="NAME,...", help=f"only these of {', '.join(ALL_PEERS)}")
    add("--ucx", type=Path, metavar="PREFIX", help="use this UCX, and install none")
    add("--python", metavar="PROGRAM", help="has NIXL, Mooncake and PyTorch; install none")
    add("--baseline", type=Path, metavar="BUILD", help="also run that build's library, as a peer")
    add("--json", type=Path, metavar="FILE", help="also write all figures there, after each row")
    add("--check", action="store_true", help="exit with 1 if a target is missed")
    add("--verbose", action="store_true", help="tell of each run, trials too, on standard error")
    add = parser.add_argument_group("the rows model-*").add_argument
    add("--device", choices=("cuda", "cpu"), default="cuda", help="cpu: host memory for all")
    add("--shrink", action="store_true", help="few and small tensors, to see that the rows run")
    add("--time-limit", type=float, default=10, metavar="SECONDS", help="for each step (10)")
    options = parser.parse_intermixed_args()
    if options.rounds < 1 or not 0.001 <= options.duration <= 60:
        parser.error("--rounds takes at least 1, and --duration from 0.001 to 60")
    if not 0 < options.time_limit <= 3600:
        parser.error("--time-limit takes more than 0, and at most 3600")
    for pattern in options.patterns:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row matches '{pattern}'")
    options.peers = ALL_PEERS if options.peers is None else options.peers.split(",")
    if unknown := set(options.peers) - {*ALL_PEERS, ""}:
        parser.error(f"there is no peer '{unknown.pop()}'")
    return options


def lacking(row: AnyRow) -> list[str]:
    environment = os.environ | {"BUILD": str(BUILD)}
    have = ROOT / "tests/have"
    return [need for need in row.needs if subprocess.run([have, need], env=environment).returncode]


def busy_cpus() -> float:
    """How many CPUs other programs are using now."""
    busy = cpu_meter()
    time.sleep(0.3)
    return busy()


def describe_machine() -> Json:
    cpu = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    gpus = subprocess.getoutput("nvidia-smi --query-gpu=name --format=csv,noheader 2>/dev/null")
    return {
        "cpu": cpu[1] if cpu else platform.machine(),
        "cpus": CPUS,
        "busy_cpus": busy_cpus(),
        "kernel": platform.release(),
        "gpus": gpus.splitlines(),
        "module": os.path.exists("/dev/ferry"),
    }


def print_entry(name: str, who: str, entry: Json) -> None:
    for key, words in (("error", "failed"), ("not_run", "not run")):
        if key in entry:
            print(f"{name:24} {who:12} {words}: {entry[key]}")
            return
    ratio = figures.ratio(entry) if "ratio" in entry else ""
    met = entry.get("met")
    verdict = "" if met is None else f"{entry['target']:.2f} {VERDICTS[met]}"
    threads, cpu = entry.get("threads", ""), entry.get("cpu_seconds_per_op")
    note = entry.get("detail") or entry.get("settings", "")
    note = "; ".join(filter(None, (note, figures.gemms(entry))))
    shown = (figures.figure(entry), threads, f"{cpu:.2e}" if cpu else "", ratio, verdict, note)
    print(COLUMNS.format(name, who, *shown))
    for other in entry.get("other_settings", []):
        if reason := other.get("error") or other.get("not_run"):
            print(f"{'':37} with {other['settings']} it failed: {reason}")


def print_row(row: Json) -> None:
    if "ferry" in row:
        print_entry(row["name"], "ferry", row["ferry"])
    for peer, entry in row.get("peers", {}).items():
        print_entry("", peer, entry)
    for limit in row.get("limits", []):
        verdict = f"{figures.bound(limit)}: {VERDICTS[limit['met']]}"
        print(f"{row['name']:24} {limit['what']} {figures.with_unit(limit)}; {verdict}")


def measure(row: Row | ProgramRow, options: argparse.Namespace) -> Json:
    if isinstance(row, ProgramRow):
        try:
            return row.run(options.rounds, options.duration)
        except RunFailed as error:
            return {"ferry": {"error": str(error)}}
    targets = {peer: row.targets[peer] for peer in row.targets if peer in options.peers}
    if options.baseline:
        targets["baseline"] = BASELINE_TARGET
    threads = row.copy_threads or COPY_THREADS
    setting = Setting(row.work, threads, options.ucx, options.python, options.baseline)
    return run_row(replace(row, targets=targets), setting, options.rounds, options.duration)


def save(report: Json, options: argparse.Namespace) -> None:
    sys.stdout.flush()
    if options.json:
        options.json.write_text(json.dumps(report, indent=1) + "\n")


def as_asked(row: ModelRow, options: argparse.Namespace) -> ModelRow:
    work = row.work.shrink() if options.shrink else row.work
    targets = {peer: row.targets[peer] for peer in row.targets if peer in options.peers}
    return replace(row, work=work.on_host() if options.device == "cpu" else work, targets=targets)


def compare_models(rows: list[ModelRow], report: Json, options: argparse.Namespace) -> None:
    terms = Terms(options.rounds, options.duration, options.time_limit, options.python)
    contest, earlier = ModelContest(rows, terms), report["rows"]
    altered_by = " ".join(
        ["--device cpu"] * (options.device == "cpu") + ["--shrink"] * options.shrink
    )

    def record() -> None:
        report["rows"] = earlier + [row | {"altered_by": altered_by} for row in contest.results()]
        save(report, options)

    # A row is whole only at the end, so what there is gets printed after an interrupt too.
    try:
        contest.run(record)
    finally:
        for result in contest.results():
            print_row(result)
        record()


def compare(options: argparse.Namespace, rows: list[AnyRow]) -> Json:
    report: Json = {"machine": describe_machine(), "rows": [], "not_run": {}}
    report |= {"rounds": options.rounds, "seconds_per_run": options.duration}
    if disturbance := figures.disturbance(report["machine"]):
        print(f"warning: {disturbance}")
    print(COLUMNS.format("row", "", "median", "threads", "CPU s/op", "ratio", "target", ""))
    if report["machine"]["gpus"]:
        # While nobody holds the driver open, each process that starts waits for it to load.
        with suppress(OSError):
            ctypes.CDLL("libcuda.so.1").cuInit(0)
    models = []
    for row in rows:
        row = as_asked(row, options) if isinstance(row, ModelRow) else row
        if missing := lacking(row):
            report["not_run"][row.name] = missing
            print(f"{row.name:24} not run: needs {' and '.join(missing)}")
        elif isinstance(row, ModelRow):
            models.append(row)
        else:
            start = time.monotonic()
            result = {"name": row.name, **measure(row, options)}
            report["rows"].append(result | {"took_seconds": round(time.monotonic() - start, 1)})
            print_row(result)
        save(report, options)
    compare_models(models, report, options)
    return report


def main() -> int:
    options = parse_options()
    logging.basicConfig(format="%(message)s", level="INFO" if options.verbose else "WARNING")
    patterns = options.patterns or ["*"]
    rows = {row.name: row for pattern in patterns for row in ROWS if fnmatch(row.name, pattern)}
    # So that the peers' processes and files are cleaned up.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        report = compare(options, list(rows.values()))
    except (RunFailed, OSError) as error:
        sys.exit(f"tests/bench/compare: {error}")
    entries = [
        entry
        for row in report["rows"]
        for entry in (row.get("ferry", {}), *row.get("peers", {}).values(), *row.get("limits", []))
    ]
    failed = not entries or any("error" in entry for entry in entries)
    missed = any(entry.get("met") is False for entry in entries)
    # A target whose peer did not run has not been met.
    missed |= any(entry["target"] for entry in entries if "not_run" in entry)
    return int(failed or (options.check and missed))
