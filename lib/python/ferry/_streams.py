# SPDX-License-Identifier: MIT
"""The frameworks' CUDA streams, as the library's."""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, NamedTuple

from . import _core
from ._arguments import HOST


class Stream(NamedTuple):
    handle: object
    native: int
    # Keeps a stream of CuPy's from being destroyed before the operation is posted.
    owner: object = None


@functools.lru_cache(maxsize=256)
def adopt(device: int, native: int) -> Stream:
    return Stream(*_core.make_stream(device, native))


@functools.cache
def own(device: int) -> Stream:
    """A stream that only waits, for producers that do not tell theirs."""
    return Stream(*_core.make_stream(device, None))


def _forget() -> None:
    adopt.cache_clear()
    own.cache_clear()


os.register_at_fork(after_in_child=_forget)


def current_gpu() -> int:
    """What "cuda" means to the framework that is in use."""
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    return int(cupy.cuda.get_device_id()) if cupy else 0


def named(stream: Any, device: int) -> Stream:
    """The stream that a caller gave for a tensor on that device."""
    if hasattr(stream, "cuda_stream"):
        return adopt(stream.device_index, stream.cuda_stream)
    if hasattr(stream, "ptr"):
        native = stream.ptr
        device = stream.device_id if getattr(stream, "device_id", -1) >= 0 else device
    elif hasattr(stream, "__cuda_stream__"):
        native = stream.__cuda_stream__()[1]
    else:
        native = stream
    if type(native) is not int or native < 0:
        raise TypeError(f"a stream is PyTorch's, CuPy's or a cudaStream_t, and {stream!r} is not")
    return adopt(current_gpu() if device == HOST else device, native)._replace(owner=stream)
