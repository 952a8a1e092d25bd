# SPDX-License-Identifier: MIT
"""A published tensor or state dict."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from . import _core
from ._arguments import FOREVER, Timeout, option_ns
from ._transfer import Verb
from ._views import Operand

if TYPE_CHECKING:
    from ._node import Node


class Publication:
    """A version that peers can fetch. It stands, and holds its tensors, until it is withdrawn.

    That is by withdraw(), the end of a `with` block, its lease, or the closing of its node.
    """

    def __init__(
        self,
        node: Node,
        name: str,
        version: int,
        head: Operand,
        parts: Sequence[tuple[str, Operand]],
        lease: Timeout,
        note: bytes,
        lend: bool,
    ) -> None:
        self.name = name
        self.version = version
        self._verb = Verb.PUBLISH if lend else Verb.PUBLISH_UNLENT
        # The head names the parts, so it comes last and goes first.
        self._ops: list[_core.Op] = []
        try:
            for part_name, part in parts:
                self._publish(node, part_name, part, 0, note)
            self._publish(node, name, head, option_ns(lease), note)
        except BaseException:
            self.withdraw()
            raise

    def _publish(self, node: Node, name: str, what: Operand, lease_ns: int, note: bytes) -> None:
        stream, which = what.stream and what.stream.handle, (self.version, 0, (), ())
        self._ops.append(
            _core.post(
                self._verb,
                node._handle,
                name,
                what.view,
                0,
                lease_ns,
                0,
                -1,
                note,
                None,
                stream,
                which,
            )
        )

    @property
    def stands(self) -> bool:
        """Whether it can still be fetched."""
        return not self._ops[-1].wait(0)

    def renew(self, lease: Timeout) -> None:
        """Give it a new lease from now, or none. Raises FailedPrecondition if it has ended."""
        self._ops[-1].renew(option_ns(lease))

    def withdraw(self) -> None:
        """End it, and fail the fetches that are under way. Then its tensors may be changed."""
        for op in reversed(self._ops):
            op.cancel()
        for op in self._ops:
            op.wait(FOREVER)

    def __enter__(self) -> Publication:
        return self

    def __exit__(self, *exception: object) -> None:
        self.withdraw()

    def __repr__(self) -> str:
        state = "standing" if self.stands else "ended"
        return f"<ferry.Publication {self.name!r} version {self.version}, {state}>"
