# SPDX-License-Identifier: MIT
"""Keeps an operation from memory that its array has let go of since.

Holding an array does not hold its bytes: PyTorch frees them in resize_() and moves them in
share_memory_(), and NumPy in resize().
"""

from __future__ import annotations

import ctypes
import functools
import sys
import weakref
from typing import Any

from . import _core, _views
from ._errors import FailedPrecondition, Unimplemented
from ._views import Operand

_WORD = ctypes.sizeof(ctypes.c_size_t)
_WORDS_SEARCHED = 8

MOVED = "the tensor's storage was freed, resized or moved after it was posted"


@functools.cache
def _torch_offsets() -> tuple[int, int]:
    """Where a StorageImpl keeps its address and its size, as one whose values are known shows."""
    torch = sys.modules["torch"]
    storage = torch.UntypedStorage(1237, device="cpu")
    words = list((ctypes.c_size_t * _WORDS_SEARCHED).from_address(storage._cdata))
    try:
        return _WORD * words.index(storage.data_ptr()), _WORD * words.index(storage.nbytes())
    except ValueError:
        raise Unimplemented(f"the storages of PyTorch {torch.__version__} are unknown") from None


def _torch_guard(tensor: Any) -> object:
    storage, (data, size) = tensor.untyped_storage(), _torch_offsets()
    address = storage._cdata
    return _core.make_guard(storage, address + data, address + size)


def _check_within(array: Any, tensor: Any) -> None:
    """An array that was made from a tensor keeps the address that the storage had then."""
    storage = tensor.untyped_storage()
    offset = array.__array_interface__["data"][0] - storage.data_ptr()
    if array.size and not 0 <= offset < storage.nbytes():
        raise FailedPrecondition("the array was made from a tensor whose storage has moved since")


def _buffer_guard(exporter: Any) -> object:
    """NumPy does not always keep the export, without which an mmap can be closed."""
    try:
        return memoryview(exporter)
    except ValueError as error:
        raise FailedPrecondition(f"the array's buffer is gone: {error}") from None
    except TypeError:
        return None


def _numpy_guard(array: Any) -> object:
    owner = array
    while (base := getattr(owner, "base", None)) is not None:
        owner = base
    framework = _views.framework_of(owner)
    if framework == "torch":
        _check_within(array, owner)
        return _torch_guard(owner)
    # NumPy does not resize an array while there is a weak reference to it.
    return weakref.ref(owner) if framework == "numpy" else _buffer_guard(owner)


def guard(operand: Operand) -> object:
    """What an operation on it has to hold. The library checks one that _core.make_guard() made."""
    tensor, view, _ = operand
    framework = _views.framework_of(tensor)
    if framework == "numpy":
        return _numpy_guard(tensor)
    if framework != "torch" or 0 in view.shape:
        return None
    made = _torch_guard(tensor)
    # A state dict's tensors are posted some time after they were looked at.
    if tensor.data_ptr() != view.data:
        raise FailedPrecondition(MOVED)
    return made


def check_in_place(operand: Operand) -> None:
    """A tensor can also be given another storage, as by Module.to(), while the old one lives on."""
    tensor, view, _ = operand
    is_torch = _views.framework_of(tensor) == "torch"
    if is_torch and tensor.data_ptr() != view.data and 0 not in view.shape:
        raise FailedPrecondition(MOVED)


def check_landed(operand: Operand, guard: object) -> None:
    """The same once the bytes have arrived, which share_memory_() then takes along."""
    if _core.is_intact(guard) or not _is_in_shared_memory(operand.tensor):
        check_in_place(operand)


def _is_in_shared_memory(tensor: Any) -> bool:
    return _views.framework_of(tensor) == "torch" and tensor.is_cpu and tensor.is_shared()
