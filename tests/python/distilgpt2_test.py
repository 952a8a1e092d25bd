# SPDX-License-Identifier: GPL-2.0-only
"""distilgpt2 takes a training step under FSDP2, and arrives in other shardings."""

import importlib.util

import ferry
import pytest
from dtensor_test import mesh_of, whole
from helpers import optional
from ranks import SIZE, on_every_rank
from support import MODEL

torch, pytestmark = optional("torch")
if torch:
    import torch.distributed as dist
    from torch import nn
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import (
        ColwiseParallel,
        RowwiseParallel,
        parallelize_module,
    )

WIDTH = 768
# "Hello, my dog is cute"
TOKENS = [[15496, 11, 616, 3290, 318, 13779]]


@pytest.fixture
def directory():
    if not importlib.util.find_spec("transformers"):
        pytest.skip("needs python:transformers: tests/python/frameworks installs it")
    from huggingface_hub import hf_hub_download

    for file in (MODEL, MODEL.with_name("config.json")):
        try:
            if not file.exists():
                hf_hub_download("distilbert/distilgpt2", file.name, local_dir=file.parent)
        except Exception as error:
            pytest.skip(f"needs path:{file}: Hugging Face does not give it: {error!r:.200}")
    return MODEL.parent


def distilgpt2(directory):
    """Its Conv1D layers become the Linear ones that PyTorch's tensor parallelism knows."""
    from transformers import AutoModelForCausalLM
    from transformers.pytorch_utils import Conv1D

    model = AutoModelForCausalLM.from_pretrained(directory)
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            linear = nn.Linear(*layer.weight.shape, device="meta")
            linear.weight = nn.Parameter(layer.weight.detach().T.contiguous())
            linear.bias = layer.bias
            model.set_submodule(name, linear)
    return model


def blank(directory):
    model = distilgpt2(directory).requires_grad_(False)
    for parameter in model.parameters():
        parameter.fill_(float("nan"))
    return model


def fsdp(model, mesh):
    for block in model.transformer.h:
        fully_shard(block, mesh=mesh)
    return fully_shard(model, mesh=mesh)


def tensor_parallel(model, mesh):
    """A plain cut of the fused c_attn would tear heads apart, so attention sees all of it."""
    plan = {
        "attn.c_attn": ColwiseParallel(output_layouts=Replicate()),
        "attn.c_proj": RowwiseParallel(input_layouts=Replicate()),
        "mlp.c_fc": ColwiseParallel(),
        "mlp.c_proj": RowwiseParallel(),
    }
    for block in model.transformer.h:
        parallelize_module(block, mesh, plan, src_data_rank=None)
    return model


def shard_heads_by_hand(model, rank):
    """Each rank keeps a quarter of the heads, as in an inference engine. Gives the destination."""
    width, shards = WIDTH // SIZE, {}
    first = rank * width

    def add_up(layer, inputs, output):
        dist.all_reduce(output)
        return output - (SIZE - 1) * layer.bias

    for number, block in enumerate(model.transformer.h):
        name, attention = f"transformer.h.{number}.attn", block.attn
        attention.split_size = width
        attention.c_attn, attention.c_proj = nn.Linear(WIDTH, 3 * width), nn.Linear(width, WIDTH)
        attention.c_proj.register_forward_hook(add_up)
        shards[f"{name}.c_proj.weight"] = ferry.Shard(attention.c_proj.weight, (0, first))
        for key, fused in attention.c_attn.state_dict().items():
            shards[f"{name}.c_attn.{key}"] = [
                ferry.Shard(part, (index * WIDTH + first, 0)[: part.ndim])
                for index, part in enumerate(fused.chunk(3))
            ]
    return model.state_dict() | shards


def logits_of(model):
    with torch.no_grad():
        return model(torch.tensor(TOKENS)).logits


def assert_holds(entry, expected):
    if not isinstance(entry, list | ferry.Shard):
        assert torch.equal(whole(entry), expected)
        return
    for shard in entry if isinstance(entry, list) else [entry]:
        spans = zip(shard.offset, shard.tensor.shape, strict=True)
        assert torch.equal(shard.tensor, expected[tuple(slice(at, at + n) for at, n in spans)])


TRAINERS = {
    "fsdp": lambda model: fsdp(model, mesh_of(4)),
    "hsdp": lambda model: fsdp(model, mesh_of(2, 2)),
    "fsdp and tp": lambda model: fsdp(
        tensor_parallel(model, mesh_of(2, 2)["b"]), mesh_of(2, 2)["a"]
    ),
}


@pytest.mark.parametrize("sharding", TRAINERS)
@on_every_rank
def test_every_weight_and_the_logits_are_the_trainers(rank, directory, sharding):
    tokens, trained = torch.tensor(TOKENS), TRAINERS[sharding](distilgpt2(directory))
    before = trained(tokens, labels=tokens)
    before.loss.backward()
    torch.optim.SGD(trained.parameters(), lr=1e-3, foreach=False).step()
    trained.zero_grad()
    rank.publish(trained)
    weights = {key: each.full_tensor() for key, each in trained.state_dict().items()}
    logits = logits_of(trained)
    assert (logits - before.logits).abs().max() > 0.1

    for prepare in (
        lambda model: model,
        lambda model: tensor_parallel(model, mesh_of(4)),
        lambda model: fsdp(model, mesh_of(2, 2)["b"]),
        lambda model: shard_heads_by_hand(model, rank.number),
    ):
        into = prepare(worker := blank(directory))
        rank.fetch(into, relay=True)
        entries = into.state_dict() if into is worker else into
        assert entries.keys() == weights.keys()
        for key, entry in entries.items():
            assert_holds(entry, weights[key])
        torch.testing.assert_close(logits_of(worker), logits, rtol=0, atol=1e-3)
