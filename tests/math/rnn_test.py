# SPDX-License-Identifier: GPL-2.0-only
"""Recurrent networks, forwards and backwards, against PyTorch on the CPU in double precision."""

import ctypes as c

import bindings as b
import numpy as np
import pytest
import torch
from device import F32, F64, HALF, REAL, Operand
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

INPUTS, HIDDEN, STEPS, BATCH = 8, 16, 5, 4
BIDIRECTIONAL = 0x100
# Errors pass through every step and layer.
SLACK = 4
CELLS = {
    "relu": (0, 1, torch.nn.RNN, {"nonlinearity": "relu"}),
    "tanh": (1, 1, torch.nn.RNN, {}),
    "lstm": (2, 4, torch.nn.LSTM, {}),
    "gru": (3, 3, torch.nn.GRU, {}),
}
each = pytest.mark.parametrize


class Network:
    """A network with random weights, on the GPU and in PyTorch."""

    def __init__(self, gpu, kind, cell, layers=1, directions=1, lengths=None, dropout=0):
        number, self.gates, module, extra = CELLS[cell]
        self.gpu, self.kind, self.layers, self.directions = gpu, kind, layers, directions
        self.module = module(
            INPUTS, HIDDEN, layers, bidirectional=directions == 2, **extra
        ).double()
        self.ref = b.sized(
            b.Rnn,
            cell=number,
            dtype=kind.dtype,
            flags=BIDIRECTIONAL * (directions - 1),
            inputs=INPUTS,
            hidden=HIDDEN,
            layers=layers,
            steps=STEPS,
            batch=BATCH,
            dropout=dropout,
            lengths=lengths and (b.I32 * BATCH)(*lengths),
        )
        sizes = c.c_size_t(), c.c_size_t()
        gpu.run("rnn_sizes", self.ref, *map(c.byref, sizes))
        self.weights, self.reserve = (gpu.alloc(size.value) for size in sizes)
        for _, parameter, rows, view in self.parameters(self.weights):
            drawn = gpu.random.uniform(-0.4, 0.4, parameter[rows].shape)
            if cell == "relu" and kind in HALF:
                # Rounding would switch a unit that is near zero, and its whole gradient with it.
                drawn = drawn / 10 + (drawn.ndim == 1) * 0.75 * (-1) ** np.arange(drawn.shape[-1])
            stored = kind.encode(drawn)
            assert view.bytes == stored.nbytes
            gpu.write(view, stored)
            parameter.data[rows] = torch.tensor(kind.decode(stored))
        state = (layers * directions, BATCH, HIDDEN)
        self.shapes = {"x": (STEPS, BATCH, INPUTS), "y": (STEPS, BATCH, directions * HIDDEN)}
        self.shapes |= dict.fromkeys(("hx", "hy", "cx", "cy")[: 4 if cell == "lstm" else 2], state)

    def parameters(self, weights):
        for layer, gate in np.ndindex(self.layers * self.directions, 2 * self.gates):
            views = b.Buffer(), b.Buffer()
            self.gpu.run("rnn_parameter", self.ref, weights, layer, gate, *map(c.byref, views))
            depth, backwards = divmod(layer, self.directions)
            recurrent, row = divmod(gate, self.gates)
            for part, view in zip(("weight", "bias"), views, strict=True):
                name = f"{part}_{'ih'[recurrent]}h_l{depth}{'_reverse' * backwards}"
                yield (
                    name,
                    getattr(self.module, name),
                    slice(row * HIDDEN, (row + 1) * HIDDEN),
                    view,
                )

    def operands(self, names):
        drawn = {name: self.gpu.draw(self.kind, *self.shapes[name]) for name in names}
        return {name: Operand(self.gpu, self.kind, drawn[name]) for name in names}


def buffers(weights, operands):
    return b.sized(b.RnnBuffers, weights=weights, **{n: one.buffer for n, one in operands.items()})


def run_reference(module, leaves, lengths):
    x, state = leaves["x"], leaves.get("hx")
    if lengths:
        x = pack_padded_sequence(x, lengths, enforce_sorted=False)
    y, state = module(x, (state, leaves["cx"]) if "cx" in leaves else state)
    if lengths:
        y = pad_packed_sequence(y, total_length=STEPS)[0]
    return dict(
        zip(("y", "hy", "cy"), (y, *(state if isinstance(state, tuple) else [state])), strict=False)
    )


