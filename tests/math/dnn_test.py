# SPDX-License-Identifier: GPL-2.0-only
"""Each layer, forwards and backwards, against PyTorch on the CPU in double precision."""

import ctypes as c
from itertools import permutations

import bindings as b
import numpy as np
import pytest
import torch
from device import F16, F32, F64, HALF, REAL, Gpu, Operand, traced
from torch.nn import functional

TF32, DETERMINISTIC = 1, 2
each = pytest.mark.parametrize
each_type = each("kind", REAL + HALF)
each_layout = each("layout", ["packed", "channels-last", "shifted", "shifted channels-last"])


def leaf(operand):
    return torch.tensor(operand.value, requires_grad=True)


def gradients(output, dy, *inputs):
    return [g.numpy() for g in torch.autograd.grad(output, inputs, torch.tensor(dy.value))]


class Convolution:
    """The three passes of one convolution, with their references."""

    PASSES = ("dnn_conv", "dnn_conv_backward_data", "dnn_conv_backward_filter")

    def __init__(self, gpu, kind, x_shape, w_shape, layout="packed", **settings):
        self.gpu, self.kind, self.layout, self.settings = gpu, kind, layout, settings
        x, w = gpu.random_array(kind, x_shape, layout), gpu.random_array(kind, w_shape, layout)
        leaves = leaf(x), leaf(w)
        y = getattr(functional, f"conv{len(x_shape) - 2}d")(*leaves, **settings)
        dy = gpu.random_array(kind, y.shape, layout)
        self.inputs = (x.ref, w.ref), (w.ref, dy.ref), (x.ref, dy.ref)
        self.wanted = y.detach().numpy(), *gradients(y, dy, *leaves)

    def output(self, which):
        return self.gpu.random_array(self.kind, self.wanted[which].shape, self.layout)

    def check(self, which, slack=1, **options):
        out, conv = self.output(which), b.sized(b.Conv, **self.settings, **options)
        self.gpu.run(self.PASSES[which], conv, *self.inputs[which], out.ref)
        out.expect(f"{self.PASSES[which]} {options}", self.wanted[which], slack)
        return out

    def profile(self, which, **options):
        arrays = list(self.inputs[which])
        arrays.insert((2, 0, 1)[which], self.output(which).ref)
        timings, count = (b.Timing * 16)(), c.c_size_t(16)
        conv = b.sized(b.Conv, **self.settings, **options)
        self.gpu.run("dnn_conv_profile", conv, which, *arrays, timings, c.byref(count))
        return timings[: count.value]


CONVOLUTIONS = {
    "1d": ((3, 4, 19), (6, 4, 5), {"padding": (2,), "stride": (2,)}),
    "2d": ((4, 8, 14, 11), (16, 8, 3, 3), {"padding": (1, 1)}),
    "odd": (
        (2, 3, 17, 13),
        (5, 3, 3, 2),
        {"stride": (2, 1), "dilation": (1, 2), "padding": (0, 3)},
    ),
    "groups": ((2, 8, 9, 9), (12, 2, 3, 3), {"groups": 4}),
    "grey": ((2, 1, 9, 9), (8, 1, 3, 3), {}),
    "wide": ((2, 64, 8, 8), (64, 64, 3, 3), {"padding": (1, 1)}),
    "1x1": ((2, 8, 5, 5), (8, 8, 1, 1), {}),
    "3d": ((2, 4, 6, 7, 8), (8, 4, 2, 3, 3), {"padding": (0, 1, 1), "stride": (1, 1, 2)}),
}
# Winograd's and the FFT's algorithms round more than a sum of products does.
TRANSFORM_SLACK = 4


@each_type
@each_layout
@each("case", CONVOLUTIONS)
@each("which", range(3))
def test_convolution(gpu, kind, layout, case, which):
    x_shape, w_shape, settings = CONVOLUTIONS[case]
    conv = Convolution(gpu, kind, x_shape, w_shape, layout, **settings)
    if kind is F64 and "channels-last" in layout:
        with pytest.raises(b.FerryError, match="use row-major"):
            conv.check(which)
    else:
        conv.check(which, TRANSFORM_SLACK)


@each_type
@each("which", range(3))
def test_every_algorithm_agrees(gpu, kind, which):
    conv = Convolution(gpu, kind, (4, 8, 14, 14), (16, 8, 3, 3), padding=(1, 1))
    timings = conv.profile(which)
    times = [timing.elapsed_ns for timing in timings]
    assert times == sorted(times) and 0 < times[0] < 10**9
    for timing in timings:
        conv.check(which, TRANSFORM_SLACK, algorithm=timing.algorithm)
    with traced() as spans:
        conv.check(which, TRANSFORM_SLACK)
    assert [span.detail for span in spans if span.category == b"cudnn"] == [timings[0].name]


