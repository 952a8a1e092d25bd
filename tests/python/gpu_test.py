# SPDX-License-Identifier: GPL-2.0-only
"""PyTorch and CuPy on a real GPU."""

import contextlib
import subprocess

import ferry
import numpy as np
import pytest
from bundles import Host, check_random_bundles
from helpers import LONG, ROOT, need, optional
from trainers import rows_of
from views import MEMORY, noise, random_form, receive_into, same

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


def test_an_array_of_ferrys_follows_the_current_stream_and_the_default_one(warm):
    to_b, to_a, _, out = warm
    array = ferry.empty(out.shape, device="cuda")
    tensor, side = array.torch(), torch.cuda.Stream()
    for value, writer in enumerate((side, torch.cuda.default_stream()), 7):
        with torch.cuda.stream(writer):
            torch.cuda._sleep(BUSY)
            tensor.fill_(value)
        with torch.cuda.stream(side):
            to_b.send("x", array)
        assert bool((to_a.recv("x", out, stream=False).wait(LONG) == value).all())


@contextlib.contextmanager
def capture():
    """Checks that the graph, which has work from before and after the body, replays."""
    graph, count = torch.cuda.CUDAGraph(), torch.zeros(1, device="cuda").add_(1)
    with torch.cuda.graph(graph):
        count.add_(1)
        yield
        count.add_(1)
    graph.replay()
    assert count.item() == 3


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_transfers_drops_and_closing_leave_a_capture_sound(pair):
    to_b, to_a = pair
    pool, out = torch.randn(64, 1 << 14, device="cuda"), torch.zeros(64, 1 << 14, device="cuda")
    with capture():
        to_b.send("x", pool, stream=False)
        new = to_a.recv("x", device="cuda").wait(LONG)
        to_b.send("x", new, blocks=[9, 2, 40], stream=False)
        to_a.recv("x", out, blocks=[5, 1, 33], stream=False).wait(LONG)
        del new
        ferry.flush_cache()
        to_b.node.close()
        to_a.node.close()
    assert torch.equal(out[[5, 1, 33]], pool[[9, 2, 40]])


class Wrapper:
    """A producer that Ferry does not know, which would draw Ferry's stream into a capture."""

    def __init__(self, tensor):
        self.tensor = tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


def test_a_post_inside_a_capture_is_refused(warm):
    to_b, to_a, source, out = warm
    waves, array = (
        torch.ones(3, dtype=torch.complex64, device="cuda"),
        ferry.empty(3, device="cuda"),
    )
    op = to_a.recv("ordered", out)
    with capture():
        for tensor in (source, waves.conj(), array, Wrapper(source)):
            with pytest.raises(ferry.FailedPrecondition, match="captured"):
                to_b.send("x", tensor)
        with pytest.raises(ferry.FailedPrecondition, match="captured"):
            to_a.recv("x", np.zeros(3), stream=torch.cuda.current_stream())
        to_b.send("ordered", source, stream=False)
        with pytest.raises(ferry.FailedPrecondition, match="captured"):
            op.order_stream(timeout=LONG)
        op.wait(LONG)


def test_a_post_inside_cupys_capture_is_refused(warm):
    cupy = need("cupy")
    to_b, _, source, _ = warm
    ours, array = cupy.from_dlpack(source), ferry.empty(3, device="cuda")
    with cupy.cuda.Stream() as stream:
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        ours.data.memset_async(0, ours.nbytes, stream)
        for tensor, named in ((ours, None), (array, None), (ours, 0)):
            with pytest.raises(ferry.FailedPrecondition, match="captured"):
                to_b.send("x", tensor, stream=named)
        stream.end_capture().launch(stream)
    stream.synchronize()
    assert not source.any()


