# SPDX-License-Identifier: MIT
"""A node's thread for operations that nobody blocks on: awaited ones, and dropped ones."""

from __future__ import annotations

import os
import select
import threading
from collections.abc import Callable

from . import _core
from ._arguments import FOREVER
from ._errors import Error
from ._operation import call_each, report_unseen


class Watcher:
    def __init__(self, node: _core.Node) -> None:
        self._node = node
        self._watched: dict[int, tuple[_core.Op, list[Callable[[], None]]]] = {}
        self._dropped = node.dropped()
        self._stop_fd = os.eventfd(0)
        self._thread = threading.Thread(target=self._run, name="ferry-watcher", daemon=True)
        self._thread.start()

    def watch(self, op: _core.Op, callback: Callable[[], None]) -> None:
        """Holds the operation until it completes, and then calls back once, on any thread."""
        address, new = op.address(), (op, [callback])
        _, callbacks = entry = self._watched.setdefault(address, new)
        if entry is not new:
            callbacks.append(callback)
        else:
            try:
                op.watch()
            except Error:
                # It was watched to its end before, or its node is closed or inherited.
                op.wait(FOREVER)
        # The thread may have taken the entry before the callback was in it.
        if op.wait(0):
            self._watched.pop(address, None)
            call_each(callbacks)

    def _finish(self, address: int) -> None:
        # An address that watch() has seen to may belong to a new operation by now.
        entry, dropped = self._watched.get(address), self._dropped.get(address)
        if entry and entry[0].wait(0):
            self._watched.pop(address, None)
            call_each(entry[1])
        if dropped and dropped.wait(0):
            self._dropped.pop(address, None)
            try:
                dropped.check()
            except Error as error:
                report_unseen(error)

    def _run(self) -> None:
        poller = select.poll()
        poller.register(self._node.queue_fd(), select.POLLIN)
        poller.register(self._stop_fd, select.POLLIN)
        while all(fd != self._stop_fd for fd, _ in poller.poll()):
            while address := self._node.next_completed():
                self._finish(address)

    def close(self) -> None:
        """The node has been shut down, so every operation has completed."""
        os.eventfd_write(self._stop_fd, 1)
        self._thread.join()
        os.close(self._stop_fd)
        for address in [*self._watched.copy(), *self._dropped.copy()]:
            self._finish(address)
