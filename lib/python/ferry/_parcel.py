# SPDX-License-Identifier: MIT
"""A state dict that its sender has let go of, and that the receiver's caller has not taken yet."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _views
from ._arguments import FOREVER, HOST
from ._errors import InvalidArgument
from ._manifest import Part, Reader, show
from ._receive import post
from ._state import Want
from ._transfer import Transfer, Verb
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node

# A step that no program uses, so that no recv_any() takes a copy that is under way.
_COPY_STEP = secrets.randbits(62) | 1 << 62


def _copy(node: Node, tensor: Any, into: Operand | None, device: int) -> Transfer[Any]:
    """By a transfer of the node to itself, which can do any device and any strides."""
    me, key = node.connect(), secrets.token_hex(16)
    send = post(Verb.SEND, node, me, key, _views.operand(tensor, False), step=_COPY_STEP)
    try:
        receive = post(Verb.RECV, node, me, key, into, device, step=_COPY_STEP)
        receive._wait(FOREVER)
        receive.wait()
        return receive
    finally:
        send.cancel()
        send._wait(FOREVER)


@dataclass(eq=False)
class Parcel:
    """`number` is its place in the order of its key's sends."""

    node: Node
    number: int
    reader: Reader
    tensors: dict[Part, Any]
    # Its tensors are a destination's, or were handed to one.
    is_shared: bool

    def detach(self) -> None:
        """Gives it memory of its own, on the host, so that the destination may be used again."""
        if self.is_shared:
            self.tensors = {
                part: _copy(self.node, tensor, None, HOST).wait()
                for part, tensor in self.tensors.items()
            }
            self.is_shared = False

    def check_has(self, parts: set[Part]) -> None:
        for slot in self.reader.slots:
            if slot.part in parts and slot.part not in self.tensors:
                raise InvalidArgument(
                    f"an earlier receive, which was given up as it completed, left out "
                    f"{show(slot.path)!r}: the rest can be received with strict=False"
                )

    def pull(self, wants: list[Want]) -> list[Transfer[Any]]:
        self.check_has({want.part for want in wants})
        return [_copy(self.node, self.tensors[part], into, device) for part, into, device in wants]
