# SPDX-License-Identifier: MIT
"""Passes what the library must tell at once, such as a misfit, to the logger "ferry".

The library's threads must not wait for the GIL, so they write to a pipe that the watchers read.
"""

from __future__ import annotations

import contextlib
import functools
import logging
import os

from . import _core

_PIPE_BYTES = 65536


@functools.cache
def descriptor() -> int:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    # With FERRY_LOG, all of the log goes to standard error.
    if not os.getenv("FERRY_LOG"):
        _core.log_to(writer)
    return reader


def forward(reader: int) -> None:
    with contextlib.suppress(BlockingIOError):
        for line in os.read(reader, _PIPE_BYTES).splitlines():
            logging.getLogger("ferry").warning("%s", line.decode(errors="backslashreplace"))


os.register_at_fork(after_in_child=descriptor.cache_clear)
