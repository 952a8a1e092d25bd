# SPDX-License-Identifier: GPL-2.0-only
"""Times an 8192^3 bfloat16 GEMM through Ferry and through cuBLAS itself. Fails below 0.98 of it.

The two take turns on one stream and the same random matrices, so both meet the same clocks.
"""

import ctypes as c
import statistics
import sys

import bindings as b
from device import BF16, Gpu

SIDE, ROUNDS, PRODUCTS, TARGET = 8192, 41, 4, 0.98
CUBLAS, CUDA_R_16BF, COMPUTE_32F, DEFAULT_ALGORITHM = 1, 14, 68, -1


def direct_gemm(gpu, left, right, out):
    """With a handle of its own, as cuBLAS sets it up."""
    cublas = c.CDLL(None, handle=b.make("library_open", CUBLAS).value)
    handle, one, zero = c.c_void_p(), c.pointer(c.c_float(1)), c.pointer(c.c_float(0))

    def checked(name, *arguments):
        if status := getattr(cublas, name)(*arguments):
            sys.exit(f"{name} failed with status {status}")

    checked("cublasCreate_v2", c.byref(handle))
    checked("cublasSetStream_v2", handle, c.c_void_p(b.library.ferry_stream_native(gpu.stream)))
    p, q, r = ((c.c_void_p(m.buffer.data), CUDA_R_16BF, SIDE) for m in (left, right, out))
    arguments = (0, 0, SIDE, SIDE, SIDE, one, *p, *q, zero, *r, COMPUTE_32F, DEFAULT_ALGORITHM)
    return lambda: checked("cublasGemmEx", handle, *arguments)


def time_ns(gpu, timer, gemm):
    # The first keeps the GPU busy while the rest are queued.
    gemm()
    b.call("timer_start", timer, gpu.stream)
    for _ in range(PRODUCTS):
        gemm()
    b.call("timer_stop", timer)
    return b.make("timer_read", timer, b.TIMEOUT_NS, kind=b.U64).value / PRODUCTS


def main():
    executor = b.make("executor_get", b.Device(1, 0))
    b.call("executor_enter", executor)
    with Gpu(executor) as gpu:
        left, right, ours, theirs = (b.Matrix(gpu.alloc(2 * SIDE**2), SIDE, SIDE) for _ in range(4))
        for matrix in (left, right):
            gpu.write(matrix.buffer, BF16.encode(gpu.random.standard_normal(SIDE**2, "float32")))
        gemms = {
            "Ferry": lambda: gpu.run("blas_gemm", BF16.dtype, 0, 0, 1 + 0j, left, right, 0j, ours),
            "cuBLAS": direct_gemm(gpu, left, right, theirs),
        }
        timer, times = b.make("timer_create", executor, 0), {name: [] for name in gemms}
        for turn in range(ROUNDS):
            for name in sorted(gemms, reverse=turn % 2):
                times[name].append(time_ns(gpu, timer, gemms[name]))
        results = (BF16.decode(gpu.read(m.buffer, BF16.storage)[::101]) for m in (ours, theirs))
        gpu.compare("the product", *results, BF16.tolerance)
    for name, series in times.items():
        print(f"{name}: {2 * SIDE**3 / statistics.median(series) / 1000:.0f} TFLOP/s")
    ratio = statistics.median(t / o for o, t in zip(times["Ferry"], times["cuBLAS"], strict=True))
    print(f"Ferry has {ratio:.3f} of the speed of cuBLAS; the target is {TARGET}")
    return ratio < TARGET


if __name__ == "__main__":
    sys.exit(main())