def check_views(pair, forms, rebuild):
    """`rebuild` gives a form's view of a tensor of bytes."""
    to_b, to_a = pair
    host = noise(0)
    source = torch.from_numpy(host).cuda()
    for form in forms:
        to_b.send("x", rebuild(form, source))
        assert same(to_a.recv("x").wait(LONG).numpy(), form.over(host)), form
        if not form.overlaps():
            memory, expected = torch.zeros_like(source), np.zeros(MEMORY, np.uint8)
            form.over(expected)[...] = form.over(host)
            to_b.send("x", rebuild(form, source))
            receive_into(to_a, "x", rebuild(form, memory))
            assert np.array_equal(memory.cpu().numpy(), expected), form


def torch_view(form, memory):
    flat, size = memory.view(getattr(torch, form.dtype.name)), form.dtype.itemsize
    return flat.as_strided(form.shape, [by // size for by in form.strides], form.offset // size)


def cupy_view(form, memory):
    cupy = need("cupy")
    start = cupy.from_dlpack(memory).data + form.offset
    return cupy.ndarray(form.shape, form.dtype, start, form.strides)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_any_view_of_torchs(pair):
    forms = (random_form(seed, odd=False, negative=False) for seed in range(400))
    check_views(pair, forms, torch_view)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_any_view_of_cupys_that_moves_in_place(pair):
    forms = (each for each in map(random_form, range(600)) if each.is_whole and each.dtype.isnative)
    check_views(pair, forms, cupy_view)


def test_any_view_of_cupys_that_takes_a_temporary(pair):
    """CuPy compiles a kernel for each rank, so there are few."""
    forms = (each for each in map(random_form, range(400)) if len(each.shape) == 2)
    check_views(
        pair, [each for each in forms if not each.is_whole and each.dtype.isnative], cupy_view
    )


def test_a_conjugate_is_resolved_after_the_work_on_its_stream(warm):
    to_b, to_a, source, out = warm
    waves, side = torch.view_as_complex(source.view(-1, 2)), torch.cuda.Stream()
    into = torch.view_as_complex(out.view(-1, 2)).conj()
    for value, named in enumerate((None, False, side), 7):
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY // 10)
            source.fill_(value)
            with torch.cuda.stream(torch.cuda.default_stream() if named else side):
                to_b.send("x", waves.conj(), stream=named)
        receive_into(to_a, "x", into)
        assert bool((out == value).all())


def test_offsets_beyond_4_gib(pair):
    cupy = need("cupy")
    to_b, to_a = pair
    rows, width = 70_001, 65_537
    tall = torch.arange(rows, device="cuda").to(torch.uint8)[:, None].expand(rows, width)
    out = torch.zeros(rows, width, dtype=torch.uint8, device="cuda")
    to_b.send("x", tall)
    to_a.recv("x", out).wait(LONG)
    assert torch.equal(out, tall)
    to_b.send("x", cupy.from_dlpack(out)[::-1, :: 1 - width])
    got = to_a.recv("x").wait(LONG).numpy()
    assert np.array_equal(got, np.arange(rows).astype(np.uint8)[::-1, None].repeat(2, 1))


def test_a_view_of_freed_gpu_storage_is_refused(pair):
    flat = torch.ones(1 << 20, device="cuda")
    view = flat[64:]
    flat.untyped_storage().resize_(0)
    for post in (pair[0].send, pair[1].recv):
        with pytest.raises(ferry.InvalidArgument, match="freed or shrunk"):
            post("x", view)


@pytest.mark.parametrize("side", [False, True])
def test_a_snapshot_follows_the_stream_and_does_not_block(warm, side):
    to_b, to_a, source, out = warm
    node, stream = to_b.node, torch.cuda.Stream() if side else torch.cuda.default_stream()
    matrix = source.view(2048, -1)
    for name, view in (("dense", source), ("gaps", matrix.T)):
        node.publish(name, view).withdraw()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(BUSY)
        source.fill_(7)
        held = node.publish("dense", source), node.publish("gaps", matrix.T)
        source.fill_(8)
    assert not stream.query()
    begun = to_a.fetch("dense", out, stream=False)
    assert bool((to_a.fetch("gaps", device="cuda", framework="torch").wait(LONG) == 7).all())
    assert bool((begun.wait(LONG) == 7).all()) and all(each.stands for each in held)


def test_a_loop_of_snapshots_does_not_grow_and_one_can_spare_the_gpu(pair):
    to_b, to_a = pair
    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(8))).cuda()

    def step(value, **options):
        model[3].weight.data.fill_(value)
        to_b.node.publish_state_dict("m", model, **options)
        model[3].weight.data.fill_(-1)
        return to_a.fetch_state_dict("m").wait(LONG)["3.weight"].unique().tolist()

    assert [step(value) for value in range(4)] == [[value] for value in range(4)]
    blocks = set()
    for value in range(12):
        assert step(value) == [value]
        blocks |= set(ferry._snapshot._pool._spare)
    assert len(blocks) <= 3
    assert step(20, device="cpu") == [20]
    with pytest.raises(ferry.ResourceExhausted, match=r"device=.*copy=False"):
        to_b.node.publish("huge", torch.zeros(1, device="cuda").expand(1 << 40))


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_gpu_tensor_that_is_given_up_goes_to_the_next_receive(pair):
    to_b, to_a = pair
    sent, pool = torch.randn(3, 1 << 16, device="cuda"), torch.zeros(8, 1 << 16, device="cuda")
    for first in ({"into": pool, "blocks": [5, 1, 7]}, {"device": "cuda"}):
        op = to_a.recv("x", **first)
        with pytest.raises(TimeoutError):
            op.wait(0)
        to_b.send("x", sent).wait(LONG)
        del op
        pool.zero_()
        assert torch.equal(to_a.recv("x", pool, blocks=[6, 0, 2]).wait(LONG)[[6, 0, 2]], sent)


