# SPDX-License-Identifier: MIT
"""Sending and receiving state dicts.

The sender publishes one under a random name, its ticket, and sends that. It withdraws it when the
receiver says that it has it all. So a receive that fails takes nothing away, and a send that is
stopped leaves only a ticket that is passed over.
"""

from __future__ import annotations

import contextlib
import functools
import secrets
import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _views
from ._arguments import Timeout
from ._errors import Aborted, Cancelled, DeadlineExceeded, Error, InvalidArgument, NotFound
from ._state import Destination, Run, StateTransfer, publish
from ._transfer import SLICE_NS, Verb

if TYPE_CHECKING:
    from ._peer import Peer

_TICKET_LENGTH = 37


def send(
    peer: Peer, key: str, state: Any, step: int, timeout: Timeout, stream: Any
) -> StateTransfer[None]:
    run = Run(peer, f'sending the state dict "{key!s:.200}" to {peer.name}', timeout)
    ticket = f"sent-{secrets.token_hex(16)}"
    publication = publish(peer.node, ticket, 1, state, None, stream, lend=False)
    with contextlib.ExitStack() as undo:
        undo.enter_context(publication)
        receipt = run.post(Verb.RECV, ticket, None, step=step)
        offer = run.post(Verb.SEND, key, _views.operand(ticket.encode()), step=step)
        undo.pop_all()

    def work() -> None:
        with publication:
            offer.wait()
            receipt.wait()

    return StateTransfer(run, work)


@dataclass
class _Line:
    """The receives under one key and step. They take turns, to keep their order."""

    key: str
    step: int
    runs: list[Run] = field(default_factory=list)
    # It stays here if its receive fails.
    ticket: str | None = None


class Inbox:
    """One peer's receives of state dicts."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._lines: dict[tuple[str, int], _Line] = {}

    def recv(
        self, peer: Peer, key: str, into: Destination, step: int, timeout: Timeout, path: str | None
    ) -> StateTransfer[Any]:
        peer.check()
        run = Run(peer, f'receiving the state dict "{key!s:.200}" from {peer.name}', timeout)
        with self._changed:
            line = self._lines.setdefault((key, step), _Line(key, step))
            line.runs.append(run)
        return StateTransfer(run, functools.partial(self._serve, run, line, into, path), into)

    def _serve(self, run: Run, line: _Line, into: Destination, path: str | None) -> Any:
        try:
            self._await_turn(run, line)
            return _receive(run, line, into, path)
        finally:
            with self._changed:
                line.runs.remove(run)
                if not line.runs and line.ticket is None:
                    del self._lines[line.key, line.step]
                self._changed.notify_all()

    def _await_turn(self, run: Run, line: _Line) -> None:
        # Cancelling takes no lock, because finalizers do it, and so it cannot notify.
        with self._changed:
            while not self._changed.wait_for(lambda: line.runs[0] is run, SLICE_NS / 1e9):
                if run.cancelled:
                    raise Cancelled("it was cancelled")
                if run.deadline.left() == 0:
                    raise DeadlineExceeded("its deadline passed behind an earlier receive")


def _next_ticket(run: Run, line: _Line) -> str:
    text = bytearray(_TICKET_LENGTH)
    receive = run.post(Verb.RECV, line.key, _views.operand(text), step=line.step)
    try:
        receive.wait()
    except InvalidArgument as error:
        raise InvalidArgument(f"a tensor was sent, which recv() can take: {error}") from None
    if not (text.startswith(b"sent-") and text[5:].isalnum()):
        raise InvalidArgument("a tensor was sent, and no state dict")
    return text.decode()


def _receive(run: Run, line: _Line, into: Destination, path: str | None) -> Any:
    while True:
        ticket = line.ticket = line.ticket or _next_ticket(run, line)
        head = run.post(Verb.FETCH, ticket, None)
        with contextlib.suppress(NotFound, Aborted):
            head.wait()
            break
        line.ticket = None
    state = run.fetch(head, into, path)
    line.ticket = None
    # It has come whole, even if the sender is gone by now.
    with contextlib.suppress(Error):
        run.peer.send(ticket, b"", step=line.step)
    return state
