# SPDX-License-Identifier: MIT
"""Finds the memory of a framework's array, and the stream whose work on it has to come first."""

from __future__ import annotations

import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, cast

from . import _core, _dtypes, _streams, _temporaries
from ._arguments import HOST
from ._array import Array, Framework, View
from ._errors import Error, InvalidArgument
from ._streams import Stream
from ._subclasses import check_plain
from ._temporaries import NotInPlace

_DLPACK_VERSION = (1, 1)
_DL_GPU_DEVICES = (2, 13)


class Operand(NamedTuple):
    """A tensor that is ready to be posted."""

    tensor: Any
    view: View
    stream: Stream | None


# These take a third of the time of a NamedTuple's own constructors, and every post needs both.
_make_view: Callable[[tuple[Any, ...]], View] = functools.partial(tuple.__new__, View)
_make_operand: Callable[[tuple[Any, ...]], Operand] = functools.partial(tuple.__new__, Operand)


class _Resolved(NamedTuple):
    """Owns the view of a temporary, and the caller's array for which it stands."""

    owner: object
    original: Any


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
    return _make_view(_core.from_capsule(capsule))


# A dtype's name takes microseconds to make.
@functools.lru_cache(maxsize=256)
def _element_type(dtype: Any) -> _dtypes.DType:
    if dtype.name not in _dtypes.BY_NAME:
        raise InvalidArgument(f"DLPack has no element type {dtype}: view the array as uint8")
    return _dtypes.BY_NAME[dtype.name]