def test_the_choice_is_timed_once_for_all_streams(gpu):
    def times_timed(where, side):
        with traced() as spans:
            Convolution(where, F32, (2, 3, side, 21), (4, 3, 3, 3)).check(0, TRANSFORM_SLACK)
        return sum(span.name == b"time the algorithms" for span in spans)

    with Gpu(gpu.executor) as other:
        counts = [times_timed(gpu, 10), times_timed(gpu, 10), times_timed(other, 10)]
        assert [*counts, times_timed(other, 11)] == [1, 0, 0, 1]


@each("which", range(3))
def test_the_scratch_limit_rules_algorithms_out(gpu, which):
    conv = Convolution(gpu, F32, (8, 16, 20, 20), (16, 16, 3, 3))
    unlimited = conv.profile(which)
    hungriest = max(unlimited, key=lambda timing: timing.scratch_bytes)
    limit = hungriest.scratch_bytes - 1
    fitting = {timing.algorithm for timing in unlimited if timing.scratch_bytes <= limit}
    assert {
        timing.algorithm for timing in conv.profile(which, scratch_limit_bytes=limit)
    } == fitting
    conv.check(which, TRANSFORM_SLACK, scratch_limit_bytes=limit)
    with pytest.raises(b.FerryError, match="scratch memory") as refusal:
        conv.check(which, algorithm=hungriest.algorithm, scratch_limit_bytes=limit)
    assert refusal.value.code == b.RESOURCE_EXHAUSTED
    conv.check(which, TRANSFORM_SLACK, scratch_limit_bytes=1)


@each("which", [1, 2])
def test_deterministic_algorithms_repeat(gpu, which):
    conv = Convolution(gpu, F32, (32, 8, 24, 24), (8, 8, 3, 3))
    for timing in conv.profile(which, flags=DETERMINISTIC):
        options = {"flags": DETERMINISTIC, "algorithm": timing.algorithm}
        first, second = (conv.check(which, TRANSFORM_SLACK, **options).read() for _ in range(2))
        assert timing.deterministic and (first == second).all()
    with pytest.raises(b.FerryError, match="no algorithm 1 that the flags allow"):
        conv.check(which, flags=DETERMINISTIC, algorithm=1)


def test_tf32_is_close(gpu):
    Convolution(gpu, F32, (8, 64, 16, 16), (64, 64, 3, 3), "channels-last").check(
        0, 200, flags=TF32
    )


def check_layer(gpu, name, settings, x, layout, reference):
    x_leaf = leaf(x)
    wanted = reference(x_leaf)
    y, dy = (gpu.random_array(x.kind, wanted.shape, layout) for _ in range(2))
    dx = gpu.random_array(x.kind, x.value.shape, layout)
    gpu.run(name, settings, x.ref, y.ref)
    y.expect("y", wanted.detach().numpy())
    gpu.run(f"{name}_backward", settings, x.ref, y.ref, dy.ref, dx.ref)
    dx.expect("dx", gradients(wanted, dy, x_leaf)[0], 2)


POOLINGS = {
    "1d": ((2, 3, 17), (3,), (1,), (2,)),
    "2d": ((2, 5, 11, 12), (3, 2), (1, 0), (2, 1)),
    "tiles": ((2, 8, 9, 8), (2, 2), (0, 0), ()),
    "wide": ((2, 32, 8, 8), (2, 2), (0, 0), ()),
    "3d": ((2, 3, 5, 6, 7), (2, 3, 3), (0, 1, 1), (1, 2, 2)),
}


@each_type
@each_layout
@each("case", POOLINGS)
@each("mode", range(3))
def test_pooling(gpu, kind, layout, case, mode):
    shape, window, padding, stride = POOLINGS[case]
    pool = getattr(functional, f"{'avg' if mode else 'max'}_pool{len(window)}d")
    extra = {"count_include_pad": mode == 2} if mode else {}
    # No window holds a value twice, in any type, so that its maximum has one place.
    plane = np.prod(shape[2:])
    values = gpu.random.permuted(np.tile(np.arange(plane), (*shape[:2], 1)), axis=2) / 64 - 1
    settings = b.sized(b.Pooling, mode=mode, window=window, padding=padding, stride=stride)
    x = gpu.array(kind, values.reshape(shape), layout)
    check_layer(
        gpu,
        "dnn_pool",
        settings,
        x,
        layout,
        lambda x: pool(x, window, stride or window, padding, **extra),
    )


