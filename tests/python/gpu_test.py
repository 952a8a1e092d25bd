# SPDX-License-Identifier: GPL-2.0-only
"""PyTorch and CuPy on a real GPU."""

import subprocess

import ferry
import pytest
from helpers import LONG, ROOT, need, optional

if subprocess.run([ROOT / "tests/have", "gpu"]).returncode:
    pytestmark = pytest.mark.skip("needs gpu: PyTorch and CuPy do not run on the stand-in")
else:
    torch, pytestmark = optional("torch")

ALLOCATORS = ["", "expandable_segments:True", "backend:cudaMallocAsync"]
# Clock cycles of a kernel that is still running long after a call has returned.
BUSY = 10**9

ECHO = """
import torch
with ferry.Node() as node:
    peer = node.connect(sys.argv[1])
    while (form := peer.recv_state_dict("form").wait()):
        buffer = torch.empty(form["shape"], dtype=getattr(torch, form["dtype"]), device="cuda")
        peer.recv("x", buffer).wait()
        peer.send("x", buffer.view(torch.uint8).bitwise_not().view(buffer.dtype)).wait()
        del buffer
        if form["release"]:
            torch.cuda.empty_cache()
"""

EXCHANGE = """
import torch
with ferry.Node(listen=sys.argv[1]) as node:
    peer = node.accept(60)
    cases = [(8, "float32"), (4096, "bfloat16"), (3 << 20, "float8_e4m3fn"), (100 << 20, "int64")]
    for turn, (size, name) in enumerate(cases * 2):
        raw = torch.randint(256, (size + 512,), dtype=torch.uint8, device="cuda")[512:]
        sent = raw.view(getattr(torch, name))
        peer.send_state_dict("form", {"shape": sent.shape, "dtype": name, "release": turn % 2})
        peer.send("x", sent)
        op = peer.recv("x", torch.empty_like(sent))
        assert torch.equal(op.wait(60).view(torch.uint8), ~raw), (size, name)
        print(op.path)
    peer.send_state_dict("form", {}).wait(60)
"""


def test_tensors_arrive_right_between_processes_with_each_allocator(spawn, tmp_path):
    ends = {}
    for number, allocator in enumerate(ALLOCATORS):
        address, settings = f"unix:{tmp_path}/{number}", {"PYTORCH_CUDA_ALLOC_CONF": allocator}
        ends[allocator] = [spawn(code, address, **settings) for code in (EXCHANGE, ECHO)]
    for allocator, (asker, echo) in ends.items():
        paths = asker.communicate(timeout=LONG)[0].split()
        print(allocator or "default", paths)
        assert (asker.returncode, echo.wait(LONG), len(paths)) == (0, 0, 8), allocator
        assert paths[-1] == ("cuda-staged" if "Async" in allocator else "cuda-ipc")


@pytest.fixture
def warm(pair):
    """Loading a kernel or allocating may wait for the whole GPU, which would hide any disorder."""
    to_b, to_a = pair
    source, out = torch.zeros(1 << 22, device="cuda"), torch.zeros(1 << 22, device="cuda")
    torch.cuda._sleep(1)
    to_b.send("warm", source.fill_(1))
    to_a.recv("warm", out).wait(LONG)
    torch.cuda.synchronize()
    return to_b, to_a, source, out


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("side", [False, True])
def test_a_send_follows_the_current_stream_and_does_not_block(warm, side):
    to_b, to_a, source, out = warm
    stream = torch.cuda.Stream() if side else torch.cuda.default_stream()
    receive = to_a.recv("x", out, stream=False)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY)
        to_b.send("x", source.fill_(7))
    assert not stream.query()
    receive.wait(LONG)
    assert stream.query() and bool((out == 7).all())


def test_without_that_order_the_old_values_would_go(warm):
    to_b, to_a, source, out = warm
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(BUSY)
        to_b.send("x", source.fill_(7), stream=False)
    assert bool((to_a.recv("x", out).wait(LONG) == 1).all())
    torch.cuda.synchronize()


def test_a_receive_follows_a_named_stream_and_orders_another(warm):
    to_b, to_a, source, out = warm
    reader, after, earlier, later = torch.cuda.Stream(), torch.cuda.Stream(), out * 0, out * 0
    to_b.send("x", source.fill_(7))
    torch.cuda.synchronize()
    with torch.cuda.stream(reader):
        torch.cuda._sleep(BUSY)
        earlier.copy_(out)
    op = to_a.recv("x", out, stream=reader)
    assert not reader.query()
    with torch.cuda.stream(after):
        later.copy_(op.order_stream())
    op.wait(LONG)
    torch.cuda.synchronize()
    assert bool((earlier == 1).all() and (later == 7).all())


def test_blocks_views_and_new_memory(pair):
    to_b, to_a = pair
    pool = torch.randn(4, 64, 1024, device="cuda").bfloat16()
    table = torch.tensor([63, 1, 7], device="cuda")
    to_b.send("kv", pool, blocks=table, axis=1)
    to_b.send("kv", pool.transpose(0, 2))
    blocks = to_a.recv("kv", device="cuda", framework="torch").wait(LONG)
    assert blocks.is_cuda and torch.equal(blocks, pool[:, table])
    pinned = torch.empty(1024, 64, 4, dtype=pool.dtype, pin_memory=True)
    assert torch.equal(to_a.recv("kv", pinned).wait(LONG), pool.transpose(0, 2).cpu())


def test_a_model_goes_to_another_process_after_its_update(node, spawn):
    child = spawn(
        """
        import torch
        model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(20))).cuda()
        with ferry.Node() as node, torch.no_grad():
            peer = node.connect(sys.argv[1])
            model[0].bias.fill_(0)
            torch.cuda._sleep(10**9)
            for number, parameter in enumerate(model.parameters()):
                parameter.fill_(number)
            peer.send_state_dict("m", model).wait()
        """,
        node.address,
    )
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(20))).cuda()
    node.accept(LONG).recv_state_dict("m", model).wait(LONG)
    assert [each.unique().tolist() for each in model.parameters()] == [[n] for n in range(40)]
    assert child.wait(LONG) == 0


def test_cupy_follows_its_own_stream(warm):
    cupy = need("cupy")
    to_b, to_a, source, out = warm
    ours, theirs = cupy.from_dlpack(source), cupy.from_dlpack(out)
    stream = cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(BUSY)
        source.fill_(7)
    with stream:
        to_b.send("x", ours)
        to_b.send("x", ours[::2])
    assert not stream.done
    assert (to_a.recv("x", theirs).wait(LONG).get() == 7).all()
    new = to_a.recv("x", device=ours.device, framework="cupy").wait(LONG)
    assert new.shape == (1 << 21,) and (new.get() == 7).all()
    with pytest.raises(TypeError, match="no GPU memory"):
        ferry.empty(3, device="cuda").numpy()
