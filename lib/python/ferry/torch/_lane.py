# SPDX-License-Identifier: MIT
"""Running a group's collectives one at a time, in the order of their calls."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

from ._work import CollectiveWork, Work


class _Call(NamedTuple):
    work: CollectiveWork
    run: Callable[[], None]
    # For each GPU, an event behind what the caller had queued there.
    events: dict[Any, Any]


class Lane:
    """Its thread runs the asynchronous ones, on its own streams, and their futures' callbacks."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._calls = collections.deque[_Call]()
        self._is_busy = self._is_closed = False
        self._thread: threading.Thread | None = None
        self._streams: dict[Any, Any] = {}

    def run_here(self, run: Callable[[], None], gpus: set[Any]) -> bool:
        """On the caller's thread and streams, unless earlier ones are pending."""
        with self._changed:
            if self._is_busy or self._calls:
                return False
            self._is_busy = True
        try:
            with torch.inference_mode():
                run()
            for gpu in gpus:
                torch.cuda.current_stream(gpu).synchronize()
        finally:
            self._end_turn()
        return True

    def add(self, work: CollectiveWork, run: Callable[[], None], gpus: set[Any]) -> None:
        events = {gpu: torch.cuda.current_stream(gpu).record_event() for gpu in gpus}
        with self._changed:
            self._calls.append(_Call(work, run, events))
            self._changed.notify_all()
            if not self._thread:
                self._thread = threading.Thread(target=self._serve, name="ferry-group", daemon=True)
                self._thread.start()
        # A callback may wait for the future of what it has just asked for, as PowerSGD's does.
        self.drive(work)

    def drive(self, work: Work) -> None:
        """A callback runs on the lane's thread, so it has to run what it waits for."""
        if threading.current_thread() is self._thread:
            while not work.is_completed():
                self._run_next()

    def _end_turn(self) -> None:
        with self._changed:
            self._is_busy = False
            self._changed.notify_all()

    @contextlib.contextmanager
    def _behind(self, events: dict[Any, Any]) -> Iterator[None]:
        """Afterwards any stream may use the results, and the allocator may reuse the inputs."""
        with contextlib.ExitStack() as stack:
            for gpu, event in events.items():
                # Leaving the stream would otherwise make a context on the first GPU.
                torch.cuda.set_device(gpu)
                if gpu not in self._streams:
                    self._streams[gpu] = torch.cuda.Stream(gpu)
                stream = self._streams[gpu]
                stream.wait_event(event)
                stack.enter_context(torch.cuda.stream(stream))
                stack.callback(stream.synchronize)
            yield

    def _run_next(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: not self._is_busy and (self._calls or self._is_closed))
            if not self._calls:
                self._thread = None
                return False
            self._is_busy, (work, run, events) = True, self._calls.popleft()
        failure = None
        try:
            with torch.inference_mode(), self._behind(events):
                run()
        except Exception as error:
            failure = error
        self._end_turn()
        work.complete(failure)
        return True

    def _serve(self) -> None:
        while self._run_next():
            pass

    def close(self) -> None:
        """Waits for those that are pending."""
        with self._changed:
            self._is_closed, thread = True, self._thread
            self._changed.notify_all()
        if thread and thread is not threading.current_thread():
            thread.join()
