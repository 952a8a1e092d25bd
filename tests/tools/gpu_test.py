# SPDX-License-Identifier: GPL-2.0-only
"""--device and --memory cuda: small on the stand-in libcuda, and at a model's size on a GPU."""

import numpy
import pytest
import safetensors.numpy
from support import MIB, assert_same_to_safetensors, file_of, have, main_path, mixed_tensors


def need(*things):
    for thing in things:
        if not have(thing):
            pytest.skip(f"needs {thing}: the tensors are in a GPU's memory")


@pytest.fixture(params=["standin", "real"])
def driver(request, ferry):
    need("cuda-build")
    if request.param == "real":
        need("gpu")
    else:
        standin = ferry.program.parents[1] / "tests/standins/cuda/libcuda.so.1"
        ferry.environment["FERRY_LIBCUDA"] = str(standin)
    return request.param


def write_model(path, width):
    """The tensors of distilgpt2 if `width` is 768, with random bits."""
    shapes = {"wte": (50257, width), "wpe": (1024, width), "ln_f": (2, width)}
    for layer in range(6):
        shapes[f"h.{layer}.attn.mask"] = (1, 1, width * 4 // 3, width * 4 // 3)
        shapes[f"h.{layer}.ln"] = (4, width)
        for name, rows, columns in [("qkv", 1, 3), ("out", 1, 1), ("up", 1, 4), ("down", 4, 1)]:
            shapes[f"h.{layer}.{name}.weight"] = (rows * width, columns * width)
            shapes[f"h.{layer}.{name}.bias"] = (columns * width,)
    bits = numpy.random.default_rng()
    tensors = {
        name: bits.integers(2**32, size=s, dtype="u4").view("f4") for name, s in shapes.items()
    }
    safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_model_goes_from_gpu_to_gpu(ferry, driver, transport):
    write_model(ferry.input, 768 if driver == "real" else 48)
    result = ferry.transfer("--device", "cuda:0", "--transport", transport)
    assert main_path(result) == {"shm": ("cuda-ipc", 0), "tcp": ("tcp-staged", 3)}[transport]
    assert driver == "standin" or result["bytes"] == 352_816_128
    assert_same_to_safetensors(ferry.input, ferry.output)


@pytest.mark.parametrize(
    "devices", [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda"), ("cuda:1", "cuda")], ids=str
)
def test_any_sizes_between_any_devices(ferry, driver, devices):
    if driver == "real" and "cuda:1" in devices:
        need("two-gpus")
    ferry.input.write_bytes(file_of(mixed_tensors(100, 3 * MIB)))
    receiver = ferry.recv("--device", devices[1], "--buffer", "2M")
    ferry.send(receiver.address, "--device", devices[0]).succeeds()
    ferry.assert_arrived()
    receiver.succeeds()


def test_sender_is_killed(ferry, driver):
    ferry.input.write_bytes(file_of({f"t{i}": ("U8", [MIB]) for i in range(8)}))
    receiver = ferry.recv("--device", "cuda")
    sender = ferry.send(receiver.address, "--device", "cuda", faults={"HOLD_AT": 4 * MIB})
    sender.await_hold()
    sender.popen.kill()
    receiver.fails("peer|connection")
    assert ferry.left_behind() == []


def bench(ferry, case, **how):
    options = ("--memory", "cuda", "--size", "9M", "--iterations", 3, "--rounds", 1, "--json")
    return ferry.start("bench", case, "--in-flight", 1, *options, **how)


@pytest.mark.parametrize("case", ["latency", "bandwidth"])
def test_bench(ferry, driver, case):
    result = bench(ferry, case).result()
    assert (result["memory"], result["path"], result["copies"]) == ("cuda", "cuda-ipc", 0)


def test_bench_notices_transfers_that_did_nothing(ferry, driver):
    bench(ferry, "bandwidth", faults={"LOSE_FROM": 2}).fails("byte 0 is not what was sent")
