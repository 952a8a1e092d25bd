# SPDX-License-Identifier: MIT
"""Calls that run on a thread of their own, so that their caller can be interrupted."""

from __future__ import annotations

import contextlib
import copy
import os
import threading
from collections.abc import Callable
from typing import Generic

from ._arguments import FOREVER, Deadline, Timeout, wait_ns
from ._errors import DeadlineExceeded, Error, FailedPrecondition, ResourceExhausted
from ._operation import SLICE_NS, T, call_each


class Call(Generic[T]):
    """Unlike a pool's future, it does not keep the interpreter from exiting."""

    def __init__(self, function: Callable[[], T]) -> None:
        self._pid = os.getpid()
        self._finished = threading.Event()
        self._callbacks: list[Callable[[], None]] = []
        self._results: list[T] = []
        self.error: BaseException | None = None
        self.thread = threading.Thread(
            target=self._run, args=(function,), name="ferry-call", daemon=True
        )
        try:
            self.thread.start()
        except RuntimeError as error:
            raise ResourceExhausted(f"the call needs a thread: {error}") from None

    def _run(self, function: Callable[[], T]) -> None:
        try:
            self._results.append(function())
        except BaseException as error:
            # Its frames, and those of the errors behind it, would keep tensors alive.
            error.__context__ = None
            self.error = error.with_traceback(None)
        self._finished.set()
        call_each(self._callbacks)

    def when_done(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)
        if self.wait(0):
            call_each(self._callbacks)

    def wait(self, timeout_ns: int = FOREVER) -> bool:
        if self._finished.is_set() or self._pid != os.getpid():
            return True
        return timeout_ns > 0 and self._finished.wait(min(timeout_ns / 1e9, threading.TIMEOUT_MAX))

    def result(self) -> T:
        self.wait()
        if self.error:
            # Raising the error itself would tie it and the caller's frames into a cycle.
            raise copy.copy(self.error) if isinstance(self.error, Error) else self.error
        if not self._results:
            raise FailedPrecondition("the operation belongs to the process that forked this one")
        return self._results[0]


def interruptibly(function: Callable[[], T]) -> T:
    """For a wait that cannot be cut into slices, such as one with a handshake in it."""
    if threading.current_thread() is not threading.main_thread():
        return function()
    return Call(function).result()


def briefly_or_interruptibly(wait: Callable[[int], None], timeout: Timeout) -> None:
    """The same for one that raises DeadlineExceeded and is mostly short, so is tried here first."""
    deadline = Deadline(timeout)
    if wait_ns(timeout) <= SLICE_NS:
        return wait(wait_ns(timeout))
    with contextlib.suppress(DeadlineExceeded):
        return wait(SLICE_NS)
    return interruptibly(lambda: wait(wait_ns(deadline.left())))
