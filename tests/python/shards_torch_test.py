# SPDX-License-Identifier: GPL-2.0-only
"""Shards of PyTorch's plain tensors: casts, and parameters that move."""

import ferry
import numpy as np
import pytest
from helpers import LONG, optional
from trainers import rows_of

torch, pytestmark = optional("torch")

FLOATS = ["float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def hard_values(dtype):
    """Every pattern of the top 16 bits, so NaNs, infinities and denormals; and ties below them."""
    if dtype.itemsize == 1:
        return torch.arange(768).to(torch.uint8).view(dtype)
    top = np.arange(1 << 16, dtype=f"u{dtype.itemsize}")
    low_bits = 8 * dtype.itemsize - 16
    half = 1 << low_bits >> 1
    lows = [0, 1, half - 1, half, half + 1] if low_bits else [0]
    return torch.from_numpy(np.concatenate([top << low_bits | low for low in lows])).view(dtype)


def same_bits(a, b):
    as_bytes = (each.contiguous().view(-1).view(torch.uint8) for each in (a, b))
    return a.dtype == b.dtype and a.shape == b.shape and torch.equal(*as_bytes)


@pytest.mark.parametrize("name", FLOATS)
def test_dtype_casts_each_bit_as_to_does_and_leaves_other_types(trainer, name):
    dtype = getattr(torch, name)
    wholes = {source: hard_values(getattr(torch, source)) for source in FLOATS}
    across = {f"{key} across": whole.view(64, -1).T for key, whole in wholes.items()}
    others = {"int": torch.arange(5), "bool": torch.ones(5).bool(), "complex": torch.ones(5) * 1j}
    trainer.publish(wholes | across | others, dtype=dtype)
    got = trainer.worker().fetch_state_dict("p").wait(LONG)
    for key, whole in (wholes | across).items():
        cast = [rows_of(whole, rank, 3).tensor.to(dtype) for rank in range(3)]
        assert same_bits(got[key], torch.cat(cast)), key
    assert all(same_bits(got[key], whole) for key, whole in others.items())


def test_numpy_arrays_scalars_and_empty_shards_are_cast_too(trainer):
    values = np.linspace(-1e5, 1e5, 14, dtype=np.float32).reshape(2, 7)
    scalar = torch.tensor(1 / 3, requires_grad=True)
    trainer.publish_each(
        lambda rank: {"w": rows_of(values[::-1], rank, 3), "s": scalar}, dtype="float16"
    )
    got = trainer.worker().fetch_state_dict("p", framework="torch").wait(LONG)
    assert same_bits(got["w"], torch.from_numpy(values).flip(0).half())
    assert same_bits(got["s"], scalar.detach().half())


def test_the_same_shards_are_cast_within_and_outside_inference_mode(tmp_path):
    state = {"w": rows_of(w := torch.zeros(100), 0, 1)}
    with ferry.Job([f"unix:{tmp_path}/0"], 0) as job:
        for turn in range(8):
            w += 1
            with torch.inference_mode(turn < 4):
                publication = job.publish_state_dict("p", state, dtype="float16")
            assert same_bits(job.peer(0).fetch_state_dict("p").wait(LONG)["w"], w.half())
            publication.withdraw()


def test_a_module_without_shards_is_a_replica_and_a_whole_one_converts(trainer):
    source, into = torch.nn.BatchNorm1d(5), torch.nn.BatchNorm1d(5)
    source(torch.randn(9, 5))
    trainer.publish_each(lambda rank: source, dtype=torch.bfloat16)
    trainer.worker().fetch_state_dict("p", into, atomic=True).wait(LONG)
    assert torch.equal(into.running_mean, source.running_mean.bfloat16().float())
    assert into.num_batches_tracked == 1


@pytest.mark.parametrize("wrap", [lambda each: each, lambda each: ferry.Shard(each, (0,))])
def test_a_parameter_can_be_offloaded_and_swapped_while_its_dict_lives(trainer, wrap):
    from torch.multiprocessing.reductions import StorageWeakRef

    wholes = {"large": torch.randn(5 << 20), "small": torch.randn(3)}
    trainer.publish(wholes)
    peer, parameter = trainer.worker(), torch.nn.Parameter(torch.zeros(5 << 20))
    into = {"small": ferry.Shard(torch.zeros(3), (0,)), "large": wrap(parameter)}
    for move in (
        lambda: setattr(parameter, "data", torch.zeros_like(parameter)),
        lambda: torch.utils.swap_tensors(
            parameter, torch.nn.Parameter(torch.zeros_like(parameter))
        ),
    ):
        peer.fetch_state_dict("p", into).wait(LONG)
        assert torch.equal(parameter, wholes["large"])
        storage = StorageWeakRef(parameter.untyped_storage())
        move()
        assert storage.expired()


def test_freed_storage_is_refused_by_name_and_a_relay_does_not_read_it(trainer):
    trainer.publish({"w": (w := torch.randn(1 << 20))})
    first, freed, other = trainer.worker(), *({"w": ferry.Shard(w * 0, (0,))} for _ in range(2))
    first.fetch_state_dict("p", freed, relay=True).wait(LONG)
    freed["w"].tensor.untyped_storage().resize_(0)
    (op := trainer.worker().fetch_state_dict("p", other, relay=True)).wait(LONG)
    assert torch.equal(other["w"].tensor, w) and op.relayed_bytes == 0
    with pytest.raises(ferry.InvalidArgument, match=r'"w".*storage was freed'):
        first.fetch_state_dict("p", freed)


@pytest.mark.parametrize("atomic", [False, True])
def test_storage_that_is_freed_during_a_fetch_is_not_written(trainer, atomic):
    into = {"w": ferry.Shard(torch.zeros(1 << 20), (0,))}
    op = trainer.worker().fetch_state_dict("p", into, wait=True, relay=True, atomic=atomic)
    into["w"].tensor.untyped_storage().resize_(0)
    trainer.publish({"w": torch.ones(1 << 20)})
    with pytest.raises(ferry.FailedPrecondition):
        op.wait(LONG)
