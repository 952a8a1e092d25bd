# SPDX-License-Identifier: GPL-2.0-only
"""tests/run fails whatever is in doubt."""

import os
import subprocess
from pathlib import Path

import pytest
from support import ROOT, wait_until


def run(directory, lines, *options):
    (directory / "area").write_text("".join(f"{line}\n" for line in lines))
    argv = [ROOT / "tests/run", "--prebuilt", "--suites", directory, *options]
    return subprocess.run(argv, capture_output=True, text=True)


def printing(*tap, then=""):
    return "printf '%s\\n' " + " ".join(f"'{line}'" for line in tap) + then


@pytest.mark.parametrize(
    ("command", "totals", "cause"),
    [
        (printing("1..2", "ok 1 a", "# not ok", "  not ok 1 inner", "ok 2"), (2, 0, 0), ""),
        (printing("ok", "ok - b", "1..2"), (2, 0, 0), ""),
        (printing("1..1", "ok 1 a # SKIP needs path:/no/such: why"), (0, 0, 1), "/no/such: why"),
        (printing("1..1", "ok 1 # skip needs command:no-such: why"), (0, 0, 1), "no-such"),
        (printing("1..0 # SKIP needs library:libno.so.9: why"), (0, 0, 1), "libno"),
        (printing("1..1", "ok 1 # SKIP needs python:no_such: why"), (0, 0, 1), "no_such"),
        (printing("1..1", "ok 1 # SKIP needs path:/: why"), (0, 1, 0), "which is there"),
        (printing("1..1", "ok 1 # SKIP needs command:sh: why"), (0, 1, 0), "which is there"),
        (printing("1..1", "ok 1 # SKIP needs library:libc.so.6: why"), (0, 1, 0), "is there"),
        (printing("1..0 # SKIP needs python:json: why"), (0, 1, 0), "which is there"),
        (printing("1..1", "ok 1 # SKIP needs luck: why"), (0, 1, 0), "does not know"),
        (printing("1..1", "ok 1 # SKIP too slow"), (0, 1, 0), "without 'needs"),
        (printing("1..2", "ok 1", "not ok 2 b", then="; exit 1"), (1, 1, 0), ": b\n"),
        (printing("1..1", "not ok 1 b # TODO later"), (0, 1, 0), "TODO"),
        (printing("1..1", "ok 1", then="; exit 3"), (1, 1, 0), "status 3"),
        (printing("1..1", "ok 1", then="; kill -ABRT $$"), (1, 1, 0), "SIGABRT"),
        (printing("1..2", "ok 1"), (1, 1, 0), "planned 2 tests and ran 1"),
        (printing("1..2", "ok 1", "ok 1"), (2, 1, 0), "out of order"),
        (printing("ok 1"), (1, 1, 0), "0 plans"),
        (printing("1..1", "ok 1", "1..1"), (1, 1, 0), "2 plans"),
        (printing("1..1", "ok 1", "Bail out! no"), (1, 1, 0), "Bail out"),
        (printing("1..1", "WARNING: ThreadSanitizer: data race", "ok 1"), (1, 1, 0), "data race"),
        (printing("1..0"), (0, 1, 0), "ran no test"),
        ("no-such-program", (0, 1, 0), "status 127"),
    ],
    ids=lambda value: value.replace("Sanitizer", "") if isinstance(value, str) else "",
)
def test_verdict(tmp_path, command, totals, cause):
    done = run(tmp_path, [f"default native {command}"])
    assert done.stdout.splitlines()[-1] == "{} passed, {} failed, {} skipped".format(*totals)
    assert done.returncode == bool(totals[1])
    assert cause in done.stdout.partition("\n\n")[2]


def test_timeout_ends_all_that_a_command_started(tmp_path):
    hang = f"bash -c 'set -m; sleep 100 & echo $! >{tmp_path}/.pid; wait'"
    lines = [f"default native {hang}", f"default native {printing('1..1', 'ok')}"]
    done = run(tmp_path, lines, "--timeout", "2")
    assert done.stdout.endswith("ran out of time\n1 passed, 1 failed, 0 skipped\n")
    command_line = Path("/proc", (tmp_path / ".pid").read_text().strip(), "cmdline")
    wait_until(lambda: not os.access(command_line, os.R_OK) or not command_line.read_bytes())


@pytest.mark.parametrize(("options", "passed"), [((), 1), (("--all",), 2), (("--long",), 3)])
def test_tiers(tmp_path, options, passed):
    lines = [f"{tier} native {printing('1..1', 'ok')}" for tier in ("default", "all", "long")]
    done = run(tmp_path, ["# a comment", "", *lines], *options)
    assert done.stdout.endswith(f"\n{passed} passed, 0 failed, 0 skipped\n")


def test_sanitizers_rerun_only_what_names_the_build(tmp_path):
    lines = ['all native echo 1..1; echo "not ok $BUILD/"', "all native false"]
    done = run(tmp_path, lines, "--all", "--place", "tsan")
    assert done.stdout.endswith("/tsan/\n0 passed, 1 failed, 0 skipped\n")


@pytest.mark.parametrize(
    ("line", "options", "cause"),
    [
        ("always native true", (), "area:1: expected"),
        ("default native true", ("other",), "no area 'other'"),
        ("long native true", (), "select no test"),
    ],
)
def test_bad_selection(tmp_path, line, options, cause):
    done = run(tmp_path, [line], *options)
    assert done.returncode == 1 and cause in done.stderr
