# SPDX-License-Identifier: MIT
"""PyTorch's handles for a send, a receive and a collective."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from .._errors import Error
from .._transfer import Transfer


def translated(error: BaseException) -> BaseException:
    """Programs that use any back end catch a RuntimeError."""
    if not isinstance(error, Error | TimeoutError):
        return error
    cause = "timed out: " if isinstance(error, TimeoutError) else ""
    failure: BaseException = dist.DistBackendError(f"ferry: {cause}{error}")
    failure.__cause__ = error
    return failure


class Work(dist.Work):
    """A subclass has wait() and is_completed(), and calls back once it has completed."""

    _tensors: list[Any]
    _future: Any = None

    def _when_completed(self, callback: Callable[[], None]) -> None:
        raise NotImplementedError

    def exception(self) -> BaseException | None:
        try:
            if self.is_completed():
                self.wait()
        except Exception as error:
            return error
        return None

    def is_success(self) -> bool:
        return self.exception() is None

    def result(self) -> list[Any]:
        self.wait()
        return self._tensors

    def get_future(self) -> Any:
        if self._future is None:
            # Only a future whose callback has raised is a failure to C++, as to DDP's reducer.
            gpus = {each.device for each in self._tensors if each.is_cuda}
            completion = torch.futures.Future(devices=list(gpus))
            self._future = completion.then(lambda _: self.result())
            self._when_completed(lambda: completion.set_result(None))
        return self._future


class TransferWork(Work):
    """A send or a receive. `landing` stands in for a destination that has gaps."""

    def __init__(
        self,
        transfer: Transfer[Any],
        tensor: Any,
        timeout: float,
        landing: Any = None,
        rank_of: Callable[[Any], int] | None = None,
    ) -> None:
        super().__init__()
        self._transfer, self._tensors, self._timeout = transfer, [tensor], timeout
        self._landings = [] if landing is None else [landing]
        self._rank_of = rank_of

    def wait(self, timeout: timedelta | None = None) -> bool:
        """To PyTorch, a timeout of zero is none. The group's timeout ends the transfer itself."""
        try:
            self._transfer.wait(timeout or self._timeout)
        except Error as error:
            if timeout or not self._has_succeeded_after_all():
                raise translated(error) from error
        if self._landings:
            self._land()
        return True

    def _has_succeeded_after_all(self) -> bool:
        self._transfer.cancel()
        with contextlib.suppress(Error):
            self._transfer.wait()
            return True
        return False

    def _land(self) -> None:
        with _landing, torch.inference_mode():
            if self._landings:
                (tensor,) = self._tensors
                tensor.data.copy_(self._landings[0].view(tensor.shape))
                if tensor.is_cuda:
                    torch.cuda.current_stream(tensor.device).synchronize()
                self._landings.clear()

    def is_completed(self) -> bool:
        if not self._transfer.done():
            return False
        with contextlib.suppress(RuntimeError):
            self.wait()
        return True

    def _when_completed(self, callback: Callable[[], None]) -> None:
        self._transfer.add_done_callback(lambda _: callback())

    def _source_rank(self) -> int:
        if not self._rank_of:
            raise RuntimeError("only a receive has a source rank")
        self.wait()
        return self._rank_of(self._transfer.peer)

    source_rank = _source_rank


# A future's callback and the caller may both finish a receive.
_landing = threading.Lock()


class CollectiveWork(Work):
    def __init__(self, title: str, tensors: list[Any], drive: Callable[[Work], None]) -> None:
        super().__init__()
        self._title, self._tensors, self._drive = title, tensors, drive
        self._failure: BaseException | None = None
        self._completed = threading.Event()
        self._callbacks: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def complete(self, failure: BaseException | None) -> None:
        with self._lock:
            self._failure = failure and translated(failure)
            self._completed.set()
        while self._callbacks:
            self._callbacks.pop()()

    def _when_completed(self, callback: Callable[[], None]) -> None:
        with self._lock:
            if not self._completed.is_set():
                self._callbacks.append(callback)
                return
        callback()

    def is_completed(self) -> bool:
        return self._completed.is_set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        """The group's timeout ends the collective itself. This one leaves it pending."""
        self._drive(self)
        if not self._completed.wait(timeout.total_seconds() if timeout else None):
            raise dist.DistBackendError(f"ferry: {self._title}: timed out after {timeout}")
        if self._failure:
            raise self._failure
        return True


class Coalesced(Work):
    def __init__(self, works: list[Work]) -> None:
        super().__init__()
        self._works = works
        self._tensors = [tensor for work in works for tensor in work._tensors]

    def _when_completed(self, callback: Callable[[], None]) -> None:
        futures = [work.get_future() for work in self._works]
        torch.futures.collect_all(futures).add_done_callback(lambda _: callback())

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)
