# SPDX-License-Identifier: MIT
"""Finds the memory of a framework's array, and the stream whose work on it has to come first."""

from __future__ import annotations

import ctypes
import sys
from typing import Any, NamedTuple

from . import _core, _dtypes, _streams
from ._arguments import HOST
from ._array import Array, Framework, View
from ._errors import InvalidArgument
from ._streams import Stream

_DLPACK_VERSION = (1, 1)
_DL_GPU_DEVICES = (2, 13)


class Operand(NamedTuple):
    """A tensor that is ready to be posted."""

    tensor: Any
    view: View
    stream: Stream | None


_ARRAY_TYPES: tuple[tuple[Framework, str], ...] = (
    ("numpy", "ndarray"),
    ("torch", "Tensor"),
    ("cupy", "ndarray"),
    ("jax", "Array"),
)


_frameworks: dict[type, Framework] = {}


def framework_of(tensor: object) -> Framework:
    """Whoever has such an array has imported its framework, so none is imported here."""
    if known := _frameworks.get(type(tensor)):
        return known
    for name, type_name in _ARRAY_TYPES:
        if name in sys.modules and isinstance(tensor, getattr(sys.modules[name], type_name, ())):
            return _frameworks.setdefault(type(tensor), name)
    return "ferry"


def is_tensor(candidate: object) -> bool:
    return hasattr(type(candidate), "__dlpack__")


def _export(tensor: Any, **options: int) -> View:
    try:
        capsule = tensor.__dlpack__(max_version=_DLPACK_VERSION, **options)
    except TypeError:
        capsule = tensor.__dlpack__(**options)
    return View._make(_core.from_capsule(capsule))


def _view_numpy(array: Any) -> View:
    try:
        return _export(array)
    except BufferError:
        pass
    # NumPy exports no type of ml_dtypes, and before 2.1 no read-only array.
    dtype, size = _dtypes.BY_NAME.get(array.dtype.name), array.itemsize
    if not dtype or not array.dtype.isnative:
        raise InvalidArgument(f"DLPack has no element type {array.dtype}: view the array as uint8")
    if any(stride % size for stride in array.strides):
        raise InvalidArgument(f"the strides {array.strides} are not whole elements of {size} bytes")
    data, readonly = array.__array_interface__["data"]
    strides = tuple(stride // size for stride in array.strides)
    return View(array, data, HOST, dtype, array.shape, strides, readonly)


def _view_torch(tensor: Any, written: bool) -> View:
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        kind = type(tensor).__name__
        raise InvalidArgument(f"a {kind} has no memory of its own: pass the tensor that it wraps")
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise InvalidArgument("a sparse, quantized or nested tensor has parts: pass each of them")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidArgument(
            f"the tensor is on {tensor.device}, which is neither the CPU nor CUDA"
        )
    if tensor.is_conj() or tensor.is_neg():
        raise InvalidArgument("its memory holds other values: call resolve_conj() or resolve_neg()")
    # An alias keeps the memory even if the caller gives the tensor other data meanwhile.
    alias = tensor.detach()
    if written and not tensor.is_inference():
        # As after any change in place, a backward pass that needs the old values must fail.
        torch.autograd.graph.increment_version(alias)
    try:
        return View._make(_core.from_capsule(torch.to_dlpack(alias)))
    except (BufferError, RuntimeError):
        if "float8" not in str(tensor.dtype):
            raise
    return _view_torch(alias.view(torch.uint8), False)._replace(dtype=_dtypes.parse(tensor.dtype))


def _view_bytes(data: bytes | bytearray) -> View:
    # A ctypes view also keeps a bytearray from being resized.
    owner: Any = data if isinstance(data, bytes) else (ctypes.c_char * len(data)).from_buffer(data)
    if isinstance(data, bytes):
        address = ctypes.cast(owner, ctypes.c_void_p).value or 0
    else:
        address = ctypes.addressof(owner)
    return View(owner, address, HOST, _dtypes.UINT8, (len(data),), None, isinstance(data, bytes))


def _view_other(tensor: Any, stream: Any) -> tuple[View, Stream | None]:
    """By DLPack's own rule, the producer makes a stream of ours wait for its work."""
    if isinstance(tensor, bytes | bytearray):
        return _view_bytes(tensor), None
    if type(tensor).__name__ == "PyCapsule":
        return View._make(_core.from_capsule(tensor)), None
    if not is_tensor(tensor):
        kind = type(tensor).__name__
        if hasattr(tensor, "state_dict") or isinstance(tensor, dict):
            raise TypeError(f"a {kind} is no tensor: use the call that ends in _state_dict")
        raise TypeError(f"a {kind} is no tensor: pass an array that has __dlpack__, or bytes")
    kind, device = tensor.__dlpack_device__()
    if kind not in _DL_GPU_DEVICES:
        return _export(tensor), None
    waiter = _streams.own(device) if stream is None else _streams.named(stream, device)
    # DLPack calls the default stream 1.
    return _export(tensor, stream=waiter.native or 1), waiter


def _torch_stream(device: int) -> int:
    torch = sys.modules["torch"]
    # PyTorch's compiled code and Triton ask this way, which makes no Stream object.
    ask = getattr(torch._C, "_cuda_getCurrentRawStream", None)
    return int(ask(device) if ask else torch.cuda.current_stream(device).cuda_stream)


def current_stream(framework: Framework, device: int) -> Stream:
    if framework == "torch":
        return _streams.adopt(device, _torch_stream(device))
    if framework == "cupy":
        return _streams.named(sys.modules["cupy"].cuda.get_current_stream(device), device)
    return _streams.adopt(device, 0)


def operand(tensor: Any, stream: Any = None, *, written: bool = False) -> Operand:
    """`stream` is None for the framework's current one, or False for none."""
    framework, waiter = framework_of(tensor), None
    is_named = stream is not None and stream is not False
    if framework == "numpy":
        view = _view_numpy(tensor)
    elif framework == "torch":
        view = _view_torch(tensor, written)
    elif framework == "cupy":
        view = _export(tensor, stream=-1)
    elif isinstance(tensor, Array):
        view = tensor._view
    else:
        view, waiter = _view_other(tensor, stream if is_named else None)
    if written and (view.readonly or framework == "jax"):
        kind = "a JAX array" if framework == "jax" else f"this {type(tensor).__name__}"
        raise InvalidArgument(
            f"{kind} is read-only, so it cannot be a destination: leave out `into`"
        )
    if waiter is None and is_named:
        waiter = _streams.named(stream, view.device)
    elif waiter is None and stream is None and view.device != HOST:
        waiter = current_stream(framework, view.device)
    return Operand(tensor, view, waiter)
