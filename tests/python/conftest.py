# SPDX-License-Identifier: GPL-2.0-only
"""Connected nodes, and child processes that end with their test."""

import contextlib
import os
import subprocess

import pytest
from helpers import script


@pytest.fixture
def transport():
    return "shm"


@pytest.fixture
def pair(transport):
    """The two ends of a connection between the nodes "a" and "b"."""
    import ferry

    with (
        ferry.Node("a", transport=transport) as a,
        ferry.Node("b", "127.0.0.1:0", transport=transport) as b,
    ):
        yield a.connect(b.address), b.accept()


@pytest.fixture
def node():
    import ferry

    with ferry.Node("parent", "127.0.0.1:0") as node:
        yield node


@pytest.fixture
def trainer(tmp_path):
    """A job of three ranks, which are called "t0" to "t2"."""
    from trainers import Trainer

    with contextlib.closing(Trainer(tmp_path)) as trainer:
        yield trainer


@pytest.fixture(scope="session")
def ranks(tmp_path_factory):
    from ranks import Ranks

    with contextlib.closing(Ranks(str(tmp_path_factory.mktemp("ranks") / "socket"))) as ranks:
        yield ranks


@pytest.fixture
def spawn():
    children = []

    def spawn(code, *arguments, **environment):
        argv, env = script(code, *arguments), os.environ | environment
        children.append(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True))
        return children[-1]

    yield spawn
    for child in children:
        child.kill()
        child.communicate()
