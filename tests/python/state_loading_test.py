# SPDX-License-Identifier: GPL-2.0-only
"""PyTorch's modules, optimizers and schedulers as the destination of a state dict."""

import copy
import types

import ferry
import pytest
from helpers import LONG, eventually, optional

torch, pytestmark = optional("torch")


def receive(pair, state, into=None, **options):
    """After a misfit, the state dict must still be there."""
    op = pair[1].recv_state_dict("s", into, **options)
    sending = pair[0].send_state_dict("s", state)
    try:
        eventually(lambda: sending.done() or op.done())
        return op.wait(LONG)
    except ferry.InvalidArgument:
        pair[1].recv_state_dict("s").wait(LONG)
        raise


def assert_same(got, expected):
    if isinstance(expected, torch.Tensor):
        assert got.dtype == expected.dtype and torch.equal(got, expected)
    elif isinstance(expected, dict):
        assert type(got) is type(expected) and list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        assert type(got) is type(expected)
        for each in zip(got, expected, strict=True):
            assert_same(*each)
    else:
        assert got == expected


def network(seed):
    torch.manual_seed(seed)
    nn = torch.nn
    net = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    net[2].weight = net[0].weight
    return net


def train(net, optimizer):
    def closure():
        optimizer.zero_grad()
        loss = net(torch.eye(4)).pow(3).sum()
        loss.backward()
        return loss

    optimizer.step(closure)


def with_pre_hook(net):
    def hook(module, state, *rest):
        for key in [key for key in state if key.startswith("old.")]:
            state[key.removeprefix("old.")] = state.pop(key)
        state["0.bias"] = state["0.bias"] * 2

    net.register_load_state_dict_pre_hook(hook)
    return net


def giving_copies(net):
    def hook(module, state, *rest):
        state.update({key: value.clone() for key, value in state.items()})

    net.register_state_dict_post_hook(hook)
    return net


def lazy():
    return torch.nn.Sequential(torch.nn.LazyLinear(4))


def calibrated(scale):
    class Calibrated(torch.nn.Linear):
        def get_extra_state(self):
            return {"scale": self.scale}

        def set_extra_state(self, state):
            self.scale = state["scale"]
            self.scaled = self.weight.detach() * self.scale
            if self.scale < 0:
                raise ValueError("the scale is negative")

    layer = Calibrated(4, 4)
    layer.scale = torch.tensor(scale)
    return layer


class Checked(torch.nn.Linear if torch else object):
    def get_extra_state(self):
        return self.weight.sum().item()

    def set_extra_state(self, checksum):
        assert checksum == self.get_extra_state()


def without(*keys):
    return {key: value for key, value in network(1).state_dict().items() if key not in keys}


LOADS = {
    "cast": lambda: (network(1).half().state_dict(), network(2), True),
    "tied once": lambda: (without("2.weight"), network(2), False),
    "tied apart": lambda: (without() | {"0.weight": torch.eye(4)}, network(2), True),
    "partial": lambda: ({"2.bias": torch.ones(4), "other": torch.ones(1)}, network(2), False),
    "no counter": lambda: (without("1.num_batches_tracked"), network(2), True),
    "counter in a vector": lambda: ({"1.num_batches_tracked": torch.ones(1)}, network(2), False),
    "lazy": lambda: (network(1)[:1].state_dict(), lazy(), True),
    "renamed": lambda: (
        {f"old.{key}": value for key, value in without().items()},
        with_pre_hook(network(2)),
        True,
    ),
    "changed by a hook": lambda: (without(), with_pre_hook(network(2)), True),
    "copies": lambda: (without(), giving_copies(network(2)), True),
    "extra state": lambda: (calibrated(2.0).state_dict(), calibrated(1.0), True),
    "checksum": lambda: (Checked(4, 4).state_dict(), Checked(4, 4), True),
}


@pytest.mark.parametrize("case", LOADS)
def test_a_module_gets_what_load_state_dict_would_give_it(pair, case):
    state, module, strict = LOADS[case]()
    expected = copy.deepcopy(module)
    expected.load_state_dict(copy.deepcopy(state), strict)
    receive(pair, {"nested": [state]}, {"nested": [module]}, strict=strict)
    assert_same(module.state_dict(), expected.state_dict())
    assert_same(getattr(module, "scaled", None), getattr(expected, "scaled", None))


def objecting(net):
    def hook(module, keys):
        module.was_touched = True
        raise ValueError("never")

    net.register_load_state_dict_post_hook(hook)
    return net


