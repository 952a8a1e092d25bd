# SPDX-License-Identifier: GPL-2.0-only
"""Bundles on GPUs, and tables of blocks there, on the stand-in libcuda."""

import pytest
from standin_test import CUPY, run_on_standin

GPU = """
def upload(host, device=1):
    me.send("up", host)
    return me.recv("up", device=device).wait(60)

def download(array):
    me.send("down", array, stream=False)
    return me.recv("down").wait(60).numpy()

def fill_late(table, value):
    \"\"\"The stream is busy for long before it writes the table.\"\"\"
    count_up_on(stream.value)
    where = c_void_p(table._view.data), value, c_size_t(table.shape[0]), stream
    assert cuda.cuMemsetD32Async(*where) == 0
    return table

def is_busy():
    return cuda.cuStreamQuery(stream) != 0

tables = [upload(np.full(1, -1, np.int32)) for _ in range(3)]
pools = [upload(np.zeros((4, 5000), np.int32)) for _ in range(2)]

def receive(key, turn, block):
    return me.recv(key, into, blocks=fill_late(tables[turn], block), stream=stream.value)

def send(key, value):
    rows = np.full((2, 1, 5000), value, np.int32)
    return me.send(key, list(rows) if isinstance(into, ferry.Bundle) else rows[0])

def column():
    return download(pools[0])[:, -1].tolist()
"""


@pytest.fixture(params=["ferry.Bundle(pools)", "pools[0]"], ids=["bundle", "tensor"])
def run(request):
    return lambda code: run_on_standin(f"{GPU}\ninto = {request.param}\n{code}", delay_us=10_000)


def test_random_bundles_on_two_gpus_and_the_host_agree_with_numpy():
    code = """
from bundles import Host, check_random_bundles

class Gpu:
    def __init__(self, device):
        self.device = device

    def place(self, memory, member):
        placed, own = upload(memory, self.device), ferry._views.operand(member.view).view
        view = placed._view._replace(dtype=own.dtype, shape=own.shape, strides=own.strides)
        return placed, ferry.Array(view)

    read = staticmethod(download)

    def table(self, indices):
        return upload(np.array(indices, "i4" if len(indices) % 2 else "i8"), self.device)

check_random_bundles(me, me, 100, [Gpu(1)])
check_random_bundles(me, me, 100, [Gpu(0), Gpu(1), Host()])
print("end")
"""
    assert run_on_standin(GPU + code, delay_us=0) == "end\n"


def test_tables_are_read_in_stream_order_and_displace_nobody(run):
    printed = run("""
ops = [receive(str(turn), turn, 3 - turn) for turn in range(2)] + [me.recv("2", into, blocks=[0])]
for table in tables:
    fill_late(table, 1)
print(is_busy(), any(op._is_aside for op in ops))
ferry.wait_all([*(send(str(turn), turn + 1) for turn in range(3)), *ops], 60)
print(column())
""")
    assert printed == "True False\n[3, 0, 2, 1]\n"


def test_an_offer_and_a_snapshot_take_a_table(run):
    printed = run("""
send("x", 5), me.recv("x", into, blocks=[2]).wait(60)
for copy in (False, True):
    table = fill_late(upload(np.zeros(1, np.int32)), 2)
    offer = me.node.publish("r", into, blocks=table, stream=stream.value, copy=copy, readers=1)
    print(copy or is_busy(), np.unique(me.fetch("r").wait(60)), offer.wait(60))
""")
    assert printed == "True [5] None\n" * 2


def test_a_bad_index_fails_the_operation(run):
    printed = run("""
send("x", 1)
try:
    receive("x", 0, 4).wait(60)
except (ferry.InvalidArgument, ferry.OutOfRange) as error:
    print("table" in str(error), np.unique(me.recv("x").wait(60)))
""")
    assert printed == "True [1]\n"


@pytest.mark.parametrize("wait", ["op.wait(60)", "op.order_stream(stream.value, 60), op.wait(60)"])
def test_receives_that_turn_out_to_share_a_block_give_no_wrong_value(run, wait):
    printed = run(f"""
ops = [receive(str(turn), turn, 2) for turn in range(2)]
ferry.wait_all([send(str(turn), turn + 1) for turn in range(2)], 60)
for op in ops:
    try:
        {wait}
    except ferry.DataLoss as error:
        print("the same blocks" in str(error))
del op, ops
print([np.unique(me.recv(key).wait(60)) for key in "01" if send(key, 7)] == [7, 7])
""")
    assert printed == "True\n" * 3


