# SPDX-License-Identifier: MIT
"""The node of a process that is in no job, and whose framework hands its address around."""

from __future__ import annotations

import os
import secrets
import socket
from pathlib import Path
from typing import Any, NamedTuple

from ._errors import FailedPrecondition, Unavailable
from ._job import Job
from ._node import Node
from ._peer import Peer

# A station has been listening since it gave its address out, so one that takes longer is gone.
DIAL_SECONDS = 5


def host_id() -> str:
    """Processes that have the same reach each other over loopback."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot}/{os.stat('/proc/self/ns/net').st_ino}"


class Contact(NamedTuple):
    """Where a station is. It is all text and truth values, so it passes through JSON as a list."""

    name: str
    address: str
    incarnation: str
    host: str
    has_secret: bool


class _Alone:
    """The store of a job of one. Joining it chooses an address as for any job."""

    rank, ranks, trusted = 0, 1, False

    def __init__(self, host: str | None, one_host: bool) -> None:
        self.prefix = secrets.token_hex(8)
        self.host, self.one_host = host, one_host
        self._table: dict[str, str] = {}

    def put(self, key: str, value: str) -> None:
        self._table[key] = value

    def get(self, key: str) -> str | None:
        return self._table.get(key)


class Station:
    """With a secret it listens where it would reach `landmark`, and otherwise on loopback."""

    def __init__(self, role: str, landmark: str | None, **options: Any) -> None:
        has_secret = bool(os.environ.get("FERRY_SECRET"))
        name = f"{role}@{socket.gethostname()}:{os.getpid()}"
        job = Job(store=_Alone(landmark, not has_secret), name=name, **options)
        self.node: Node = job.node
        self.contact = Contact(
            name, job.member(0).address, f"{self.node.incarnation:x}", host_id(), has_secret
        )
        self._peers: dict[Contact, Peer] = {}

    def connected(self, contact: Contact) -> Peer | None:
        """Never waits."""
        peer = self._peers.get(contact)
        return peer if peer and peer.connected else None

    def _check_secrets(self, other: Contact) -> None:
        lacking = [each.name for each in (self.contact, other) if not each.has_secret]
        if lacking and other.host != self.contact.host:
            raise FailedPrecondition(
                f"{other.name} is on another host, and FERRY_SECRET is not set for "
                f"{' and '.join(lacking)}: give both the same secret"
            )

    def reach(self, contact: Contact) -> Peer:
        """Dials it, unless it is connected."""
        if peer := self.connected(contact):
            return peer
        self._check_secrets(contact)
        for known, lost in list(self._peers.items()):
            if not lost.connected:
                self._peers.pop(known, lost).close()
        try:
            address = None if contact == self.contact else contact.address
            peer = self.node.connect(address, DIAL_SECONDS)
        except TimeoutError as error:
            raise Unavailable(f"{contact.name} is gone or cannot be reached: {error}") from None
        if f"{peer.incarnation:x}" != contact.incarnation:
            raise Unavailable(f"{contact.name} is gone: {peer.name} now has {contact.address}")
        self._peers[contact] = peer
        return peer
