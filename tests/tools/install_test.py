# SPDX-License-Identifier: GPL-2.0-only
"""make install and uninstall. The tree is used after it has been moved."""

import re
import shutil
from pathlib import Path

import pytest
from installed import VERSION, User, dynamic, files_in, make, run

PLACES = "PREFIX=/opt/ferry", "LIBDIR=/opt/ferry/lib/deeper/still"
LIB = "lib/deeper/still"


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    stage = tmp_path_factory.mktemp("install") / "it's a stage"
    said = make("install", f"DESTDIR={stage}", *PLACES)
    assert "libferry.a" not in said, "commands are shown only with V=1"
    return stage


@pytest.fixture(scope="module")
def prefix(stage):
    return Path(shutil.copytree(stage / "opt/ferry", stage.parent / "moved", symlinks=True))


def exported(*argv):
    return set(re.findall(r" [A-Z] (\S+)", run("nm", "--defined-only", *argv)))


@pytest.mark.parametrize(("name", "headers"), [("libferry", ""), ("libferry-math", "math")])
def test_a_library_exports_only_its_headers_functions(prefix, name, headers):
    shared, static = prefix / LIB / f"{name}.so", prefix / LIB / f"{name}.a"
    text = "".join(path.read_text() for path in (prefix / "include/ferry" / headers).glob("*.h"))
    declared = set(re.findall(r"^FERRY_API [^(]*?(\w+)\(", text, re.M))
    versioned = {symbol for symbol in exported("-D", shared) if not symbol.startswith("FERRY_")}
    assert versioned and all("@@FERRY_" in symbol for symbol in versioned)
    assert {symbol.partition("@")[0] for symbol in versioned} == exported("-g", static) <= declared
    assert shared.resolve().name == f"{name}.so.{VERSION}"
    assert dynamic(shared, "SONAME") == [f"{name}.so.0"]
    assert [f for f in declared if not (prefix / f"share/man/man3/{f}.3").exists()] == []


def test_the_command_finds_its_library(prefix):
    assert VERSION in run(prefix / "bin/ferry", "--version", env={})
    assert dynamic(prefix / "bin/ferry", "R(?:UN)?PATH") == [f"$ORIGIN/../{LIB}"]


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("source", ["example.c", "example.cc", "math.c"])
def test_pkg_config(prefix, tmp_path, source, is_static):
    libdir = prefix / LIB
    user = User(tmp_path, PKG_CONFIG_PATH=libdir / "pkgconfig", LD_LIBRARY_PATH=libdir)
    user.build_with_pkg_config(source, is_static)


def test_cmake(prefix, tmp_path):
    User(tmp_path).build_with_cmake(prefix / LIB / "cmake")


def test_the_manual(prefix):
    manual = prefix / "share/man"
    run("mandoc", "-Tlint", "-Wwarning", *manual.glob("man[37]/*"))
    page = re.sub(".\b", "", run("mandoc", "-Tascii", manual / "man3/ferry_node_close.3"))
    wanted = (
        "#include <ferry/node.h> /* -lferry */ void ferry_node_close( struct ferry_node *node);"
    )
    assert wanted in " ".join(page.split())
    cited = re.findall(r"^\.BR (ferry\w*) \((\w+)\)", (manual / "man7/ferry.7").read_text(), re.M)
    assert {f"man{number[0]}/{name}.{number}" for name, number in cited} <= files_in(manual)


def test_uninstall_removes_that_and_nothing_else(stage, tmp_path):
    copy = Path(shutil.copytree(stage, tmp_path / "it's a copy", symlinks=True))
    others = {f"opt/ferry/{name}" for name in ("bin/other", f"{LIB}/libferryboat.so")}
    for name in others:
        (copy / name).touch()
    make("uninstall", f"DESTDIR={copy}", *PLACES)
    assert files_in(copy) == others
