# SPDX-License-Identifier: GPL-2.0-only
"""
Objects that each live in a process of their own. Those are forked, so that PyTorch is imported only
once. Whoever starts one must therefore have used neither CUDA nor Ferry.
"""

from __future__ import annotations

import gc
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from .drivers.ends import die_with_parent
from .session import remove_left_behind
from .work import CannotRun, RunFailed, TimedOut

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T", covariant=True)

STEP_LIMIT_S = 120


def serve(connection: Connection, make: Callable[[], object]) -> NoReturn:
    """Answers once for the making, and then for each call."""
    try:
        die_with_parent()
        # A collection would otherwise walk all that PyTorch has imported, on someone's clock.
        gc.freeze()
        target = make()
        connection.send(None)
        while True:
            method, arguments, options = connection.recv()
            connection.send(method(target, *arguments, **options))
    except (CannotRun, RunFailed) as error:
        connection.send(error)
    except Exception as error:
        traceback.print_exc()
        connection.send(RunFailed(f"{type(error).__name__}: {error}"))
    finally:
        os._exit(1)


class Process(Generic[T]):
    def __init__(self, make: Callable[[], T]) -> None:
        self.connection, theirs = Pipe()
        self.pid = os.fork()
        if not self.pid:
            serve(theirs, make)
        theirs.close()

    def post(
        self, method: Callable[Concatenate[T, P], object], *arguments: P.args, **options: P.kwargs
    ) -> None:
        with suppress(BrokenPipeError):
            self.connection.send((method, arguments, options))

    def answer(self) -> Any:
        try:
            answer = self.connection.recv()
        except (EOFError, ConnectionError):
            raise RunFailed(f"process {self.pid} crashed") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        remove_left_behind(self.pid)
        self.connection.close()


def answers(processes: Sequence[Process[object]]) -> list[Any]:
    """The first failure is raised at once, since the others may be waiting for that process."""
    deadline = time.monotonic() + STEP_LIMIT_S
    given: dict[Process[object], Any] = {}
    while pending := {each.connection: each for each in processes if each not in given}:
        if not (ready := wait(pending, deadline - time.monotonic())):
            raise TimedOut(f"no result within {STEP_LIMIT_S} s")
        given |= {each: each.answer() for line, each in pending.items() if line in ready}
    return [given[each] for each in processes]


def on_each(
    processes: Sequence[Process[T]],
    method: Callable[Concatenate[T, P], R],
    *arguments: P.args,
    **options: P.kwargs,
) -> list[R]:
    """Calls it in all of them at once."""
    for process in processes:
        process.post(method, *arguments, **options)
    return answers(processes)


@contextmanager
def awake(processes: Sequence[Process[object]]) -> Iterator[None]:
    """They are stopped afterwards, so that their threads do not spin while others are measured."""
    for process in processes:
        os.kill(process.pid, signal.SIGCONT)
    yield
    for process in processes:
        os.kill(process.pid, signal.SIGSTOP)


class Crew(ExitStack):
    """Ends the processes that it has started."""

    def start(self, count: int, make: Callable[[int], T]) -> list[Process[T]]:
        """`make` takes the rank."""
        processes = [self.fork(partial(make, rank)) for rank in range(count)]
        answers(processes)
        return processes

    def fork(self, make: Callable[[], T]) -> Process[T]:
        process = Process(make)
        self.callback(process.end)
        return process


def apart(function: Callable[[], R]) -> R:
    """Calls it in a new process, which takes its namespaces and its GPU memory with it."""
    results: list[R]
    with Crew() as crew:
        process = crew.fork(lambda: [function()])
        process.answer()
        results = on_each([process], list.pop)
    return results[0]
