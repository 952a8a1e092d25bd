# SPDX-License-Identifier: GPL-2.0-only
"""The rows of tests/bench/weights, shrunken and on the host. No speed is judged."""

import json
import os
import subprocess

import pytest
from support import BUILD, ROOT, have

FIGURES = {"relay": 2, "fsdp": 2, "gpu-fetch": 1, "gpu-pause": 4, "memory": 4, "plan": 4}
BETWEEN_HOSTS = ("relay", "fsdp", "memory")

# One weight of the last tensor of a fused parameter is off, as after a fetch that went astray.
WRONG_WEIGHT = """
from tests.bench.sharded import ends, llama, main

assert llama.Model().nbytes == 2 * 8_030_261_248
fetch = ends.Worker.fetch

def astray(worker, version):
    span = fetch(worker, version)
    worker.weights.shards["model.layers.1.self_attn.v_proj.weight"].tensor[-1, -1] += 7
    return span

astray.__module__, astray.__qualname__ = fetch.__module__, fetch.__qualname__
ends.Worker.fetch = astray
raise SystemExit(main.main())
"""


@pytest.fixture(autouse=True)
def pytorch():
    if not have("command:micromamba"):
        pytest.skip("needs command:micromamba: it installs PyTorch")


def weights(*options, program=(ROOT / "tests/bench/weights",), **variables):
    argv = [*program, "--shrink", "--rounds=1", *options]
    return subprocess.run(argv, env=os.environ | variables, capture_output=True, text=True)


def test_every_row_runs_and_is_reported(tmp_path):
    path = tmp_path / "report.json"
    done = weights("--device=cpu", "--check", "--json", path)
    assert "failed" not in done.stdout, done.stdout + done.stderr
    rows = json.loads(path.read_text())["rows"]
    assert list(rows) == list(FIGURES)
    not_run = [name for name, row in rows.items() if "not_run" in row]
    assert set(not_run) <= set(BETWEEN_HOSTS), done.stdout
    if not_run:
        pytest.skip(f"needs root: {rows[not_run[0]]['not_run']}")

    assert {name: len(row["figures"]) for name, row in rows.items()} == FIGURES
    figures = [figure for row in rows.values() for figure in row["figures"]]
    assert all(figure["value"] > 0 and figure["reference"] > 0 for figure in figures)
    verdicts = [figure["met"] for figure in figures]
    assert done.stdout.count(": met") == verdicts.count(True)
    assert done.stdout.count(": MISSED") == verdicts.count(False)
    # A node is larger than this model's shard, so the trainer's memory misses on any machine.
    assert rows["memory"]["figures"][-1]["met"] is False and done.returncode == 1
    # The weights have crossed the links, and not shared memory.
    assert rows["relay"]["figures"][1]["ratio"] > 1


def test_row_that_cannot_run_says_why():
    done = weights("gpu-fetch", CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0, done.stderr
    assert done.stdout.endswith("gpu-fetch      not run: needs gpu; see also --device\n")


def test_wrong_weight_fails_the_row():
    prefix = subprocess.check_output([ROOT / "tests/python/frameworks"], text=True).strip()
    program = (f"{prefix}/bin/python", "-Bc", WRONG_WEIGHT)
    done = weights(
        "gpu-fetch", "--device=cpu", program=program, PYTHONPATH=f"{ROOT}:{BUILD}/python"
    )
    assert "layers.1.self_attn.v_proj.weight is not version 1" in done.stdout, done.stderr
    assert done.returncode == 1
