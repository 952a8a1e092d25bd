# SPDX-License-Identifier: GPL-2.0-only
"""The rows of tests/bench/frameworks, shrunken and on the host. No speed is judged."""

import json
import subprocess
from pathlib import Path

FIGURES = {"nixl-host": 10, "connector-host": 3, "torch": 3, "ray": 1}


def test_every_row_runs_and_is_reported(tmp_path):
    program, report = Path(__file__).parents[1] / "bench/frameworks", tmp_path / "report.json"
    command = [program, "--shrink", "--rounds=1", "--json", report, *FIGURES]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-4000:]
    rows = json.loads(report.read_text())["rows"]
    assert {name: len(row["figures"]) for name, row in rows.items()} == FIGURES