def test_a_gpu_storage_that_is_freed_is_not_read_by_another_process(node, spawn):
    child = spawn(
        """
        import torch
        with ferry.Node() as node:
            peer, flat = node.connect(sys.argv[1]), torch.ones(1 << 24, device="cuda")
            torch.cuda.synchronize()
            peer.send("x", flat[64:])
            flat.untyped_storage().resize_(0)
            others = torch.full((1 << 24,), 7.0, device="cuda")
            peer.send("freed", b"")
            peer.recv("end").wait()
        """,
        node.address,
    )
    peer, out = node.accept(LONG), torch.zeros((1 << 24) - 64, device="cuda")
    peer.recv("freed").wait(LONG)
    with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
        peer.recv("x", out).wait(LONG)
    peer.send("end", b"")
    assert not out.any() and child.wait(LONG) == 0


def training(steps):
    model = torch.nn.Linear(64, 64).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(steps):
        model(torch.ones(64, device="cuda")).sum().backward()
        optimizer.step()
    return {"model": model, "optimizer": optimizer, "scale": torch.rand(8, device="cuda")}


def same_training(*runs):
    tensors = (
        (run["scale"], run["model"].weight, run["optimizer"].state[run["model"].weight]["exp_avg"])
        for run in runs
    )
    return all(map(torch.equal, *tensors))


@pytest.mark.parametrize("captures", [False, True])
@pytest.mark.parametrize("side", [False, True])
def test_a_model_and_its_optimizer_are_loaded_after_the_work_on_their_stream(pair, side, captures):
    to_b, to_a = pair
    trained, fresh = training(3), training(0)
    count, captured = torch.zeros(1, device="cuda").add_(1), torch.cuda.Stream()
    # The second round replaces what the first has allocated, and loads no kernel.
    for _ in range(2):
        torch.cuda.synchronize()
        with torch.cuda.stream(captured if side else torch.cuda.default_stream()):
            torch.cuda._sleep(BUSY)
            fresh["model"].weight.data.fill_(-1)
            fresh["scale"].fill_(-1)
            op = to_a.recv_state_dict("s", fresh)
        with torch.cuda.stream(captured):
            # torch.cuda.graph() would first wait for the whole GPU.
            if captures:
                graph = torch.cuda.CUDAGraph()
                graph.capture_begin()
            count.add_(1)
            to_b.send_state_dict("s", trained, stream=False)
            op.wait(LONG)
            if captures:
                graph.capture_end()
                graph.replay()
        torch.cuda.synchronize()
        assert same_training(trained, fresh)
    assert count.item() == 3


