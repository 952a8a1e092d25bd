# SPDX-License-Identifier: MIT
"""Keeps the sockets of a store that Ferry had PyTorch open out of forked children.

PyTorch does not say which they are, so they are found by their port.
"""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Iterable
from typing import NamedTuple


class Socket(NamedTuple):
    fd: int
    inode: int


def _is_at(fd: int, port: int, remote: bool) -> bool:
    # A default timeout would make a wrapper that is not told this switch the socket's mode.
    probe = socket.socket(type=socket.SOCK_STREAM | socket.SOCK_NONBLOCK, fileno=fd)
    try:
        if probe.family not in (socket.AF_INET, socket.AF_INET6):
            return False
        if probe.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) != socket.SOCK_STREAM:
            return False
        return bool((probe.getpeername() if remote else probe.getsockname())[1] == port)
    finally:
        probe.detach()


def find(port: int, *, remote: bool) -> set[Socket]:
    """This process's TCP sockets that have `port` at their remote end, or else at their own."""
    found = set()
    with contextlib.suppress(OSError):
        for fd in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if _is_at(fd, port, remote):
                    found.add(Socket(fd, os.fstat(fd).st_ino))
    return found


def sever(sockets: Iterable[Socket]) -> None:
    """Closes them but keeps their numbers taken, since PyTorch still believes that it has those."""
    for fd, inode in sockets:
        with contextlib.suppress(OSError):
            if os.fstat(fd).st_ino == inode:
                with open(os.devnull, "rb") as nothing:
                    os.dup2(nothing.fileno(), fd, inheritable=False)
