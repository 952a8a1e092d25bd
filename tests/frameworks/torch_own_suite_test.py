# SPDX-License-Identifier: GPL-2.0-only
"""The distributed tests in PyTorch's own wheel, of which those that admit any back end run."""

import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

LEAST_PASSES = 64


def test_none_fails(tmp_path):
    settings = {"BACKEND": "ferry", "WORLD_SIZE": "2", "TEMP_DIR": str(tmp_path)}
    suite, report = Path(__file__).with_name("torch_own_suite.py"), tmp_path / "report.xml"
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", f"--junit-xml={report}", suite]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-8000:]
    counts = ElementTree.parse(report).find("testsuite").attrib
    assert int(counts["tests"]) - int(counts["skipped"]) >= LEAST_PASSES
