# SPDX-License-Identifier: GPL-2.0-only
"""Prepared bundles of PyTorch's tensors, which can move or change their form at any time."""

import gc
import weakref

import ferry
import pytest
from helpers import LARGE, LONG, optional

torch, pytestmark = optional("torch")


def set_data(tensor, make):
    tensor.data = make(tensor.data)


def free_and_allocate(tensor):
    storage = tensor.untyped_storage()
    nbytes = storage.nbytes()
    storage.resize_(0)
    storage.resize_(nbytes)


CHANGES = {
    "other data": lambda tensor: set_data(tensor, torch.clone),
    "another type": lambda tensor: set_data(tensor, lambda data: data.view(torch.int32)),
    "an offset": lambda tensor: set_data(tensor, lambda data: data[1:]),
    "set_": lambda tensor: tensor.set_(torch.empty(7)),
    "transposed": lambda tensor: tensor.transpose_(0, -1),
    "resized": lambda tensor: tensor.resize_(LARGE),
    "shared": lambda tensor: tensor.share_memory_(),
    "swapped": lambda tensor: torch.utils.swap_tensors(tensor, torch.empty(5)),
    "freed and allocated": free_and_allocate,
}


@pytest.fixture(params=["probed", "unknown"])
def probe(request, monkeypatch):
    """A release whose tensors cannot be read only takes longer."""
    assert ferry._probes.knows_tensors()
    if request.param == "unknown":
        monkeypatch.setattr(ferry._probes, "knows_tensors", lambda: False)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("shape", [(4, 4), (2,) * 7])
@pytest.mark.parametrize("verbs", [("send", "recv"), ("send_state_dict", "recv_state_dict")])
def test_a_member_that_has_changed_is_prepared_again(pair, probe, change, shape, verbs):
    sent, into = (ferry.Bundle({"kept": torch.ones(3), "w": torch.ones(shape)}) for _ in range(2))
    for turn in range(2):
        sent["w"].copy_(torch.arange(sent["w"].numel()).view(sent["w"].shape) + turn)
        getattr(pair[0], verbs[0])("b", sent)
        getattr(pair[1], verbs[1])("b", into).wait(LONG)
        assert torch.equal(into["w"], sent["w"])
        pair[0].send("b", sent)
        assert torch.equal(pair[1].recv("b", framework="torch").wait(LONG)["w"], sent["w"])
        for bundle in () if turn else (sent, into):
            CHANGES[change](bundle["w"])


def test_an_operation_looks_at_no_member_that_is_as_it_was(pair, monkeypatch):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Linear(4, 4))
    sent, into = ferry.Bundle(model.state_dict()), ferry.Bundle(dict(model.named_parameters()))
    looked_at, look = [], ferry._views._view_torch

    def move():
        with pair[0].node.publish("b", sent):
            pair[1].fetch("b", into).wait(LONG)
        pair[0].send_state_dict("s", sent)
        pair[1].recv_state_dict("s", into).wait(LONG)

    move()
    monkeypatch.setattr(
        ferry._views, "_view_torch", lambda *given: looked_at.append(given[0]) or look(*given)
    )
    model(torch.ones(4)).sum().backward()
    move()
    assert not looked_at
    model[1].double()
    pair[0].send("b", into)
    assert list(map(id, looked_at)) == list(map(id, model[1].parameters()))


def test_a_member_without_storage_is_named_until_it_has_one_again(pair):
    bundle = ferry.Bundle({"a": torch.ones(4), "b": torch.ones(4)})
    bundle["b"].untyped_storage().resize_(0)
    with pytest.raises(ferry.InvalidArgument, match=r'member "b": .*storage was freed'):
        pair[0].send("b", bundle)
    bundle["b"].untyped_storage().resize_(16)
    bundle["b"].fill_(2)
    pair[0].send("b", bundle)
    assert pair[1].recv("b", framework="torch").wait(LONG)["b"].sum() == 8


@pytest.mark.parametrize("change", ["other data", "freed and allocated"])
@pytest.mark.parametrize("make", [list, ferry.Bundle])
def test_a_member_that_moves_while_it_waits_fails_the_receive(pair, make, change):
    op = pair[1].recv("b", into := make([torch.zeros(LARGE), torch.zeros(LARGE)]))
    CHANGES[change](into[1])
    pair[0].send("b", [torch.ones(LARGE), torch.ones(LARGE)])
    with pytest.raises(ferry.FailedPrecondition, match=r"member 1: .*storage was freed"):
        op.wait(LONG)
    assert pair[1].recv("b", into).wait(LONG)[1].sum() == LARGE


@pytest.mark.parametrize("make", [list, ferry.Bundle])
def test_a_backward_pass_that_needs_the_old_values_fails(pair, probe, make):
    with torch.inference_mode():
        frozen = torch.ones(4)
    bundle = make([frozen, weight := torch.nn.Parameter(torch.ones(4))])
    loss = (weight * weight).sum()
    pair[0].send("b", bundle).wait(LONG)
    loss.backward(retain_graph=True)
    pair[1].recv("b", bundle).wait(LONG)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_members_and_blocks_of_several_frameworks(pair):
    source = torch.arange(6.0).view(3, 2)
    pair[0].send("b", [source.numpy(), (source * 1j).conj()], blocks=torch.tensor([2, 0]).int())
    into = pair[1].recv("b", [torch.zeros(2, 2), ferry.empty((2, 2), "complex64")]).wait(LONG)
    assert torch.equal(into[0], source[[2, 0]]) and torch.equal(into[1].torch(), into[0] * -1j)
    for blocks in (torch.ones(1).bfloat16(), torch.tensor([True]), [0, torch.tensor(True)]):
        with pytest.raises(ferry.InvalidArgument, match="blocks are"):
            pair[0].send("b", [source], blocks=blocks)


def test_a_model_that_keeps_a_bundle_of_its_hooked_weights_is_collected(pair):
    model = torch.nn.Linear(LARGE, 1)
    model.weight.register_hook(model.forward)
    model.weights = ferry.Bundle(dict(model.named_parameters()))
    alive, weight = weakref.ref(model), model.weight.detach().clone()
    sending = pair[0].send("b", model.weights)
    del model
    gc.collect()
    assert torch.equal(pair[1].recv("b", framework="torch").wait(LONG)["weight"], weight)
    sending.wait(LONG)
    gc.collect()
    assert alive() is None


def test_a_receive_leaves_a_lazy_clone_of_a_member_alone(pair):
    into = ferry.Bundle([torch.zeros(4)])
    clone = into[0]._lazy_clone()
    pair[0].send("b", [torch.ones(4)])
    pair[1].recv("b", into).wait(LONG)
    assert (into[0].sum(), clone.sum()) == (4, 0)
