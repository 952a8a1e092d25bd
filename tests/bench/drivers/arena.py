# SPDX-License-Identifier: GPL-2.0-only
"""The memory that a peer sends from and receives into, and the data in it."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from functools import cache
from math import gcd

import numpy as np
from numpy.typing import NDArray

from ..work import MIB, Work

# Room for the largest row. Host pages that no row touches cost nothing.
ARENA_BYTES = 256 * MIB
PIECE_BYTES = MIB
ODD = np.uint64(0x9E3779B97F4A7C15)

Words = NDArray[np.uint64]
Indices = NDArray[np.int32]


def pattern(work: Work, seed: int, origins: Indices | None = None) -> Iterator[tuple[int, Words]]:
    """
    Offsets, and the data there, in pieces that stay in the CPU's cache. No two words are the same,
    and each differs from seed to seed. With `origins`, block i has the data of block origins[i].
    """
    row_bytes = gcd(work.size, PIECE_BYTES) if origins is None else work.size
    rows = np.arange(work.total_bytes // row_bytes) if origins is None else origins
    firsts = (rows.astype(np.uint64) * np.uint64(row_bytes // 8) + np.uint64(seed)) * ODD
    steps = np.arange(row_bytes // 8, dtype=np.uint64) * ODD
    piece = np.empty((max(PIECE_BYTES // row_bytes, 1), len(steps)), np.uint64)
    for row in range(0, len(rows), len(piece)):
        own = firsts[row : row + len(piece), None]
        yield row * row_bytes, np.add(own, steps, out=piece[: len(own)]).ravel()


class HostArena:
    def __init__(self, address: int | None = None) -> None:
        """From malloc, for which NumPy asks for huge pages, unless the peer has its own memory."""
        if address:
            own = (ctypes.c_char * ARENA_BYTES).from_address(address)
            self.words = np.frombuffer(memoryview(own), np.uint64)
        else:
            words = np.empty((ARENA_BYTES + MIB) // 8, np.uint64)
            self.words = words[-words.ctypes.data % MIB // 8 :][: ARENA_BYTES // 8]
        self.address: int = self.words.ctypes.data

    def write(self, offset: int, words: Words) -> None:
        self.read(offset, words.nbytes)[:] = words

    def read(self, offset: int, size: int) -> Words:
        return self.words[offset // 8 : (offset + size) // 8]


@cache
def cuda_driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def cuda(function: str, *arguments: object) -> None:
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    if code := getattr(cuda_driver(), function)(*words):
        raise RuntimeError(f"{function} failed with CUDA error {code}")


class GpuArena:
    def __init__(self) -> None:
        context, address = ctypes.c_void_p(), ctypes.c_uint64()
        cuda("cuInit", 0)
        cuda("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        cuda("cuCtxSetCurrent", context)
        cuda("cuMemAlloc_v2", ctypes.byref(address), ARENA_BYTES)
        self.address = address.value

    def write(self, offset: int, words: Words) -> None:
        cuda("cuMemcpyHtoD_v2", self.address + offset, words.ctypes.data, words.nbytes)
        cuda("cuCtxSynchronize")

    def read(self, offset: int, size: int) -> Words:
        words = np.empty(size // 8, np.uint64)
        cuda("cuMemcpyDtoH_v2", words.ctypes.data, self.address + offset, size)
        return words


Arena = HostArena | GpuArena


def new_arena(on_gpu: bool) -> Arena:
    return GpuArena() if on_gpu else HostArena()
