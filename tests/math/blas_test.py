# SPDX-License-Identifier: GPL-2.0-only
"""Every BLAS routine, in every type and with every setting, against NumPy and SciPy."""

from itertools import product

import bindings as b
import numpy as np
import pytest
from device import C128, COMPLEX, F32, F64, HALF, INDEX, REAL, Operand, positions, traced
from scipy.linalg import blas as reference

M, N, K, BANDS, PADDING = 37, 29, 23, 3, 3
ALL = REAL + COMPLEX
LOWER, UPPER = 0, 1
OPS = (lambda a: a, lambda a: a.T, lambda a: a.conj().T)
INCREMENTS = ((0, 0), (3, -2), (-1, 2))
each = pytest.mark.parametrize


def routines(names, real_only=""):
    cases = [*product(names.split(), ALL), *product(real_only.split(), REAL)]
    return each(("name", "kind"), cases)


def factors(kind):
    return (0.75 - 0.5j, -1.25 + 0.25j) if kind.is_complex else (0.75, -1.25)


def run(gpu, name, kind, *arguments):
    """A Python float is a factor here, and an operand stands for its description."""
    described = [complex(a) if isinstance(a, float) else getattr(a, "c", a) for a in arguments]
    gpu.run(f"blas_{name}", kind.dtype, *described)


def cell(gpu, kind, value):
    made = Operand(gpu, kind, np.atleast_1d(value))
    made.c = made.buffer
    return made


def vector(gpu, kind, length, increment):
    index = np.arange(length) * abs(increment or 1)
    made = Operand(
        gpu,
        kind,
        gpu.draw(kind, length),
        index[::-1] if increment < 0 else index,
        abs(increment) % 2,
    )
    made.c = b.Vector(made.buffer, length, increment)
    return made


def matrix(gpu, kind, value, gap=None, offset=0):
    (rows, columns), gap = value.shape, PADDING if gap is None else gap
    made = Operand(gpu, kind, value, positions(value.shape, (1, rows + gap)), offset)
    made.c = b.Matrix(made.buffer, rows, columns, gap and rows + gap)
    return made


def random_matrix(gpu, kind, rows, columns, transpose=0, **layout):
    """op() of it has that shape."""
    return matrix(gpu, kind, OPS[transpose](gpu.draw(kind, rows, columns)), **layout)


def in_band(shape, below, above):
    row, column = np.indices(shape)
    return (row - column <= below) & (column - row <= above)


def banded(gpu, kind, value, below, above):
    row, column = np.indices(value.shape)
    height = below + above + 1
    index = np.where(
        in_band(value.shape, below, above), above + row - column + column * (height + 1), -1
    )
    made = Operand(gpu, kind, value, index)
    # The corners of the band's storage hold no element, but belong to the buffer.
    whole = b.Buffer(made.buffer.data, ((value.shape[1] - 1) * (height + 1) + height) * kind.bytes)
    assert whole.bytes <= made.whole.bytes
    made.c = b.Matrix(whole, *value.shape, height + 1)
    return made


def half_stored(gpu, kind, name, triangle, n=None):
    """A symmetric, Hermitian or triangular matrix, stored as the routine's name says."""
    n = n or N
    leading = n + PADDING
    is_banded, is_packed = name[1] == "b", name[1] == "p"
    reach = BANDS if is_banded else n
    below, above = (0, reach) if triangle == UPPER else (reach, 0)
    stored = in_band((n, n), below, above)
    value = gpu.draw(kind, n, n) * stored
    if name[0] == "t":
        value = value / n + 2 * np.eye(n)
    else:
        value = value + OPS[2 if name[0] == "h" else 1](value)
    if is_banded:
        return banded(gpu, kind, value, below, above)
    places = (
        np.cumsum(stored.T).reshape(n, n).T - 1 if is_packed else positions((n, n), (1, leading))
    )
    made = Operand(gpu, kind, value, np.where(stored, places, -1))
    made.c = made.buffer if is_packed else b.Matrix(made.buffer, n, n, leading)
    return made


def with_diagonal(a, unit):
    return a.value - np.diag(np.diag(a.value)) + np.eye(len(a.value)) if unit else a.value


def size_of(x):
    return np.abs(x.real) + np.abs(x.imag)


