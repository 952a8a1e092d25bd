# SPDX-License-Identifier: MIT
"""What a prefiller's answer tells a decoder. It passes through the proxy, as JSON."""

from __future__ import annotations

import array
import hashlib
from typing import Any, NamedTuple

import msgspec
import torch

from .._station import Contact

FIELD = "ferry"


class Ticket(NamedTuple):
    request: str  # as the prefiller calls it
    workers: tuple[Contact, ...]  # by their ranks
    tokens: int
    prompt: str  # the digest of so many tokens
    firsts: tuple[int, ...]  # for each cache group, the position of the first block on offer
    lease: float

    @property
    def name(self) -> str:
        """Each end derives it, so a ticket that was changed on its way finds no blocks."""
        bound = self.request, self.workers[0].incarnation, self.tokens, self.prompt, self.firsts
        return hashlib.sha256(msgspec.msgpack.encode(bound)).hexdigest()[:32]


def digest_of(request: Any, tokens: int) -> str:
    """Blocks of another prompt would poison the decoder's prefix cache."""
    digest = hashlib.sha256(array.array("q", (request.prompt_token_ids or ())[:tokens]))
    if request.prompt_embeds is not None:
        digest.update(request.prompt_embeds[:tokens].contiguous().view(torch.uint8).cpu().numpy())
    digest.update(repr(request.lora_request and request.lora_request.lora_name).encode())
    digest.update(repr([each.identifier for each in request.mm_features or ()]).encode())
    return digest.hexdigest()[:32]


def read(parameters: dict[str, Any]) -> Ticket:
    """Any client of the engine may have written them. gRPC makes a float of each number."""
    try:
        ticket: Ticket = msgspec.convert(parameters[FIELD], Ticket, strict=False)
        msgspec.msgpack.encode(ticket)
    except KeyError:
        raise ValueError("its prefiller does not use FerryConnector") from None
    except (ValueError, OverflowError) as error:
        raise ValueError(f"its kv_transfer_params are damaged: {error}") from None
    if not (ticket.workers and ticket.tokens > 0 and ticket.lease > 0):
        raise ValueError("its kv_transfer_params are damaged")
    return ticket


def publication(ticket_name: str, group: int, reader: int, readers: int) -> str:
    return f"kv {ticket_name}: group {group} for {reader} of {readers}"
