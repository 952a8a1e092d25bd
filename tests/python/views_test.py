# SPDX-License-Identifier: GPL-2.0-only
"""Every view that NumPy and PyTorch make on the host, and arrays that are more than memory."""

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, need, pattern
from views import noise, random_form, receive_into, same


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_any_numpy_view_arrives_and_any_that_can_hold_it_receives(pair):
    to_b, to_a = pair
    source, received = noise(0), 0
    for seed in range(600):
        form = random_form(seed)
        view = form.over(source)
        to_b.send("x", view)
        assert same(to_a.recv("x").wait(LONG).numpy(), view), form
        memory, expected = np.zeros_like(source), np.zeros_like(source)
        if form.overlaps():
            with pytest.raises(ferry.InvalidArgument, match="overlap"):
                receive_into(to_a, "never", form.over(memory))
        else:
            form.over(expected)[...] = view
            to_b.send("x", view)
            receive_into(to_a, "x", form.over(memory))
            assert np.array_equal(memory, expected), form
            received += 1
    assert received > 200


def test_fields_of_a_structured_array_move_by_blocks(pair):
    to_b, to_a = pair
    table, other = (np.zeros((2, 9), "i1,>f4") for _ in range(2))
    table["f1"], other["f0"], other["f1"] = pattern(2, 9), 5, -1
    to_b.send("x", table["f1"], blocks=[7, 2], axis=1)
    field, expected = other["f1"], np.full((2, 9), -1, np.float32)
    assert receive_into(to_a, "x", field, blocks=[0, 4], axis=1) is field
    expected[:, [0, 4]] = pattern(2, 9)[:, [7, 2]]
    assert np.array_equal(field, expected) and (other["f0"] == 5).all()


def test_views_of_the_highest_rank_and_of_special_types(pair):
    to_b, to_a = pair
    bfloat16 = need("ml_dtypes").bfloat16
    records = np.zeros(5, [("tag", "i1"), ("value", bfloat16)])
    records["value"] = pattern(5)
    rank = 64 if np.lib.NumpyVersion(np.__version__) >= "2.0.0" else 32
    deep = pattern(1 << 12).reshape((2,) * 12 + (1,) * (rank - 12)).T[..., ::-1]
    for view in (deep, records["value"][::-1], records["value"][2:3], records["value"][:0]):
        to_b.send("x", view)
        assert same(to_a.recv("x").wait(LONG).numpy(), view)


class Metres(np.ndarray):
    def __array_finalize__(self, source):
        self.unit = "m"


class Modular(np.ndarray):
    def __add__(self, other):
        return np.add(self, other) % 7


class Described(np.ndarray):
    """Adds nothing that a value depends on."""

    def describe(self):
        return f"{self.size} numbers"


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_an_array_that_means_more_than_its_memory_is_refused_by_name(pair, tmp_path):
    to_b, to_a = pair
    values = pattern(2, 2)
    masked = np.ma.masked_greater(values, 0.5)
    for array in (masked, np.matrix(values), values.view(Metres), values.view(Modular)):
        for post in (to_b.send, to_a.recv):
            with pytest.raises(ferry.InvalidArgument, match=f"a {type(array).__name__} means more"):
                post("x", array)
    mapped = np.memmap(tmp_path / "file", np.float32, "w+", shape=(2, 2))
    to_b.send("x", values.view(Described))
    assert np.array_equal(to_a.recv("x", mapped).wait(LONG), values)


