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
        self.destinations: list[_core.Bundle] = []

    def let_go_of_unused(self) -> None:
        self.destinations = [d for d in self.destinations if _core.relay_uses(self.handle, d)]


class Relays:
    def __init__(self) -> None:
        # A relay must not be closed while a fetch is being posted with it.
        self.lock = threading.RLock()
        self._by_name: dict[str, _Relay] = {}

    @contextlib.contextmanager
    def posting(self, name: str, into: Bundled | None) -> Iterator[object]:
        """Gives the name's relay, which holds the destination from now on."""
        with self.lock:
            relay = self._by_name[name] = self._by_name.get(name) or _Relay()
            relay.let_go_of_unused()
            try:
                yield relay.handle
            finally:
                if into and into.view.handle not in relay.destinations:
                    relay.destinations.append(into.view.handle)

    def tidy(self, name: str) -> None:
        """A fetch of it has completed."""
        if name in self._by_name:
            with self.lock:
                if relay := self._by_name.get(name):
                    relay.let_go_of_unused()

    def close(self, name: str) -> None:
        if name in self._by_name:
            with self.lock:
                if relay := self._by_name.pop(name, None):
                    _core.close_relay(relay.handle)

    def close_all(self) -> None:
        for name in list(self._by_name):
            self.close(name)
