# SPDX-License-Identifier: GPL-2.0-only
"""Random numbers: their distributions by SciPy's tests, and that they repeat."""

import bindings as b
import numpy as np
import pytest
from device import COMPLEX, F32, GAP, REAL, Gpu, Operand
from scipy import stats

each = pytest.mark.parametrize
each_draw = each(("name", "settings"), [("rng_uniform", ()), ("rng_gaussian", (1.5, 0.25))])


def draw(gpu, kind, name, settings, count, offset=0):
    out = Operand(gpu, kind, np.full(count, GAP), offset=offset)
    gpu.run(name, kind.dtype, *settings, out.buffer, count)
    numbers = out.read()
    out.expect("the output", numbers)
    reals = numbers.view(np.float64)
    assert (reals != GAP).all()
    return reals


@each("kind", REAL + COMPLEX)
@each_draw
def test_the_distribution(gpu, kind, name, settings):
    gpu.run("rng_seed", 2**63 + 5)
    reals = draw(gpu, kind, name, settings, 200_001)
    assert (
        stats.kstest(reals, (stats.norm(*settings) if settings else stats.uniform()).cdf).pvalue
        > 1e-3
    )
    assert abs(np.corrcoef(reals[1:], reals[:-1])[0, 1]) < 0.01
    assert settings or (reals.min() > 0 and reals.max() <= 1)


@each("kind", REAL + COMPLEX)
@each_draw
def test_any_count_repeats_on_any_stream_at_any_address(gpu, kind, name, settings):
    def series(where, seed, offset=0):
        where.run("rng_seed", seed)
        counts = (0, 1, 2, 3, 7, 1000, 4097, 1)
        return np.concatenate([draw(where, kind, name, settings, n, offset) for n in counts])

    first = series(gpu, 1)
    assert len(np.unique(first)) > 0.999 * len(first) - 2
    assert (series(gpu, 1, offset=1) == first).all()
    assert (series(gpu, 2) != first).mean() > 0.99
    with Gpu(gpu.executor) as other:
        assert (series(other, 1, offset=3) == first).all()


@each("offset", [0, 1])
def test_a_draw_of_several_pieces(gpu, offset):
    gpu.run("rng_seed", 3)
    reals = draw(gpu, F32, "rng_gaussian", (0.0, 1.0), (1 << 24) + 5001, offset)
    assert stats.kstest(reals[-5001:], "norm").pvalue > 1e-3
    assert abs(np.corrcoef(reals[:5001], reals[-5001:])[0, 1]) < 0.06


def test_a_new_stream_has_no_seed(gpu):
    with Gpu(gpu.executor) as earlier:
        earlier.run("rng_seed", 1)
    with pytest.raises(b.FerryError, match="has no seed") as refusal:
        gpu.run("rng_uniform", F32.dtype, gpu.alloc(4), 1)
    assert refusal.value.code == b.FAILED_PRECONDITION
