# SPDX-License-Identifier: GPL-2.0-only
"""Waiting for a condition, and for a process to stand still."""

import contextlib
import os
import signal
import time
from pathlib import Path

PATIENCE_S = 60


def until(function):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := function()):
        assert time.monotonic() < deadline
        time.sleep(0.001)
    return result


def stop(pid):
    """Its threads run on for a moment after the signal."""
    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    until(
        lambda: all(
            "\tT" in (each / "status").read_text().split("State:")[1][:2]
            for each in threads.iterdir()
        )
    )


@contextlib.contextmanager
def stopped(pid):
    stop(pid)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
