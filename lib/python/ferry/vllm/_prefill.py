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
from ._messages import Hello, Keep, Message, Offer, log
from ._stats import Stats
from ._ticket import publication

# How often it looks for decoders that have died.
_LOOK_SECONDS = 0.25


@dataclasses.dataclass
class _Held:
    offer: Offer
    expiry: float
    publications: list[Publication] = dataclasses.field(default_factory=list)
    keepers: set[Peer] = dataclasses.field(default_factory=set)


class Prefill:
    """Messages come on Ferry's thread, so that an offer does not wait for the engine's step."""

    def __init__(self, node: Node, cache: Cache, lease: float, stats: Stats) -> None:
        self._node, self._cache, self._lease, self._stats = node, cache, lease, stats
        self._lock = threading.Lock()
        # By the number of ranks of each kind of decoder that has come, what each rank reads.
        self._cuts: dict[int, dict[int, list[Bundle]]] = {}
        # By their tickets' names. The one that expires first comes first.
        self._held = collections.OrderedDict[str, _Held]()
        self._ending: list[_Held] = []
        # A quick decoder may release a ticket before this rank has heard of it. With expiries.
        self._early = collections.OrderedDict[str, float]()
        self._offer_count = 0
        self._next_look = 0.0
        _messages.listen(node, self._take)

    def _take(self, peer: Peer, message: Message) -> None:
        if isinstance(message, Offer):
            self.hold(message)
        elif isinstance(message, Hello):
            self._welcome(peer, message.description)
        elif isinstance(message, Keep):
            self._keep(peer, message.names)
        else:
            self._release(peer, message.name)

    def _publish(self, held: _Held, ranks: int) -> None:
        """If it fails, so does the load, and the decoder releases the ticket."""
        try:
            for rank, bundles in self._cuts[ranks].items():
                for group, blocks in enumerate(held.offer.blocks):
                    name, bundle = publication(held.offer.name, group, rank, ranks), bundles[group]
                    # The scheduler has seen the request's last token, so its blocks are written.
                    held.publications.append(
                        self._node.publish(name, bundle, blocks=blocks, copy=False, stream=False)
                    )
        except Error as error:
            log.error("Ferry has failed to offer %r: %s", held.offer.request, error)

    def hold(self, offer: Offer) -> None:
        """Each comes twice: as a message, which is quick, and with a step, which is certain."""
        with self._lock:
            if offer.number != self._offer_count + 1:
                return
            self._offer_count += 1
            held = self._held[offer.name] = _Held(offer, time.monotonic() + self._lease)
            if self._early.pop(offer.name, None):
                self._end(offer.name)
                return
            for ranks in self._cuts:
                self._publish(held, ranks)

    def _welcome(self, peer: Peer, decoder: Description) -> None:
        """The decoder finds any difference too, and tells its own user."""
        try:
            self._cache.check_facts(decoder)
            if decoder.ranks not in self._cuts:
                cut = self._cache.shared_with(decoder, is_reading=False)
                with self._lock:
                    self._cuts[decoder.ranks] = cut
                    for held in self._held.values():
                        self._publish(held, decoder.ranks)
        except Error as error:
            log.warning("Ferry refuses the decoder %s: %s", peer.name, error)
        peer.send(_messages.WELCOME, _messages.encode(self._cache.description))

    def _keep(self, peer: Peer, names: list[str]) -> None:
        with self._lock:
            for name in self._held.keys() & names:
                self._held[name].expiry = time.monotonic() + self._lease
                self._held[name].keepers.add(peer)
                self._held.move_to_end(name)

    def _release(self, peer: Peer, name: str) -> None:
        """Data-parallel decoders may share a ticket."""
        with self._lock:
            if not (held := self._held.get(name)):
                self._early.setdefault(name, time.monotonic() + self._lease)
                return
            held.keepers.discard(peer)
            if not held.keepers:
                self._end(name)

    def _end(self, name: str) -> None:
        self._ending.append(held := self._held.pop(name))
        for each in held.publications:
            each.cancel()

    def _end_unread(self, offer: Offer, cause: str, words: str) -> None:
        log.warning("Ferry frees %r, %s", offer.request, words)
        self._stats.add(f"unread {cause}")
        self._end(offer.name)

    def _end_abandoned(self, now: float) -> None:
        while self._early and next(iter(self._early.values())) < now:
            self._early.popitem(last=False)
        while self._held and (held := next(iter(self._held.values()))).expiry < now:
            self._end_unread(held.offer, "lease", f"which no decoder has read in {self._lease:g} s")
        if now < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        for held in list(self._held.values()):
            if held.keepers and not any(each.connected for each in held.keepers):
                self._end_unread(held.offer, "decoder_gone", "whose decoder is gone")

    def freed(self) -> set[str]:
        """The requests whose blocks nobody can read any more."""
        with self._lock:
            self._end_abandoned(time.monotonic())
            ended = {n.offer.request for n in self._ending if all(p.done() for p in n.publications)}
            self._ending = [each for each in self._ending if each.offer.request not in ended]
            return ended
