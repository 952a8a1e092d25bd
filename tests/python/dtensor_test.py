# SPDX-License-Identifier: GPL-2.0-only
"""FSDP2, tensor parallelism and DTensors of any form, on four ranks under torchrun."""

import functools
import gc
import math
import random

import ferry
import pytest
from helpers import LONG, optional
from ranks import SIZE, on_every_rank

torch, pytestmark = optional("torch")
if torch:
    from torch import nn
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )
    from torch.distributed.tensor.placement_types import _StridedShard
    from torch.multiprocessing.reductions import StorageWeakRef


@functools.cache
def mesh_of(*shape, ranks=None):
    """All ranks ask for the same meshes in the same order."""
    numbers = torch.tensor(ranks or range(math.prod(shape))).view(shape)
    return DeviceMesh("cpu", numbers, mesh_dim_names=tuple("abc"[: len(shape)]))


def network(seed, hidden=16):
    """Its last weight is tied to its first. The last of four ranks has none of its 3 rows."""
    torch.manual_seed(seed)
    layers = [nn.Embedding(3, 6), nn.Linear(6, hidden), nn.Tanh(), nn.Linear(hidden, 6)]
    model = nn.Sequential(*layers, nn.LayerNorm(6), nn.Linear(6, 3, bias=False))
    model[5].weight = model[0].weight
    model.register_buffer("steps", torch.tensor(seed))
    return model


def tensor_parallel(model, mesh):
    return parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})


def fsdp(model, mesh, **options):
    fully_shard(model[1], mesh=mesh, **options)
    return fully_shard(model, mesh=mesh, **options)


def by_last_dimension(parameter):
    return Shard(parameter.ndim - 1)


SHARDINGS = {
    "whole": lambda model: model,
    "fsdp": lambda model: fsdp(model, mesh_of(4)),
    "hsdp": lambda model: fsdp(model, mesh_of(2, 2)),
    "columns": lambda model: fsdp(model, mesh_of(2, 2), shard_placement_fn=by_last_dimension),
    "tp": lambda model: tensor_parallel(model, mesh_of(4)),
    "fsdp and tp": lambda model: fsdp(
        tensor_parallel(model, mesh_of(2, 2)["b"]), mesh_of(2, 2)["a"]
    ),
}


def logits_of(model):
    return model(torch.tensor([[0, 2, 1, 1]]))


def train(model):
    logits_of(model).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.01, foreach=False).step()
    model.zero_grad()
    model.steps += 1


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def gathered(model):
    return {key: whole(each).clone() for key, each in model.state_dict().items()}


def assert_same(got, expected):
    torch.testing.assert_close(dict(got), dict(expected), rtol=0, atol=0)


@pytest.mark.parametrize("source", SHARDINGS)
@on_every_rank
def test_a_trained_model_arrives_in_every_sharding(rank, source):
    trained = SHARDINGS[source](network(0))
    workers = [shard(network(1)) for shard in SHARDINGS.values()]
    for options in ({}, {"relay": True, "atomic": True}):
        train(trained)
        rank.publish(trained)
        weights = gathered(trained)
        assert_same(rank.fetch(), weights)
        with torch.no_grad():
            logits = logits_of(trained)
            for worker in workers:
                rank.fetch(worker, **options)
                assert_same(gathered(worker), weights)
                torch.testing.assert_close(logits_of(worker), logits)


@pytest.mark.parametrize("shape", [(2, 2), (1, 4), (4, 1)])
@on_every_rank
def test_fsdp_over_uneven_tensor_parallelism(rank, shape):
    """full_tensor() cuts in another order than FSDP, so the unsharded weights are the truth."""
    mesh = mesh_of(*shape)
    for hidden in (1, 2, 3, 5, 7, 9, 10, 13):
        source, into = (
            fsdp(tensor_parallel(network(seed, hidden), mesh["b"]), mesh["a"]) for seed in (0, 1)
        )
        rank.publish(source)
        assert_same(rank.fetch(), network(0, hidden).state_dict())
        rank.fetch(into)
        for got, expected in zip(into.parameters(), source.parameters(), strict=True):
            assert torch.equal(got.to_local(), expected.to_local())


