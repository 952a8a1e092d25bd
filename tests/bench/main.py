# SPDX-License-Identifier: GPL-2.0-only
"""The options of tests/bench/compare, and what it prints."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import subprocess
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

from . import ucx
from .contenders import Setting
from .contest import Json, run_row
from .rows import ROWS, Row
from .work import RunFailed

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
CPUS = len(os.sched_getaffinity(0))
MAX_COPY_THREADS = 8  # as in the library's default
COLUMNS = "{:20} {:12} {:>15} {:>7} {:>9} {:>6} {:>11}  {}"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tests/bench/compare",
        description="Runs Ferry and its peers in turn on the same work. A ratio above 1 means that "
        "Ferry is faster. Run make first.",
        epilog=f"rows: {', '.join(row.name for row in ROWS)}",
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="ROW", help="a row, or a pattern like 'gpu-*'; default all")
    add("--rounds", type=int, default=5, metavar="N", help="to take the median of (5)")
    add("--duration", type=float, default=0.5, metavar="SECONDS", help="of each run (0.5)")
    add("--ucx", type=Path, metavar="PREFIX", help="use this UCX, and install none")
    add("--json", type=Path, metavar="FILE", help="also write all figures there, after each row")
    add("--check", action="store_true", help="exit with 1 if a target is missed")
    options = parser.parse_intermixed_args()
    if options.rounds < 1 or not 0.001 <= options.duration <= 60:
        parser.error("--rounds takes at least 1, and --duration from 0.001 to 60")
    for pattern in options.patterns:
        if not any(fnmatch(row.name, pattern) for row in ROWS):
            parser.error(f"no row matches '{pattern}'")
    return options


def lacking(row: Row) -> list[str]:
    environment = os.environ | {"BUILD": str(BUILD)}
    have = ROOT / "tests/have"
    return [need for need in row.needs if subprocess.run([have, need], env=environment).returncode]


def busy_cpus() -> float:
    """How many CPUs other programs are using now."""

    def ticks() -> tuple[int, int]:
        counts = [int(word) for word in Path("/proc/stat").read_text().split()[1:9]]
        return sum(counts) - counts[3] - counts[4], sum(counts)

    before = ticks()
    time.sleep(0.3)
    busy, total = (now - then for now, then in zip(ticks(), before, strict=True))
    return busy / max(total, 1) * (os.cpu_count() or 1)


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


def format_figure(entry: Json) -> str:
    if "one_way_us" in entry:
        return f"{entry['one_way_us']:.3f} us"
    if "messages_per_second" in entry:
        return f"{entry['messages_per_second'] / 1e6:.2f} M/s"
    return f"{entry['bytes_per_second'] / 1e9:.3f} GB/s"


def print_entry(name: str, who: str, entry: Json) -> None:
    if "error" in entry:
        print(f"{name:20} {who:12} failed: {entry['error']}")
        return
    ratio = f"{entry['ratio']:.2f}" if "ratio" in entry else ""
    met = entry.get("met")
    verdict = "" if met is None else f"{entry['target']:.2f} {'met' if met else 'MISSED'}"
    cpu = f"{entry['cpu_seconds_per_op']:.2e}"
    note = entry["detail"] or entry["settings"]
    print(
        COLUMNS.format(name, who, format_figure(entry), entry["threads"], cpu, ratio, verdict, note)
    )
    for other in entry.get("other_settings", []):
        if "error" in other:
            print(f"{'':33} with {other['settings']} it failed: {other['error']}")


def compare(options: argparse.Namespace, rows: list[Row]) -> Json:
    report: Json = {"machine": describe_machine(), "rows": [], "not_run": {}}
    report |= {"rounds": options.rounds, "seconds_per_run": options.duration}
    if (busy := report["machine"]["busy_cpus"]) > max(CPUS - 2, 0) / 4 + 0.25:
        print(f"warning: other programs keep {busy:.1f} CPUs busy, which distorts the ratios")
    print(COLUMNS.format("row", "", "median", "threads", "CPU s/op", "ratio", "target", ""))
    for row in rows:
        if missing := lacking(row):
            report["not_run"][row.name] = missing
            print(f"{row.name:20} not run: needs {' and '.join(missing)}")
        else:
            if any(peer.startswith("ucx") for peer in row.targets):
                report["ucx"] = ucx.locate(options.ucx)[1]
            threads = row.copy_threads or min(CPUS, MAX_COPY_THREADS)
            setting = Setting(row.work, threads, options.ucx)
            result = run_row(row, setting, BUILD / "bin/ferry", options.rounds, options.duration)
            report["rows"].append(result)
            print_entry(row.name, "ferry", result["ferry"])
            for peer, entry in result["peers"].items():
                print_entry("", peer, entry)
        sys.stdout.flush()
        if options.json:
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    return report


def main() -> int:
    options = parse_options()
    patterns = options.patterns or ["*"]
    rows = {row.name: row for pattern in patterns for row in ROWS if fnmatch(row.name, pattern)}
    try:
        report = compare(options, list(rows.values()))
    except (RunFailed, OSError) as error:
        sys.exit(f"tests/bench/compare: {error}")
    entries = [entry for row in report["rows"] for entry in (row["ferry"], *row["peers"].values())]
    failed = not entries or any("error" in entry for entry in entries)
    missed = any(entry.get("met") is False for entry in entries)
    return int(failed or (options.check and missed))
