# SPDX-License-Identifier: GPL-2.0-only
"""Runs commands in one place, through tests/runner/execute, and parts their output."""

from __future__ import annotations

import os
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from .suites import DEFAULT_GUEST, GUESTS, Line
from .tap import Outcome, describe_status, judge

MARKER = "@@ferry-run "
BOOT_LIMIT_S = 300
SANITIZER_OPTIONS = {
    # Tests ask for more memory than there is, and preload libraries that inject faults.
    "ASAN_OPTIONS": "allocator_may_return_null=1:verify_asan_link_order=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    # The harness forks each test, and a process need not linger at its exit.
    "TSAN_OPTIONS": "allocator_may_return_null=1:die_after_fork=0:atexit_sleep_ms=0",
}


@dataclass
class Result:
    label: str
    command: str
    outcome: Outcome
    output: list[str] = field(default_factory=list)
    seconds: float = 0


@dataclass
class Batch:
    """Commands that run one after another on one build; in a guest, within one boot."""

    label: str
    place: str
    build: str
    lines: list[Line]
    limit_s: int

    def argv(self) -> list[str]:
        passed_on = [name for name in ("PATH", "FERRY_CACHE", "FERRY_LOG") if name in os.environ]
        settings = {name: os.environ[name] for name in passed_on} | {"BUILD": self.build}
        for name, value in SANITIZER_OPTIONS.items():
            settings[name] = f"{value}:{os.environ.get(name, '')}"
        argv = ["env", *(f"{name}={value}" for name, value in settings.items())]
        argv += ["tests/runner/execute", str(self.limit_s), *(line.command for line in self.lines)]
        if self.place in GUESTS:
            kernel = "default" if self.place == DEFAULT_GUEST else self.place
            limit_s = BOOT_LIMIT_S + self.limit_s * len(self.lines)
            return ["tests/vm/run", "--kernel", kernel, "--timeout", str(limit_s), *argv]
        return argv

    def judge(self, output: list[str], status: str | None, things: dict[str, int]) -> Outcome:
        if self.place != "prepare":
            return judge(output, status, things)
        return Outcome(failures=[] if status == "0" else [describe_status(status)])

    def lacks_kernel(self) -> bool:
        """Whether the distribution offers other kernels, but not this guest's."""
        if self.place not in GUESTS or self.place in (DEFAULT_GUEST, "debug"):
            return False
        listing = subprocess.run(["tests/vm/kernel", "--list"], capture_output=True, text=True)
        return bool(listing.stdout) and self.place not in listing.stdout.split()

    def run(self) -> Iterator[Result]:
        """Gives each command's result as it ends, and one more if the place itself failed."""
        waiting = [line.command for line in self.lines]
        if self.lacks_kernel():
            reason = f"needs Linux {self.place}: this distribution does not offer it"
            yield from (Result(self.label, command, Outcome(skips=[reason])) for command in waiting)
            return
        output: list[str] = []
        things: dict[str, int] = {}
        start = time.monotonic()
        with subprocess.Popen(
            self.argv(), stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        ) as process:
            assert process.stdout
            for raw in process.stdout:
                line = raw.decode(errors="backslashreplace").rstrip("\r\n")
                words = line.removeprefix(MARKER).split() if line.startswith(MARKER) else [""]
                if words[0] == "begin":
                    output, things, start = [], {}, time.monotonic()
                elif words[0] == "have":
                    things[words[2]] = int(words[1])
                elif words[0] == "end" and waiting:
                    outcome = self.judge(output, words[1], things)
                    seconds = time.monotonic() - start
                    yield Result(self.label, waiting.pop(0), outcome, output, seconds)
                    output = []
                else:
                    output.append(line)

        for command in waiting:
            yield Result(self.label, command, Outcome(failures=[describe_status(None)]), output)
            output = []
        if process.returncode and not waiting:
            failure = Outcome(failures=[f"exited with status {process.returncode}"])
            yield Result(self.label, self.argv()[0], failure, output)