MISFITS = {
    '"2.bias": none was sent': lambda: (without("2.bias"), network(2)),
    "Missing key.*_extra_state": lambda: (network(1)[0], calibrated(1.0)),
    '"_extra_state.scale": .* no such member': lambda: (calibrated(1.0), network(1)[0]),
    r'"2.bias": float32\[5\] was sent': lambda: (
        without() | {"2.bias": torch.ones(5)},
        network(2),
    ),
    "the scale is negative": lambda: (calibrated(-1.0), calibrated(1.0)),
    "Missing key": lambda: (without("2.bias"), with_pre_hook(network(2))),
    "size mismatch": lambda: (without() | {"2.bias": torch.ones(5)}, giving_copies(network(2))),
    "ValueError: never": lambda: (without(), objecting(network(2))),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_misfit_leaves_the_module_and_the_send(pair, message):
    state, module = MISFITS[message]()
    before, attributes = copy.deepcopy(module.state_dict()), set(vars(module))
    with pytest.raises(ferry.InvalidArgument, match=message):
        receive(pair, state, module)
    assert_same(module.state_dict(), before)
    assert set(vars(module)) == attributes


@pytest.mark.parametrize("odd", ["model", "loss"])
def test_what_only_a_module_refuses_is_found_before_anything_is_written(pair, odd):
    def make():
        return {"model": torch.nn.Linear(2, 2), "loss": torch.nn.MSELoss()}

    state, into = make(), make()
    before = copy.deepcopy(into["model"].state_dict())
    odds = {"model": types.SimpleNamespace(**state["model"].state_dict()), "loss": {"scale": 2}}
    with pytest.raises(ferry.InvalidArgument, match=odd):
        receive(pair, state | {odd: odds[odd]}, into)
    assert_same(into["model"].state_dict(), before)
    pair[0].send_state_dict("s", state)
    (op := pair[1].recv_state_dict("s", into)).wait(LONG)
    assert not op._op.is_diverted()


def test_the_send_completes_before_the_receive_is_waited_for(pair):
    module = giving_copies(network(2))
    op = pair[1].recv_state_dict("s", module)
    pair[0].send_state_dict("s", network(1)).wait(LONG)
    assert_same(op.wait(LONG), module.state_dict())


def test_a_lazy_module_stays_lazy_after_a_misfit(pair):
    module = lazy()
    with pytest.raises(ferry.InvalidArgument, match="Unexpected key"):
        receive(pair, network(1), module)
    assert module[0].has_uninitialized_params() and module(torch.ones(7)).shape == (4,)


@pytest.mark.filterwarnings("ignore:for .* copying from a non-meta")
def test_a_module_without_memory_is_not_passed_over(pair):
    with pytest.raises(ferry.InvalidArgument, match="meta device"):
        receive(pair, network(1), network(2).to("meta"))


def test_a_module_that_moves_while_it_waits_is_loaded_where_it_now_is(pair):
    module = network(2)
    op = pair[1].recv_state_dict("s", module)
    module.double()
    pair[0].send_state_dict("s", network(1))
    op.wait(LONG)
    assert_same(module.state_dict(), network(1).double().state_dict())


@pytest.mark.parametrize("kind", ["module", "tensors", "arrays"])
def test_a_destination_that_is_freed_while_it_waits_is_not_written(pair, kind):
    sent, module = torch.nn.Linear(4, 4), torch.nn.Linear(4, 4)
    into, before = module if kind == "module" else module.state_dict(), module.weight.clone()
    if kind == "arrays":
        into = {key: tensor.numpy() for key, tensor in into.items()}
    op = pair[1].recv_state_dict("s", into)
    storage = module.bias.untyped_storage()
    storage.share_memory_() if kind == "arrays" else storage.resize_(0)
    sending = pair[0].send_state_dict("s", sent)
    with pytest.raises(ferry.Error, match="storage was freed"):
        op.wait(LONG)
    assert_same(module.weight, before)
    assert_same(pair[1].recv_state_dict("s").wait(LONG), sent.state_dict())
    sending.wait(LONG)


def test_a_send_whose_storage_is_freed_fails_and_makes_way(pair):
    gone = {"kept": torch.ones(4), "freed": torch.ones(4)}
    sending = pair[0].send_state_dict("s", gone)
    pair[0].send_state_dict("s", {"n": 2})
    gone["freed"].untyped_storage().resize_(0)
    first, second = pair[1].recv_state_dict("s"), pair[1].recv_state_dict("s")
    for op in (first, sending):
        with pytest.raises(ferry.FailedPrecondition, match=r'"freed".*storage was freed'):
            op.wait(LONG)
    assert second.wait(LONG) == {"n": 2}


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("nest", [lambda net: net, lambda net: {"model": net, "epoch": 0}])
def test_weights_that_match_are_written_in_place_with_no_call(pair, nest, strict):
    op = pair[1].recv_state_dict("s", nest(model := network(2)), strict=strict)
    pair[0].send_state_dict("s", nest(network(1))).wait(LONG)
    assert_same(model.state_dict(), network(1).state_dict())
    op.wait(LONG)


def test_a_load_that_changes_its_input_and_fails_leaves_what_was_sent(pair):
    class Careless:
        def load_state_dict(self, state):
            state["w"].zero_()
            raise ValueError

    pair[0].send_state_dict("s", {"w": torch.ones(4)})
    with pytest.raises(ferry.InvalidArgument):
        pair[1].recv_state_dict("s", Careless()).wait(LONG)
    assert pair[1].recv_state_dict("s").wait(LONG)["w"].sum() == 4


def test_an_object_that_reads_the_model_is_loaded_after_it(pair):
    class Master:
        def load_state_dict(self, state):
            self.weight = model[0].weight.detach().double()

    model, master = network(2), Master()
    receive(pair, [network(1), {}], [model, master])
    assert_same(master.weight, network(1)[0].weight.double())


def test_a_module_of_inference_tensors(pair):
    with torch.inference_mode():
        module = network(2)
        receive(pair, network(1).double(), module)
    assert_same(module.state_dict(), network(1).state_dict())


def test_every_optimizer_is_resumed_from_fresh(pair):
    kinds = [each for each in vars(torch.optim).values() if isinstance(each, type)]
    kinds = [each for each in kinds if each.__name__ not in ("Optimizer", "SparseAdam", "Muon")]
    assert len(kinds) > 10
    for kind in kinds:
        old, new = network(1), network(2)
        runs = [{"model": net, "optimizer": kind(net.parameters(), 1e-3)} for net in (old, new)]
        train(*runs[0].values())
        receive(pair, *runs, strict=False)
        for run in runs:
            train(*run.values())
        assert_same(new.state_dict(), old.state_dict())


def test_an_optimizer_that_objects_leaves_the_whole_checkpoint(pair):
    def run(seed, count):
        net = network(seed)
        optimizer = torch.optim.Adam(list(net.parameters())[:count])
        train(net, optimizer)
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, seed)
        return {"model": net, "schedule": schedule, "optimizer": optimizer}

    into = run(2, 3)
    before = copy.deepcopy([each.state_dict() for each in into.values()])
    with pytest.raises(ferry.InvalidArgument, match=r"'optimizer'.*doesn't match the size"):
        receive(pair, run(1, 2), into)
    assert_same([each.state_dict() for each in into.values()], before)


