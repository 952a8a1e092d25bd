# SPDX-License-Identifier: GPL-2.0-only
"""The data in the model rows' tensors. The reader checks it without seeing the owner's memory."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from ..models import ITEM_BYTES, ModelWork

torch: Any = import_module("torch")
Tensor = Any

ODD = 0x9E3779B97F4A7C15
WORD_BYTES = 8
# More words than any one tensor has.
TENSOR_WORDS = 1 << 40
# Clears a bit of each exponent, since PyTorch's copy of a list does not keep a NaN's bits.
NO_NAN = 0xBFFF_BFFF_BFFF_BFFF


def signed(value: int) -> int:
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def words_of(tensor: Tensor) -> Tensor:
    return tensor.view(torch.int64)


class Pattern:
    """Words that differ by seed, tensor and place. They are made on any GPU, for speed."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.steps = torch.empty(0)

    def words(self, seed: int, index: int, shape: tuple[int, ...]) -> Tensor:
        count = torch.Size(shape).numel()
        if len(self.steps) < count:
            self.steps = torch.arange(count, device=self.device).mul_(signed(ODD))
        words = self.steps[:count] + signed((seed + index * TENSOR_WORDS) * ODD)
        return words.bitwise_and_(signed(NO_NAN)).view(shape)

    def fill(self, tensors: list[Tensor], seed: int) -> None:
        for index, words in enumerate(map(words_of, tensors)):
            words.copy_(self.words(seed, index, words.shape))
        if self.device == "cuda":
            torch.cuda.synchronize()

    def expect(self, words: Tensor, expected: Tensor, index: int) -> None:
        if not torch.equal(words.to(self.device), expected):
            raise ValueError(f"what arrived in tensor {index} is not what was sent")

    def check_whole(self, tensors: list[Tensor], seed: int) -> None:
        for index, words in enumerate(map(words_of, tensors)):
            self.expect(words, self.words(seed, index, words.shape), index)

    def check_blocks(
        self,
        tensors: list[Tensor],
        work: ModelWork,
        origins: dict[int, int],
        seed: int,
        poison: int,
    ) -> None:
        """`origins` has the owner's block for each that was written. The others keep the poison."""
        written = torch.tensor(list(origins), device=self.device)
        read = torch.tensor(list(origins.values()), device=self.device)
        *outer, last = work.shapes(reads=False)[0]
        source_shape = (*outer, last * ITEM_BYTES // WORD_BYTES)
        for index, words in enumerate(map(words_of, tensors)):
            source = self.words(seed, index, source_shape).narrow(-2, 0, words.shape[-2])
            expected = self.words(poison, index, words.shape)
            expected.index_copy_(work.axis, written, source.index_select(work.axis, read))
            self.expect(words, expected, index)