@routines("asum nrm2 iamax iamin")
def test_reductions(gpu, name, kind):
    is_index = name[0] == "i"
    for length, increment in ((1000, 0), (333, 3), (77, 1 if is_index else -2), (0, 1)):
        x = vector(gpu, kind, length, increment)
        result = cell(gpu, INDEX if is_index else kind.real, 5)
        run(gpu, name, kind, x, result)
        if is_index:
            pick = np.argmax if name == "iamax" else np.argmin
            wanted = length and pick(size_of(x.value)) + 1
        else:
            wanted = size_of(x.value).sum() if name == "asum" else np.linalg.norm(x.value)
        result.expect(f"{length} by {increment}", wanted)


def test_a_vector_of_more_than_2_to_the_31_elements(gpu):
    length = 2**31 + 5
    x, result = b.Vector(gpu.alloc(4 * length), length), cell(gpu, INDEX, 0)
    last = b.Buffer(x.buffer.data + 4 * (length - 1), 4)
    gpu.run("stream_fill", x.buffer, 0, 4)
    gpu.run("stream_fill", last, int(np.float32(3).view(np.uint32)), 4)
    run(gpu, "scal", F32, 2.0, x)
    run(gpu, "iamax", F32, x, result)
    result.expect("the position", length)
    assert gpu.read(last, np.float32) == [6]


@routines("dotc dotu", "dot")
def test_dot(gpu, name, kind):
    for increments in INCREMENTS:
        x, y = (vector(gpu, kind, 501, increment) for increment in increments)
        result = cell(gpu, kind, 5)
        run(gpu, name, kind, x, y, result)
        result.expect(f"{increments}", (x.value.conj() if name == "dotc" else x.value) @ y.value)


@routines("axpy copy scal swap rot")
def test_vector_updates(gpu, name, kind):
    alpha, cosine = factors(kind)[0], 0.625
    for length, increments in product((501, 0), INCREMENTS):
        x, y = (vector(gpu, kind, length, increment) for increment in increments)
        u, v = x.value, y.value
        arguments, new_x, new_y = {
            "axpy": ((alpha, x, y), u, v + alpha * u),
            "copy": ((x, y), u, u),
            "scal": ((alpha, x), alpha * u, v),
            "swap": ((x, y), v, u),
            "rot": (
                (x, y, b.F64(cosine), alpha),
                cosine * u + alpha * v,
                cosine * v - np.conj(alpha) * u,
            ),
        }[name]
        run(gpu, name, kind, *arguments)
        x.expect(f"x {increments}", new_x)
        y.expect(f"y {increments}", new_y)


@each("kind", ALL)
def test_rotg(gpu, kind):
    for _ in range(8):
        first, second = (cell(gpu, kind, value) for value in gpu.draw(kind, 2))
        cosine, sine = cell(gpu, kind.real, 5), cell(gpu, kind, 5)
        run(gpu, "rotg", kind, first, second, cosine, sine)
        p, q = first.value[0], second.value[0]
        radius = np.hypot(abs(p), abs(q))
        phase = p / abs(p) if kind.is_complex or abs(p) > abs(q) else q / abs(q)
        first.expect("r", phase * radius)
        cosine.expect("the cosine", (p / (phase * radius)).real)
        sine.expect("the sine", np.conj(q / (phase * radius)))


@each("kind", REAL)
def test_rotmg_and_rotm(gpu, kind):
    for increments in INCREMENTS * 3:
        cells = [cell(gpu, kind, value) for value in gpu.random.uniform(0.5, 2, 4)]
        parameters = cell(gpu, kind, np.zeros(5))
        x, y = (vector(gpu, kind, 101, increment) for increment in increments)
        run(gpu, "rotmg", kind, *cells, parameters)
        run(gpu, "rotm", kind, x, y, parameters)
        wanted = reference.drotmg(*(one.value[0] for one in cells))
        new_x, new_y = reference.drotm(x.value, y.value, wanted)
        x.expect("x", new_x)
        y.expect("y", new_y)
        d1, d2, x1, y1 = (one.value[0] for one in cells)
        norm = cells[0].read() * cells[2].read() ** 2
        gpu.compare("the scaled norm", norm, d1 * x1**2 + d2 * y1**2, kind.tolerance)


