# SPDX-License-Identifier: GPL-2.0-only
"""make deb. The packages are unpacked into a directory, and so change nothing on this machine."""

import os
from pathlib import Path

import pytest
from installed import VERSION, User, dynamic, files_in, make, run

PACKAGES = {"libferry0", "libferry-math0", "libferry-dev", "ferry-tools", "ferry-dkms"}


def checkout():
    tops = (path for path in Path().iterdir() if path.name not in ("build", ".git"))
    return {path: path.lstat().st_mtime_ns for top in tops for path in (top, *top.rglob("*"))}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    build, before = tmp_path_factory.mktemp("build"), checkout()
    make("deb", f"BUILD={build}", "DEB_BUILD_OPTIONS=noopt noautodbgsym")
    assert checkout() == before
    return build / "deb"


@pytest.fixture(scope="module")
def root(built):
    for package in built.glob("*.deb"):
        run("dpkg-deb", "--extract", package, built.parent / "root")
    return built.parent / "root"


@pytest.fixture
def user(root, tmp_path):
    libdir = next(root.glob("usr/lib/*/libferry.so")).parent
    return User(
        tmp_path,
        PKG_CONFIG_SYSROOT_DIR=root,
        PKG_CONFIG_PATH=libdir / "pkgconfig",
        LD_LIBRARY_PATH=libdir,
    )


def test_the_packages_have_the_librarys_version(built):
    found = {tuple(path.name.split("_")[:2]) for path in built.glob("*.deb")}
    assert found == {(name, VERSION) for name in PACKAGES}


def test_lintian_has_no_complaint(built):
    run("lintian", "--fail-on", "error,warning", *built.glob("*.changes"))


def test_the_command_runs(root, user):
    assert VERSION in user.run(root / "usr/bin/ferry", "--version")
    for path in (root / "usr/bin/ferry", *root.glob("usr/lib/*/*.so")):
        assert dynamic(path, "R(?:UN)?PATH") == []


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("source", ["example.c", "example.cc", "math.c"])
def test_pkg_config(user, source, is_static):
    user.build_with_pkg_config(source, is_static)


def test_cmake(root, user):
    user.build_with_cmake(root / "usr")


def test_the_modules_source_is_enough_to_build_it(root):
    source = root / f"usr/src/ferry-{VERSION}"
    assert {"lib/udev/rules.d/60-ferry.rules", "usr/lib/modules-load.d/ferry.conf"} < files_in(root)
    kernel = run("tests/vm/kernel", "default", stderr=None).strip()
    jobs = len(os.sched_getaffinity(0))
    run(
        "make",
        f"-j{jobs}",
        "-C",
        f"{kernel}/build",
        f"M={source}",
        "CONFIG_DEBUG_INFO_BTF_MODULES=",
    )
    assert f"\0version={VERSION}\0".encode() in (source / "ferry.ko").read_bytes()
