# SPDX-License-Identifier: GPL-2.0-only
"""Whole state dicts, of NumPy arrays. state_loading_test.py has modules and optimizers."""

import weakref

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, eventually, pattern


def make_state(seed):
    tied = pattern(LARGE, seed=seed)
    return {
        "embed": tied,
        "head": tied[:],
        "layers": [{"w": pattern(3, 4, seed=seed).T}, (pattern(0), None)],
        "a.b": pattern(2, seed=seed + 1),
        "a": {"b": pattern(2, seed=seed + 2), 7: b"\xff", "7": 'qu"ote\n\0\ud800'},
        "odd\0name" * 200: pattern(1, seed=seed),
        "plain": (seed, -(2**70), float("inf"), True, {}),
    }


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        assert_same(list(got.values()), list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    else:
        assert np.array_equal(got, expected)


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_state_dict_arrives_whole_and_tied_weights_travel_once(pair):
    to_b, to_a = pair
    op = to_a.recv_state_dict("s")
    assert to_b.send_state_dict("s", make_state(1)).wait(LONG) is None
    state = op.wait(LONG)
    assert_same(state, make_state(1))
    assert state["embed"] is state["head"]
    assert (op.nbytes, sum(op.paths.values())) == (4 * (LARGE + 17), 6)


def test_tensors_are_written_in_place_whichever_end_ties_them(pair):
    to_b, to_a = pair
    tied, untied = make_state(0), make_state(0) | {"head": np.zeros(LARGE, np.float32)}
    for into, sent in ((untied, make_state(1)), (tied, make_state(1) | {"head": untied["head"]})):
        to_b.send_state_dict("s", sent)
        state = to_a.recv_state_dict("s", into).wait(LONG)
        assert_same(state, make_state(1))
        assert state["head"] is into["head"] and state["layers"][0]["w"] is into["layers"][0]["w"]


def test_a_destination_that_does_not_fit_is_untouched_and_leaves_the_send(pair):
    to_b, to_a = pair
    sent = {"a": pattern(2), "b": pattern(3), "c": pattern(4)}
    into = {"a": np.zeros(2, np.float32), "b": np.zeros(3), "d": np.zeros(1)}
    sending = to_b.send_state_dict("s", sent)
    with pytest.raises(ferry.InvalidArgument) as caught:
        to_a.recv_state_dict("s", into).wait(LONG)
    assert str(caught.value) == (
        "receiving the state dict \"s\" from a: the state dict does not fit: 'd' was not sent; "
        "'b' was sent as float32[3], and its destination is float64[3]; 'c' has no destination"
    )
    assert not into["a"].any() and not sending.done()
    assert_same(
        to_a.recv_state_dict("s", {"a": into["a"]}, strict=False).wait(LONG), {"a": sent["a"]}
    )
    sending.wait(LONG)


def test_sends_keep_their_order_and_a_stopped_one_is_passed_over(pair):
    to_b, to_a = pair
    state = {"w": pattern(LARGE)}
    alive = weakref.ref(state["w"])
    with pytest.raises(ferry.DeadlineExceeded, match='sending the state dict "s"'):
        to_b.send_state_dict("s", state, timeout=0.02).wait(LONG)
    del state
    assert alive() is None
    for turn in range(5):
        to_b.send_state_dict("s", {"turn": turn})
    received = ferry.wait_all([to_a.recv_state_dict("s") for _ in range(5)], LONG)
    assert [state["turn"] for state in received] == list(range(5))


def test_a_receive_that_was_given_up_takes_nothing(pair):
    to_b, to_a = pair
    to_a.recv_state_dict("s")
    with pytest.raises(TimeoutError):
        to_a.recv_state_dict("s", {}).wait(0.001)
    to_b.send_state_dict("s", {"mine": 1})
    assert to_a.recv_state_dict("s").wait(5) == {"mine": 1}


def test_a_receive_can_be_stopped_while_it_waits_for_its_turn(pair):
    to_b, to_a = pair
    first, second, third = (to_a.recv_state_dict("s", timeout=each) for each in (None, None, 0.01))
    second.cancel()
    for op, error in ((second, ferry.Cancelled), (third, ferry.DeadlineExceeded)):
        with pytest.raises(error):
            op.wait(LONG)
    to_b.send_state_dict("s", [1])
    assert first.wait(LONG) == [1]


def test_an_aborted_step_or_a_lost_peer_ends_both_sides(pair):
    to_b, to_a = pair
    for end, error in (
        (lambda: to_a.node.abort_step(3), ferry.Aborted),
        (to_a.close, ConnectionError),
    ):
        step = 3 if error is ferry.Aborted else 4
        ops = [
            to_b.send_state_dict("s", make_state(0), step=step),
            to_b.recv_state_dict("s", step=step),
        ]
        end()
        for op in ops:
            with pytest.raises(error):
                op.wait(LONG)


def circular():
    state = {}
    state["self"] = state
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"a": [{"hook": print}]}, "'a.0.hook' is a builtin_function_or_method"),
        ({"a": {(1, print): 3}}, "a key or member of the entry 'a"),
        ({"a": np.array([None])}, "the entry 'a': DLPack has no"),
        (circular(), "nests deeper"),
        (pattern(3), "ndarray is no state dict"),
    ],
)
def test_what_cannot_travel_is_named(pair, state, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pair[0].send_state_dict("s", state)


def test_a_tensor_is_not_taken_for_a_state_dict(pair):
    to_b, to_a = pair
    to_b.send("x", pattern(3))
    with pytest.raises(ferry.InvalidArgument, match=r"recv\(\) can take"):
        to_a.recv_state_dict("x").wait(LONG)
    assert np.array_equal(to_a.recv("x").wait(LONG), pattern(3))
    for text in (
        b"\xff",
        b"[]",
        b'{"format": "ferry state dict 2", "parts": [], "tree": {"tensor": 0}}',
    ):
        with (
            to_b.node.publish("w", text),
            pytest.raises(ferry.InvalidArgument, match="no state dict"),
        ):
            to_a.fetch_state_dict("w").wait(LONG)


def test_a_published_state_dict_is_fetched_by_version_or_by_tensor(pair):
    to_b, to_a = pair
    waiting = to_b.fetch_state_dict("m", version=2, wait=True)
    for seed in (1, 2):
        to_a.node.publish_state_dict("m", make_state(seed))
    assert_same(waiting.wait(LONG), make_state(2))
    op = to_b.fetch_state_dict("m", make_state(0), version=1)
    assert_same(op.wait(LONG), make_state(1))
    assert (op.version, waiting.version) == (1, 2)
    rows = to_b.fetch("m/layers.0.w", version=1, part=slice(1, 3)).wait(LONG)
    assert np.array_equal(rows, make_state(1)["layers"][0]["w"][1:3])


def test_a_lease_ends_all_of_it_and_a_refused_version_leaves_none(node):
    state = {"w": pattern(LARGE)}
    alive = weakref.ref(state["w"])
    node.publish_state_dict("m", state, lease=0.01)
    del state
    eventually(lambda: alive() is None)
    node.publish("taken", b"1")
    with pytest.raises(ferry.AlreadyExists):
        node.publish_state_dict("taken", {"w": pattern(3)}, version=1)
    with pytest.raises(ferry.NotFound):
        node.connect().fetch("taken/w").wait(LONG)


def test_a_fetch_never_mixes_two_publications_of_one_version(node):
    me = node.connect()
    with node.publish_state_dict("m", {"w": pattern(3)}, version=1):
        old = me.fetch("m")
        manifest = old.wait(LONG)
    with node.publish("m", manifest, 1, note=old.note):
        for part in (None, pattern(3, seed=1)):
            if part is not None:
                node.publish("m/w", part, 1, note=b"another")
            with pytest.raises(ferry.Aborted, match="withdrawn"):
                me.fetch_state_dict("m").wait(LONG)
