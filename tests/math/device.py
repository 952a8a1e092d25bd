# SPDX-License-Identifier: GPL-2.0-only
"""Operands on the GPU that know what they should hold."""

import contextlib
import ctypes as c
from dataclasses import dataclass
from types import SimpleNamespace

import bindings as b
import numpy as np

# Fills all memory that is no element, so that a stray read or write shows. Every type holds it.
GAP = 768.0
GUARD_ELEMENTS = 16


@dataclass(frozen=True)
class Type:
    name: str
    code: int
    storage: type
    tolerance: float  # of the largest error, as a share of the reference's largest value

    @property
    def bytes(self):
        return np.dtype(self.storage).itemsize

    @property
    def dtype(self):
        return b.Dtype(self.code, 8 * self.bytes, 1)

    @property
    def is_complex(self):
        return self in (C64, C128)

    @property
    def real(self):
        return F64 if self in (F64, C128) else F32

    def encode(self, values):
        if self is BF16:
            return ((values.astype(np.float32).view(np.uint32) + 0x8000) >> 16).astype(np.uint16)
        return values.astype(self.storage)

    def decode(self, stored):
        if self is BF16:
            stored = (stored.astype(np.uint32) << 16).view(np.float32)
        return stored.astype(np.complex128 if self.is_complex else np.float64)


F16 = Type("float16", 2, np.float16, 2e-3)
BF16 = Type("bfloat16", 4, np.uint16, 1.6e-2)
F32 = Type("float32", 2, np.float32, 2e-5)
F64 = Type("float64", 2, np.float64, 1e-12)
C64 = Type("complex64", 5, np.complex64, 2e-5)
C128 = Type("complex128", 5, np.complex128, 1e-12)
INDEX = Type("int64", 0, np.int64, 0)
REAL, COMPLEX, HALF = (F32, F64), (C64, C128), (F16, BF16)


def positions(shape, strides):
    return np.tensordot(np.array(strides), np.indices(shape), 1)


class Operand:
    """Element i lies at `index[i]`, or nowhere if that is negative. `value` is rounded."""

    def __init__(self, gpu, kind, value, index=None, offset=0):
        value = np.asarray(value)
        self.gpu, self.kind = gpu, kind
        offset = offset or -(-gpu.shift_bytes // kind.bytes)
        self.index = np.arange(value.size).reshape(value.shape) if index is None else index
        self.value = kind.decode(kind.encode(value))
        self.stored = self.index >= 0
        span = int(self.index.max(initial=-1)) + 1
        self.places = offset + self.index[self.stored]
        image = np.full(offset + span + GUARD_ELEMENTS, GAP, self.value.dtype)
        image[self.places] = self.value[self.stored]
        self.image = kind.encode(image)
        self.whole = gpu.alloc(self.image.nbytes)
        gpu.write(self.whole, self.image)
        self.buffer = b.Buffer(self.whole.data + offset * kind.bytes, span * kind.bytes)

    def read(self, whole=False):
        image = self.kind.decode(self.gpu.read(self.whole, self.kind.storage))
        return image if whole else image[self.places].reshape(self.index.shape)

    def expect(self, name, reference, slack=1):
        image = self.read(whole=True)
        wanted = np.asarray(reference).reshape(self.index.shape)[self.stored]
        self.gpu.compare(name, image[self.places], wanted, slack * self.kind.tolerance)
        gaps = np.delete(image, self.places)
        self.gpu.compare(f"the gaps of {name}", gaps, np.full(gaps.shape, GAP), 0)


class Gpu:
    """A stream and its memory. A mismatch is noted, so that it hides no later one."""

    def __init__(self, executor, seed=0):
        self.executor = executor
        self.stream = b.make("stream_create", executor, None)
        self.random = np.random.default_rng(seed)
        self.buffers, self.mismatches = [], []
        # How far operands start past their allocations, rounded up to an element.
        self.shift_bytes = 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        try:
            self.wait()
        finally:
            b.library.ferry_stream_destroy(self.stream)
            for buffer in self.buffers:
                b.library.ferry_buffer_free(self.executor, buffer)
        assert not self.mismatches, "\n".join(self.mismatches)

    def run(self, name, *arguments):
        b.call(name, self.stream, *arguments)

    def wait(self):
        self.run("stream_wait", b.TIMEOUT_NS)

    def alloc(self, size):
        self.buffers.append(b.make("buffer_alloc", self.executor, 0, size, kind=b.Buffer))
        return self.buffers[-1]

    def write(self, buffer, array):
        array = np.ascontiguousarray(array)
        b.call("copy_to_device", self.executor, buffer, array.ctypes, array.nbytes, b.TIMEOUT_NS)

    def read(self, buffer, storage):
        self.wait()
        array = np.empty(buffer.bytes // np.dtype(storage).itemsize, storage)
        b.call("copy_to_host", self.executor, array.ctypes, buffer, array.nbytes, b.TIMEOUT_NS)
        return array

    def draw(self, kind, *shape):
        real = self.random.standard_normal(shape)
        return real + 1j * self.random.standard_normal(shape) if kind.is_complex else real

    def compare(self, name, got, wanted, tolerance):
        error = np.abs(got - wanted).max(initial=0)
        scale = np.abs(wanted).max(initial=0)
        if not error <= tolerance * scale:
            self.mismatches.append(f"{name} is off by {error:.3g} in {scale:.3g}")

    def array(self, kind, value, layout="packed"):
        """An operand with `ref`, a pointer to its struct ferry_array."""
        order = list(range(value.ndim))
        if "channels-last" in layout:
            order.append(order.pop(1))
        strides, stride = [0] * value.ndim, 1
        for axis in reversed(order):
            strides[axis] = stride
            stride *= value.shape[axis] + (layout == "padded")
        made = Operand(self, kind, value, positions(value.shape, strides), "shifted" in layout)
        given = () if layout == "packed" else tuple(strides)
        made.strides = strides
        made.ref = c.pointer(b.Array(made.buffer, kind.dtype, value.ndim, value.shape, given))
        return made

    def random_array(self, kind, shape, layout="packed"):
        return self.array(kind, self.draw(kind, *shape), layout)


@contextlib.contextmanager
def traced():
    """Gives a list that fills with the spans that end."""
    spans = []

    def keep(span, context):
        fields = {name: getattr(span[0], name) for name, _ in b.Span._fields_ if name != "device"}
        spans.append(SimpleNamespace(**fields))

    options = b.sized(b.Listener, end=b.SpanCallback(keep))
    listener = b.make("trace_listen", options)
    try:
        yield spans
    finally:
        b.library.ferry_listener_remove(listener)
