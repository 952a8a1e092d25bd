# SPDX-License-Identifier: MIT
"""A decoder's worker: it pulls requests' blocks, and never waits."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import time
from typing import Any, NamedTuple

from .._bundle import Bundle
from .._errors import Cancelled, Error, FailedPrecondition, NotFound
from .._peer import Peer
from .._station import Contact, Station
from .._transfer import Transfer
from .._waiting import CompletionQueue
from . import _messages
from ._cache import Cache, Description
from ._messages import Hello, Keep, Message, Release, log
from ._stats import Stats
from ._ticket import Ticket, publication

_DIALS_AT_ONCE = 8
_WELCOME_SECONDS = 30
# An offer that is not there by then has ended. It sets out before the prefiller's answer does.
_OFFER_SECONDS = 2
_RETRY_SECONDS = 0.005


class Wanted(NamedTuple):
    """From the scheduler. By cache group, positions in the offer and the blocks that they go to."""

    ticket: Ticket
    positions: list[list[int]]
    blocks: list[list[int]]


class _Prefiller(NamedTuple):
    peers: list[Peer]  # by their ranks
    bundles: dict[int, list[Bundle]]


class _Pull(NamedTuple):
    rank: int
    group: int
    posted: float = 0


@dataclasses.dataclass
class _Load:
    wanted: Wanted
    began: float
    dial: concurrent.futures.Future[_Prefiller]
    pending: dict[Transfer[Any], _Pull] = dataclasses.field(default_factory=dict)
    unposted: list[_Pull] = dataclasses.field(default_factory=list)
    first_asked: float = 0
    next_try: float = 0
    failure: Exception | None = None


class Decode:
    def __init__(self, station: Station, cache: Cache, stats: Stats) -> None:
        self._station, self._cache, self._stats = station, cache, stats
        self._dials = concurrent.futures.ThreadPoolExecutor(_DIALS_AT_ONCE, "ferry-dial")
        self._prefillers: dict[tuple[Contact, ...], concurrent.futures.Future[_Prefiller]] = {}
        self._loads: dict[str, _Load] = {}
        # Those that wait for a dial, for an offer, or only to be reported.
        self._idle: set[str] = set()
        self._queue = CompletionQueue[Transfer[Any]]()
        self._request_of: dict[Any, str] = {}

    def _greet(self, workers: tuple[Contact, ...]) -> _Prefiller:
        peers = list(map(self._station.reach, workers))
        for peer in peers:
            _messages.send(peer, Hello(self._cache.description))
        welcomes = [peer.recv(_messages.WELCOME, timeout=_WELCOME_SECONDS) for peer in peers]
        descriptions = [_messages.decode(each.wait(), Description) for each in welcomes]
        if [(each.rank, each.ranks) for each in descriptions] != [
            (rank, len(peers)) for rank in range(len(peers))
        ]:
            raise FailedPrecondition("its kv_transfer_params do not list the prefiller's workers")
        return _Prefiller(peers, self._cache.shared_with(descriptions[0], is_reading=True))

    def _prefiller(self, ticket: Ticket) -> concurrent.futures.Future[_Prefiller]:
        """One that has failed or is lost is dialled again. A restart has other contacts."""
        if not (dial := self._prefillers.get(ticket.workers)) or _is_lost(dial):
            self._prefillers = {key: n for key, n in self._prefillers.items() if not _is_lost(n)}
            dial = self._prefillers[ticket.workers] = self._dials.submit(
                self._greet, ticket.workers
            )
        return dial

    def _tell(self, ticket: Ticket, message: Message) -> None:
        def send(dial: concurrent.futures.Future[_Prefiller]) -> None:
            if not dial.cancelled() and not dial.exception():
                for peer in dial.result().peers:
                    _messages.send(peer, message)

        self._prefiller(ticket).add_done_callback(send)

    def keep(self, tickets: list[Ticket]) -> None:
        """The scheduler speaks for all ranks, so only the first calls this and release()."""
        by_prefiller: dict[object, list[Ticket]] = {}
        for ticket in tickets:
            by_prefiller.setdefault(ticket.workers, []).append(ticket)
        for same in by_prefiller.values():
            self._tell(same[0], Keep([each.name for each in same]))

    def release(self, ticket: Ticket) -> None:
        self._tell(ticket, Release(ticket.name))

    def begin(self, request: str, wanted: Wanted) -> None:
        load = self._loads[request] = _Load(
            wanted, time.monotonic(), self._prefiller(wanted.ticket)
        )
        self._idle.add(request)
        self._advance(request, load)

    def abort(self, request: str) -> None:
        if load := self._loads.get(request):
            self._fail(load, Cancelled("the request was aborted"))

    def _fail(self, load: _Load, failure: Exception) -> None:
        load.failure = load.failure or failure
        for fetch in load.pending:
            fetch.cancel()

    def _post(self, request: str, load: _Load, pull: _Pull) -> None:
        own, prefiller = self._cache.description, load.dial.result()
        ticket, positions, blocks = load.wanted
        # The scheduler hands out no block that a step may still be writing.
        fetch = prefiller.peers[pull.rank].fetch(
            publication(ticket.name, pull.group, own.rank, own.ranks),
            prefiller.bundles[pull.rank][pull.group],
            blocks=blocks[pull.group],
            source_blocks=positions[pull.group],
            stream=False,
        )
        load.pending[fetch] = pull._replace(posted=time.monotonic())
        self._request_of[fetch] = request
        self._queue.add(fetch)

    def _advance(self, request: str, load: _Load) -> None:
        if load.failure or not load.dial.done() or time.monotonic() < load.next_try:
            return
        try:
            if not load.first_asked:
                load.first_asked = time.monotonic()
                groups = [group for group, blocks in enumerate(load.wanted.blocks) if blocks]
                load.unposted = [_Pull(n, g) for n in load.dial.result().bundles for g in groups]
            while load.unposted:
                self._post(request, load, load.unposted.pop())
        except Exception as error:
            self._fail(load, error)

    def _note_end(self, load: _Load, fetch: Transfer[Any]) -> None:
        pull = load.pending.pop(fetch)
        try:
            fetch.wait()
        except NotFound:
            load.unposted.append(pull)
            load.next_try = pull.posted + _RETRY_SECONDS
            if pull.posted > load.first_asked + _OFFER_SECONDS:
                self._fail(load, NotFound("the prefiller has no such blocks: did the lease end?"))
        except Error as error:
            self._fail(load, error)
        else:
            self._stats.add(f"bytes {fetch.path}", fetch.nbytes)

    def _conclude(self, request: str, load: _Load) -> None:
        del self._loads[request]
        self._idle.remove(request)
        if not load.failure:
            self._stats.add_time(time.monotonic() - load.began)
        elif not isinstance(load.failure, Cancelled):
            log.error("Ferry has failed to load %r: %s", request, load.failure)
            self._stats.add(f"failed {type(load.failure).__name__}")

    def ended(self) -> dict[str, bool]:
        """The requests whose blocks nothing writes any more, and whether each has its values."""
        for fetch in self._queue.poll():
            self._idle.add(request := self._request_of.pop(fetch))
            self._note_end(self._loads[request], fetch)
        ended = {}
        for request in list(self._idle):
            self._advance(request, load := self._loads[request])
            is_posted = load.failure or (load.first_asked and not load.unposted)
            if is_posted and load.pending:
                self._idle.remove(request)
            elif is_posted:
                ended[request] = not load.failure
                self._conclude(request, load)
        return ended

    def close(self) -> None:
        self._dials.shutdown(cancel_futures=True)


def _is_lost(dial: concurrent.futures.Future[_Prefiller]) -> bool:
    if not dial.done():
        return False
    return bool(dial.exception()) or not all(peer.connected for peer in dial.result().peers)