@each("kind", [*REAL, F16])
@each_layout
@each("window", [0, 3, 4])
def test_lrn(gpu, kind, layout, window):
    values = {"alpha": 0.5, "beta": 0.6, "k": 2.0} if window else {}

    def reference(x):
        # PyTorch's even windows reach further down.
        return functional.local_response_norm(x.flip(1), window or 5, **values).flip(1)

    x = gpu.array(kind, (1 if window else 30) * gpu.draw(kind, 2, 9, 5, 6), layout)
    check_layer(gpu, "dnn_lrn", b.sized(b.Lrn, window=window, **values), x, layout, reference)


ACTIVATIONS = {
    "relu": (0, 0, torch.relu),
    "sigmoid": (1, 0, torch.sigmoid),
    "tanh": (2, 0, torch.tanh),
    "relu6": (3, 0, functional.relu6),
    "clipped": (3, 1.5, lambda x: functional.hardtanh(x, 0, 1.5)),
    "elu": (4, 0, functional.elu),
    "half-elu": (4, 0.5, lambda x: functional.elu(x, 0.5)),
}


@each_type
@each("case", ACTIVATIONS)
@each(
    ("shape", "layout"),
    [
        ((7, 33), "packed"),
        ((8, 64), "shifted"),
        ((2, 3, 5, 7), "padded"),
        ((2, 3, 4, 5, 2), "channels-last"),
    ],
)
def test_activation(gpu, kind, case, shape, layout):
    number, coefficient, reference = ACTIVATIONS[case]
    # Odd sixteenths avoid the corners, where there is no one gradient.
    x = gpu.array(kind, (2 * gpu.random.integers(-64, 64, shape) + 1) / 16, layout)
    settings = b.sized(b.Activation, kind=number, coefficient=coefficient)
    check_layer(gpu, "dnn_activate", settings, x, layout, reference)


def test_activation_in_place(gpu):
    x, dy = gpu.random_array(F32, (4, 50)), gpu.random_array(F32, (4, 50))
    gpu.run("dnn_activate", None, x.ref, x.ref)
    gpu.run("dnn_activate_backward", None, x.ref, x.ref, dy.ref, dy.ref)
    x.expect("y", np.maximum(x.value, 0))
    dy.expect("dx", dy.value * (x.value > 0))


each_shape = each("shape", [(12, 5), (4, 5, 9), (4, 8, 5, 6), (3, 4, 2, 3, 5)], ids=str)


@each_type
@each_layout
@each_shape
@each("keeps", [True, False])
def test_batch_norm(gpu, kind, layout, shape, keeps):
    x, y, dy, dx = (gpu.random_array(kind, shape, layout) for _ in range(4))
    names = ["scale", "bias", "mean", "variance", "saved_mean", "saved_inverse", "dscale", "dbias"]
    p = {name: Operand(gpu, kind.real, gpu.random.uniform(0.5, 2, shape[1])) for name in names}
    settings = {"epsilon": 1e-3, "momentum": 0.25} if keeps else {}
    reference = {"eps": 1e-3, "momentum": 0.25} if keeps else {}
    leaves = leaf(x), leaf(p["scale"]), leaf(p["bias"])
    running = [torch.tensor(p[name].value) for name in ("mean", "variance")]

    def norm(count):
        return b.sized(b.BatchNorm, **settings, **{name: p[name].buffer for name in names[:count]})

    def normalised(training):
        return functional.batch_norm(leaves[0], *running, *leaves[1:], training, **reference)

    gpu.run("dnn_batch_norm", norm(4), x.ref, y.ref)
    y.expect("y in inference", normalised(False).detach().numpy())
    gpu.run("dnn_batch_norm_train", norm(6 if keeps else 2), x.ref, y.ref)
    wanted = normalised(True)
    y.expect("y in training", wanted.detach().numpy())
    for name, updated in zip(("mean", "variance"), running, strict=True):
        p[name].expect(name, updated.numpy() if keeps else p[name].value)
    outputs = p["dscale"].buffer, p["dbias"].buffer
    gpu.run("dnn_batch_norm_backward", norm(6 if keeps else 1), x.ref, dy.ref, dx.ref, *outputs)
    found = {"dx": dx, "dscale": p["dscale"], "dbias": p["dbias"]}
    for (name, operand), gradient in zip(
        found.items(), gradients(wanted, dy, *leaves), strict=True
    ):
        operand.expect(name, gradient)


@each_type
@each_layout
@each_shape
def test_bias(gpu, kind, layout, shape):
    y, dy = (gpu.random_array(kind, shape, layout) for _ in range(2))
    bias, dbias = (Operand(gpu, kind, gpu.draw(kind, shape[1])) for _ in range(2))
    gpu.run("dnn_bias_add", bias.buffer, y.ref)
    y.expect("y", (y.value.swapaxes(1, -1) + bias.value).swapaxes(1, -1))
    gpu.run("dnn_bias_backward", dy.ref, dbias.buffer)
    dbias.expect("dbias", dy.value.sum((0, *range(2, len(shape)))))