@each("kind", REAL + HALF)
@each("cell", CELLS)
@each(
    ("layers", "directions", "lengths", "has_states"),
    [
        (1, 1, None, False),
        (2, 2, None, True),
        (2, 2, (2, 5, 1, 4), True),
        (1, 1, (3, 3, 1, 2), True),
    ],
)
def test_network(gpu, kind, cell, layers, directions, lengths, has_states):
    net = Network(gpu, kind, cell, layers, directions, lengths)
    names = list(net.shapes) if has_states else ["x", "y"]
    values, gradients = net.operands(names), net.operands(names)
    inputs, outputs = names[::2], names[1::2]
    leaves = {name: torch.tensor(values[name].value, requires_grad=True) for name in inputs}
    wanted = run_reference(net.module, leaves, lengths)
    sum((wanted[name] * torch.tensor(gradients[name].value)).sum() for name in outputs).backward()

    for reserve in (b.Buffer(), net.reserve):
        values |= net.operands(outputs)
        gpu.run("rnn_forward", net.ref, buffers(net.weights, values), reserve)
        for name in outputs:
            values[name].expect(
                f"{name}, reserving {reserve.bytes}", wanted[name].detach().numpy(), SLACK
            )

    dweights = gpu.alloc(net.weights.bytes)
    gpu.run("stream_fill", dweights, 0x3C, 1)
    gpu.run(
        "rnn_backward",
        net.ref,
        buffers(net.weights, values),
        buffers(dweights, gradients),
        net.reserve,
    )
    for name in inputs:
        gradients[name].expect(f"d{name}", leaves[name].grad.numpy(), SLACK)
    for name, parameter, rows, view in net.parameters(dweights):
        got = kind.decode(gpu.read(view, kind.storage))
        gpu.compare(f"d{name}", got, parameter.grad[rows].numpy().ravel(), SLACK * kind.tolerance)


def test_dropout_is_seeded_and_only_in_training(gpu):
    net = Network(gpu, F64, "gru", layers=2, dropout=0.5)
    values = net.operands(["x", "y"])

    def forward(reserve, seed=None):
        if seed is not None:
            gpu.run("rnn_seed", seed)
        gpu.run("rnn_forward", net.ref, buffers(net.weights, values), reserve)
        return values["y"].read()

    with pytest.raises(b.FerryError, match="ferry_rnn_seed"):
        forward(net.reserve)
    first, following = forward(net.reserve, 7), forward(net.reserve)
    assert (forward(net.reserve, 7) == first).all()
    assert (following != first).any() and (forward(net.reserve, 8) != first).any()
    forward(b.Buffer())
    values["y"].expect("y", net.module(torch.tensor(values["x"].value))[0].detach().numpy())

    # With the same outputs dropped, the gradient predicts the effect of a small step.
    gradients, step = net.operands(["x", "y"]), 1e-7 * gpu.draw(F64, *net.shapes["x"])
    forward(net.reserve, 7)
    gpu.run(
        "rnn_backward",
        net.ref,
        buffers(net.weights, values),
        buffers(b.Buffer(), gradients),
        net.reserve,
    )
    predicted = (gradients["x"].read() * step).sum()
    gpu.write(values["x"].buffer, values["x"].value + step)
    gpu.compare(
        "the change",
        ((forward(net.reserve, 7) - first) * gradients["y"].value).sum(),
        predicted,
        1e-4,
    )


def test_a_short_reserve_and_a_low_limit_are_refused(gpu):
    net = Network(gpu, F32, "lstm")
    values = buffers(net.weights, net.operands(["x", "y"]))
    with pytest.raises(b.FerryError, match=f"the reserve needs {net.reserve.bytes} bytes"):
        gpu.run("rnn_forward", net.ref, values, b.Buffer(net.reserve.data, net.reserve.bytes - 1))
    net.ref[0].scratch_limit_bytes = 1
    with pytest.raises(b.FerryError, match="scratch memory"):
        gpu.run("rnn_forward", net.ref, values, net.reserve)
