# SPDX-License-Identifier: MIT
"""The scheduler's half: which blocks a prefiller offers, and which of them a decoder takes."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorMetadata
from vllm.v1.request import RequestStatus

from .._peer import Peer
from .._station import Contact, Station
from . import _messages, _ticket
from ._decode import Wanted
from ._messages import Offer, log
from ._ticket import Ticket

# Id 0 stands in a table where a window has moved on.
_NO_BLOCK = 0
_KEEPS_PER_LEASE = 6
_FINISHED = RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED


@dataclasses.dataclass
class Orders(KVConnectorMetadata):
    """For a decoder's workers, with one step."""

    keep: list[Ticket] = dataclasses.field(default_factory=list)
    load: dict[str, Wanted] = dataclasses.field(default_factory=dict)
    abort: list[str] = dataclasses.field(default_factory=list)
    release: list[Ticket] = dataclasses.field(default_factory=list)


def _blocks_for(tokens: int, group: Any) -> int:
    return int(-(-tokens // group.block_size))


class Offering:
    """A prefiller's."""

    def __init__(
        self, cache_config: Any, station: Station, workers: list[Contact], lease: float
    ) -> None:
        self._cache_config, self._workers, self._lease = cache_config, tuple(workers), lease
        self.station = station
        self._peers: list[Peer] = list(map(station.reach, workers))

    def offer(self, request: Any, tables: Any) -> dict[str, Any] | None:
        """Gives the parameters for the decoder, if the request's blocks are now held."""
        parameters = request.kv_transfer_params or {}
        if not parameters.get("do_remote_decode") or request.status not in _FINISHED:
            return None
        tokens = min(request.num_computed_tokens, request.num_prompt_tokens)
        tables = self._cache_config.select_transfer_block_ids(tables)
        firsts, ends, offered = [], [], []
        for group, table in zip(self._cache_config.transfer_groups, tables, strict=True):
            first = end = min(_blocks_for(tokens, group), len(table))
            while first and table[first - 1] != _NO_BLOCK:
                first -= 1
            firsts.append(first)
            ends.append(end)
            offered.append(table[first:end])
        for peer in self._peers:
            _messages.send(peer, Offer(request.request_id, offered))
        digest = _ticket.digest_of(request)
        ticket = Ticket(
            request.request_id, self._workers, tokens, digest, (*firsts,), (*ends,), self._lease
        )
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_request_id": request.request_id,
            _ticket.FIELD: ticket,
        }


class Loading:
    """A decoder's."""

    def __init__(self, cache_config: Any, recomputed_tokens: int) -> None:
        self._cache_config, self._recomputed_tokens = cache_config, recomputed_tokens
        self._orders = Orders()
        self._waiting: dict[str, Ticket] = {}
        self._loading: dict[str, Ticket] = {}
        self._next_keep = float("inf")

    def add(self, request: Any) -> None:
        """One that cannot be loaded is computed here, as any other."""
        parameters = request.kv_transfer_params or {}
        if not parameters.get("do_remote_prefill"):
            return
        try:
            ticket = _ticket.read(parameters)
            if ticket.prompt != _ticket.digest_of(request):
                self._orders.release.append(ticket)
                raise ValueError("its prefiller has computed another prompt")
        except ValueError as error:
            log.warning("Ferry does not load %r: %s", request.request_id, error)
            parameters["do_remote_prefill"] = False
            return
        self._waiting[request.request_id] = ticket
        self._orders.keep.append(ticket)
        self._next_keep = min(self._next_keep, time.monotonic() + ticket.lease / _KEEPS_PER_LEASE)

    def _tokens(self, request: Any, ticket: Ticket) -> int:
        return int(min(ticket.tokens, request.num_prompt_tokens - self._recomputed_tokens))

    def tokens_to_load(self, request: Any, computed: int) -> int:
        ticket = self._waiting.get(request.request_id)
        return max(self._tokens(request, ticket) - computed, 0) if ticket else 0

    def place(self, request: Any, tables: Any, loads: bool) -> None:
        """Its blocks have been allocated. Those that have a hash are a prefix that it has."""
        if not (ticket := self._waiting.pop(request.request_id, None)):
            return
        request.kv_transfer_params["do_remote_prefill"] = False
        if not loads:
            self._orders.release.append(ticket)
            return
        wanted, tokens = Wanted(ticket, [], []), self._tokens(request, ticket)
        tables = self._cache_config.select_transfer_block_ids(tables)
        # Ends whose groups differ are refused by the workers, who tell how.
        firsts = [*ticket.firsts, *[0] * len(tables)]
        for group, table, first in zip(
            self._cache_config.transfer_groups, tables, firsts, strict=False
        ):
            lacking = [
                (position - first, block.block_id)
                for position, block in enumerate(table[: _blocks_for(tokens, group)])
                if not block.is_null and block.block_hash is None
            ]
            wanted.positions.append([position for position, _ in lacking])
            wanted.blocks.append([block for _, block in lacking])
        self._orders.load[request.request_id] = wanted
        self._loading[request.request_id] = ticket

    def note_loaded(self, requests: set[str]) -> None:
        for request in requests:
            self._loading.pop(request, None)

    def finish(self, request: str) -> None:
        if ticket := self._waiting.pop(request, None):
            self._orders.release.append(ticket)
        elif self._loading.pop(request, None):
            self._orders.abort.append(request)

    def has_orders(self) -> bool:
        return bool(self._orders.release or self._orders.abort)

    def take_orders(self) -> Orders:
        orders, self._orders = self._orders, Orders()
        if (now := time.monotonic()) >= self._next_keep:
            orders.keep = [*self._waiting.values(), *self._loading.values()]
            shortest = min((each.lease for each in orders.keep), default=float("inf"))
            self._next_keep = now + shortest / _KEEPS_PER_LEASE
        return orders
