# SPDX-License-Identifier: GPL-2.0-only
"""The other files' checks again, on operands that start a little past their allocations.

The sizes are round, because those make a library choose kernels that load many elements at once.
"""

import contextlib

import bindings as b
import blas_test as blas
import dnn_test as dnn
import fft_test as fft
import numpy as np
import pytest
import rnn_test as rnn
from device import COMPLEX, F32, F64, HALF, REAL, Operand

each = pytest.mark.parametrize
each_layout = each("layout", ["packed", "channels-last"])
WIDE = (4, 32, 8, 8)


@pytest.fixture(params=[1, 8, 16], ids=["by an element", "by 8 bytes", "by 16 bytes"])
def gpu(gpu, request):
    gpu.shift_bytes = request.param
    return gpu


BLAS = {
    blas.test_reductions: "asum nrm2 iamax iamin",
    blas.test_dot: "dotc dotu",
    blas.test_vector_updates: "axpy copy scal swap rot",
    blas.test_general_product: "gemv gbmv",
    blas.test_general_update: "gerc geru",
    blas.test_symmetric_product: "hemv hbmv hpmv symv",
    blas.test_symmetric_update: "her hpr her2 hpr2 syr syr2",
    blas.test_triangular_vector: "trmv tbmv tpmv trsv tbsv tpsv",
    blas.test_symmetric_matrix_product: "hemm symm",
    blas.test_rank_update: "herk her2k syrk syr2k",
    blas.test_triangular_matrix: "trmm trsm",
}


@each("kind", REAL + COMPLEX)
@each("check", BLAS, ids=BLAS.values())
def test_blas(gpu, monkeypatch, kind, check):
    for name, size in {"M": 96, "N": 64, "K": 32, "PADDING": 0}.items():
        monkeypatch.setattr(blas, name, size)
    for name in BLAS[check].split():
        check(gpu, name, kind)


@each("kind", REAL)
def test_rotations(gpu, kind):
    blas.test_rotg(gpu, kind)
    blas.test_rotmg_and_rotm(gpu, kind)


@each("kind", REAL + COMPLEX + HALF)
def test_gemm(gpu, kind):
    blas.test_gemm(gpu, kind, (128, 64, 256))
    blas.test_gemm(gpu, kind, (128, 1, 256))
    blas.test_gemm_strided(gpu, kind, False, 0)
    blas.test_gemm_strided(gpu, kind, False, 1)


@dnn.each_type
def test_every_algorithm_of_a_convolution(gpu, kind):
    for layout in ("packed", "channels-last")[: 1 if kind is F64 else 2]:
        conv = dnn.Convolution(gpu, kind, WIDE, (32, 32, 3, 3), layout, padding=(1, 1))
        for which in range(3):
            for timing in conv.profile(which):
                conv.check(which, dnn.TRANSFORM_SLACK, algorithm=timing.algorithm)


@dnn.each_type
@each("layout", ["packed", "channels-last", "padded"])
def test_layers_without_weights(gpu, kind, layout):
    for mode in range(3):
        dnn.test_pooling(gpu, kind, layout, "wide", mode)
    dnn.test_activation(gpu, kind, "tanh", WIDE, layout)


@each_layout
def test_lrn(gpu, layout):
    dnn.test_lrn(gpu, F32, layout, 3)


def test_activation_in_place(gpu):
    dnn.test_activation_in_place(gpu)


@dnn.each_type
@each_layout
@each("shape", [WIDE, (64, 128)], ids=str)
def test_bias_and_batch_norm(gpu, kind, layout, shape):
    dnn.test_bias(gpu, kind, layout, shape)
    dnn.test_batch_norm(gpu, kind, layout, shape, True)


@dnn.each_type
@each_layout
@each("first", [1, 4, 8])
def test_a_bias_for_some_channels_leaves_the_others(gpu, kind, layout, first):
    whole, bias = gpu.random_array(kind, WIDE, layout), Operand(gpu, kind, gpu.draw(kind, 16))
    some = whole.ref[0]
    skipped = first * whole.strides[1] * kind.bytes
    some.buffer = b.Buffer(some.buffer.data + skipped, some.buffer.bytes - skipped)
    some.strides[:4], some.shape[1] = whole.strides, 16
    gpu.run("dnn_bias_add", bias.buffer, whole.ref)
    whole.value[:, first : first + 16] += bias.value[:, None, None]
    whole.expect("y", whole.value)


@dnn.each_type
@each_layout
@each("part_layout", ["packed", "channels-last"])
@each("batch", [1, 4])
def test_concat_and_split(gpu, kind, layout, part_layout, batch):
    def arrays():
        made = [gpu.random_array(kind, (batch, n, 8, 8), part_layout) for n in (32, 1, 32, 7)]
        return made, (b.Array * 4)(*(part.ref[0] for part in made))

    (parts, listed), (copies, listed_copies) = arrays(), arrays()
    whole = gpu.random_array(kind, (batch, 72, 8, 8), layout)
    gpu.run("dnn_concat", listed, 4, whole.ref)
    whole.expect("the whole", np.concatenate([part.value for part in parts], 1), 0)
    gpu.run("dnn_split", whole.ref, listed_copies, 4)
    for copy, part in zip(copies, parts, strict=True):
        copy.expect("a part", part.value, 0)


def test_a_graph_refuses_an_operand_that_needs_a_copy(gpu):
    y = gpu.random_array(F32, (4, 8))
    gpu.run("dnn_activate", None, y.ref, y.ref)
    gpu.run("graph_begin")
    refusal = pytest.raises(b.FerryError, match="not aligned to 16 bytes cannot be part of a graph")
    with refusal if gpu.shift_bytes < 16 else contextlib.nullcontext():
        gpu.run("dnn_activate", None, y.ref, y.ref)
    b.library.ferry_graph_destroy(b.make("graph_end", gpu.stream))


@dnn.each_type
@each("cell", ["lstm", "gru"])
@each("lengths", [None, (2, 5, 1, 4)], ids=str)
def test_recurrent_network(gpu, kind, cell, lengths):
    rnn.test_network(gpu, kind, cell, 2, 2, lengths, True)


@fft.each_type
@each("shape", [(4096,), (64, 64), (16, 16, 16)], ids=str)
def test_fft(gpu, kind, shape):
    if gpu.shift_bytes <= kind.bytes and not kind.is_complex:
        with pytest.raises(b.FerryError, match=f"not aligned to {2 * kind.bytes} bytes"):
            fft.test_there_and_back(gpu, kind, shape, 2, "packed", "packed")
    else:
        fft.test_there_and_back(gpu, kind, shape, 2, "packed", "packed")
