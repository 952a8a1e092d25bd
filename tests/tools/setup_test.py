# SPDX-License-Identifier: GPL-2.0-only
"""tools/setup, against stand-ins for dpkg, apt and sudo; and the check of the layers."""

import os
import pty
import subprocess
import sys

import pytest
from support import ROOT

# Every package is installed, or provided, but libyajl-dev.
STANDINS = {
    "dpkg-query": """
        echo 'installed pkgconf pkg-config (= 1.8)'; echo 'config-files libyajl-dev'
        tr -s ' \t' '\n' <tools/packages | grep -vxe "$MISSING" -e pkg-config |
            sed 's/^/installed /'
    """,
    "apt-get": """
        case $* in *--simulate*) echo "Inst $BRINGS (1)" ;; *) echo "$*" >>"$CALLS" ;; esac
    """,
    "sudo": 'exec "$@"',
}
INSTALLED = ["update -qq", "install -qq --no-install-recommends --no-remove libyajl-dev"]


def set_up(directory, *options, root, answer=None, missing="libyajl-dev", brings="libyajl2"):
    """Gives the finished process, and what apt-get was told to do."""
    for name, script in (STANDINS | {"id": f"echo {0 if root else 1000}"}).items():
        (directory / name).write_text(f"#!/bin/sh\n{script}\n")
        (directory / name).chmod(0o755)
    calls = directory / "calls"
    calls.touch()
    env = {"PATH": f"{directory}:{os.environ['PATH']}", "HOME": directory, "CALLS": calls}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{answer}\n".encode())
    done = subprocess.run(
        [ROOT / "tools/setup", "build", *options],
        env=env | {"MISSING": missing, "BRINGS": brings},
        stdin=subprocess.DEVNULL if answer is None else terminal,
        capture_output=True,
        text=True,
    )
    os.close(keyboard)
    os.close(terminal)
    return done, calls.read_text().splitlines()


@pytest.mark.parametrize(
    ("options", "root", "answer", "installs"),
    [
        ((), True, None, True),
        (("--yes",), False, None, True),
        ((), False, "y", True),
        ((), False, "", False),
        ((), False, "no", False),
        ((), False, None, False),
    ],
)
def test_asks_unless_root_or_told(tmp_path, options, root, answer, installs):
    done, calls = set_up(tmp_path, *options, root=root, answer=answer)
    assert "will be installed with apt-get: libyajl-dev\n" in done.stderr
    assert (done.returncode == 0, calls) == (installs, INSTALLED if installs else [])


def test_is_silent_when_nothing_is_missing(tmp_path):
    done, calls = set_up(tmp_path, root=False, missing="nothing")
    assert (done.returncode, done.stderr, calls) == (0, "", [])


def test_never_installs_a_kernel(tmp_path):
    done, calls = set_up(tmp_path, root=True, brings="linux-image-6.12.1-amd64")
    assert done.returncode and "would also install a kernel" in done.stderr
    assert calls == ["update -qq"]


def test_an_old_harness_stops_the_build_with_the_remedy(tmp_path):
    for name in ("kselftest.h", "kselftest_harness.h"):
        (tmp_path / name).touch()
    build = tmp_path / "build"
    target = build / "obj/tests/lib/base/containers_test.o"
    argv = ["make", f"BUILD={build}", f"KSELFTEST_DIR={tmp_path}", target]
    done = subprocess.run(argv, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode and "too old. Let apt offer linux-source-6.12" in done.stderr
    assert "CC" not in done.stdout


@pytest.mark.parametrize(
    ("path", "header", "allowed"),
    [
        ("lib/memory/a.c", "exec/stream.h", True),
        ("lib/memory/a.c", "uapi/ferry.h", True),
        ("lib/math/a.c", "ferry/stream.h", True),
        ("lib/exec/a.c", "memory/cache.h", False),
        ("lib/exec/a.c", "../memory/cache.h", False),
        ("lib/transfer/a.c", "uapi/ferry.h", False),
        ("lib/transport/tcp/a.c", "cuda.h", False),
        ("lib/math/a.c", "base/status.h", False),
        ("lib/math/a.c", "ferry/node.h", False),
        ("lib/include/ferry/a.h", "infiniband/verbs.h", False),
        ("tools/ferry/a.c", "base/status.h", False),
    ],
)
def test_layers(tmp_path, path, header, allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f'#include "{header}"\n')
    argv = [sys.executable, ROOT / ".ci/layers.py", path]
    done = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, header in done.stdout) == ((0, False) if allowed else (1, True))
