# SPDX-License-Identifier: GPL-2.0-only
"""
Keeps both ends of a peer that is driven from Python, which take seconds to start. Between their
turns they are stopped, so that their threads cannot take a CPU from whoever is being timed.
"""

from __future__ import annotations

import json
import os
import select
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from .processes import ROOT
from .work import Json, RunFailed, Sample, TimedOut, Work

LIMIT_S = 30
# The files in shared memory of Mooncake, PyTorch and its OpenMP, which outlive a killed process.
LEFT_BEHIND = ("mooncake", "torch", "__KMP_REGISTERED_LIB")


def remove_left_behind(pid: int) -> None:
    for name in LEFT_BEHIND:
        for file in Path("/dev/shm").glob(f"{name}_{pid}_*"):
            file.unlink(missing_ok=True)


class Session:
    def __init__(
        self, python: str, environment: dict[str, str], start: Json, package: str = "drivers"
    ) -> None:
        """`start` has the driver as MODULE:CLASS, its settings, and whether it is on_gpu."""
        self.directory = tempfile.TemporaryDirectory(prefix="ferry-compare-")
        self.log = Path(self.directory.name, "log")
        with self.log.open("w") as log:
            self.leader = subprocess.Popen(
                [python, "-B", "-m", f"tests.bench.{package}"],
                cwd=ROOT,
                env=environment,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self.pids = [self.leader.pid]
        self.pids.append(self.ask(start | {"directory": self.directory.name})["follower"])

    @property
    def is_open(self) -> bool:
        return bool(self.pids)

    def signal(self, number: int) -> None:
        for pid in self.pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def ask(self, question: Json, limit_s: float = LIMIT_S) -> Json:
        assert self.leader.stdin and self.leader.stdout
        with suppress(BrokenPipeError):
            self.leader.stdin.write(json.dumps(question).encode() + b"\n")
        answer: Json = {"error": f"no result within {limit_s:.3g} s"}
        if answered := select.select([self.leader.stdout], [], [], limit_s)[0]:
            answer = json.loads(self.leader.stdout.readline() or '{"error": "it crashed"}')
        if "error" not in answer:
            return answer
        logged = self.log.read_text(errors="replace").partition("Traceback")[0][-600:].strip()
        self.close()
        failure = RunFailed if answered else TimedOut
        raise failure(answer["error"] + (f"; it logged: {logged}" if logged else ""))

    def measure(self, work: Work, seconds: float) -> Sample:
        self.resume()
        answer = self.ask({"work": asdict(work), "seconds": seconds})
        self.pause()
        return Sample(**answer)

    def close(self) -> None:
        with self.leader:
            self.signal(signal.SIGKILL)
        for pid in self.pids:
            remove_left_behind(pid)
        self.pids = []
        self.directory.cleanup()
