# SPDX-License-Identifier: GPL-2.0-only
"""docs/examples/train.c, in two processes, against the same network in PyTorch."""

import subprocess

import numpy as np
import torch
from bindings import BUILD
from torch.nn import functional

STEPS, RATE = 10, 0.05


def random_tensor(seed, scale, *shape):
    values = []
    for _ in range(np.prod(shape)):
        seed = (seed * 1664525 + 1013904223) % 2**32
        values.append(scale * ((seed >> 8) / 2**23 - 1))
    return torch.tensor(values, dtype=torch.float64).reshape(shape)


def reference_losses():
    images, targets = random_tensor(1, 1, 16, 3, 12, 12), random_tensor(5, 1, 16, 4)
    filters = random_tensor(2, 0.2, 8, 3, 3, 3).requires_grad_()
    bias = random_tensor(3, 0.1, 8).requires_grad_()
    weights = random_tensor(4, 0.05, 288, 4).requires_grad_()
    for _ in range(STEPS):
        features = functional.max_pool2d(
            functional.conv2d(images, filters, bias, padding=1).relu(), 2
        )
        loss = functional.mse_loss(features.flatten(1) @ weights, targets)
        parameters = filters, bias, weights
        for parameter, gradient in zip(
            parameters, torch.autograd.grad(loss, parameters), strict=True
        ):
            parameter.data -= RATE * gradient
        yield loss.item()


def test_the_loss_matches_pytorchs(tmp_path):
    train, address = BUILD / "docs/examples/train", f"unix:{tmp_path}/socket"
    with subprocess.Popen([train, "front", address]) as front:
        try:
            output = subprocess.check_output([train, "back", address], text=True, timeout=120)
            assert front.wait(60) == 0
        finally:
            front.kill()
    losses, wanted = (
        [float(line.split()[-1]) for line in output.splitlines()],
        list(reference_losses()),
    )
    print(f"Ferry: {losses}\nPyTorch: {wanted}")
    np.testing.assert_allclose(losses, wanted, rtol=1e-5)
    assert losses[-1] < 0.9 * losses[0]