def _view_by_strides(array: Any, data: int, device: int, readonly: bool) -> View:
    """For NumPy's arrays and CuPy's, whose strides count bytes."""
    dtype, size, shape = _element_type(array.dtype), array.itemsize, array.shape
    if not array.dtype.isnative:
        raise NotInPlace(f"its elements, {array.dtype}, are byte-swapped")
    if array.flags.c_contiguous:
        return View(array, data, device, dtype, shape, None, readonly)
    if any(stride % size and n > 1 for stride, n in zip(array.strides, shape, strict=True)):
        raise NotInPlace(f"the strides {array.strides} are not whole elements of {size} bytes")
    strides = tuple(stride // size for stride in array.strides)
    return View(array, data, device, dtype, shape, strides, readonly)


def _view_numpy(array: Any) -> View:
    if type(array) is not (base := sys.modules["numpy"].ndarray):
        check_plain(array, base, "numpy")
    try:
        return _export(array)
    except BufferError:
        # NumPy exports no type of ml_dtypes, and before 2.1 no read-only array.
        data, readonly = array.__array_interface__["data"]
    return _view_by_strides(array, data, HOST, readonly)


def _view_cupy(array: Any) -> View:
    """CuPy's DLPack export divides strides as unsigned numbers, and drops the remainder."""
    if type(array) is not (base := sys.modules["cupy"].ndarray):
        check_plain(array, base, "cupy")
    return _view_by_strides(array, array.data.ptr, array.data.device_id, False)


def check_torch_storage(tensor: Any, strides: tuple[int, ...] | None) -> None:
    """A view keeps its shape when its storage is resized, which is how FSDP frees one."""
    count = tensor.numel()
    if count and strides:
        count = 1 + sum(map(operator.mul, tensor.shape, strides)) - sum(strides)
    needed = (tensor.storage_offset() + count) * tensor.element_size()
    if count and needed > (held := tensor.untyped_storage().nbytes()):
        raise InvalidArgument(
            f"the tensor's storage was freed or shrunk: it has {held} bytes, and the tensor "
            f"reaches over {needed}"
        )


def _check_torch_subclass(tensor: Any, base: Any) -> None:
    if type(tensor).__torch_dispatch__ is not base.__torch_dispatch__:
        kind = type(tensor).__name__
        raise InvalidArgument(f"a {kind} has no memory of its own: pass the tensor that it wraps")
    check_plain(tensor, base, "torch")


@functools.cache
def _torch_element_type(dtype: Any) -> _dtypes.DType:
    """By name, for PyTorch's own export calls uint4 uint8, and older ones lack float8."""
    if (name := str(dtype).removeprefix("torch.")) not in _dtypes.BY_NAME:
        raise InvalidArgument(f"DLPack has no element type {dtype}: view the tensor as uint8")
    return _dtypes.BY_NAME[name]


@functools.cache
def _torch_has_names(torch: Any) -> bool:
    """Named tensors are a prototype, which a release may drop."""
    return hasattr(torch.Tensor, "has_names")


def _view_torch(tensor: Any, written: bool) -> View:
    """Asking the tensor is quicker than its DLPack export, which does not check the storage."""
    torch = sys.modules["torch"]
    if type(tensor) is not torch.Tensor and type(tensor) is not torch.nn.Parameter:
        _check_torch_subclass(tensor, torch.Tensor)
    if tensor.layout is not torch.strided or tensor.is_quantized or tensor.is_nested:
        raise InvalidArgument("a sparse, quantized or nested tensor has parts: pass each of them")
    if _torch_has_names(torch) and tensor.has_names():
        raise InvalidArgument("a named tensor would lose its names: pass tensor.rename(None)")
    if not ((on_host := tensor.is_cpu) or tensor.is_cuda):
        raise InvalidArgument(
            f"the tensor is on {tensor.device}, which is neither the CPU nor CUDA"
        )
    # An alias keeps the memory even if the caller gives the tensor other data meanwhile.
    alias = tensor.detach()
    strides = None if alias.is_contiguous() else alias.stride()
    check_torch_storage(alias, strides)
    if alias.is_conj() or alias.is_neg():
        raise NotInPlace("its memory holds other values until resolve_conj() or resolve_neg()")
    if not (data := alias.data_ptr()) and alias.numel():
        # Autograd gives such a tensor for a derivative that is all zeros.
        refusal = NotInPlace if alias._is_zerotensor() and not written else InvalidArgument
        raise refusal("the tensor has no memory")
    if written and not alias.is_inference():
        # As after any change in place, a backward pass that needs the old values must fail.
        torch.autograd.graph.increment_version(alias)
    device, dtype = HOST if on_host else alias.get_device(), _torch_element_type(alias.dtype)
    return _make_view((alias, data, device, dtype, tuple(alias.shape), strides, False))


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
        if hasattr(tensor, "state_dict") or isinstance(tensor, dict | list | tuple):
            raise TypeError(f"a {kind} is no tensor: use the call that ends in _state_dict")
        raise TypeError(f"a {kind} is no tensor: pass an array that has __dlpack__, or bytes")
    kind, device = tensor.__dlpack_device__()
    if kind not in _DL_GPU_DEVICES:
        return _export(tensor), None
    _streams.refuse_capture(device)
    waiter = _streams.own(device) if stream is None else _streams.named(stream, device)
    # DLPack calls the default stream 1.
    return _export(tensor, stream=waiter.native or 1), waiter


def current_stream(framework: Framework, device: int) -> Stream:
    """For an array of no framework, that of whichever has left the default stream."""
    if framework == "torch":
        return _streams.of_torch(device)
    if framework == "cupy":
        return _streams.of_cupy(device)
    return _streams.of_any(device)


def stream_of(framework: Framework, device: int, stream: Any) -> Stream | None:
    """The one that an array follows. `stream` is as for operand()."""
    if stream is None and device != HOST:
        if framework in ("torch", "cupy"):
            return current_stream(framework, device)
        return _streams.behind_all(device)
    return None if stream is None or stream is False else _streams.named(stream, device)


def refuse_as_destination(tensor: Any) -> NoReturn:
    kind = "a JAX array" if framework_of(tensor) == "jax" else f"this {type(tensor).__name__}"
    raise InvalidArgument(f"{kind} is read-only, so it cannot be a destination: leave out `into`")


def _in_place(tensor: Any, stream: Any, written: bool) -> Operand:
    framework, waiter = _frameworks.get(type(tensor)) or framework_of(tensor), None
    is_named = stream is not None and stream is not False
    if framework == "numpy":
        view = _view_numpy(tensor)
    elif framework == "torch":
        view = _view_torch(tensor, written)
    elif framework == "cupy":
        view = _view_cupy(tensor)
    elif isinstance(tensor, Array):
        view = tensor._view
    else:
        view, waiter = _view_other(tensor, stream if is_named else None)
    if written and (view.readonly or framework == "jax"):
        refuse_as_destination(tensor)
    if waiter is None and (is_named or view.device != HOST):
        waiter = stream_of(framework, view.device, stream)
    return _make_operand((tensor, view, waiter))


def _through_temporary(tensor: Any, stream: Any, written: bool) -> Operand:
    """The temporary is made on the current stream, so the host waits for one that is named."""
    framework = framework_of(tensor)
    if framework == "cupy":
        _streams.refuse_capture(tensor.data.device_id)
    elif framework == "torch" and tensor.is_cuda:
        _streams.refuse_capture(tensor.get_device())
    if stream is not None and stream is not False:
        _streams.wait_for(stream)
    temporary = _temporaries.empty_like(tensor, framework)
    if not written:
        _temporaries.assign(temporary, tensor, framework)
    _, view, waiter = _in_place(temporary, None, written)
    original = tensor.detach() if framework == "torch" and not written else tensor
    return Operand(temporary, view._replace(owner=_Resolved(view.owner, original)), waiter)


def operand(tensor: Any, stream: Any = None, *, written: bool = False) -> Operand:
    """`stream` is None for the framework's current one, or False for none.

    A source that DLPack cannot describe is copied now. Such a destination takes destination().
    """
    try:
        return _in_place(tensor, stream, written)
    except NotInPlace:
        if written:
            raise
    except Error:
        raise
    except (BufferError, RuntimeError, ValueError) as error:
        kind = type(tensor).__name__
        raise InvalidArgument(f"this {kind} does not give its memory: {error}") from error
    return _through_temporary(tensor, stream, False)


def destination(tensor: Any, stream: Any = None) -> Operand:
    """As operand(written=True), but it may give a temporary. So deliver() has to follow."""
    try:
        return operand(tensor, stream, written=True)
    except NotInPlace:
        _temporaries.check_can_hold(tensor, framework_of(tensor))
    return _through_temporary(tensor, stream, True)


def is_temporary(view: View) -> bool:
    return isinstance(view.owner, _Resolved)


def original_memory(into: Operand) -> View:
    """The memory that deliver() writes for a temporary, as bytes."""
    array, device = cast(_Resolved, into.view.owner).original, into.view.device
    if (framework := framework_of(array)) == "torch":
        data, size = array.data_ptr(), array.element_size()
        strides = [size * each for each in array.stride()]
    else:
        data = array.data.ptr if framework == "cupy" else array.__array_interface__["data"][0]
        size, strides = array.itemsize, array.strides
    return View(None, data, device, _dtypes.UINT8, (*array.shape, size), (*strides, 1), False)


def deliver(into: Operand, blocks: Sequence[int] | None = None, axis: int = 0) -> Any:
    """Gives the caller's array with what a receive has brought. Call it once, after success."""
    resolved = into.view.owner
    if not isinstance(resolved, _Resolved):
        return into.tensor
    framework, device = framework_of(into.tensor), into.view.device
    if framework == "torch":
        check_torch_storage(resolved.original, resolved.original.stride())
    if device != HOST:
        _streams.refuse_capture(device)
    index = () if blocks is None else (*[slice(None)] * axis, list(blocks))
    _temporaries.assign(resolved.original, into.tensor, framework, index)
    if device != HOST:
        _streams.current_object(framework, device).synchronize()
    return resolved.original
