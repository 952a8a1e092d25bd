# SPDX-License-Identifier: GPL-2.0-only
"""Runs the examples of the manual, and the benchmark."""

import re
import subprocess
import sys

from helpers import LONG, ROOT, need, run_script


def examples_of(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


EXAMPLES = examples_of("docs/python.md")
PAIR = """
a, b = ferry.Node("a"), ferry.Node("b", "127.0.0.1:0")
to_b, to_a = a.connect(b.address), b.accept()
"""


def test_the_first_two_examples_are_the_ends_of_one_transfer(spawn, tmp_path):
    def without_ports(code):
        return re.sub(r"127\.0\.0\.1:(\d+)", rf"unix:{tmp_path}/\1", code)

    sender = spawn(without_ports(EXAMPLES[0]))
    assert run_script(without_ports(EXAMPLES[1])) == "[0. 1. 2. 3.]\n"
    assert sender.wait(LONG) == 0


def test_the_readmes_example(tmp_path):
    code = examples_of("README.md")[0]
    assert run_script(code.replace("127.0.0.1:7400", f"unix:{tmp_path}/a")) == "[0. 1. 2. 3.]\n"


def test_the_other_examples_run_in_turn(tmp_path):
    need("torch")
    assert len(EXAMPLES) > 5
    job = {"FERRY_MEMBERS": f"unix:{tmp_path}/0", "FERRY_RANK": "0"}
    assert run_script(PAIR + "\n".join(EXAMPLES[2:]) + "print('end')", **job) == "end\n"


def test_the_examples_of_state_dicts_run_in_turn():
    need("torch")
    examples = examples_of("docs/state-dicts.md")
    assert len(examples) > 2
    assert run_script(PAIR + "\n".join(examples) + "print('end')") == "end\n"


def test_the_example_of_one_sided_access():
    (example,) = examples_of("docs/access.md")
    assert run_script(PAIR + example + "print('end')") == "end\n"


def test_the_example_of_reinforcement_learning_learns_and_relays():
    need("torch")
    argv = [sys.executable, ROOT / "docs/examples/rl_weights.py"]
    printed = subprocess.check_output(argv, text=True, timeout=4 * LONG)
    rewards = [float(each) for each in re.findall(r"version \d: reward ([\d.]+)", printed)]
    relayed = [int(each) for each in re.findall(r"(\d+) bytes came from relays", printed)]
    assert len(rewards) == 6 and rewards[0] < 0.4 and rewards[-1] > 0.7
    assert len(relayed) == 4 and sum(relayed) > 0


def test_the_benchmark_reports_each_size():
    need("torch")
    sizes = ["4096", "1000000"]
    argv = [
        sys.executable,
        ROOT / "tests/python/bench.py",
        "--device=cpu",
        "--rounds=2",
        "--count=2",
    ]
    printed = subprocess.check_output([*argv, "--bytes", *sizes], text=True, timeout=2 * LONG)
    assert [line.split()[0] for line in printed.splitlines()] == ["bytes", *sizes]
