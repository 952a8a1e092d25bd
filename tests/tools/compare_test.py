# SPDX-License-Identifier: GPL-2.0-only
"""tests/bench/compare runs both sides and does its sums right. No speed is judged here."""

import json
import subprocess

import pytest
from support import ROOT, have


def compare(directory, *words):
    report = directory / "report.json"
    argv = [ROOT / "tests/bench/compare", "--rounds=1", "--duration=0.02", "--json", report, *words]
    done = subprocess.run(argv, capture_output=True, text=True)
    return done, json.loads(report.read_text()) if report.exists() else None


def test_ratios_above_one_favour_ferry(tmp_path):
    if not have("command:micromamba"):
        pytest.skip("needs command:micromamba: it installs UCX")
    done, report = compare(tmp_path, "--peers=ucx,memcpy", "tcp-latency-8", "shm-64M-1-thread")
    assert done.returncode == 0, done.stdout + done.stderr
    latency, bandwidth = report["rows"]
    ucx = latency["peers"]["ucx"]
    assert ucx["ratio"] == pytest.approx(ucx["one_way_us"] / latency["ferry"]["one_way_us"])
    assert list(bandwidth["peers"]) == ["ucx", "memcpy"]
    for peer in bandwidth["peers"].values():
        ratio = bandwidth["ferry"]["bytes_per_second"] / peer["bytes_per_second"]
        assert peer["ratio"] == pytest.approx(ratio)
        assert peer["met"] == (ratio >= peer["target"])
        assert peer["threads"] and peer["cpu_seconds_per_op"] > 0
        assert f" {int(peer['ratio'] * 100) / 100:.2f} " in done.stdout


def test_missing_peer_is_a_failure(tmp_path):
    done, _ = compare(tmp_path, "shm-1M", "--ucx", tmp_path)
    assert done.returncode == 1 and "bin/ucx_info" in done.stderr
