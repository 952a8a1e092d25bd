# SPDX-License-Identifier: GPL-2.0-only
"""PyTorch on the CPU."""

import ferry
import pytest
from helpers import LARGE, LONG, need, optional

torch, pytestmark = optional("torch")


def make_model(seed):
    torch.manual_seed(seed)
    embed, head = torch.nn.Embedding(500, 64), torch.nn.Linear(64, 500, bias=False)
    head.weight = embed.weight
    model = torch.nn.Sequential(embed, torch.nn.BatchNorm1d(64), head)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 * seed)
    model(torch.randint(500, (8,))).square().mean().backward()
    optimizer.step()
    return model, optimizer


@pytest.mark.parametrize(
    "name", ["float32", "bfloat16", "float8_e4m3fn", "float8_e5m2", "bool", "complex64"]
)
def test_a_tensor_keeps_its_type_and_is_written_in_place(pair, name):
    to_b, to_a = pair
    sent = torch.randn(300, 400).to(getattr(torch, name)).T
    out = torch.empty(400, 300, dtype=sent.dtype)
    to_b.send("x", sent)
    to_b.send("x", sent)
    new = to_a.recv("x", framework="torch", device=out.device).wait(LONG)
    assert to_a.recv("x", out).wait(LONG) is out and new.dtype == sent.dtype
    for got in (new, out):
        assert torch.equal(got.view(torch.uint8), sent.contiguous().view(torch.uint8))


def test_bfloat16_crosses_between_frameworks(pair):
    to_b, to_a = pair
    need("ml_dtypes")
    to_b.send("x", torch.tensor([1.5, -3], dtype=torch.bfloat16))
    array = to_a.recv("x").wait(LONG)
    assert array.numpy().tolist() == torch.from_dlpack(array).tolist() == [1.5, -3]
    assert torch.from_dlpack(array).data_ptr() == array.numpy().ctypes.data


def test_tensors_that_require_grad_pass_and_autograd_sees_the_write(pair):
    to_b, to_a = pair
    weight = torch.nn.Parameter(torch.ones(4))
    loss = (weight * weight).sum()
    to_b.send("x", weight * 3)
    assert to_a.recv("x", weight).wait(LONG) is weight
    assert weight.tolist() == [3] * 4 and weight.requires_grad and weight.is_leaf
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()
    with torch.inference_mode():
        out = torch.zeros(4)
    to_b.send("x", weight)
    assert to_a.recv("x", out).wait(LONG).tolist() == [3] * 4


def test_memory_in_flight_survives_new_data_for_its_tensor(pair):
    to_b, to_a = pair
    source = torch.full((LARGE * 100,), 5.0)
    to_b.send("x", source)
    source.data = torch.zeros(1)
    assert bool((to_a.recv("x", framework="torch").wait(LONG) == 5).all())


def test_blocks_may_be_a_tensor(pair):
    to_b, to_a = pair
    pool, table = (
        ferry.empty((9, 5000), torch.float16, framework="torch").normal_(),
        torch.tensor([8, 2]),
    )
    to_b.send("kv", pool, blocks=table.int())
    assert torch.equal(to_a.recv("kv", framework="torch").wait(LONG), pool[table])


def test_a_conjugate_view_receives_its_blocks(pair):
    to_b, to_a = pair
    sent, memory = torch.randn(2, 5, dtype=torch.complex64), torch.ones(3, 5, dtype=torch.complex64)
    to_b.send("x", sent)
    into = memory.conj()
    assert to_a.recv("x", into, blocks=[2, 0]).wait(LONG) is into
    assert torch.equal(into[[2, 0]], sent) and bool((memory[1] == 1).all())


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.eye(3).to_sparse(), "sparse"),
        (lambda: torch.empty(3, device="meta"), "on meta"),
        (lambda: torch.zeros(1).expand(3), "overlap"),
        (lambda: torch.nn.Linear(1, 1), "_state_dict"),
        (lambda: torch.masked.masked_tensor(torch.ones(1), torch.ones(1) > 0), "memory of its own"),
    ],
)
def test_what_is_not_plain_memory_is_refused(pair, make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pair[0].recv("x", make())


def test_a_model_is_updated_in_place(pair):
    to_b, to_a = pair
    (trained, _), (served, _) = make_model(1), make_model(2)
    address = served[0].weight.data_ptr()
    with to_a.node.publish_state_dict("policy", trained):
        to_b.fetch_state_dict("policy", into=served).wait(LONG)
    torch.testing.assert_close(served.state_dict(), trained.state_dict(), rtol=0, atol=0)
    assert served[2].weight.data_ptr() == served[0].weight.data_ptr() == address


def test_a_checkpoint_loads_as_if_from_a_file(pair):
    to_b, to_a = pair
    (model, optimizer), (other, other_optimizer) = make_model(1), make_model(2)
    to_b.send_state_dict("c", {"model": model.state_dict(), "optimizer": optimizer.state_dict()})
    checkpoint = to_a.recv_state_dict("c").wait(LONG)
    assert checkpoint["model"]._metadata == model.state_dict()._metadata
    other.load_state_dict(checkpoint["model"])
    other_optimizer.load_state_dict(checkpoint["optimizer"])
    got, expected = other_optimizer.state_dict(), optimizer.state_dict()
    assert got["param_groups"] == expected["param_groups"]
    torch.testing.assert_close(got["state"], expected["state"], rtol=0, atol=0)
    torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_a_modules_extra_state_is_loaded_too(pair):
    class Counting(torch.nn.Module):
        count = 0

        def get_extra_state(self):
            return {"count": self.count}

        def set_extra_state(self, state):
            self.count = state["count"]

    to_b, to_a = pair
    sent, into = Counting(), Counting()
    sent.count = 9
    to_b.send_state_dict("m", sent)
    to_a.recv_state_dict("m", into).wait(LONG)
    assert into.count == 9
