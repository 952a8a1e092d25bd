# SPDX-License-Identifier: MIT
"""What schedulers and workers tell each other through Ferry."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import msgspec

from .._errors import Error
from .._node import Node
from .._peer import Peer
from .._transfer import Transfer
from ._cache import Description

log = logging.getLogger("vllm.ferry")

INBOX = "vllm/inbox"
WELCOME = "vllm/welcome"

T = TypeVar("T")


class Offer(NamedTuple):
    """From a prefiller's scheduler: these blocks, by cache group, are a finished request's."""

    number: int  # counts from 1
    request: str
    name: str  # of its ticket
    blocks: list[list[int]]


class Hello(NamedTuple):
    """From a decoder's worker, which gets the prefiller's description as its welcome."""

    description: Description


class Keep(NamedTuple):
    """From a decoder's first worker, as is Release."""

    names: list[str]


class Release(NamedTuple):
    name: str


Message: TypeAlias = Offer | Hello | Keep | Release
_KINDS: dict[bytes, Any] = {each.__name__.encode(): each for each in (Offer, Hello, Keep, Release)}


def encode(value: object) -> bytes:
    return bytes(msgspec.msgpack.encode(value))


def decode(arrival: Any, kind: type[T]) -> T:
    decoded: T = msgspec.msgpack.decode(arrival.tobytes(), type=kind)
    return decoded


def send(peer: Peer, message: Message) -> None:
    """Never waits. A step's orders repeat an offer, and a lease makes up for a release."""
    try:
        peer.send(INBOX, encode(message), note=type(message).__name__)
    except Error as error:
        log.debug("Ferry has not sent a %s: %s", type(message).__name__, error)


def listen(node: Node, take: Callable[[Peer, Message], None]) -> None:
    """Calls back with each, in order, on Ferry's thread, until the node is closed."""

    def on_arrival(receive: Transfer[Any]) -> None:
        try:
            message = decode(receive.wait(), _KINDS[receive.note])
            take(receive.peer, message)
        except (Error, KeyError, msgspec.MsgspecError) as error:
            if not node._is_closing:
                log.warning("Ferry has passed over a message: %r", error)
        finally:
            if not node._is_closing:
                listen(node, take)

    node.recv_any(INBOX).add_done_callback(on_arrival)
