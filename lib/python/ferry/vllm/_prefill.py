# SPDX-License-Identifier: MIT
"""A prefiller's worker: it offers finished requests' blocks until they are read, or for a lease."""

from __future__ import annotations

import collections
import dataclasses
import threading
import time

from .._bundle import Bundle
from .._errors import Error
from .._node import Node
from .._peer import Peer
from .._publication import Publication
from . import _messages
from ._cache import Cache, Description
from ._messages import Hello, Keep, Message, Offer, Release, log
from ._stats import Stats
from ._ticket import offer_name

# How often it looks for decoders that have died.
_LOOK_SECONDS = 0.25


@dataclasses.dataclass
class _Held:
    blocks: list[list[int]]
    expiry: float
    offers: list[Publication] = dataclasses.field(default_factory=list)
    # The decoder's workers that want it, and the ranks of those that are done with it.
    keepers: set[Peer] = dataclasses.field(default_factory=set)
    released: set[int] = dataclasses.field(default_factory=set)
    is_complete: bool = False


class Prefill:
    """Messages come on Ferry's thread, so that an offer does not wait for the engine's step."""

    def __init__(self, node: Node, cache: Cache, lease: float, stats: Stats) -> None:
        self._node, self._cache, self._lease, self._stats = node, cache, lease, stats
        self._lock = threading.Lock()
        # By the number of ranks of each kind of decoder that has come, what each rank reads.
        self._cuts: dict[int, dict[int, list[Bundle]]] = {}
        # The one that expires first comes first.
        self._held = collections.OrderedDict[str, _Held]()
        self._ending: dict[str, list[Publication]] = {}
        # A quick decoder may be done with a request before this rank has heard of it.
        self._early = collections.OrderedDict[str, _Held]()
        self._next_look = 0.0
        _messages.listen(node, self._take)

    def _take(self, peer: Peer, message: Message) -> None:
        with self._lock:
            if isinstance(message, Offer):
                self._hold(message)
            elif isinstance(message, Hello):
                self._welcome(peer, message.description)
            elif isinstance(message, Keep):
                self._keep(peer, message.requests)
            else:
                self._release(message)

    def _offer(self, request: str, held: _Held, ranks: int) -> None:
        for rank, bundles in self._cuts[ranks].items():
            for group, (bundle, blocks) in enumerate(zip(bundles, held.blocks, strict=True)):
                name = offer_name(request, group, rank, ranks)
                # The scheduler has seen the request's last token, so its blocks are written.
                held.offers.append(
                    self._node.publish(name, bundle, blocks=blocks, copy=False, stream=False)
                )

    def _hold(self, offer: Offer) -> None:
        held = self._held[offer.request] = _Held(offer.blocks, time.monotonic() + self._lease)
        if (early := self._early.pop(offer.request, None)) and early.is_complete:
            self._end(offer.request)
            return
        held.released = early.released if early else held.released
        for ranks in self._cuts:
            self._offer(offer.request, held, ranks)

    def _welcome(self, peer: Peer, decoder: Description) -> None:
        """The decoder finds any difference too, and tells its own user."""
        try:
            cut = self._cache.shared_with(decoder, is_reading=False)
            if self._cuts.setdefault(decoder.ranks, cut) is cut:
                for request, held in self._held.items():
                    self._offer(request, held, decoder.ranks)
        except Error as error:
            log.warning("Ferry refuses the decoder %s: %s", peer.name, error)
        peer.send(_messages.WELCOME, _messages.encode(self._cache.description))

    def _keep(self, peer: Peer, requests: list[str]) -> None:
        for request in requests:
            if held := self._held.get(request):
                held.expiry = time.monotonic() + self._lease
                held.keepers.add(peer)
                self._held.move_to_end(request)

    def _release(self, release: Release) -> None:
        request = release.request
        if not (held := self._held.get(request)):
            held = self._early.setdefault(request, _Held([], time.monotonic() + self._lease))
        held.released.add(release.rank)
        held.is_complete = len(held.released) >= release.ranks
        if held.is_complete and request in self._held:
            self._end(request)

    def _end(self, request: str) -> None:
        offers = self._ending[request] = self._held.pop(request).offers
        for each in offers:
            each.cancel()

    def _end_abandoned(self, now: float) -> None:
        while self._early and next(iter(self._early.values())).expiry < now:
            self._early.popitem(last=False)
        while self._held and self._held[request := next(iter(self._held))].expiry < now:
            log.warning("Ferry frees %r, which no decoder has read in %g s", request, self._lease)
            self._stats.add("unread lease")
            self._end(request)
        if now < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        for request, held in list(self._held.items()):
            if not all(each.connected for each in held.keepers):
                log.warning("Ferry frees %r, whose decoder is gone", request)
                self._stats.add("unread decoder_gone")
                self._end(request)

    def freed(self) -> set[str]:
        """The requests whose blocks nobody can read any more."""
        with self._lock:
            self._end_abandoned(time.monotonic())
            ended = {key for key, offers in self._ending.items() if all(n.done() for n in offers)}
            for request in ended:
                del self._ending[request]
            return ended
