# SPDX-License-Identifier: GPL-2.0-only
"""The executor as whole programs use it: the examples, the trace file, the benchmarks, PyTorch."""

import ctypes
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
BUILD = Path(os.environ.get("BUILD", ROOT / "build")).resolve()
LIBRARY = BUILD / "lib/libferry.so.0"
STANDIN = BUILD / "tests/standins/cuda/libcuda.so.1"


def need(*things):
    for thing in things:
        if subprocess.run([ROOT / "tests/have", thing], check=False).returncode:
            pytest.skip(f"needs {thing}: for this test")


def run(program, *words, status=0, **variables):
    done = subprocess.run(
        [BUILD / program, *words],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done.stderr if status else done.stdout


def spans_in(trace):
    return [event for event in json.loads(trace.read_bytes()) if event["ph"] == "X"]


@pytest.mark.parametrize("platform", ["host", "cuda"])
def test_the_executor_example_is_right_and_traced(platform, tmp_path):
    if platform == "cuda":
        need("cuda-build", "gpu")
    trace = tmp_path / "trace.json"
    trace.write_text("what an earlier run left" * 1000)
    assert "values are right" in run("docs/examples/executor", platform, FERRY_TRACE=trace)
    spans = spans_in(trace)
    assert [span["name"] for span in spans[:-1]] == [
        *("axpy", "host to device", "fill", "graph", "graph", "graph", "device to host")
    ]
    assert spans[1]["args"]["bytes"] == 4 << 20
    assert [span["ts"] for span in spans] == sorted(span["ts"] for span in spans)


def test_the_loader_example_explains_a_missing_library():
    output = run("docs/examples/loader", "/nowhere", FERRY_LIBCUFFT="/nowhere/fft.so")
    assert "cufft: loading libcufft: the override /nowhere/fft.so does not exist" in output


EMITTER = """
import ctypes, os, struct, subprocess, sys
ferry = ctypes.CDLL(sys.argv[1])
def emit(name, track=None):
    texts = [ctypes.c_char_p(text) for text in (b"test", name, None, track)]
    addresses = [ctypes.cast(text, ctypes.c_void_p).value or 0 for text in texts]
    ferry.ferry_trace_emit(struct.pack("12Q", 96, *addresses, 0, 0, 0, 0, 1005, 3012, 0))
if len(sys.argv) > 2:
    emit(b"started")
    sys.exit()
emit(b'"\\\\\\n\\xc3\\xa9\\xff\\xed\\xa0\\x80\\xe2\\x82', b"my track")
subprocess.run([*sys.orig_argv, "again"], check=True)
parent_lives, closer = os.pipe()
if not os.fork():
    os.close(closer)
    os.read(parent_lives, 1)
    emit(b"forked")
"""


def test_processes_share_a_trace_and_any_text_stays_text(tmp_path):
    trace = tmp_path / "trace.json"
    run(sys.executable, "-c", EMITTER, LIBRARY, FERRY_TRACE=trace)
    first, *others = spans = spans_in(trace)
    assert first["name"] == '"\\\né' + "\ufffd" * 6
    assert (first["ts"], first["dur"]) == (1.005, 2.007)
    assert [span["name"] for span in others] == ["started", "forked"]
    assert len({span["pid"] for span in spans}) == 3
    named = json.loads(trace.read_bytes())[0]
    assert (named["args"]["name"], named["tid"]) == ("my track", first["tid"])


@pytest.mark.parametrize("driver", ["standin", "gpu"])
@pytest.mark.parametrize(("case", "rows"), [("copy --size 2100001", 5), ("launch", 2), ("pool", 2)])
def test_a_benchmark_reports_each_row(case, rows, driver):
    need("cuda-build", *["gpu"] * (driver == "gpu"))
    variables = {"FERRY_LIBCUDA": STANDIN} if driver == "standin" else {}
    words = f"bench gpu-{case} --rounds 1 --json".split()
    results = json.loads(run("bin/ferry", *words, **variables))["results"]
    assert len(results) == rows
    for row in results:
        assert row["ratio"] == pytest.approx(row["ferry"] / row["driver"], rel=1e-4)


def test_the_timer_benchmark_asks_cupti():
    need("cuda-build", "gpu")
    output = run("bin/ferry", "bench", "gpu-timer", "--rounds", "5", "--json")
    time, distance = json.loads(output)["results"]
    assert distance["ferry"] < time["ferry"]


def test_a_benchmark_without_a_driver_says_why():
    need("cuda-build")
    complaint = run("bin/ferry", "bench", "gpu-pool", status=1, FERRY_LIBCUDA="/nowhere")
    assert "loading libcuda" in complaint


class Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_size_t), ("id", ctypes.c_uint64))


def test_pytorch_shares_its_context_its_streams_and_its_captures():
    need("cuda-build", "gpu", "python:torch")
    import torch

    library = ctypes.CDLL(str(LIBRARY))

    def call(name, *arguments):
        why = ctypes.create_string_buffer(2048)
        assert not getattr(library, f"ferry_{name}")(*arguments, why), why[12:].rstrip(b"\0")

    def make(name, *arguments):
        made = ctypes.c_void_p()
        call(name, *arguments, ctypes.byref(made))
        return made

    side = torch.cuda.Stream()
    words = torch.zeros(1024, dtype=torch.int32, device="cuda")
    buffer, width = Buffer(words.data_ptr(), words.nbytes), ctypes.c_size_t(4)
    executor = make("executor_get", ctypes.c_uint64(1))  # the two halves are CUDA and 0
    adopted = make("stream_adopt", executor, ctypes.c_void_p(side.cuda_stream))
    own = make("stream_create", executor, None)
    torch.cuda.synchronize()

    waits = []
    waiter = threading.Thread(
        target=lambda: waits.append(library.ferry_stream_wait(own, ctypes.c_uint64(10**9), None))
    )
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        call("stream_fill", adopted, buffer, 40, width)
        words += 2
        waiter.start()
        waiter.join()
    assert waits == [0]
    assert words.eq(0).all()
    graph.replay()
    assert words.eq(42).all()
