# SPDX-License-Identifier: GPL-2.0-only
"""The rows of tests/bench/frameworks."""

from __future__ import annotations

import argparse
import importlib.util
import subprocess
import sys
from collections.abc import Callable, Iterator

from .. import table
from ..processes import ROOT
from ..verdicts import Figure
from ..work import CannotRun
from .terms import Terms


def row(module: str, framework: str, device: str = "cpu") -> Callable[[Terms], Iterator[Figure]]:
    """Each imports only its own framework, so that a machine need not have them all."""

    def figures(terms: Terms) -> Iterator[Figure]:
        if not importlib.util.find_spec(framework):
            raise CannotRun(f"needs python:{framework}")
        if device == "cuda" and subprocess.run([ROOT / "tests/have", "gpu"]).returncode:
            raise CannotRun("needs gpu")
        yield from importlib.import_module(f".{module}", __package__).figures(terms, device)

    return figures


ROWS = {
    "nixl-host": row("agents", "nixl"),
    "nixl-gpu": row("agents", "nixl", "cuda"),
    "connector-host": row("connectors", "vllm"),
    "connector-gpu": row("connectors", "vllm", "cuda"),
    "torch": row("groups", "torch"),
    "ray": row("actors", "ray"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        prog="tests/bench/frameworks",
        description="Measures frameworks on Ferry, beside what they use otherwise. It takes "
        "python3 if that has PyTorch, and else installs them all. Run make python first.",
    )
    options = table.parse_options(parser, ROWS, rounds=15)
    sys.exit(table.run(ROWS, Terms(options.rounds, options.shrink), options))
