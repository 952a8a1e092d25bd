# SPDX-License-Identifier: GPL-2.0-only
"""What a row is run with."""

from __future__ import annotations

from dataclasses import dataclass

from .llama import Model


@dataclass(frozen=True)
class Terms:
    rounds: int
    device: str
    shrunk: bool

    @property
    def versions(self) -> range:
        """The first is shown apart."""
        return range(1, self.rounds + 2)

    def model(self, divisor: int, device: str = "cpu") -> Model:
        return Model(64, 2, device) if self.shrunk else Model(divisor, device=device)