def test_a_state_dict_is_not_received_inside_a_capture(pair):
    fresh = training(0)
    with capture():
        for into in (fresh["model"], fresh["optimizer"], [fresh["scale"]]):
            with pytest.raises(ferry.FailedPrecondition, match="captured"):
                pair[1].recv_state_dict("s", into)


def test_a_module_that_moves_on_the_gpu_leaves_the_send(pair):
    to_b, to_a = pair
    model, sent = training(0)["model"], training(0)["model"]
    op = to_a.recv_state_dict("s", model)
    model.double()
    to_b.send_state_dict("s", sent)
    with pytest.raises(ferry.FailedPrecondition, match="moved"):
        op.wait(LONG)
    to_a.recv_state_dict("s", model).wait(LONG)
    assert torch.equal(model.weight, sent.weight.double())


def test_an_object_with_cupys_arrays_is_loaded_beside_a_capture(warm):
    cupy = need("cupy")
    to_b, to_a, source, out = warm

    class Holder:
        weights = cupy.from_dlpack(out)

        def state_dict(self):
            return {"w": self.weights}

        def load_state_dict(self, state):
            self.weights[...] = state["w"]

    with cupy.cuda.Stream() as stream:
        with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
            torch.cuda._sleep(BUSY)
            out.fill_(-1)
        op = to_a.recv_state_dict("s", Holder())
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeGlobal)
        to_b.send_state_dict("s", {"w": source}, stream=False)
        op.wait(LONG)
        stream.end_capture()
    stream.synchronize()
    assert bool((out == 1).all())


