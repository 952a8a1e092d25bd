# SPDX-License-Identifier: GPL-2.0-only
"""Each way to install the package gives one that works outside the checkout. They need PyPI."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile

import pytest
from helpers import ROOT

# Most of a build's time is the optimiser's.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
    "CFLAGS": "-O0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}
SMALL = {"FERRY_CUDA": "0", "FERRY_VERBS": "0"}

USE = """
import sys
sys.path.insert(0, sys.argv[1])
import ferry
with ferry.Node() as a, ferry.Node(listen="127.0.0.1:0") as b:
    a.connect(b.address).send("x", b"x" * 100_000)
    assert b.accept().recv("x").wait(60).tobytes() == b"x" * 100_000
assert ferry.__file__.startswith(sys.argv[1]) and "libferry" not in open("/proc/self/maps").read()
try:
    ferry.empty(1, device="cuda:99")
except ferry.Error as error:
    print(ferry.WITH_CUDA, error)
"""


def run(*argv, cwd="/", expect=0, **settings):
    done = subprocess.run(
        argv,
        cwd=cwd,
        env=ENVIRONMENT | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == expect, done.stdout[-4000:]
    return done.stdout


def pip(*arguments, **options):
    return run(sys.executable, "-m", "pip", *arguments, **options)


def use(site, python=sys.executable):
    """With nothing but the standard library and that directory."""
    return run(python, "-I", "-S", "-c", USE, site)


@pytest.fixture
def checkout(tmp_path):
    """A copy of the working tree, at a path with a space in it."""
    copy = tmp_path / "a checkout"
    for name in run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    return copy


def test_an_sdist_gives_one_typed_wheel_for_every_python(checkout, tmp_path):
    make_sdist = "import setuptools.build_meta as backend; backend.build_sdist('..')"
    with_cuda = subprocess.run([ROOT / "tests/have", "cuda-build"], cwd=ROOT).returncode == 0
    run(sys.executable, "-c", make_sdist, cwd=checkout)
    shutil.rmtree(checkout)
    (sdist,) = tmp_path.glob("ferry-*.tar.gz")
    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if "/tests/" in name or "/kmod/" in name]
    pip("wheel", "--no-cache-dir", sdist, cwd=tmp_path, FERRY_CUDA=str(int(with_cuda)))
    (wheel,) = tmp_path.glob("ferry-*-cp310-abi3-linux_*.whl")
    wanted = "py.typed", "_core.pyi", "libplugin_FERRY.so", "torch/_group.py", "vllm/connector.py"
    assert {f"ferry/{each}" for each in wanted} <= set(zipfile.ZipFile(wheel).namelist())
    pip("install", "--no-index", "--target", tmp_path / "site", wheel)
    (installed,) = importlib.metadata.distributions(path=[tmp_path / "site"])
    groups = {each.group for each in installed.entry_points}
    assert groups == {"torch.distributed.backends", "vllm.general_plugins"}
    found = {shutil.which(f"python3.{minor}") for minor in range(10, 20)} - {None}
    others = [
        each for each in found if not subprocess.run([each, "-V"], capture_output=True).returncode
    ]
    for python in (sys.executable, *others):
        assert use(tmp_path / "site", python).startswith(str(with_cuda))


def test_a_git_repository_installs_and_says_that_it_has_no_cuda(checkout, tmp_path):
    who = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], [*who, "commit", "-qm", "test"]):
        run("git", *step, cwd=checkout)
    pip(
        "install",
        "--no-cache-dir",
        "--target",
        tmp_path / "site",
        f"git+{checkout.as_uri()}",
        **SMALL,
    )
    shutil.rmtree(checkout)
    assert use(tmp_path / "site").startswith("False this build of Ferry has no CUDA support")
    assert "CUDA: no; install" in run(sys.executable, "-m", "ferry", cwd=tmp_path / "site")


def test_insisting_on_cuda_without_it_fails_with_advice(checkout, tmp_path):
    settings = {"FERRY_CUDA": "1", "CUDA_HOME": str(tmp_path)}
    said = pip(
        "wheel", "--no-build-isolation", "--no-index", ".", cwd=checkout, expect=1, **settings
    )
    assert "there are no CUDA headers: set CUDA_HOME" in said


def test_a_checkout_installs_with_fetched_headers_where_there_is_no_toolkit(checkout, tmp_path):
    pip("install", "--target", tmp_path / "site", ".", cwd=checkout, CUDA_HOME=str(tmp_path))
    shutil.rmtree(checkout)
    assert use(tmp_path / "site").startswith("True")