@routines("gemv gbmv")
def test_general_product(gpu, name, kind):
    alpha, beta = factors(kind)
    for transpose, increments in product(range(3), INCREMENTS):
        if name == "gbmv":
            bands = (2, 4)
            a = banded(gpu, kind, gpu.draw(kind, M, N) * in_band((M, N), *bands), *bands)
        else:
            bands, a = (), random_matrix(gpu, kind, M, N)
        op = OPS[transpose](a.value)
        x = vector(gpu, kind, op.shape[1], increments[0])
        y = vector(gpu, kind, op.shape[0], increments[1])
        run(gpu, name, kind, transpose, *bands, alpha, a, x, beta, y)
        y.expect(f"y {transpose} {increments}", alpha * op @ x.value + beta * y.value)


@routines("gerc geru", "ger")
def test_general_update(gpu, name, kind):
    alpha = factors(kind)[0]
    for increments in INCREMENTS:
        x, y = vector(gpu, kind, M, increments[0]), vector(gpu, kind, N, increments[1])
        a = random_matrix(gpu, kind, M, N)
        run(gpu, name, kind, alpha, x, y, a)
        row = y.value.conj() if name == "gerc" else y.value
        a.expect(f"a {increments}", a.value + alpha * np.outer(x.value, row))


@routines("hemv hbmv hpmv symv", "sbmv spmv")
def test_symmetric_product(gpu, name, kind):
    alpha, beta = factors(kind)
    bands = (BANDS,) * (name[1] == "b")
    for triangle, increments in product((LOWER, UPPER), INCREMENTS):
        a = half_stored(gpu, kind, name, triangle)
        x, y = (vector(gpu, kind, N, increment) for increment in increments)
        run(gpu, name, kind, triangle, *bands, alpha, a, x, beta, y)
        y.expect(f"y {triangle} {increments}", alpha * a.value @ x.value + beta * y.value)


@routines("her hpr her2 hpr2 syr syr2", "spr spr2")
def test_symmetric_update(gpu, name, kind):
    mirror = np.conj if name[0] == "h" else np.asarray
    alpha = 0.75 if name in ("her", "hpr") else factors(kind)[0]
    for triangle, increments in product((LOWER, UPPER), INCREMENTS):
        a = half_stored(gpu, kind, name, triangle)
        vectors = [vector(gpu, kind, N, step) for step in increments[: 1 + name.endswith("2")]]
        run(gpu, name, kind, triangle, alpha, *vectors, a)
        term = alpha * np.outer(vectors[0].value, mirror(vectors[-1].value))
        a.expect(f"a {triangle} {increments}", a.value + term + name.endswith("2") * mirror(term.T))


@routines("trmv tbmv tpmv trsv tbsv tpsv")
def test_triangular_vector(gpu, name, kind):
    bands = (BANDS,) * (name[1] == "b")
    apply = np.linalg.solve if name.endswith("sv") else np.matmul
    for *settings, increment in product((LOWER, UPPER), range(3), range(2), (0, -2)):
        triangle, transpose, unit = settings
        a, x = half_stored(gpu, kind, name, triangle), vector(gpu, kind, N, increment)
        run(gpu, name, kind, *settings, *bands, a, x)
        x.expect(
            f"x {settings} {increment}", apply(OPS[transpose](with_diagonal(a, unit)), x.value)
        )


@each("kind", ALL + HALF)
@each("shape", [(M, N, K), (256, 128, 512), (8, 8, 4096), (M, N, 0), (0, N, K)], ids=str)
def test_gemm(gpu, kind, shape):
    (m, n, k), (alpha, beta) = shape, factors(kind)
    gap = 0 if m % 8 == 0 else 3
    for op_a, op_b in product(range(3), range(3)):
        left = random_matrix(gpu, kind, m, k, op_a, gap=gap)
        right = random_matrix(gpu, kind, k, n, op_b, gap=gap)
        out = random_matrix(gpu, kind, m, n, gap=gap)
        run(gpu, "gemm", kind, op_a, op_b, alpha, left, right, beta, out)
        wanted = alpha * OPS[op_a](left.value) @ OPS[op_b](right.value) + beta * out.value
        out.expect(f"c {op_a} {op_b}", wanted)


@each("kind", [F64, C128, *HALF])
def test_gemm_does_not_read_c_without_beta(gpu, kind):
    left, right = random_matrix(gpu, kind, M, K, offset=1), random_matrix(gpu, kind, K, N, offset=1)
    out = matrix(gpu, kind, np.full((M, N), np.nan), offset=1)
    run(gpu, "gemm", kind, 0, 0, 1.0, left, right, 0.0, out)
    out.expect("c", left.value @ right.value)


