# SPDX-License-Identifier: GPL-2.0-only
"""JAX, on its default device."""

import os

import ferry
import numpy as np
import pytest
from helpers import LONG, optional

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax, pytestmark = optional("jax")
DEVICE = jax and jax.devices()[0]


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int8"])
def test_an_array_passes_both_ways_without_a_copy(pair, name):
    to_b, to_a = pair
    values = (np.arange(90_000).reshape(300, 300) % 13).astype(getattr(jax.numpy, name))
    to_b.send("x", jax.device_put(values))
    array = to_a.recv("x", device=DEVICE).wait(LONG)
    got = array.jax()
    assert got.dtype == values.dtype and np.asarray(got).tobytes() == values.tobytes()
    assert got.unsafe_buffer_pointer() == array._view.data


def test_a_send_comes_after_the_work_that_makes_the_array(pair):
    to_b, to_a = pair
    turns = 300 if DEVICE.platform == "cpu" else 30_000
    count = jax.jit(lambda start: jax.lax.fori_loop(0, turns, lambda _, x: x + 1, start))
    to_b.send("x", count(jax.device_put(np.zeros(10**6, np.float32))))
    assert (to_a.recv("x").wait(LONG).numpy() == turns).all()


def test_an_array_is_no_destination(pair):
    with pytest.raises(ferry.InvalidArgument, match="JAX array is read-only"):
        pair[0].recv("x", jax.device_put(np.zeros(3)))


def test_a_tree_of_parameters_arrives_as_jax_arrays(pair):
    to_b, to_a = pair
    to_b.send_state_dict("p", {"dense": {"kernel": jax.device_put(np.eye(3))}})
    kernel = to_a.recv_state_dict("p", device=DEVICE).wait(LONG)["dense"]["kernel"]
    assert isinstance(kernel, jax.Array) and np.array_equal(kernel, np.eye(3))