@each("kind", HALF)
@each_layout
def test_a_long_bias_gradient_is_summed_in_float32(gpu, kind, layout):
    dy = gpu.array(kind, gpu.random.uniform(0, 1, (32, 16, 40, 40)), layout)
    dbias = Operand(gpu, kind, np.zeros(16))
    gpu.run("dnn_bias_backward", dy.ref, dbias.buffer)
    dbias.expect("dbias", dy.value.sum((0, 2, 3)))


@each("kind", [F32, F16])
@each("layer", ["conv", "pool", "lrn", "activate", "batch_norm_train", "bias_add", "bias_backward"])
@each("layouts", list(permutations(["packed", "channels-last", "padded"], 2)), ids=str)
def test_unlike_layouts_are_right_or_refused(gpu, kind, layer, layouts):
    x, y = (gpu.random_array(kind, (2, 8, 6, 6), layout) for layout in layouts)
    w, sums = gpu.random_array(kind, (8, 8, 3, 3)), Operand(gpu, kind, np.arange(8))
    scale, shift = (Operand(gpu, F32, np.full(8, value)) for value in (1, 0))
    given, weights = torch.tensor(x.value), torch.tensor(w.value)
    pooling = b.sized(b.Pooling, window=(3, 3), padding=(1, 1), stride=(1, 1))
    norm = b.sized(b.BatchNorm, scale=scale.buffer, bias=shift.buffer)
    arguments, out, wanted = {
        "conv": (
            (b.sized(b.Conv, padding=(1, 1)), x.ref, w.ref, y.ref),
            y,
            functional.conv2d(given, weights, padding=1),
        ),
        "pool": ((pooling, x.ref, y.ref), y, functional.max_pool2d(given, 3, 1, 1)),
        "lrn": (
            (b.sized(b.Lrn, alpha=1), x.ref, y.ref),
            y,
            functional.local_response_norm(given, 5, 1),
        ),
        "activate": ((None, x.ref, y.ref), y, given.relu()),
        "batch_norm_train": (
            (norm, x.ref, y.ref),
            y,
            functional.batch_norm(given, None, None, training=True),
        ),
        "bias_add": ((sums.buffer, x.ref), x, given + torch.arange(8).reshape(8, 1, 1)),
        "bias_backward": ((x.ref, sums.buffer), sums, given.sum((0, 2, 3))),
    }[layer]
    try:
        gpu.run(f"dnn_{layer}", *arguments)
    except b.FerryError as refusal:
        assert refusal.code in (b.INVALID_ARGUMENT, b.UNIMPLEMENTED)
        print(refusal)
        out.expect("the untouched output", out.value, 0)
    else:
        out.expect("the output", wanted.numpy(), TRANSFORM_SLACK)


@each_type
@each_layout
@each_shape
def test_concat_and_split(gpu, kind, layout, shape):
    def arrays():
        layouts = {1: "packed", 4: "channels-last", 3: "padded"}
        made = [
            gpu.random_array(kind, (shape[0], n, *shape[2:]), how) for n, how in layouts.items()
        ]
        return made, (b.Array * 3)(*(part.ref[0] for part in made))

    (parts, listed), (copies, listed_copies) = arrays(), arrays()
    whole = gpu.random_array(kind, (shape[0], 8, *shape[2:]), layout)
    gpu.run("dnn_concat", listed, 3, whole.ref)
    whole.expect("the whole", np.concatenate([part.value for part in parts], 1), 0)
    gpu.run("dnn_split", whole.ref, listed_copies, 3)
    for copy, part in zip(copies, parts, strict=True):
        copy.expect("a part", part.value, 0)


@each_type
@each("shape", [(13, 17, 19), (1, 8, 5), (6, 1, 4), (5, 7, 1)], ids=str)
def test_matmul(gpu, kind, shape):
    def operand(rows, columns, transposed):
        made = gpu.random_array(kind, (columns, rows) if transposed else (rows, columns), "padded")
        if transposed:
            array = made.ref[0]
            array.shape[:2], array.strides[:2] = (rows, columns), (1, array.strides[0])
        return made.ref, made.value.T if transposed else made.value

    m, k, n = shape
    for flips in range(4):
        (left, p), (right, q) = operand(m, k, flips & 1), operand(k, n, flips & 2)
        y = gpu.random_array(kind, (m, n), "padded")
        gpu.run("dnn_matmul", left, right, y.ref)
        y.expect(f"y {flips}", p @ q)
