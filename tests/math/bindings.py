# SPDX-License-Identifier: GPL-2.0-only
"""libferry and libferry-math through ctypes."""

import ctypes as c
import os
from pathlib import Path

BUILD = Path(os.environ.get("BUILD", "build")).resolve()
TIMEOUT_NS = 60 * 10**9
INVALID_ARGUMENT, RESOURCE_EXHAUSTED, FAILED_PRECONDITION = 3, 8, 9
OUT_OF_RANGE, UNIMPLEMENTED = 11, 12

# Its symbols include those of libferry, which it links.
library = c.CDLL(BUILD / "lib/libferry-math.so")
library.ferry_stream_native.restype = c.c_void_p
library.ferry_stream_id.restype = library.ferry_trace_now.restype = c.c_uint64

I32, I64, U32, U64, F64, TEXT = c.c_int32, c.c_int64, c.c_uint32, c.c_uint64, c.c_double, c.c_char_p


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def sized(kind, /, **values):
    """A pointer to a struct that opens with its size."""
    return c.pointer(kind(size=c.sizeof(kind), **values))


Status = struct(code=I32, source=I32, native=I32, message=c.c_char * 2036)
Device = struct(platform=I32, ordinal=I32)
Dtype = struct(code=c.c_uint8, bits=c.c_uint8, lanes=c.c_uint16)
Buffer = struct(data=c.c_void_p, bytes=U64, id=U64)
Scalar = struct(real=F64, imag=F64)
Vector = struct(buffer=Buffer, length=I64, increment=I64)
Matrix = struct(buffer=Buffer, rows=I64, columns=I64, leading=I64)
GemmBatch = struct(count=I64, stride_a=I64, stride_b=I64, stride_c=I64)
Array = struct(buffer=Buffer, dtype=Dtype, rank=U32, shape=I64 * 5, strides=I64 * 5)
Conv = struct(
    size=U64,
    **dict.fromkeys(("padding", "stride", "dilation"), I32 * 3),
    groups=I32,
    flags=U32,
    algorithm=I32,
    scratch_limit_bytes=U64,
    timeout_ns=U64,
)
Timing = struct(algorithm=I32, deterministic=c.c_bool, name=TEXT, scratch_bytes=U64, elapsed_ns=U64)
Pooling = struct(size=U64, mode=I32, window=I32 * 3, padding=I32 * 3, stride=I32 * 3)
Lrn = struct(size=U64, window=I64, alpha=F64, beta=F64, k=F64)
Activation = struct(size=U64, kind=I32, coefficient=F64)
BatchNorm = struct(
    size=U64,
    epsilon=F64,
    momentum=F64,
    **dict.fromkeys(("scale", "bias", "mean", "variance", "saved_mean", "saved_inverse"), Buffer),
)
Rnn = struct(
    size=U64,
    cell=I32,
    dtype=Dtype,
    flags=U32,
    **dict.fromkeys(("inputs", "hidden", "layers", "steps", "batch"), I32),
    lengths=c.POINTER(I32),
    dropout=F64,
    scratch_limit_bytes=U64,
)
RnnBuffers = struct(
    size=U64, **dict.fromkeys(("weights", "x", "y", "hx", "hy", "cx", "cy"), Buffer)
)
FftLayout = struct(storage=I64 * 3, stride=I64, distance=I64)
FftOptions = struct(
    size=U64,
    dtype=Dtype,
    rank=U32,
    shape=I64 * 3,
    batch=I64,
    signal=FftLayout,
    spectrum=FftLayout,
    flags=U64,
    scratch_limit_bytes=U64,
)
Span = struct(
    size=U64,
    **dict.fromkeys(("category", "name", "detail", "track"), TEXT),
    device=Device,
    **dict.fromkeys(("stream", "bytes", "id", "start_ns", "end_ns"), U64),
    status=c.c_void_p,
)
SpanCallback = c.CFUNCTYPE(None, c.POINTER(Span), c.c_void_p)
Listener = struct(size=U64, begin=c.c_void_p, end=SpanCallback, context=c.c_void_p)


class FerryError(Exception):
    def __init__(self, code, message):
        super().__init__(f"code {code}: {message}")
        self.code = code


def to_c(value):
    if isinstance(value, int):
        return I64(value)
    if isinstance(value, float):
        return F64(value)
    return Scalar(value.real, value.imag) if isinstance(value, complex) else value


def call(name, *arguments):
    """Calls ferry_NAME. A Python complex is a struct ferry_scalar."""
    why = Status()
    if code := getattr(library, f"ferry_{name}")(*map(to_c, arguments), c.byref(why)):
        raise FerryError(code, why.message.decode(errors="replace"))


def make(name, *arguments, kind=c.c_void_p):
    """Calls a function whose last argument before the status receives its result."""
    made = kind()
    call(name, *arguments, c.byref(made))
    return made
