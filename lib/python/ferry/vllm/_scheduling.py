# SPDX-License-Identifier: MIT
"""The scheduler's half: which blocks a prefiller offers, and which of them a decoder takes."""

from __future__ import annotations

import collections
import dataclasses
import itertools
import time
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorMetadata
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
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
_RELEASES_REMEMBERED = 1024
_FINISHED = RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED


@dataclasses.dataclass
class Orders(KVConnectorMetadata):
    """For the workers, with one step."""

    offer: list[Offer] = dataclasses.field(default_factory=list)
    keep: list[Ticket] = dataclasses.field(default_factory=list)
    load: dict[str, Wanted] = dataclasses.field(default_factory=dict)
    abort: list[str] = dataclasses.field(default_factory=list)
    release: list[Ticket] = dataclasses.field(default_factory=list)


def _blocks_for(tokens: int, group: Any) -> int:
    return int(-(-tokens // group.block_size))


def _drops_blocks(cache_config: Any) -> bool:
    return not all(
        issubclass(each.manager_cls, FullAttentionManager) for each in cache_config.transfer_groups
    )


def _recomputed_tokens(config: Any, cache_config: Any) -> int:
    """
    How many of a prompt's last tokens a decoder does not load. It computes the very last one in any
    case, whose window may begin in a block that the whole prompt's has left behind.
    """
    return int(max(config.num_reprefillable_tokens, _drops_blocks(cache_config)))


class Offering:
    """A prefiller's."""

    def __init__(
        self, config: Any, cache_config: Any, station: Station, workers: list[Contact], lease: float
    ) -> None:
        self._config, self._cache_config = config, cache_config
        self._workers, self._lease = tuple(workers), lease
        self._peers: list[Peer] = list(map(station.reach, workers))
        self._numbers = itertools.count(1)
        self.unordered: list[Offer] = []  # that no step has taken to the workers yet

    def shorten(self, request: Any) -> None:
        """Its windows have to end where the decoder goes on."""
        tokens = request.num_prompt_tokens - _recomputed_tokens(self._config, self._cache_config)
        is_prefill = (request.kv_transfer_params or {}).get("do_remote_decode")
        if not (is_prefill and _drops_blocks(self._cache_config) and tokens > 0):
            return
        # One that asks for its prompt's log-probabilities is loaded by no decoder.
        if request.skip_reading_external_kv:
            return
        for name in ("prompt_token_ids", "prompt_embeds", "prompt_is_token_ids"):
            if (whole := getattr(request, name)) is not None:
                setattr(request, name, whole[:tokens])
        del request._all_token_ids[tokens:]
        request.num_prompt_tokens, request.max_tokens = tokens, 1
        request.truncate_block_hashes(
            self._cache_config.hash_block_size, self._config.num_hash_lookahead_tokens
        )

    def offer(self, request: Any, tables: Any) -> dict[str, Any] | None:
        """Gives the parameters for the decoder, if the request's blocks are now held."""
        parameters = request.kv_transfer_params or {}
        if not parameters.get("do_remote_decode") or request.status not in _FINISHED:
            return None
        tokens = min(request.num_computed_tokens, request.num_prompt_tokens)
        tables = self._cache_config.select_transfer_block_ids(tables)
        firsts, offered = [], []
        for group, table in zip(self._cache_config.transfer_groups, tables, strict=True):
            first = end = min(_blocks_for(tokens, group), len(table))
            while first and table[first - 1] != _NO_BLOCK:
                first -= 1
            firsts.append(first)
            offered.append(table[first:end])
        digest = _ticket.digest_of(request, tokens)
        ticket = Ticket(request.request_id, self._workers, tokens, digest, (*firsts,), self._lease)
        self.unordered.append(Offer(next(self._numbers), ticket.request, ticket.name, offered))
        for peer in self._peers:
            _messages.send(peer, self.unordered[-1])
        return {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_request_id": request.request_id,
            _ticket.FIELD: ticket,
        }


class Loading:
    """A decoder's. The requests of one call with several prompts or choices share a ticket."""

    def __init__(self, config: Any, cache_config: Any) -> None:
        self._cache_config = cache_config
        self._recomputed_tokens = _recomputed_tokens(config, cache_config)
        self._orders = Orders()
        self._waiting: dict[str, Ticket] = {}
        self._loading: dict[str, Ticket] = {}
        self._users = collections.Counter[Ticket]()
        self._released = collections.OrderedDict[Ticket, None]()
        self._next_keep = float("inf")

    def _drop(self, ticket: Ticket) -> None:
        self._users[ticket] -= 1
        if self._users[ticket]:
            return
        del self._users[ticket]
        self._orders.release.append(ticket)
        self._released[ticket] = None
        if len(self._released) > _RELEASES_REMEMBERED:
            self._released.popitem(last=False)

    def _take_ticket(self, request: Any) -> Ticket:
        ticket = _ticket.read(request.kv_transfer_params)
        if ticket in self._released:
            raise ValueError("an earlier request has used its kv_transfer_params")
        # It is not released, since the call's right prompt may be on its way to another engine.
        if ticket.prompt != _ticket.digest_of(request, ticket.tokens):
            raise ValueError("its prefiller has computed another prompt")
        self._users[ticket] += 1
        if _drops_blocks(self._cache_config) and self._tokens(request, ticket) < ticket.tokens:
            self._drop(ticket)
            raise ValueError("its prefiller's window has moved past tokens that it needs")
        return ticket

    def add(self, request: Any) -> None:
        """One that cannot be loaded is computed here, as any other."""
        if not (request.kv_transfer_params or {}).get("do_remote_prefill"):
            return
        try:
            ticket = self._waiting[request.request_id] = self._take_ticket(request)
        except ValueError as error:
            log.warning("Ferry does not load %r: %s", request.request_id, error)
            request.kv_transfer_params["do_remote_prefill"] = False
            return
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
            self._drop(ticket)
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
        """No rank reads for them any more, whether they have succeeded, failed or were aborted."""
        for request in self._loading.keys() & requests:
            self._drop(self._loading.pop(request))

    def finish(self, request: str) -> None:
        if ticket := self._waiting.pop(request, None):
            self._drop(ticket)
        elif request in self._loading:
            self._orders.abort.append(request)

    def has_orders(self) -> bool:
        return bool(self._orders.release or self._orders.abort)

    def take_orders(self) -> Orders:
        orders, self._orders = self._orders, Orders()
        if (now := time.monotonic()) >= self._next_keep:
            orders.keep = list(self._users)
            shortest = min((each.lease for each in orders.keep), default=float("inf"))
            self._next_keep = now + shortest / _KEEPS_PER_LEASE
        return orders
