# SPDX-License-Identifier: GPL-2.0-only
"""Gives each test a stream on the GPU, and random numbers that depend only on the test's name."""

import zlib

import bindings as b
import pytest
from device import Gpu, Type


def pytest_make_parametrize_id(val):
    return val.name if isinstance(val, Type) else None


@pytest.fixture
def gpu(request):
    executor = b.make("executor_get", b.Device(1, 0))
    with Gpu(executor, zlib.crc32(request.node.name.encode())) as made:
        yield made
