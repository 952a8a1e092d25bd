# SPDX-License-Identifier: MIT
"""Sends and receives as PyTorch has them, which are quicker than Peer's.

PyTorch never takes a receive back, and lets two have one destination. So these need none of the
care with which Peer.recv() passes a tensor on to the next receive.
"""

from __future__ import annotations

from typing import Any

from .._arguments import HOST
from .._peer import Peer
from .._transfer import Transfer, Verb, arguments
from .._views import operand


class _Receive(Transfer[None]):
    __slots__ = ()

    def _title(self) -> str:
        return f'receiving "{self._key}" from {self.peer.name}'


def send(peer: Peer, key: str, tensor: Any) -> Transfer[None]:
    return Transfer(arguments(Verb.SEND, peer._handle, key, operand(tensor), HOST), peer.node, peer)


def receive(peer: Peer, key: str, tensor: Any) -> Transfer[None]:
    into = operand(tensor, written=True)
    posted = _Receive(arguments(Verb.RECV, peer._handle, key, into, HOST), peer.node, peer)
    posted._op.claim()
    return posted
