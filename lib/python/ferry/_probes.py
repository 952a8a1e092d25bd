# SPDX-License-Identifier: MIT
"""Where PyTorch and NumPy keep what they do not tell, found in arrays whose values are known."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import sys
from typing import Any, NamedTuple

from . import _core
from ._errors import Unimplemented

_WORD = ctypes.sizeof(ctypes.c_size_t)
_WORDS_SEARCHED = 8
_ODD_SIZE = 1237
# The flags of a StorageImpl follow its size.
_FLAG_BYTES = 16
_IMPL_WORDS = 23
_COUNTER_NUMBERS = 5
_ODD_VERSION = 37


class StorageLayout(NamedTuple):
    """Offsets in a StorageImpl, which core/guard.c explains. `seal` is 0 if there is none."""

    data: int
    size: int
    context: int
    seal: int


class TensorLayout(NamedTuple):
    """For core/form.c: offsets in a Tensor, its TensorImpl (three), VersionCounter and storage."""

    impl: int
    storage: int
    rank: int
    counter: int
    version: int
    context: int


def _word_at(address: int) -> int:
    return ctypes.c_size_t.from_address(address).value


def _offsets_of(value: int, address: int) -> list[int]:
    searched = range(0, _WORD * _WORDS_SEARCHED, _WORD)
    return [offset for offset in searched if _word_at(address + offset) == value]


def _sample() -> Any:
    torch = sys.modules["torch"]
    return torch.empty(_ODD_SIZE, dtype=torch.uint8, device="cpu")


def _find_seal(flags: int) -> int:
    """The flag that copy-on-write sets, if setting it does no harm and resizing clears it."""
    tensor = _sample()
    storage = tensor.untyped_storage()
    before = ctypes.string_at(storage._cdata + flags, _FLAG_BYTES)
    tensor._lazy_clone()
    after = ctypes.string_at(storage._cdata + flags, _FLAG_BYTES)
    (index,) = (index for index in range(_FLAG_BYTES) if before[index] != after[index])
    seal = ctypes.c_uint8.from_address(storage._cdata + flags + index)
    data = tensor.zero_().data_ptr()
    if (before[index], after[index], seal.value) != (0, 1, 0):
        return 0
    seal.value = 1
    is_harmless = tensor.zero_().data_ptr() == data and seal.value == 1
    storage.resize_(0)
    return flags + index if is_harmless and not seal.value else 0


@functools.cache
def storage_layout() -> StorageLayout:
    torch = sys.modules["torch"]
    storage, seal = torch.UntypedStorage(_ODD_SIZE, device="cpu"), 0
    # The default allocator's context is the address once more.
    addresses = _offsets_of(storage.data_ptr(), storage._cdata)
    sizes = _offsets_of(_ODD_SIZE, storage._cdata)
    if not (addresses and sizes):
        raise Unimplemented(f"the storages of PyTorch {torch.__version__} are unknown")
    with contextlib.suppress(AttributeError, RuntimeError, ValueError):
        seal = _find_seal(sizes[0] + _WORD)
    return StorageLayout(addresses[0], sizes[0], addresses[-1], seal)


def _impl_words(tensor: Any) -> list[int]:
    return list((ctypes.c_size_t * _IMPL_WORDS).from_address(tensor._cdata))


def _find_rank() -> int:
    """The sizes, the strides, the offset, the type and the keys have to follow it."""
    torch = sys.modules["torch"]
    tensor = torch.empty(2, 3, 5, 7, dtype=torch.complex64, device="cpu")[1]
    words = _impl_words(tensor)
    (at,) = (at for at in range(_IMPL_WORDS) if words[at : at + 4] == [3, 3, 5, 7])
    rest = slice(at + 11, at + 15)
    others = [_impl_words(each)[rest] for each in (tensor.conj(), tensor.view(torch.int64))]
    if words[at + 6 : at + 9] != [35, 7, 1] or words[at + 11] != 105 or words[rest] in others:
        raise ValueError
    return at * _WORD


def _find_version() -> tuple[int, int]:
    """detach() shares a tensor's counter, and `data` has one of its own."""
    tensor = _sample()
    alias, apart = tensor.detach(), tensor.data
    words = zip(*map(_impl_words, (tensor, alias, apart)), strict=True)
    shared = ((at, a) for at, (a, b, c) in enumerate(words) if a == b != c)
    (at, counter), *_ = ((at, word) for at, word in shared if word >> 16 and not word % _WORD)
    for _ in range(_ODD_VERSION):
        tensor.zero_()
    numbers = list((ctypes.c_uint32 * _COUNTER_NUMBERS).from_address(counter))
    return at * _WORD, numbers.index(tensor._version) * ctypes.sizeof(ctypes.c_uint32)


@functools.cache
def knows_tensors() -> bool:
    """Whether core/form.c can read the tensors of this release of PyTorch."""
    with contextlib.suppress(ValueError), sys.modules["torch"].inference_mode(False):
        tensor = _sample()
        impl, *_ = _offsets_of(tensor._cdata, id(tensor))
        storage, *_ = _offsets_of(tensor.untyped_storage()._cdata, tensor._cdata)
        rank, context = _find_rank(), storage_layout().context
        _core.set_tensor_layout(TensorLayout(impl, storage, rank, *_find_version(), context))
        return True
    return False


def _capsules(array: Any) -> list[Any]:
    capsules = [array.__dlpack__()]
    with contextlib.suppress(TypeError):
        capsules.append(array.__dlpack__(max_version=(1, 0)))
    return capsules


def _leads_to(address: int, offsets: tuple[int, ...], goal: int) -> bool:
    """Follows pointers through the kernel, where one that is none gives an error and no crash."""
    with contextlib.suppress(OSError, ValueError), open("/proc/self/mem", "rb", 0) as memory:
        for offset in offsets:
            memory.seek(address + offset)
            address = int.from_bytes(memory.read(_WORD), sys.byteorder)
        return address == goal
    return False


@functools.cache
def _torch_paths() -> dict[int, tuple[int, ...]]:
    """By the deleter of a capsule, the pointers that lead from its context to its StorageImpl."""
    tensor, paths = _sample(), dict[int, tuple[int, ...]]()
    storage = tensor.untyped_storage()._cdata
    for capsule in _capsules(tensor):
        deleter, context = _core.capsule_origin(capsule)
        for offset in _offsets_of(storage, tensor._cdata):
            # The context is the TensorImpl, or begins with a pointer to that.
            for path in ((offset,), (0, offset)):
                if _leads_to(context, path, storage):
                    paths[deleter] = path
    return paths


@functools.cache
def _numpy_deleters() -> set[int]:
    """Those whose capsule has its array as the context."""
    array = sys.modules["numpy"].empty(1)
    capsules = _capsules(array) if hasattr(array, "__dlpack__") else []
    return {
        deleter for deleter, context in map(_core.capsule_origin, capsules) if context == id(array)
    }


def behind_capsule(capsule: object) -> Any:
    """The NumPy array or the PyTorch storage that a DLPack capsule was made from, or None."""
    deleter, address = _core.capsule_origin(capsule)
    if not deleter:
        return None
    if "numpy" in sys.modules and deleter in _numpy_deleters():
        return ctypes.cast(address, ctypes.py_object).value
    if "torch" in sys.modules and (path := _torch_paths().get(deleter)):
        for offset in path:
            address = _word_at(address + offset)
        return sys.modules["torch"].UntypedStorage._new_with_weak_ptr(address)
    return None
