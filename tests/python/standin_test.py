# SPDX-License-Identifier: GPL-2.0-only
"""GPU arrays and the order of streams, on the stand-in libcuda."""

import ferry
import pytest
from helpers import BUILD, run_script

PRELUDE = """
import numpy as np
from ctypes import CDLL, byref, c_size_t, c_void_p

me = ferry.Node().connect()
values = np.arange(100_000, dtype=np.uint32)
me.send("x", values)
array = me.recv("x", device="cuda:1").wait(60)

cuda, context, stream = CDLL(os.environ["FERRY_LIBCUDA"]), c_void_p(), c_void_p()
cuda.cuDevicePrimaryCtxRetain(byref(context), 1)
cuda.cuCtxSetCurrent(context)
cuda.cuStreamCreateWithPriority(byref(stream), 1, 0)

def count_up_on(stream):
    for value in range(1, 41):
        where = c_void_p(array._view.data), value, c_size_t(values.size), c_void_p(stream)
        assert cuda.cuMemsetD32Async(*where) == 0

class Producer:
    def __dlpack_device__(self):
        return 2, 1

    def __dlpack__(self, stream, max_version):
        count_up_on(stream)
        return array.__dlpack__()
"""


def run_on_standin(code):
    if not ferry.WITH_CUDA:
        pytest.skip("needs cuda-build: the arrays are in a GPU's memory")
    standin = BUILD / "tests/standins/cuda/libcuda.so.1"
    return run_script(PRELUDE + code, FERRY_LIBCUDA=str(standin), CUDA_STANDIN_DELAY_US="5000")


def test_an_array_goes_through_two_gpus():
    printed = run_on_standin("""
me.send("x", array)
op = me.recv("x", ferry.empty(values.shape, "uint32", "cuda"))
other = op.order_stream(0, 60)
op.wait(60)
me.send("x", other)
print(array, other.__dlpack_device__(), (me.recv("x").wait(60).numpy() == values).all())
""")
    assert printed == "<ferry.Array uint32[100000] on cuda:1> (2, 0) True\n"


@pytest.mark.parametrize(
    "send",
    [
        "me.send('x', Producer())",
        "count_up_on(0); me.send('x', array)",
        "count_up_on(stream.value); me.send('x', array, stream=stream.value)",
        "count_up_on(stream.value); me.send_state_dict('s', [array], stream=stream.value)\n"
        "me.send('x', me.recv_state_dict('s').wait(60)[0])",
    ],
    ids=["producer", "default", "named", "state"],
)
def test_a_send_follows_the_work_on_its_stream(send):
    assert run_on_standin(f"{send}\nprint(np.unique(me.recv('x').wait(60)))") == "[40]\n"