class Torch:
    def __init__(self, device):
        self.device = device

    def place(self, memory, member):
        placed = torch.from_numpy(memory)
        placed = placed.pin_memory() if self.device == "cpu" else placed.to(self.device)
        view = member.view
        dtype, strides = (
            getattr(torch, view.dtype.name),
            [by // view.itemsize for by in view.strides],
        )
        if not view.size:
            return placed, torch.empty(view.shape, dtype=dtype, device=self.device)
        return placed, placed.view(dtype).as_strided(view.shape, strides)

    def read(self, placed):
        return placed.cpu().numpy()

    def table(self, indices):
        dtype = (torch.int64, torch.int32, torch.int16)[len(indices) % 3]
        return torch.tensor(indices, dtype=dtype, device=self.device).repeat_interleave(2)[::2]


class CuPy:
    def __init__(self):
        self.cupy = need("cupy")

    def place(self, memory, member):
        placed, view = self.cupy.asarray(memory), member.view
        if not view.size:
            return placed, self.cupy.empty(view.shape, view.dtype)
        return placed, self.cupy.ndarray(view.shape, view.dtype, placed.data, view.strides)

    def read(self, placed):
        return placed.get()

    def table(self, indices):
        dtype = ("int64", "int32", "uint16")[len(indices) % 3]
        return self.cupy.asarray(np.repeat(indices, 2).astype(dtype))[::2]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize(
    "homes",
    [
        lambda: [Torch("cuda")],
        lambda: [CuPy()],
        lambda: [Torch("cuda"), Torch("cpu"), CuPy(), Host()],
    ],
    ids=["torch", "cupy", "mixed"],
)
def test_random_bundles_agree_with_numpy(pair, homes):
    check_random_bundles(*pair, 150, homes())


def kv_pools(seed=None, **options):
    shape, options = (2, 64, 16, 8, 128), {"device": "cuda", **options}
    if seed is None:
        return [torch.zeros(shape, **options) for _ in range(8)]
    return [torch.arange(1 << 21, **options).float().view(shape) + seed + n for n in range(8)]


def test_heads_of_listed_blocks_are_pulled_from_another_process(node, spawn):
    child = spawn(
        """
        import torch
        from gpu_test import kv_pools
        heads = ferry.Bundle([pool[:, :, :, 2:4] for pool in kv_pools(1)])
        table = torch.tensor([9, 63, 0, 5], device="cuda")
        with ferry.Node() as node:
            node.connect(sys.argv[1])
            node.publish("r", heads, blocks=table, axis=1, copy=False, readers=2).wait(60)
        """,
        node.address,
    )
    peer, pools = node.accept(LONG), kv_pools()
    heads = ferry.Bundle([pool[:, :, :, :2] for pool in pools])
    for mine in ([1, 2, 3], [40, 7, 8]):
        wanted = {"wait": True, "source_blocks": slice(1, None)}
        peer.fetch("r", heads, blocks=mine, axis=1, **wanted).wait(LONG)
        for pool, sent in zip(pools, kv_pools(1), strict=True):
            assert torch.equal(pool[:, mine, :, :2], sent[:, [63, 0, 5], :, 2:4])
    assert child.wait(LONG) == 0 and not pools[0][:, :, :, 2:].any()


@pytest.mark.parametrize("framework", ["torch", "cupy"])
@pytest.mark.parametrize("lone", [False, True])
def test_tables_on_the_gpu_do_not_hold_the_host(pair, framework, lone):
    to_b, to_a = pair
    sent, pools, stream = kv_pools(1), kv_pools(), torch.cuda.Stream()
    source, into = (each[0] if lone else ferry.Bundle(each) for each in (sent, pools))
    numbers, table = (
        torch.arange(64, device="cuda"),
        torch.zeros(4, dtype=torch.int64, device="cuda"),
    )
    given, current = table, contextlib.nullcontext()
    if framework == "cupy":
        cupy = need("cupy")
        given, current = cupy.from_dlpack(table), cupy.cuda.ExternalStream(stream.cuda_stream)
    # The first round loads kernels and allocates, which may wait for the GPU.
    for first in (0, 32):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream), current:
            torch.cuda._sleep(BUSY)
            ops = []
            for n in range(first, first + 16, 8):
                table.copy_(numbers[n : n + 4])
                ops.append(to_b.send(str(n), source, blocks=given, axis=1))
                table.copy_(numbers[n + 4 : n + 8])
                ops.append(to_a.recv(str(n), into, blocks=given, axis=1))
            table.zero_()
        assert not (first and stream.query()) and not any(op._is_aside for op in ops[1::2])
        ferry.wait_all(ops, LONG)
        for pool, expected in zip(pools[: 1 if lone else None], sent, strict=False):
            for n in range(first, first + 16, 8):
                assert torch.equal(pool[:, n + 4 : n + 8], expected[:, n : n + 4])


def test_a_bundle_follows_the_current_stream_of_each_framework(warm):
    cupy = need("cupy")
    to_b, to_a, source, out = warm
    bundle, mine = ferry.Bundle([source, cupy.from_dlpack(out)]), torch.cuda.Stream()
    torch.cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        for turn, slow in enumerate((mine, torch.cuda.ExternalStream(theirs.ptr)), 5):
            with torch.cuda.stream(slow):
                torch.cuda._sleep(BUSY)
                source.fill_(turn), out.fill_(turn)
            with torch.cuda.stream(mine):
                to_b.send("b", bundle)
            assert np.unique(to_a.recv("b").wait(LONG)).tolist() == [turn]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_early_layers_can_be_used_while_the_rest_arrive(pair):
    to_b, to_a = pair
    sent, pools, side = kv_pools(1), kv_pools(), torch.cuda.Stream()
    op, early = to_a.recv("kv", ferry.Bundle(pools)), []
    to_b.send("kv", sent)
    for count, pool in enumerate(pools, 1):
        op.wait_parts(count, LONG)
        with torch.cuda.stream(side):
            early.append(pool.clone())
    op.wait(LONG)
    side.synchronize()
    assert all(map(torch.equal, early, sent))


