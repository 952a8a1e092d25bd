# SPDX-License-Identifier: GPL-2.0-only
"""The back end in each release of NIXL that it admits, and in one that would crash."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
ADMITTED = re.findall(
    r'"([\d.]+)"', re.search(r"known\[\] = .*", (HERE / "../../lib/nixl/release.c").read_text())[0]
)
EXCHANGE = """
from nixl_agents import End

end, other = End("one", 1), End("other", 2)
end.add(other.metadata())
for number, operation in enumerate(("READ", "WRITE")):
    assert end.move(operation, [number], "other", [number + 4], other.blocks(), b"x") == "DONE"
end.notify("other", b"y")
assert other.notices(3) == [("one", each) for each in (b"x", b"x", b"y")]
assert (end.pool()[0, :2] == other.pool()[0, 4:6]).all()
assert end.move("READ", [9], "one", [8], end.blocks()) == "DONE"
assert (end.pool()[0, 9] == end.pool()[0, 8]).all()
end.remove("other")
"""


def installed(release):
    return Path(subprocess.check_output([HERE / "environment", f"nixl-{release}"], text=True)[:-1])


def exchange(release):
    path = {"PYTHONPATH": f"{installed(release)}:{os.environ['PYTHONPATH']}"}
    command = [sys.executable, "-c", EXCHANGE]
    return subprocess.run(command, env=os.environ | path, capture_output=True, text=True)


def virtual_functions(release):
    """The names in the table of UCX's engine, by their slots."""
    (plugin,) = installed(release).glob(".nixl_cu13.*/plugins/libplugin_UCX.so")
    symbols = subprocess.check_output(["readelf", "-WC", "--dyn-syms", plugin], text=True)
    table = re.search(r"(\w{16}) +(\d+) .* vtable for nixlUcxEngine$", symbols, re.M)
    start, size = int(table[1], 16), int(table[2])
    relocations = subprocess.check_output(["readelf", "-WCr", plugin], text=True)
    slots = re.findall(r"^(\w{16}) .* \w+::(~?\w+)\(", relocations, re.M)
    return {int(at, 16) - start: name for at, name in slots if 0 <= int(at, 16) - start < size}


def mirrored(release):
    """The plug-in has 27 slots, and two words come before the first."""
    return {at: name for at, name in virtual_functions(release).items() if at < (2 + 27) * 8}


@pytest.mark.parametrize("release", ADMITTED)
def test_a_release_that_is_admitted_has_the_same_interface_and_works(release):
    assert len(mirrored(release)) > 20 and mirrored(release) == mirrored("1.5.1")
    assert (done := exchange(release)).returncode == 0, done.stderr


def test_one_with_another_interface_is_refused_by_name():
    assert mirrored("0.9.0") != mirrored("1.5.1")
    done = exchange("0.9.0")
    assert done.returncode == 1 and "this NIXL is 0.9.0, and Ferry knows only" in done.stderr