@pytest.mark.parametrize("order", ["old.cancel(); {}", "{}; old.cancel()"])
def test_one_that_is_given_up_keeps_its_tensor_from_a_table_that_is_not_ready(run, order):
    printed = run(f"""
old = me.recv("old", into, blocks=[2])
send("old", 1).wait(60)
{order.format('new = receive("new", 0, 2)')}
send("new", 2), new.wait(60)
del old
print(column(), np.unique(me.recv("old").wait(60)))
""")
    assert printed == "[0, 0, 2, 0] [1]\n"


def test_a_table_that_gets_ready_while_one_is_given_up_gives_no_wrong_value(run):
    printed = run("""
old = me.recv("old", into, blocks=[2])
send("old", 1).wait(60)
new, step_aside = receive("new", 0, 2), type(old)._step_aside
type(old)._step_aside = lambda op: (send("new", 2), new._op.wait(60 * 10**9), step_aside(op))
old.cancel()
try:
    print(old.wait(60) and column())
except ferry.DataLoss:
    del old
    send("old", 7)
    print(np.unique(me.recv("old").wait(60)))
""")
    assert printed == "[7]\n"


def test_a_receive_that_is_posted_again_has_the_table_that_it_was_given(run):
    printed = run("""
old = receive("old", 0, 3)
fill_late(tables[0], 0)
send("old", 1).wait(60)
send("new", 2), me.recv("new", into, blocks=[3]).wait(60)
print(column(), old.wait(60) is into, column())
""")
    assert printed == "[0, 0, 0, 2] True [0, 0, 0, 1]\n"


def test_a_stream_is_not_ordered_behind_a_bundle_that_wrote_nothing():
    code = """
import logging
logging.disable()
rows = np.ones((4, 5000), np.int32)
me.send_state_dict("s", {"w": rows, "epoch": 1})
try:
    me.recv("s", {"w": pools[0]}).order_stream(stream.value, 60)
except ferry.InvalidArgument:
    print(column(), me.recv("s").wait(60)["epoch"])
me.send("s", {"w": rows})
op = me.recv("s", into := {"w": pools[0]})
print(op.order_stream(stream.value, 60) is op.wait(60) is into, column())
"""
    assert run_on_standin(GPU + code) == "[0, 0, 0, 0] 1\nTrue [1, 1, 1, 1]\n"


@pytest.mark.parametrize("verb", ["send", "send_state_dict"])
def test_a_temporary_follows_the_stream_that_fills_it(verb):
    code = f"""
from ferry import _temporaries

_temporaries.empty_like = lambda *_: ndarray(values, array._view.data)
_temporaries.assign = lambda *_: count_up_on(stream.value)
plain, swapped = (ndarray(values.view(t), pools[0]._view.data) for t in ("u4", ">u4"))
plain.layout = plain.layout[:10]
me.{verb}("x", [swapped, plain], stream=False)
print(np.unique(me.recv("x").wait(60)[0]))
"""
    assert run_on_standin(GPU + CUPY + code) == "[40]\n"


def test_a_table_is_held_until_its_stream_has_read_it():
    code = """
import contextlib, weakref

streams.Device = streams.ExternalStream = lambda *_: contextlib.nullcontext()
sys.modules["cupy"].int32 = np.int32
ndarray.astype = lambda self, *_, **__: ndarray(self.layout, self.data.ptr)
table = ndarray(np.zeros(1, np.int32), fill_late(tables[0], 2)._view.data)
held, op = weakref.ref(table), me.recv("x", pools[0], blocks=table, stream=stream.value)
del table
print(held() is not None)
"""
    assert run_on_standin(GPU + CUPY + code) == "True\n"


def test_an_array_of_cupys_that_is_reshaped_in_place_is_prepared_again():
    code = """
bundle = ferry.Bundle([member := ndarray(values, array._view.data)])
member.layout = values.reshape(1000, 100)
me.send("x", bundle)
print(me.recv("x").wait(60)[0].shape)
"""
    assert run_on_standin(CUPY + code, delay_us=0) == "(1000, 100)\n"


@pytest.mark.parametrize("verb", ["send", "send_state_dict"])
def test_the_current_stream_is_asked_for_once_for_all_members(verb):
    code = f"""
asked = []
streams.get_current_stream = lambda device: asked.append(device) or current
me.{verb}("x", [ndarray(values[:n], array._view.data) for n in range(1, 9)])
print(asked)
"""
    assert run_on_standin(CUPY + code, delay_us=0) == "[1]\n"
