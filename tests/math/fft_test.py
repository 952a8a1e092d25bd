# SPDX-License-Identifier: GPL-2.0-only
"""Fourier transforms against NumPy's."""

import contextlib

import bindings as b
import numpy as np
import pytest
from device import C64, C128, COMPLEX, F32, REAL, Operand, positions

IN_PLACE = 1
each = pytest.mark.parametrize
each_type = each("kind", REAL + COMPLEX)
each_shape = each(
    "shape", [(1,), (64,), (45,), (1031,), (12, 10), (7, 9), (4, 6, 8), (3, 5, 7)], ids=str
)


@contextlib.contextmanager
def planned(gpu, kind, shape, **options):
    options = b.sized(b.FftOptions, dtype=kind.dtype, rank=len(shape), shape=shape, **options)
    plan = b.make("fft_plan_create", gpu.stream, options)
    try:
        yield plan
    finally:
        gpu.wait()
        b.library.ferry_fft_plan_destroy(plan)


def spectrum_type(kind):
    return C64 if kind.real is F32 else C128


def transform(kind, signals):
    return (np.fft.fftn if kind.is_complex else np.fft.rfftn)(signals, axes=range(1, signals.ndim))


def lay_out(how, batch, shape):
    """A struct ferry_fft_layout, and where it puts the elements."""
    storage = tuple(n + 2 for n in shape) if how == "embedded" else shape
    stride = {"embedded": 3, "interleaved": batch}.get(how, 1)
    distance = (
        1 if how == "interleaved" else int(np.prod(storage)) * stride + 5 * (how == "embedded")
    )
    strides = [stride * int(np.prod(storage[i + 1 :])) for i in range(len(shape))]
    layout = b.FftLayout() if how == "packed" else b.FftLayout(storage, stride, distance)
    return layout, positions((batch, *shape), (distance, *strides))


@each_type
@each_shape
@each(
    ("batch", "signal_layout", "spectrum_layout"),
    [
        (1, "packed", "packed"),
        (3, "packed", "packed"),
        (3, "embedded", "interleaved"),
        (2, "interleaved", "embedded"),
    ],
)
def test_there_and_back(gpu, kind, shape, batch, signal_layout, spectrum_layout):
    kept = shape if kind.is_complex else (*shape[:-1], shape[-1] // 2 + 1)
    signal_layout, signal_index = lay_out(signal_layout, batch, shape)
    spectrum_layout, spectrum_index = lay_out(spectrum_layout, batch, kept)
    with planned(
        gpu, kind, shape, batch=batch, signal=signal_layout, spectrum=spectrum_layout
    ) as plan:
        for _ in range(2):
            signal, back = (
                Operand(gpu, kind, gpu.draw(kind, batch, *shape), signal_index) for _ in range(2)
            )
            spectrum = Operand(gpu, spectrum_type(kind), np.zeros((batch, *kept)), spectrum_index)
            gpu.run("fft_forward", plan, signal.buffer, spectrum.buffer)
            gpu.run("fft_inverse", plan, spectrum.buffer, back.buffer)
            signal.expect("the input", signal.value, 0)
            spectrum.expect("the spectrum", transform(kind, signal.value))
            back.expect("the signal", signal.value * np.prod(shape))


@each_type
@each_shape
def test_in_place(gpu, kind, shape):
    length = shape[-1]
    rows = kind.encode(
        gpu.draw(kind, 3, *shape[:-1], length if kind.is_complex else length // 2 * 2 + 2)
    )
    signal, buffer = kind.decode(rows)[..., :length], gpu.alloc(rows.nbytes)
    gpu.write(buffer, rows)
    with planned(gpu, kind, shape, batch=3, flags=IN_PLACE) as plan:
        gpu.run("fft_forward", plan, buffer, buffer)
        spectrum = gpu.read(buffer, spectrum_type(kind).storage)
        gpu.compare("the spectrum", spectrum, transform(kind, signal).ravel(), kind.tolerance)
        gpu.run("fft_inverse", plan, buffer, buffer)
        back = gpu.read(buffer, kind.storage).reshape(rows.shape)[..., :length]
        gpu.compare("the signal", back, signal * np.prod(shape), kind.tolerance)


@each_type
def test_overlapping_frames(gpu, kind):
    signal = Operand(gpu, kind, gpu.draw(kind, 112))
    wanted = transform(kind, signal.value[positions((4, 64), (16, 1))])
    spectrum = Operand(gpu, spectrum_type(kind), np.zeros(wanted.shape))
    with planned(gpu, kind, (64,), batch=4, signal=b.FftLayout(distance=16)) as plan:
        gpu.run("fft_forward", plan, signal.buffer, spectrum.buffer)
        spectrum.expect("the spectrum", wanted)


@each_type
def test_buffers_aligned_to_one_complex_number(gpu, kind):
    signal = Operand(gpu, kind, gpu.draw(kind, 4, 256), offset=1 if kind.is_complex else 2)
    wanted = transform(kind, signal.value)
    spectrum = Operand(gpu, spectrum_type(kind), np.zeros(wanted.shape), offset=1)
    with planned(gpu, kind, (256,), batch=4) as plan:
        gpu.run("fft_forward", plan, signal.buffer, spectrum.buffer)
        gpu.run("fft_inverse", plan, spectrum.buffer, signal.buffer)
        spectrum.expect("the spectrum", wanted)
        signal.expect("the signal", 256 * signal.value)


@each("length", [1 << 21, 100003])
def test_a_transform_that_needs_a_workspace(gpu, length):
    signal, spectrum = (Operand(gpu, C64, gpu.draw(C64, 1, length)) for _ in range(2))
    with planned(gpu, C64, (length,)) as plan:
        gpu.run("fft_forward", plan, signal.buffer, spectrum.buffer)
        spectrum.expect("the spectrum", transform(C64, signal.value))