def test_blocks_go_to_pinned_host_memory_and_back(node):
    me, sent, back = node.connect(), kv_pools(1), kv_pools()
    pinned = ferry.Bundle(kv_pools(device="cpu", pin_memory=True))
    for source, into, taken, put in (
        (sent, pinned, [5, 60], [0, 9]),
        (pinned, back, [9, 0], [1, 2]),
    ):
        me.send("kv", source, blocks=taken, axis=1)
        me.recv("kv", into, blocks=put, axis=1).wait(LONG)
    assert all(torch.equal(a[:, 1:3], b[:, [60, 5]]) for a, b in zip(back, sent, strict=True))


@pytest.mark.parametrize("verb", ["fetch", "fetch_state_dict"])
def test_a_bundle_follows_storage_that_moves_on_the_gpu(pair, verb):
    to_b, to_a = pair
    sent, model = torch.nn.Linear(512, 512).cuda(), torch.nn.Linear(512, 512).cuda()
    into, storage = ferry.Bundle(dict(model.named_parameters())), model.weight.untyped_storage()

    def free_and_allocate():
        nbytes = storage.nbytes()
        storage.resize_(0)
        torch.cuda.empty_cache()
        storage.resize_(nbytes)

    with to_b.node.publish_state_dict("m", sent):
        for move in (lambda: None, free_and_allocate, model.cpu, model.cuda):
            move()
            model.weight.data.zero_()
            getattr(to_a, verb)("m", into).wait(LONG)
            assert torch.equal(model.weight.cuda(), sent.weight)


SHARD_SHAPE = 4099, 3000


def sharded_weights(version):
    """The same in every process, with NaNs, infinities and denormals among them."""
    generator = torch.Generator().manual_seed(version)
    bits = torch.randint(-(2**31), 2**31, SHARD_SHAPE, dtype=torch.int32, generator=generator)
    return bits.view(torch.float32).to("cuda")


def own_shards(job, director):
    """Its stream fills the weights late, and spoils them right after the call."""
    own, side = rows_of(sharded_weights(0), job.rank, job.size), torch.cuda.Stream()
    while order := director.recv_state_dict("order").wait(LONG):
        filling = rows_of(sharded_weights(order["version"]), job.rank, job.size).tensor
        torch.cuda.synchronize()
        stream = torch.cuda.default_stream() if order["stream"] == "default" else side
        is_named = order["stream"] == "named"
        with torch.cuda.stream(stream):
            torch.cuda._sleep(BUSY)
            own.tensor.copy_(filling)
        with torch.cuda.stream(None if is_named else stream):
            options = {"dtype": order["dtype"], "stream": stream if is_named else None}
            job.publish_state_dict("p", {"w": own}, order["version"], **options)
        with torch.cuda.stream(stream):
            own.tensor.zero_()


def column_shard(dtype):
    fused = torch.zeros(SHARD_SHAPE[0], 2500, dtype=dtype, device="cuda")
    return ferry.Shard(fused[:, 500:], (0, 999))


def has_columns(shard, version):
    expected = sharded_weights(version).to(shard.tensor.dtype)[:, 999:2999]
    return torch.equal(*(each.contiguous().view(torch.uint8) for each in (shard.tensor, expected)))


def relay_shards(node, director, address):
    peer, shard = node.connect(address), column_shard(torch.float32)
    while order := director.recv_state_dict("order").wait(LONG):
        wanted = {"version": order["version"], "wait": True, "relay": True}
        peer.fetch_state_dict("p", {"w": shard}, **wanted).wait(LONG)
        if order["spoils"]:
            shard.tensor.view(torch.int32)[-1, -1] ^= 1
        torch.cuda.synchronize()
        director.send("done", b"")


