# SPDX-License-Identifier: GPL-2.0-only
"""The torch.distributed back end, call by call."""

import functools
import os
import socket
import subprocess
import sys
import time
from datetime import timedelta

import ferry.torch._collective
import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from entry_points import advertise_entry_points
from patience import stopped
from ranks import on_ranks
from torch.distributed import checkpoint
from torch.distributed.checkpoint import state_dict

Op = dist.ReduceOp
DEFAULT_PEER_TIMEOUT_S = 15
FOLDS = {
    "SUM": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def values(rank, *shape, dtype=torch.int32, device="cpu"):
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(1, 6, shape, generator=generator).to(device, dtype)


def same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_sends_meet_by_tag_and_in_order(device):
    @on_ranks(2)
    def _(rank):
        sent = [values(n, 300_000 if n % 2 else 3, device=device) for n in range(4)]
        tags = [1, 12, 1, 12]
        if rank:
            for work in [dist.isend(sent[n], 0, tag=tags[n]) for n in range(4)]:
                work.wait()
            return
        for n in (1, 3, 0, 2):
            found = torch.zeros_like(sent[n])
            assert dist.recv(found, 1, tag=tags[n]) == 1
            same(found, sent[n])


def test_tensors_meet_by_size_with_any_strides(device):
    @on_ranks(2)
    def _(rank):
        sent = values(0, 6, 4, device=device).T
        if rank:
            dist.send(sent, 0)
            dist.send(sent[0, 0], 0)
            return
        whole = torch.zeros(12, 4, dtype=sent.dtype, device=device)
        dist.recv(whole[:, ::2], 1)
        same(whole[:, ::2].flatten(), sent.flatten())
        assert not whole[:, 1::2].any()
        dist.recv(whole[0, :1], 1)
        assert whole[0, 0] == sent[0, 0]


def test_receives_land_in_order_though_they_share_a_tensor_or_are_dropped(device):
    @on_ranks(2)
    def _(rank):
        sent = [values(n, 1 << 18, device=device) for n in range(4)]
        if rank:
            dist.barrier()
            for each in sent:
                dist.send(each, 0)
            return
        shared, dropped, last = (torch.zeros_like(sent[0]) for _ in range(3))
        works = [dist.irecv(shared, 1), dist.irecv(shared, 1)]
        dist.irecv(dropped, 1)
        dist.barrier()
        dist.recv(last, 1)
        assert all(work.wait() for work in works)
        same([shared, dropped, last], sent[1:])


def test_a_receive_from_any_rank_tells_which(device):
    @on_ranks(4)
    def _(rank):
        group, found = dist.new_group([1, 2, 3]), torch.zeros(1, device=device)
        if rank > 1:
            unmet = dist.isend(found + 100, 1, group, tag=71)
            dist.send(found + rank, 1, group, tag=7)
            unmet.wait()
        elif rank:
            pairs = {dist.recv(found, None, group, tag=7): found.item() for _ in range(2)}
            assert pairs == {2: 2, 3: 3}
            assert {dist.recv(found, None, group, tag=71) for _ in range(2)} == {2, 3}
        dist.barrier()


def test_a_batch_goes_round_a_ring(device):
    @on_ranks(3)
    def _(rank):
        before, after = (rank - 1) % 3, (rank + 1) % 3
        sent = values(rank, 1 << 20, device=device)
        found = torch.zeros_like(sent)
        batch = [dist.P2POp(dist.isend, sent, after), dist.P2POp(dist.irecv, found, before)]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        same(found, values(before, 1 << 20, device=device))


@pytest.mark.parametrize("size", [1, 2, 3])
def test_every_reduction(device, size, monkeypatch):
    monkeypatch.setattr(ferry.torch._collective, "SCRATCH_BYTES", 800)

    @on_ranks(size)
    def _(rank):
        for length in (0, 1, 2, 300, 1001):
            every = [values(each, size, length, device=device) for each in range(size)]
            for name, fold in FOLDS.items():
                op, expected = getattr(Op, name), functools.reduce(fold, every)
                dist.all_reduce(found := every[rank].clone(), op)
                same(found, expected)
                dist.reduce(found := every[rank].clone(), size - 1, op)
                same(found, expected if rank == size - 1 else every[rank])
                dist.reduce_scatter(found[0], list(every[rank]), op)
                same(found[0], expected[rank])
                found = every[rank].clone()
                dist.reduce_scatter_tensor(found[rank], found.view(-1), op, async_op=True).wait()
                same(found[rank], expected[rank])


def test_types_averages_and_factors(device):
    @on_ranks(2)
    def _(rank):
        for dtype in (torch.float16, torch.bfloat16, torch.float64, torch.complex64, torch.uint8):
            every = [2 * values(each, 5, 7, dtype=dtype, device=device) for each in range(2)]
            dist.all_reduce(found := every[rank].clone().T, Op.AVG)
            same(found, ((every[0] + every[1]) / 2).to(dtype).T)
        dist.all_reduce(found := torch.tensor([rank == 0, True, False], device=device))
        assert found.tolist() == [True, True, False]
        dist.all_reduce(
            found := torch.ones(3, device=device), dist._make_nccl_premul_sum(rank + 2.0)
        )
        assert found.tolist() == [5, 5, 5]
        with pytest.raises(ValueError, match=r"BAND does not apply to torch\.float32"):
            dist.all_reduce(found, Op.BAND)


def test_all_ranks_get_the_same_bits(device):
    @on_ranks(4)
    def sums(rank):
        torch.manual_seed(rank)
        dist.all_reduce(found := torch.randn(10_001, device=device))
        return found.tolist()

    assert sums == [sums[0]] * 4


def test_sparse_tensors_are_summed(device):
    @on_ranks(3)
    def _(rank):
        every = [(values(n, 9, 2, device=device) > 5 - n).float() * n for n in range(3)]
        dist.all_reduce(found := every[rank].to_sparse(1))
        same(found.to_dense(), sum(every))


def test_collectives_that_only_move(device):
    @on_ranks(3)
    def _(rank):
        every = [values(each, 3, 5, device=device) for each in range(3)]
        own, stacked = every[rank], torch.stack(every)
        dist.broadcast(found := own.clone().T, 1)
        same(found, every[1].T)
        dist.all_gather(list(found := torch.zeros_like(stacked)), own)
        same(found, stacked)
        dist.all_gather_into_tensor(found.zero_().view(9, 5), found[rank].copy_(own))
        same(found, stacked)
        found.zero_()
        dist.gather(own, list(found) if rank == 2 else None, 2)
        same(found, stacked * (rank == 2))
        dist.scatter(found[0], every if rank == 1 else None, 1)
        same(found[0], own)
        dist.all_to_all(list(found[0]), list(own))
        same(found[0], stacked[:, rank])
        dist.all_to_all_single(found[0].copy_(own), found[0])
        same(found[0], stacked[:, rank])
        uneven = own.new_zeros(3 * rank, 5)
        dist.all_to_all_single(uneven, own, [rank] * 3, [0, 1, 2])
        same(uneven, torch.cat([each.split([0, 1, 2])[rank] for each in every]))
        dist.all_gather_object(objects := [None] * 3, "é" * rank)
        assert objects == ["", "é", "éé"]


def test_functional_and_coalesced_collectives(device):
    @on_ranks(2)
    def _(rank):
        every = [values(each, 4, dtype=torch.float32, device=device) for each in range(2)]
        own, total, world = every[rank], sum(every), dist.group.WORLD
        same(functional.all_reduce(own, "sum", world) + 0, total)
        same(functional.all_gather_tensor(own, 0, world) + 0, torch.cat(every))
        same(functional.reduce_scatter_tensor(own, "sum", 0, world) + 0, total.chunk(2)[rank])
        crossed = torch.cat([each.chunk(2)[rank] for each in every])
        same(functional.all_to_all_single(own, None, None, world) + 0, crossed)
        found = [own.clone(), 2 * own]
        with dist._coalescing_manager(device=own.device, async_ops=True) as manager:
            for each in found:
                dist.all_reduce(each)
        manager.wait()
        same(found, [total, 2 * total])


def test_a_functional_collectives_result_is_sent_before_it_is_awaited(device):
    @on_ranks(2)
    def _(rank):
        total = functional.all_reduce(torch.ones(4, device=device), "sum", dist.group.WORLD)
        (dist.send if rank else dist.recv)(total, 1 - rank)
        assert total.tolist() == [2] * 4


def test_a_callers_lists_are_its_own_again_at_once():
    @on_ranks(2)
    def _(rank):
        time.sleep(0.1 * rank)
        dist.barrier(async_op=True)
        chunks, found = [torch.ones(2), torch.ones(2)], torch.zeros(2)
        work = dist.reduce_scatter(found, chunks, async_op=True)
        chunks[:] = [torch.zeros(2)] * 2
        assert work.wait() and found.tolist() == [2, 2]


def test_all_to_all_in_place(device):
    @on_ranks(2)
    def _(rank):
        for _ in range(5):
            parts = [values(2 * rank + n, 1 << 18, device=device) for n in range(2)]
            dist.all_to_all(parts, parts)
            same(parts, [values(2 * n + rank, 1 << 18, device=device) for n in range(2)])


def test_checkpoints_are_saved_and_broadcast(tmp_path):
    @on_ranks(2)
    def _(rank):
        torch.manual_seed(rank)
        model = torch.nn.Linear(4, 4)
        options = state_dict.StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
        state_dict.set_model_state_dict(model, {} if rank else model.state_dict(), options=options)
        checkpoint.async_save(model.state_dict(), checkpoint_id=tmp_path).result()
        checkpoint.load(found := {"weight": torch.zeros(4, 4)}, checkpoint_id=tmp_path)
        torch.manual_seed(0)
        same([found["weight"], model.weight], [torch.nn.Linear(4, 4).weight] * 2)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_group_that_is_given_its_gpu_makes_a_mesh(device, tmp_path):
    @on_ranks(4, None)
    def _(rank):
        torch.cuda.set_device(gpu := torch.device(device, 0))
        place = {"rank": rank, "world_size": 4, "device_id": gpu}
        dist.init_process_group("ferry", f"file://{tmp_path}/store", **place)
        mesh = dist.init_device_mesh(device, (2, 2))
        dist.all_reduce(found := torch.tensor([rank], device=gpu), group=mesh.get_group(0))
        assert found == 2 + rank % 2 * 2


@pytest.mark.parametrize("size", [2, 3, 5])
def test_nobody_passes_a_barrier_before_the_last_has_come(size):
    @on_ranks(size)
    def times(rank):
        spans = []
        for late in range(size):
            time.sleep(0.03 * (rank == late))
            came = time.monotonic()
            dist.barrier()
            spans.append((came, time.monotonic()))
        return spans

    for spans in zip(*times, strict=True):
        assert max(came for came, _ in spans) <= min(left for _, left in spans)


def test_groups_do_not_wait_for_each_other(device):
    @on_ranks(2)
    def _(rank):
        groups = [dist.new_group(), dist.new_group()]
        found = [torch.full((9,), n + 1.0, device=device) for n in range(2)]
        works = [
            dist.all_reduce(found[n], group=groups[n], async_op=True) for n in (rank, 1 - rank)
        ]
        assert all(work.wait() and work.is_completed() and work.is_success() for work in works)
        assert [each[0].item() for each in found] == [2, 4]
        dist.destroy_process_group(groups[0])
        dist.all_reduce(found[0], group=groups[1])
        assert found[0][0] == 4


def test_a_ferry_group_beside_gloo():
    @on_ranks(3, "gloo")
    def _(rank):
        group = dist.new_group([0, 2], backend="ferry")
        if rank != 1:
            dist.all_reduce(found := torch.tensor([rank + 1]), group=group)
            assert found == 4 and dist.get_backend(group) == "ferry"
        dist.barrier()


def test_futures(device):
    @on_ranks(2)
    def _(rank):
        def again(future):
            return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

        found = torch.ones(3, device=device)
        arrival = dist.irecv(found.clone(), 1 - rank).get_future()
        assert not arrival.done()
        time.sleep(0.1 * rank)
        assert dist.all_reduce(found, async_op=True).get_future().then(again).wait()[0] == 4
        dist.send(found + rank, 1 - rank)
        assert arrival.wait()[0][0] == 5 - rank


def test_a_callback_waits_for_a_later_collective():
    @on_ranks(2)
    def _(rank):
        time.sleep(0.1 * rank)
        first, second = (dist.all_reduce(torch.ones(1), async_op=True) for _ in range(2))
        assert first.get_future().then(lambda _: second.result()[0]).wait() == 2


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_future_orders_its_callbacks_kernels_before_the_waiters(device):
    @on_ranks(2)
    def _(rank):
        def slowly_doubled(future):
            torch.cuda._sleep(100_000_000)
            return future.value()[0].mul_(2)

        time.sleep(0.3 * rank)
        with torch.cuda.stream(torch.cuda.Stream()):
            future = dist.all_reduce(torch.ones(9, device=device), async_op=True).get_future()
            assert future.then(slowly_doubled).wait().tolist() == [4] * 9


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_a_collective_follows_the_callers_stream(device):
    @on_ranks(2)
    def _(rank):
        found = torch.zeros(1 << 20, device=device)
        for number, is_async in enumerate((False, True, False, True)):
            with torch.cuda.stream(torch.cuda.Stream()):
                torch.cuda._sleep(100_000_000)
                work = dist.all_reduce(found.fill_(number + rank), async_op=is_async)
                assert not is_async or work.wait()
                assert (found == 2 * number + 1).all()


def test_autograd_and_inference_mode_see_no_write():
    @on_ranks(2)
    def _(rank):
        weight = torch.ones(4, requires_grad=True)
        loss = (weight * weight).sum()
        dist.broadcast(weight, 0)
        dist.all_reduce(weight, Op.AVG, async_op=True).wait()
        loss.backward()
        with torch.inference_mode():
            found = torch.ones(4)
            dist.all_reduce(found, async_op=True).wait()
        assert found[0] == weight.grad[0] == 2


def test_a_timeout_names_the_rank_and_nothing_lands_later():
    @on_ranks(2)
    def _(rank):
        group, found = dist.new_group(timeout=timedelta(seconds=3)), torch.full((4,), rank)
        group.set_timeout(timedelta(seconds=0.2))
        if not rank:
            with pytest.raises(RuntimeError, match=r"timed out.*broadcast.*rank1"):
                dist.broadcast(found, 1, group)
            works = dist.irecv(found, 1, group, 5), dist.isend(torch.ones(1 << 18), 1, group, 5)
            for work in works:
                with pytest.raises(RuntimeError, match=r"timed out.*tag 5.*rank1"):
                    work.wait()
        dist.barrier()
        if rank:
            with pytest.raises(RuntimeError, match="timed out"):
                dist.broadcast(found, 1, group)
            dist.send(found, 0, group, tag=5)
            with pytest.raises(RuntimeError, match="timed out"):
                dist.recv(torch.ones(1 << 18), 0, group, tag=5)
        dist.barrier()
        assert (found == rank).all()


def test_a_rank_that_never_joins_is_a_timeout():
    @on_ranks(2)
    def _(rank):
        if not rank:
            with pytest.raises(dist.DistError, match=r"(?i)timed? ?out"):
                dist.new_group(timeout=timedelta(seconds=0.3))
        dist.barrier()


def test_a_suspended_rank_has_the_groups_timeout():
    @on_ranks(2)
    def _(rank):
        dist.all_gather_object(pids := [None] * 2, os.getpid())
        if not rank:
            with stopped(pids[1]):
                time.sleep(DEFAULT_PEER_TIMEOUT_S + 3)
        dist.barrier()


def test_an_abort_fails_what_others_wait_for():
    @on_ranks(2)
    def _(rank):
        group = dist.new_group()
        if rank:
            dist.barrier()
            group.abort()
            return
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
        dist.barrier()
        with pytest.raises(dist.DistBackendError, match="rank1"):
            work.wait()


def test_a_wait_with_a_timeout_leaves_the_work_pending():
    @on_ranks(2)
    def _(rank):
        group, found = dist.new_group(), torch.ones(2)
        if rank:
            dist.barrier(group)
            dist.all_reduce(found)
            return
        work = dist.all_reduce(found, async_op=True)
        with pytest.raises(RuntimeError, match="timed out"):
            work.wait(timedelta(seconds=0.05))
        assert not work.is_completed()
        dist.barrier(group)
        assert work.result()[0][0] == 2


def test_a_rank_that_dies_fails_the_others_by_name(device):
    @on_ranks(3, dying=[2])
    def _(rank):
        survivors = dist.new_group([0, 1])
        dist.barrier()
        if rank == 2:
            dist.recv(torch.zeros(1), 0)
            dist.recv(torch.zeros(1), 1)
            os._exit(1)
        work = dist.broadcast(torch.ones(9, device=device), 2, async_op=True)
        future = work.get_future()
        dist.send(torch.zeros(1), 2)
        with pytest.raises(dist.DistBackendError, match="rank2"):
            work.wait()
        with pytest.raises(RuntimeError, match="rank2"):
            future.wait()
        assert not work.is_success()
        dist.barrier(survivors)


def test_misfits_are_named():
    @on_ranks(2)
    def _(rank):
        with pytest.raises(RuntimeError, match=r"float32\[\d\].*float32\[\d\]"):
            dist.all_reduce(torch.ones(4 + rank))
        with pytest.raises(ValueError, match="5 elements do not divide among 2"):
            dist.all_gather_into_tensor(torch.ones(5), torch.ones(2))
        with pytest.raises(ValueError, match="no rank 2 in a group of 2"):
            dist.group.WORLD.send([torch.ones(1)], 2, 0)
        dist.all_reduce(found := torch.ones(1))
        assert found == 2


def test_a_group_is_made_again_on_the_same_store(tmp_path):
    @on_ranks(2, None)
    def _(rank):
        store = dist.FileStore(str(tmp_path / "store"))
        before = None
        for _ in range(4):
            dist.init_process_group("ferry", store=store, rank=rank, world_size=2)
            dist.all_reduce(found := torch.ones(1))
            assert found == 2
            dist.destroy_process_group()
            before = before or len(os.listdir("/proc/self/fd"))
        assert len(os.listdir("/proc/self/fd")) == before


def test_ranks_on_two_hosts_need_the_secret(monkeypatch):
    monkeypatch.delenv("FERRY_SECRET", raising=False)
    monkeypatch.setattr(ferry.torch._joining, "host_id", os.getpid)

    @on_ranks(2, "gloo")
    def _(rank):
        with pytest.raises(RuntimeError, match="FERRY_SECRET"):
            dist.new_group(backend="ferry")


def test_a_program_exits_with_a_collective_pending(tmp_path):
    (program := tmp_path / "program.py").write_text(
        "import ferry.torch, torch, torch.distributed as dist\n"
        "dist.init_process_group('ferry')\n"
        "dist.all_reduce(found := torch.ones(1))\n"
        "dist.broadcast(found.clone(), 1 - dist.get_rank(), async_op=True)\n"
        "print(found.item())\n"
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(server.getsockname()[1])}
    ranks = [
        subprocess.Popen(
            [sys.executable, program],
            env=os.environ | place | {"RANK": rank, "WORLD_SIZE": "2"},
            stdout=subprocess.PIPE,
        )
        for rank in "01"
    ]
    assert [(each.communicate(timeout=120)[0], each.wait()) for each in ranks] == [
        (b"2.0\n", 0)
    ] * 2


@pytest.mark.skipif(torch.__version__ < "2.14", reason="needs python:vllm: it brings PyTorch 2.14")
def test_pytorch_finds_the_back_end_without_an_import(tmp_path):
    advertise_entry_points(tmp_path)
    code = (
        "import torch.distributed as dist\n"
        "dist.init_process_group('ferry', store=dist.HashStore(), rank=0, world_size=1)\n"
        "assert dist.group.WORLD.node.name"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_importing_ferry_imports_no_framework():
    code = "import ferry, sys; assert not {'torch', 'ray', 'vllm', 'nixl'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
