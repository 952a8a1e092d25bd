# SPDX-License-Identifier: MIT
"""What each of PyTorch's ReduceOp does."""

from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

_Kind = dist.ReduceOp.RedOpType
_BITWISE = {
    _Kind.BAND: torch.bitwise_and,
    _Kind.BOR: torch.bitwise_or,
    _Kind.BXOR: torch.bitwise_xor,
}
_COMBINE = {
    _Kind.SUM: torch.add,
    _Kind.AVG: torch.add,
    _Kind.PREMUL_SUM: torch.add,
    _Kind.PRODUCT: torch.mul,
    _Kind.MIN: torch.minimum,
    _Kind.MAX: torch.maximum,
    **_BITWISE,
}


class Reduction:
    def __init__(self, op: Any, dtype: Any) -> None:
        self._kind = op.op
        if self._kind not in _COMBINE or (self._kind in _BITWISE and dtype.is_floating_point):
            raise ValueError(f"ReduceOp.{self._kind.name} does not apply to {dtype}")
        if self._kind == _Kind.AVG and dtype == torch.bool:
            raise ValueError(f"ReduceOp.AVG does not apply to {dtype}")
        self._factor = op.__getstate__()[1] if self._kind == _Kind.PREMUL_SUM else None

    def prepared(self, contribution: Any) -> Any:
        """Each rank has a factor of its own."""
        if self._factor is None:
            return contribution
        return (contribution * self._factor).to(contribution.dtype)

    def fold(self, output: Any, own: Any, others: list[Any]) -> None:
        """`own` may be the output."""
        for other in others:
            own = _COMBINE[self._kind](own, other, out=output)
        if not others:
            output.copy_(own)
        if self._kind == _Kind.AVG:
            is_exact = output.is_floating_point() or output.is_complex()
            output.div_(len(others) + 1, rounding_mode=None if is_exact else "trunc")
