# SPDX-License-Identifier: MIT
"""The node of a process that is in no job, and whose framework hands its address around."""

from __future__ import annotations

import os
import secrets
import socket
import threading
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


def has_secret() -> bool:
    return bool(os.environ.get("FERRY_SECRET"))


class Contact(NamedTuple):
    """Where a station is. It is all text and truth values, so it passes through JSON as a list."""

    name: str
    address: str
    incarnation: str
    host: str
    has_secret: bool


def contact_of(job: Job) -> Contact:
    """This rank's."""
    own = job.member(job.rank)
    return Contact(own.name, own.address, f"{job.node.incarnation:x}", host_id(), has_secret())


class Alone:
    """The store of a job of one. With a secret it listens where it would reach `host`."""

    rank, ranks, trusted = 0, 1, False

    def __init__(self, host: str | None) -> None:
        self.prefix = secrets.token_hex(8)
        self.host, self.one_host = host, not has_secret()
        self._table: dict[str, str] = {}

    def put(self, key: str, value: str) -> None:
        self._table[key] = value

    def get(self, key: str) -> str | None:
        return self._table.get(key)


class Station:
    """With a secret it listens where it would reach `landmark`, and otherwise on loopback."""

    def __init__(self, role: str, landmark: str | None, **options: Any) -> None:
        name = f"{role}@{socket.gethostname()}:{os.getpid()}"
        job = Job(store=Alone(landmark), name=name, **options)
        self.node: Node = job.node
        self.contact = contact_of(job)
        self._peers: dict[str, Peer] = {}  # by their incarnations
        self._lock = threading.Lock()

    def _check_secrets(self, other: Contact) -> None:
        lacking = [each.name for each in (self.contact, other) if not each.has_secret]
        if lacking and other.host != self.contact.host:
            raise FailedPrecondition(
                f"{other.name} is on another host, and FERRY_SECRET is not set for "
                f"{' and '.join(lacking)}: give both the same secret"
            )

    def _connected(self, contact: Contact) -> Peer | None:
        with self._lock:
            if (peer := self._peers.get(contact.incarnation)) and peer.connected:
                return peer
            for lost in [key for key, each in self._peers.items() if not each.connected]:
                self._peers.pop(lost).close()
        return None

    def reach(self, contact: Contact) -> Peer:
        """Dials it, unless it is connected."""
        if peer := self._connected(contact):
            return peer
        self._check_secrets(contact)
        try:
            address = None if contact == self.contact else contact.address
            peer = self.node.connect(address, DIAL_SECONDS, is_running=True)
        except (TimeoutError, Unavailable) as error:
            raise Unavailable(f"{contact.name} is gone or cannot be reached: {error}") from None
        incarnation = f"{peer.incarnation:x}"
        with self._lock:
            self._peers[incarnation] = peer
        if incarnation != contact.incarnation:
            raise Unavailable(f"{contact.name} is gone: {peer.name} now has {contact.address}")
        return peer