def test_a_rank_whose_rows_only_the_module_can_tell(trainer):
    """With 38 rows on 4 by 4 ranks, the order of the cuts moves rows and keeps their number."""
    import torch.distributed as dist
    from torch.testing._internal.distributed.fake_pg import FakeStore

    def on_this_rank(seed):
        plan = {"1": ColwiseParallel(), "3": RowwiseParallel()}
        model = parallelize_module(network(seed, 38), mesh[names[1]], plan, src_data_rank=None)
        return fsdp(model, mesh[names[0]])

    source = network(0, 38)
    trainer.publish_each(lambda rank: source)
    peer, refusals = trainer.worker(), []
    for number in range(16):
        dist.init_process_group("fake", store=FakeStore(), rank=number, world_size=16)
        try:
            # DTensor's caches would take an earlier rank's mesh of the same names for this one.
            names = f"dp{number}", f"tp{number}"
            mesh = DeviceMesh("cpu", torch.arange(16).view(4, 4), mesh_dim_names=names)
            into, expected = on_this_rank(1), on_this_rank(0)
            try:
                peer.fetch_state_dict("p", on_this_rank(1).state_dict()).wait(LONG)
            except ferry.InvalidArgument as error:
                refusals.append(str(error))
            peer.fetch_state_dict("p", into).wait(LONG)
            for got, own in zip(into.parameters(), expected.parameters(), strict=True):
                assert torch.equal(got.to_local(), own.to_local())
        finally:
            dist.destroy_process_group()
    assert refusals and all("pass FSDP's module itself" in each for each in refusals)


