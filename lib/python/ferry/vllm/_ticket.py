# SPDX-License-Identifier: MIT
"""What a prefiller's answer tells a decoder. It passes through the proxy, as JSON."""

from __future__ import annotations

import array
import hashlib
from typing import Any, NamedTuple

import msgspec

from .._station import Contact

FIELD = "ferry"


class Ticket(NamedTuple):
    request: str  # as the prefiller calls it
    workers: tuple[Contact, ...]  # by their ranks
    tokens: int
    prompt: str  # its digest
    # For each cache group, the positions in the request's table of the blocks that are offered.
    firsts: tuple[int, ...]
    ends: tuple[int, ...]
    lease: float


def digest_of(request: Any) -> str:
    """Blocks of another prompt would poison the decoder's prefix cache."""
    digest = hashlib.sha256(array.array("q", request.prompt_token_ids or ()))
    digest.update(repr(request.lora_request and request.lora_request.lora_name).encode())
    digest.update(repr([each.identifier for each in request.mm_features or ()]).encode())
    return digest.hexdigest()[:32]


def read(parameters: dict[str, Any]) -> Ticket:
    """Any client of the engine may have written them."""
    try:
        ticket: Ticket = msgspec.convert(parameters[FIELD], Ticket)
    except KeyError:
        raise ValueError("its prefiller does not use FerryConnector") from None
    except msgspec.ValidationError as error:
        raise ValueError(f"its kv_transfer_params are damaged: {error}") from None
    if not ticket.workers or len(ticket.firsts) != len(ticket.ends) or not ticket.lease > 0:
        raise ValueError("its kv_transfer_params are damaged")
    return ticket


def offer_name(request: str, group: int, reader: int, readers: int) -> str:
    return f"kv {group} for {reader} of {readers}: {request}"
