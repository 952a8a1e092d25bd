# SPDX-License-Identifier: GPL-2.0-only
"""
Both ends of a peer. The first line of input names the driver and its settings, and each later one
is a piece of work to measure. Each gets a line of JSON in answer.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import mmap
import os
import signal
import sys
import traceback
from multiprocessing import Pipe
from typing import NoReturn, TextIO

from ..work import Json, Work

PR_SET_PDEATHSIG = 1


def die_with_parent() -> None:
    """The ends spend their time stopped, or spinning, and would never notice."""
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def run_ends(start: Json, answers: TextIO) -> None:
    connections, signals = Pipe(), memoryview(mmap.mmap(-1, 16)).cast("Q")
    # Before any library has started a thread or CUDA.
    follower = os.fork()
    leads = bool(follower)
    die_with_parent()
    connections[not leads].close()

    from .base import End
    from .rounds import Rounds

    end = End(
        leads, start["on_gpu"], start["settings"], start["directory"], connections[leads], signals
    )
    if leads:
        print(json.dumps({"follower": follower}), file=answers, flush=True)
    module, _, name = start["driver"].partition(":")
    rounds = Rounds(getattr(importlib.import_module(module), name)(end))
    while line := end.from_leader(leads and sys.stdin.readline()):
        order = json.loads(line)
        result = rounds.measure(Work(**order["work"]), order["seconds"])
        if leads:
            print(json.dumps(result), file=answers, flush=True)


def main() -> NoReturn:
    # Whatever the peer's libraries print goes to the log.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        run_ends(json.loads(sys.stdin.readline()), answers)
    except Exception as error:
        traceback.print_exc()
        print(json.dumps({"error": f"{type(error).__name__}: {error}"}), file=answers, flush=True)
    os._exit(0)


main()
