# SPDX-License-Identifier: GPL-2.0-only
"""The memory that a peer sends from and receives into, and the data in it."""

from __future__ import annotations

import ctypes
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ..work import MIB

# Room for the largest row. Host pages that no row touches cost nothing.
ARENA_BYTES = 256 * MIB

Words = NDArray[np.uint64]
Indices = NDArray[np.int32]


def pattern(size: int, seed: int) -> Words:
    """No two words are the same, and each differs from seed to seed."""
    words = np.arange(seed, seed + size // 8, dtype=np.uint64)
    words *= np.uint64(0x9E3779B97F4A7C15)
    return words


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

    def write(self, words: Words) -> None:
        self.words[: len(words)] = words

    def read(self, size: int) -> Words:
        return self.words[: size // 8]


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

    def write(self, words: Words) -> None:
        cuda("cuMemcpyHtoD_v2", self.address, words.ctypes.data, words.nbytes)
        cuda("cuCtxSynchronize")

    def read(self, size: int) -> Words:
        words = np.empty(size // 8, np.uint64)
        cuda("cuMemcpyDtoH_v2", words.ctypes.data, self.address, size)
        return words


Arena = HostArena | GpuArena


def new_arena(on_gpu: bool) -> Arena:
    return GpuArena() if on_gpu else HostArena()
