# SPDX-License-Identifier: GPL-2.0-only
"""What the package's tests share."""

import importlib.util
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
# No wait that should succeed takes this long, even on a busy machine.
LONG = 60
# Too many elements to travel inline, so that a send stays pending until it is received.
LARGE = 100_000


def optional(module):
    """The module or None, and a mark that skips without it."""
    found = importlib.util.find_spec(module) and importlib.import_module(module)
    return found, pytest.mark.skipif(
        not found, reason=f"needs python:{module}: it is not installed"
    )


def need(module):
    found, mark = optional(module)
    return found or pytest.skip(mark.kwargs["reason"])


def pattern(*shape, seed=0):
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def eventually(condition):
    deadline = time.monotonic() + LONG
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def script(code, *arguments):
    prelude = "import os, sys, ferry\n"
    return [sys.executable, "-c", prelude + textwrap.dedent(code), *map(str, arguments)]


def run_script(code, *arguments, **environment):
    """Gives what it printed. It must end well, and say nothing on standard error."""
    argv, env = script(code, *arguments), os.environ | environment
    done = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=LONG)
    assert done.returncode == 0 and not done.stderr, f"{done.returncode}: {done.stderr}"
    return done.stdout