@each("kind", ALL + HALF)
@each(("shared", "gap"), [(False, 0), (False, 5), (True, 0)])
def test_gemm_strided(gpu, kind, shared, gap):
    (alpha, beta), count = factors(kind), 5
    stacks, strides = [], []
    for length, rows, columns in (
        (count, 16, 32),
        (1 if shared else count, 16, 24),
        (count, 32, 24),
    ):
        stride = rows * columns + gap
        index = positions((length, rows, columns), (stride, 1, rows))
        stacks.append(Operand(gpu, kind, gpu.draw(kind, *index.shape), index))
        stacks[-1].c = b.Matrix(stacks[-1].buffer, rows, columns)
        strides.append(stride if length > 1 else 0)
    left, right, out = stacks
    run(
        gpu, "gemm_strided", kind, 1, 0, alpha, left, right, beta, out, b.GemmBatch(count, *strides)
    )
    out.expect("c", alpha * left.value.swapaxes(1, 2) @ right.value + beta * out.value)


@each("kind", ALL + HALF)
@each(("gap", "offset"), [(0, 0), (0, 1), (1, 1), (2, 2)])
@each("k", [15, 16])
def test_gemm_batched(gpu, kind, gap, offset, k):
    (alpha, beta), count = factors(kind), 4
    lists = [
        [random_matrix(gpu, kind, *shape, gap=gap, offset=offset * i) for i in range(count)]
        for shape in ((32, k), (24, k), (32, 24))
    ]
    left, right, out = ((b.Matrix * count)(*(one.c for one in items)) for items in lists)
    with traced() as spans:
        run(gpu, "gemm_batched", kind, 0, 2, alpha, left, right, beta, out, count)
    one_by_one = offset * kind.bytes % 16 != 0 and (gap == 0 or k == 16)
    assert [bool(span.detail) for span in spans if span.category == b"cublas"] == [one_by_one]
    for p, q, r in zip(*lists, strict=True):
        r.expect("c", alpha * p.value @ q.value.conj().T + beta * r.value)


@routines("hemm symm")
def test_symmetric_matrix_product(gpu, name, kind):
    alpha, beta = factors(kind)
    for right, triangle in product(range(2), range(2)):
        a = half_stored(gpu, kind, name, triangle, N if right else M)
        other, out = random_matrix(gpu, kind, M, N), random_matrix(gpu, kind, M, N)
        run(gpu, name, kind, right, triangle, alpha, a, other, beta, out)
        term = other.value @ a.value if right else a.value @ other.value
        out.expect(f"c {right} {triangle}", alpha * term + beta * out.value)


@routines("herk her2k syrk syr2k")
def test_rank_update(gpu, name, kind):
    alpha, beta = factors(kind)
    mirror = 2 if name[0] == "h" else 1
    alpha, beta = alpha.real if name == "herk" else alpha, beta.real if mirror == 2 else beta
    for triangle, transpose in product(range(2), (0, mirror)):
        inputs = [random_matrix(gpu, kind, N, K, transpose) for _ in range(1 + ("2" in name))]
        out = half_stored(gpu, kind, name, triangle)
        run(gpu, name, kind, triangle, transpose, alpha, *inputs, beta, out)
        term = (
            alpha * OPS[transpose](inputs[0].value) @ OPS[mirror](OPS[transpose](inputs[-1].value))
        )
        out.expect(
            f"c {triangle} {transpose}", term + ("2" in name) * OPS[mirror](term) + beta * out.value
        )


@routines("trmm trsm")
def test_triangular_matrix(gpu, name, kind):
    alpha = factors(kind)[0]
    for settings in product(range(2), range(2), range(3), range(2)):
        right, triangle, transpose, unit = settings
        a, out = (
            half_stored(gpu, kind, name, triangle, N if right else M),
            random_matrix(gpu, kind, M, N),
        )
        run(gpu, name, kind, *settings, alpha, a, out)
        op = OPS[transpose](with_diagonal(a, unit))
        op = np.linalg.inv(op) if name == "trsm" else op
        out.expect(f"b {settings}", alpha * (out.value @ op if right else op @ out.value))