@on_every_rank
def test_pipeline_stages_have_different_names(rank):
    def stage(seed, mesh, number):
        model = network(seed)
        for index in range(3) if number else range(3, 6):
            model[index] = nn.Identity()
        return fully_shard(model, mesh=mesh)

    mesh, weights = mesh_of(2, 2), network(0).state_dict()
    rank.publish(stage(0, mesh["b"], rank.number // 2))
    assert_same(rank.fetch(), weights)
    into = stage(1, mesh["a"], rank.number % 2)
    with pytest.raises(ferry.InvalidArgument, match="destination has no part of it"):
        rank.fetch(into)
    rank.fetch(into, strict=False)
    assert_same(got := gathered(into), {key: weights[key] for key in got})


@on_every_rank
def test_ranks_outside_a_mesh_hold_nothing_of_its_tensors(rank):
    def on(ranks, tensor, placement):
        return distribute_tensor(tensor, mesh_of(2, ranks=ranks), [placement], src_data_rank=None)

    w, b = torch.arange(35.0).view(7, 5), torch.arange(3)
    rank.publish({"w": on((2, 3), w, Shard(0)), "b": on((1, 3), b, Replicate())})
    assert_same(rank.fetch(), {"w": w, "b": b})
    into = {"w": on((1, 3), -w, Shard(1)), "b": on((1, 3), -b, Shard(0))}
    rank.fetch(into)
    if rank.number in (1, 3):
        assert_same({key: each.full_tensor() for key, each in into.items()}, {"w": w, "b": b})


@on_every_rank
def test_partial_is_refused_by_name_on_all_ranks(rank):
    partial = DTensor.from_local(torch.ones(3), mesh_of(2, 2), [Replicate(), Partial()])
    message = r"'grad'.*Partial\(sum\).*redistribute"
    for state in ({"grad": partial}, {"grad": partial} if rank.number == 2 else {}):
        with pytest.raises(ferry.InvalidArgument, match=message):
            rank.publish(state)
    with pytest.raises(ferry.InvalidArgument, match=message):
        rank.start_fetch({"grad": partial})
    rank.publish({"grad": partial.redistribute(placements=[Shard(0), Shard(0)])})
    assert rank.fetch()["grad"].tolist() == [2, 2, 2]


@on_every_rank
def test_what_is_no_flat_dict_or_has_no_memory_is_refused_by_name(rank):
    model = SHARDINGS["fsdp"](network(0))
    with torch.device("meta"):
        unborn = nn.Linear(4, 4)
    for call in (rank.publish, rank.start_fetch):
        with pytest.raises(ferry.InvalidArgument, match=r'"weight".*meta'):
            call(fully_shard(unborn, mesh=mesh_of(4)) if call == rank.publish else unborn)
        with pytest.raises((TypeError, ferry.InvalidArgument), match=r"'model.*flat dict"):
            call({"model": model.state_dict()})
    with pytest.raises(ferry.InvalidArgument, match=r"'0.weight'.*Job.publish_state_dict\(\)"):
        rank.worker.publish_state_dict("p", model)


@on_every_rank
def test_tied_weights_travel_once_and_stay_tied(rank):
    rank.publish(SHARDINGS["fsdp"](network(0)))
    into = SHARDINGS["tp"](network(1))
    (op := rank.start_fetch(into)).wait(LONG)
    local = (each.to_local() if isinstance(each, DTensor) else each for each in into.parameters())
    assert op.nbytes == sum(each.nbytes for each in local) + into.steps.nbytes
    assert into[5].weight is into[0].weight and torch.equal(into[5].weight, network(0)[0].weight)


@on_every_rank
def test_dtype_casts_the_master_weights_of_mixed_precision(rank):
    policy = MixedPrecisionPolicy(param_dtype=torch.float16)
    trained = fully_shard(network(0), mesh=mesh_of(4), mp_policy=policy)
    logits_of(trained)
    rank.publish(trained, dtype=torch.bfloat16)
    into = SHARDINGS["tp"](network(1).bfloat16())
    rank.fetch(into)
    assert_same(gathered(into), network(0).bfloat16().state_dict())


@pytest.mark.parametrize("meanwhile", [False, True])
@on_every_rank
def test_fsdp_does_not_go_on_with_the_weights_that_it_has_gathered(rank, meanwhile):
    into = fully_shard(network(1), mesh=mesh_of(4), reshard_after_forward=False)
    with torch.no_grad():
        logits_of(into)
        op = rank.start_fetch(into, version=None)
        if meanwhile:
            logits_of(into)
        rank.publish(network(0))
        op.wait(LONG)
        torch.testing.assert_close(logits_of(into), logits_of(network(0)))


@on_every_rank
def test_a_backward_pass_that_needs_the_old_weights_fails(rank):
    rank.publish({"w": torch.ones(8)})
    w = nn.Parameter(distribute_tensor(torch.zeros(8), mesh_of(4), [Shard(0)]))
    for _ in range(2):
        square = (w * w).to_local().sum()
        rank.fetch({"w": w})
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            square.backward()


def replace_weight(model, placement=None):
    old = model[1].weight.detach()
    placements = [placement] if placement else old.placements
    model[1].weight = nn.Parameter(distribute_tensor(old.full_tensor() + 0, mesh_of(4), placements))


def free_and_allocate(model):
    storage = model[1].weight.to_local().untyped_storage()
    kept = storage.clone()
    storage.resize_(0)
    storage.resize_(kept.nbytes()).copy_(kept)


def copy_of(model):
    return {key: each.clone() for key, each in model.state_dict().items()}


CHANGES = {
    "replaced": replace_weight,
    "resharded": lambda model: replace_weight(model, Replicate()),
    "moved": lambda model: model.double().float(),
    "assigned": lambda model: model.load_state_dict(copy_of(model), assign=True),
    "freed and allocated": free_and_allocate,
    "a plain one moved": lambda model: setattr(model[4].bias, "data", model[4].bias.data.clone()),
    "a buffer replaced": lambda model: setattr(model, "steps", model.steps.clone()),
}


@pytest.mark.parametrize("change", CHANGES)
@on_every_rank
def test_a_model_is_followed_between_versions_and_a_change_during_a_fetch_fails_it(rank, change):
    source, into = (SHARDINGS["tp"](network(seed)) for seed in (0, 1))
    for _ in range(2):
        with torch.no_grad():
            for tensor in source.state_dict().values():
                tensor += 1
        rank.publish(source)
        rank.fetch(into)
        assert_same(gathered(into), gathered(source))
        for model in (source, into):
            CHANGES[change](model)
    op = rank.start_fetch(into, version=rank.version + 1)
    CHANGES[change](into)
    rank.publish(source)
    with pytest.raises(ferry.FailedPrecondition, match="moved after it was posted"):
        op.wait(LONG)


@pytest.mark.parametrize("sharding", ["fsdp", "tp"])
@pytest.mark.parametrize("end", ["offloaded", "dropped"])
@on_every_rank
def test_memory_that_a_model_has_left_is_freed(rank, sharding, end):
    model = SHARDINGS[sharding](network(0))
    rank.publish(model)
    rank.fetch(model)
    locals_ = [getattr(each, "_local_tensor", each) for each in model.parameters()]
    storages = [StorageWeakRef(each.untyped_storage()) for each in locals_]
    del locals_
    if end == "offloaded":
        model.to(torch.bfloat16)
    else:
        del model
    # DTensor's own caches have cycles.
    gc.collect()
    assert [each.expired() for each in storages] == [True] * len(storages)


@on_every_rank
def test_the_same_model_is_taken_apart_once(rank):
    model, made = SHARDINGS["fsdp and tp"](network(0)), []
    with pytest.MonkeyPatch.context() as patch:
        make = ferry._core.make_places
        patch.setattr(ferry._core, "make_places", lambda given: made.append(1) or make(given))
        for _ in range(3):
            train(model)
            rank.publish(model)
            rank.fetch(model)
    assert made == [1]


@on_every_rank
def test_a_state_dict_of_copies_is_published_but_is_no_destination(rank):
    def double_bias(module, state, prefix, metadata):
        state["1.bias"] = 2 * state["1.bias"].detach()

    model = SHARDINGS["tp"](network(0))
    model.register_state_dict_post_hook(double_bias)
    rank.publish(model)
    assert torch.equal(rank.fetch()["1.bias"], 2 * network(0)[1].bias)
    with pytest.raises(ferry.InvalidArgument, match=r"'1.bias'.*no parameter or buffer"):
        rank.fetch(model)


@on_every_rank
def test_a_dimension_that_is_cut_from_the_last_axis_of_the_mesh_first(rank):
    from torch.distributed.tensor._dtensor_spec import ShardOrderEntry

    w = torch.arange(8.0)
    local = w.chunk(2)[rank.number % 2].chunk(2)[rank.number // 2]
    tensor = DTensor.from_local(local, mesh_of(2, 2), [Shard(0), Shard(0)])
    tensor._spec.shard_order = (ShardOrderEntry(0, (1, 0)),)
    rank.publish({"w": tensor})
    assert torch.equal(tensor.full_tensor(), w) and torch.equal(rank.fetch()["w"], w)


MESHES = [(4,), (2, 2), (1, 4), (4, 1), (2, 1, 2), (3,), (2,), (1,)]


def random_dtensor(rng, values):
    shape = rng.choice(MESHES)
    ranks = rng.choice([range(SIZE), (3, 1, 2, 0)])
    mesh = mesh_of(*shape, ranks=tuple(sorted(ranks[: math.prod(shape)])))
    choices = [Replicate(), *map(Shard, range(values.ndim)), *map(Shard, range(values.ndim))]
    placements = [rng.choice(choices) for _ in shape]
    if values.ndim and rng.random() < 0.3:
        dimension, parts = rng.randrange(values.ndim), rng.choice([2, 3])
        placements[0] = _StridedShard(dimension, split_factor=parts)
    return distribute_tensor(values, mesh, placements, src_data_rank=None)


def check_random_shardings(rank, seed):
    rng, values = random.Random(seed), {}
    for index in range(10):
        shape = [rng.choice([0, 1, 2, 3, 5, 8, 9, 12, 33]) for _ in range(rng.randint(1, 3))]
        dtype = rng.choice([torch.float32, torch.int64, torch.bfloat16, torch.uint8])
        generator = torch.Generator().manual_seed(seed + index)
        values[f"t{index}"] = torch.randint(1, 250, shape, generator=generator).to(dtype)
    source = {key: random_dtensor(rng, each) for key, each in values.items()}
    into = {key: random_dtensor(rng, torch.zeros_like(each)) for key, each in values.items()}
    rank.publish(source)
    assert_same(rank.fetch(), values)
    rank.fetch(into, relay=rng.random() < 0.5, atomic=rng.random() < 0.5)
    for key, tensor in [*source.items(), *into.items()]:
        mesh, placements = tensor.device_mesh, tensor.placements
        # full_tensor() cannot do most strided placements.
        if isinstance(placements[0], _StridedShard):
            expected = distribute_tensor(values[key], mesh, placements, src_data_rank=None)
            assert torch.equal(tensor.to_local(), expected.to_local()), (seed, key, tensor._spec)
        elif mesh.get_coordinate() is not None and tensor.numel():
            assert torch.equal(tensor.full_tensor(), values[key]), (seed, key, tensor._spec)


@on_every_rank
def test_random_meshes_placements_and_shapes(rank):
    for seed in range(8):
        check_random_shardings(rank, seed)


@on_every_rank
def test_a_long_run_of_random_meshes_placements_and_shapes(rank):
    for seed in range(100, 400):
        check_random_shardings(rank, seed)
