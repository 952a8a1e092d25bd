# SPDX-License-Identifier: MIT
"""What all operations share: waiting and awaiting."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Callable, Generator, Iterable
from typing import Any, Generic, TypeVar

from ._arguments import Deadline, Timeout, wait_ns
from ._errors import Cancelled, DeadlineExceeded

T = TypeVar("T")


class Operation(Generic[T]):
    """Work that has begun. Wait for it, or await it. It holds its tensors until it completes."""

    __slots__ = ("__weakref__",)

    def _wait(self, timeout_ns: int) -> bool:
        """Whether it has completed."""
        raise NotImplementedError

    def _value(self) -> T:
        """What it gave, or its failure, once it has completed."""
        raise NotImplementedError

    def _when_done(self, callback: Callable[[], None]) -> None:
        raise NotImplementedError

    def _wait_was_cut_short(self) -> None:
        """If a receive is dropped after that, it must not take what its successor waits for."""
        raise NotImplementedError

    def _title(self) -> str:
        raise NotImplementedError

    def cancel(self) -> None:
        """Ask it to fail soon with Cancelled. It may still succeed, so wait for it."""
        raise NotImplementedError

    def done(self) -> bool:
        """Whether it has completed, well or not. Never waits."""
        return self._wait(0)

    def wait(self, timeout: Timeout = None) -> T:
        """Wait until it completes, and give its tensor or raise its failure.

        DeadlineExceeded from this timeout, and KeyboardInterrupt, leave it pending.
        """
        try:
            if not self._wait(wait_ns(timeout)):
                raise DeadlineExceeded(
                    f"{self._title()}: still pending after a wait of {wait_ns(timeout) / 1e9:g} s"
                )
            return self._value()
        except BaseException:
            self._wait_was_cut_short()
            # Or the traceback would keep a receive going that its caller is about to post anew.
            del self
            raise

    def __await__(self) -> Generator[Any, None, T]:
        """Cancelling the task cancels the operation, and waits until its buffer is free."""
        import asyncio

        try:
            yield from self._completion().__await__()
        except asyncio.CancelledError:
            self.cancel()
            yield from self._completion().__await__()
            raise
        return self._value()

    async def _completion(self) -> None:
        if not self.done():
            await called_back(self._when_done)

    def __repr__(self) -> str:
        state = "done" if self.done() else "pending"
        return f"<ferry.{type(self).__name__} {self._title()}, {state}>"


async def called_back(when_done: Callable[[Callable[[], None]], None]) -> None:
    """Waits for a callback that may come on any thread."""
    import asyncio

    loop, completed = asyncio.get_running_loop(), asyncio.Event()

    def tell_loop() -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have been closed.
            loop.call_soon_threadsafe(completed.set)

    when_done(tell_loop)
    await completed.wait()


def call_each(callbacks: list[Callable[[], None]]) -> None:
    """Empties the list. Several threads may do so at once, and each callback still runs once."""
    while True:
        try:
            callback = callbacks.pop()
        except IndexError:
            return
        callback()


def report_unseen(error: BaseException) -> None:
    if not isinstance(error, Cancelled):
        logging.getLogger("ferry").warning("an operation that was dropped has failed: %s", error)


def wait_all(operations: Iterable[Operation[T]], timeout: Timeout = None) -> list[T]:
    """Wait for each in turn, within one timeout. A failure leaves the later ones as they are."""
    deadline = Deadline(timeout)
    # A generator has to post them all before the first is waited for.
    return [operation.wait(deadline.left()) for operation in list(operations)]
