# SPDX-License-Identifier: MIT
"""A node's relays, one for each name, and the destinations that they may still read."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from . import _core
from ._members import Bundled


class _Relay:
    def __init__(self) -> None:
        self.handle = _core.open_relay()
        self.destinations: set[_core.Bundle] = set()
        # It must stay open while a fetch is being posted with it, and does not know that one yet.
        self.posters = 0


class Relays:
    def __init__(self) -> None:
        # Guards the table and its relays, and is never held during a wait or a post.
        self.lock = threading.RLock()
        self._by_name: dict[str, _Relay] = {}

    @contextlib.contextmanager
    def posting(self, name: str, into: Bundled | None) -> Iterator[object]:
        """Gives the name's relay, which holds the destination for as long as it uses that."""
        with self.lock:
            relay = self._by_name[name] = self._by_name.get(name) or _Relay()
            relay.posters += 1
            if into:
                relay.destinations.add(into.view.handle)
        try:
            yield relay.handle
        finally:
            with self.lock:
                relay.posters -= 1
                is_left_to_close = not relay.posters and self._by_name.get(name) is not relay
            if is_left_to_close:
                _core.close_relay(relay.handle)
            self.tidy(name)

    def tidy(self, name: str) -> None:
        """Lets go of the destinations that its relay is done with."""
        if name in self._by_name:
            with self.lock:
                if (relay := self._by_name.get(name)) and not relay.posters:
                    relay.destinations = {
                        each for each in relay.destinations if _core.relay_uses(relay.handle, each)
                    }

    def close(self, name: str) -> None:
        if name in self._by_name:
            with self.lock:
                relay = self._by_name.pop(name, None)
                if not relay or relay.posters:
                    return
            _core.close_relay(relay.handle)

    def close_all(self) -> None:
        for name in list(self._by_name):
            self.close(name)