def schedulers():
    lr = torch.optim.lr_scheduler
    return [
        lambda o: lr.LambdaLR(o, lambda step: 0.9**step),
        lambda o: lr.MultiplicativeLR(o, lambda step: 0.9),
        lambda o: lr.SequentialLR(o, [lr.ConstantLR(o), lr.MultiStepLR(o, [2, 2, 4])], [2]),
        lambda o: lr.ChainedScheduler([lr.LinearLR(o), lr.ExponentialLR(o, 0.9), lr.StepLR(o, 2)]),
        lambda o: lr.CosineAnnealingLR(o, 9),
        lambda o: lr.CosineAnnealingWarmRestarts(o, 2),
        lambda o: lr.PolynomialLR(o),
        lambda o: lr.CyclicLR(o, 0.1, 1),
        lambda o: lr.OneCycleLR(o, 1, 20),
        lambda o: lr.ReduceLROnPlateau(o, patience=1),
        lambda o: torch.optim.swa_utils.SWALR(o, 0.5),
    ]


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_every_scheduler_goes_on_as_the_original(pair):
    def rates(run, count):
        takes_loss = isinstance(run[1], torch.optim.lr_scheduler.ReduceLROnPlateau)
        return [(run[1].step(*[1.0][:takes_loss]), run[1].get_last_lr()) for _ in range(count)]

    for make in schedulers():
        optimizers = (torch.optim.SGD(network(1).parameters(), 0.1, 0.9) for _ in range(2))
        old, new = ([optimizer, make(optimizer)] for optimizer in optimizers)
        rates(old, 3)
        receive(pair, old, new)
        assert rates(new, 6) == rates(old, 6)


def test_pytorchs_own_values(pair):
    scaler = torch.amp.GradScaler("cpu", init_scale=4.0)
    values = [torch.__version__, torch.Size([2, 3]), torch.bfloat16, torch.device("cuda:1")]
    values += [torch.ones(1).max(0)]
    values += [torch.sparse_coo, torch.channels_last, torch.per_tensor_affine, scaler.state_dict()]
    got, generator = receive(pair, [values, torch.get_rng_state()])
    assert got == values and list(map(type, got)) == list(map(type, values)) and got[0] > (1, 9)
    expected = torch.rand(3)
    torch.set_rng_state(generator)
    assert_same(torch.rand(3), expected)
    receive(pair, scaler, resumed := torch.amp.GradScaler("cpu"), strict=False)
    assert resumed.get_scale() == 4