def test_any_torch_view_arrives_and_any_that_can_hold_it_receives(pair):
    torch = need("torch")
    to_b, to_a = pair

    def rebuild(form, memory):
        flat = torch.from_numpy(memory.view(form.dtype))
        size = form.dtype.itemsize
        return flat.as_strided(form.shape, [by // size for by in form.strides], form.offset // size)

    source = noise(0)
    for seed in range(400):
        form = random_form(seed, odd=False, negative=False)
        lazily = [lambda x: x, torch.conj, torch._neg_view][
            seed % 3 if form.dtype.kind == "c" else 0
        ]
        view, memory = lazily(rebuild(form, source)), np.zeros_like(source)
        to_b.send("x", view)
        assert torch.equal(to_a.recv("x", framework="torch").wait(LONG), view), form
        if not form.overlaps():
            to_b.send("x", view)
            receive_into(to_a, "x", lazily(rebuild(form, memory)))
            assert same(form.over(memory), form.over(source)), form


def test_torchs_own_ways_to_make_a_view(pair):
    torch = need("torch")
    to_b, to_a = pair
    square, waves = torch.randn(40, 40), torch.randn(9, dtype=torch.complex64, requires_grad=True)
    with torch.inference_mode():
        inferred = torch.randn(3, dtype=torch.complex128).conj()
    for view in (
        *(square.unfold(1, 7, 2), square.diagonal(3), square[:, :1].expand(5, 40, 9), square[3, 4]),
        *(waves.conj(), waves.conj().imag, torch.view_as_real(waves), waves[2].conj(), inferred),
        *(square.view(torch.uint8)[:, 1:], square[40:, ::3], torch._efficientzerotensor(5)),
    ):
        to_b.send("x", view)
        got = to_a.recv("x", framework="torch").wait(LONG)
        assert got.dtype == view.dtype and got.tolist() == view.clone().tolist()
    to_b.send("x", torch.full((3,), 2j, dtype=torch.complex128))
    assert receive_into(to_a, "x", inferred).tolist() == [2j] * 3


@pytest.mark.parametrize("left", [0, 4 * LARGE + 400])
def test_a_view_of_storage_that_was_freed_or_shrunk_is_refused(pair, left):
    torch = need("torch")
    to_b, to_a = pair
    flat = torch.ones(2 * LARGE)
    waves = torch.view_as_complex(flat.view(-1, 2))
    views = [flat, flat[LARGE:], flat[:: LARGE // 10], waves.conj(), torch.nn.Parameter(flat)]
    empty = flat[LARGE:LARGE]
    flat.untyped_storage().resize_(left)
    for view in views:
        for post in (to_b.send, to_a.recv):
            with pytest.raises(
                ferry.InvalidArgument, match=f"freed or shrunk: it has {left} bytes"
            ):
                post("x", view)
    to_b.send("x", empty)
    assert to_a.recv("x").wait(LONG).shape == (0,)


def test_a_tensor_of_narrow_integers_does_not_arrive_as_bytes(pair):
    torch = need("torch")
    with pytest.raises(ferry.InvalidArgument, match=r"no element type torch\.uint4"):
        pair[0].send("x", torch.empty(4, dtype=torch.uint4))


@pytest.mark.filterwarnings("ignore:Named tensors")
def test_a_named_tensor_is_refused(pair):
    torch = need("torch")
    if not hasattr(torch.Tensor, "has_names"):
        pytest.skip("needs torch: this release has no named tensors")
    with pytest.raises(ferry.InvalidArgument, match="a named tensor"):
        pair[0].send("x", torch.zeros(2, names=["row"]))


def test_a_tensor_that_means_more_than_its_memory_is_refused_by_name(pair):
    torch = need("torch")
    to_b, to_a = pair

    class Sharded(torch.nn.Parameter):
        rank = 0

    class Scaled(torch.Tensor):
        pass

    scaled = torch.ones(2).as_subclass(Scaled)
    to_b.send("x", scaled)
    into = Sharded(torch.zeros(2))
    into.loader = print
    assert to_a.recv("x", into).wait(LONG).tolist() == [1, 1]
    scaled.scale = 0.5
    with pytest.raises(ferry.InvalidArgument, match=r"a Scaled means more .* its own scale"):
        to_b.send("x", scaled)
    with pytest.raises(ferry.InvalidArgument, match="UninitializedParameter"):
        to_b.send("x", torch.nn.UninitializedParameter())
    with pytest.raises(ferry.InvalidArgument, match="does not give its memory"):
        torch.vmap(lambda row: to_b.send("x", row))(torch.ones(2, 2))


def read_only(values):
    from ferry import _views

    return ferry.Array(_views.operand(values).view._replace(readonly=True))


@pytest.mark.parametrize("part", [np.s_[:], np.s_[:, ::2]])
def test_a_read_only_array_is_not_written_through_torch(part):
    torch = need("torch")
    values = pattern(4, 4)
    array = read_only(values[part])
    for tensor in (array.torch(), torch.from_dlpack(array)):
        assert np.array_equal(tensor.numpy(), values[part])
        tensor.zero_()
    assert np.array_equal(values, pattern(4, 4))
    assert ferry.Array(array._view, private=True).torch().data_ptr() == values.ctypes.data


@pytest.mark.parametrize(
    ("framework", "dtype"),
    [
        ("numpy", "float4_e2m1fn_x2"),
        ("torch", "float8_e3m4"),
        *(("jax", name) for name in ("float64", "int64", "uint64", "complex128", "complex32")),
    ],
)
def test_a_framework_that_lacks_the_type_says_so(framework, dtype):
    need(framework)
    with pytest.raises(ferry.InvalidArgument, match=f"{framework} cannot represent .*{dtype}"):
        ferry.empty(3, dtype, framework=framework)