class ShardedTrainer:
    """Two processes, since one GPU cannot have two ranks of NCCL. `peer` leads to rank 1."""

    CODE = """
        import gpu_test
        job = ferry.Job(sys.argv[2], sys.argv[3], timeout=60)
        gpu_test.own_shards(job, job.node.connect(sys.argv[1]))
    """

    def __init__(self, node, spawn, directory):
        self.addresses = [f"unix:{directory}/{rank}" for rank in range(2)]
        members = ",".join(self.addresses)
        self.processes = [spawn(self.CODE, node.address, members, rank) for rank in range(2)]
        self.ranks, self.version = [node.accept(LONG) for _ in range(2)], 0
        self.peer = node.connect(self.addresses[1])

    def publish(self, dtype=None, stream="default"):
        self.version += 1
        for rank in self.ranks:
            rank.send_state_dict(
                "order", {"version": self.version, "dtype": dtype, "stream": stream}
            )

    def fetch(self, shard, **options):
        wanted = {"version": self.version, "wait": True, **options}
        (op := self.peer.fetch_state_dict("p", {"w": shard}, **wanted)).wait(LONG)
        return op


@pytest.fixture
def sharded_trainer(node, spawn, tmp_path):
    return ShardedTrainer(node, spawn, tmp_path)


def test_shards_are_cast_in_stream_order_and_a_later_change_is_not_seen(sharded_trainer):
    # The first round loads kernels and allocates, which may wait for the GPU.
    for name in (None, "bfloat16", "float16", "float8_e4m3fn"):
        shard = column_shard(getattr(torch, name or "float32"))
        for stream in ("default", "default", "current", "named"):
            sharded_trainer.publish(name, stream)
            op = sharded_trainer.fetch(shard)
            assert has_columns(shard, sharded_trainer.version), (name, stream)
            assert op.path == "cuda-ipc"


def test_relayed_shards_are_checksummed_on_the_gpu(sharded_trainer, node, spawn):
    code = """
        import gpu_test
        node = ferry.Node(listen="127.0.0.1:0")
        gpu_test.relay_shards(node, node.connect(sys.argv[1]), sys.argv[2])
    """
    spawn(code, node.address, sharded_trainer.addresses[0])
    relay, shard = node.accept(LONG), column_shard(torch.float32)
    for spoils, atomic in ((False, False), (True, False), (False, True), (True, True)):
        sharded_trainer.publish()
        relay.send_state_dict("order", {"version": sharded_trainer.version, "spoils": spoils})
        relay.recv("done").wait(LONG)
        before = ferry.counters()["relays_given_up"]
        op = sharded_trainer.fetch(shard, relay=True, atomic=atomic)
        assert has_columns(shard, sharded_trainer.version)
        assert ferry.counters()["relays_given_up"] - before == spoils
        assert (op.relayed_bytes == op.nbytes) != spoils


def test_an_atomic_fetch_of_shards_follows_its_stream_and_fails_without_a_trace(sharded_trainer):
    shard, side = column_shard(torch.float32), torch.cuda.Stream()
    for _ in range(2):
        sharded_trainer.publish()
        sharded_trainer.fetch(column_shard(torch.float32))
        torch.cuda.synchronize()
        with torch.cuda.stream(side):
            torch.cuda._sleep(BUSY)
            shard.tensor.zero_()
            sharded_trainer.fetch(shard, atomic=True)
        torch.cuda.synchronize()
        assert has_columns(shard, sharded_trainer.version)
    sharded_trainer.processes[0].kill()
    sharded_trainer.processes[0].wait()
    with pytest.raises(ferry.Unavailable, match=r"rank 0.*nothing was written"):
        sharded_trainer.fetch(shard, atomic=True, version=1)
    assert has_columns(shard, 2)
