# SPDX-License-Identifier: GPL-2.0-only
"""Lists and dicts of tensors as one operation. bundle_torch_test.py has members that move."""

import asyncio
import time
import weakref

import ferry
import numpy as np
import pytest
from bundles import check_random_bundles
from helpers import LARGE, LONG, eventually, pattern
from state_once_test import await_unobserved, timed_out


def layers(value, shape=(4, LARGE // 4)):
    return [np.full(shape, value, dtype) for dtype in (np.float32, np.int16, np.uint8)]


def values(tensors):
    return np.unique(np.concatenate([np.ravel(each) for each in tensors])).tolist()


@pytest.fixture(params=[list, ferry.Bundle], ids=["plain", "prepared"])
def make(request):
    return request.param


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_random_bundles_agree_with_numpy(pair):
    check_random_bundles(*pair, 400)


def test_a_dict_has_its_keys_and_its_ties(pair):
    to_b, to_a = pair
    tied = pattern(LARGE)
    to_b.send("b", sent := {7: tied, "7": b"a", "#7": tied[:], -1: pattern(0), "": pattern(2)})
    op = to_a.node.recv_any(framework="numpy")
    got = op.wait(LONG)
    assert list(got) == list(sent) and got[7] is got["#7"] and np.array_equal(got[7], tied)
    assert op.nbytes == 4 * LARGE + 9 and op.paths == {op.path: 3}


def test_a_bundle_is_a_container_of_what_it_was_given():
    bundle = ferry.Bundle(given := {"w": pattern(2)})
    given["v"] = pattern(1)
    assert (len(bundle), list(bundle)) == (1, ["w"]) and bundle["w"] is given["w"]
    assert repr(ferry.Bundle(bundle)) == "<ferry.Bundle of 1 tensors in a dict>"


def test_a_borrow_gives_a_copy(node):
    with node.publish("b", layers(1)):
        op = node.connect().borrow("b")
        assert values(op.wait(LONG)) == [1] and op.path != "borrowed"


MISFITS = {
    r"member 1: int16\[2\] was sent, and the destination is int16\[3\]": lambda: (
        layers(1, 2),
        [*layers(0, 2)[:1], *layers(0, 3)[1:]],
    ),
    "3 members were sent, and the destination has 2": lambda: (layers(1), layers(0)[:2]),
    'member "#1"': lambda: ({1: pattern(2)}, {"1": np.zeros(2, np.float32)}),
    "no names": lambda: (layers(1), dict(enumerate(layers(0)))),
    "a bundle of 1 was sent": lambda: ([pattern(2)], np.zeros(2, np.float32)),
    "the destination is a bundle": lambda: (pattern(2), [np.zeros(2, np.float32)]),
}


@pytest.mark.parametrize("message", MISFITS)
def test_a_misfit_writes_nothing_and_leaves_the_send(pair, message):
    to_b, to_a = pair
    sent, into = MISFITS[message]()
    to_b.send("b", sent)
    with pytest.raises(ferry.InvalidArgument, match=message):
        to_a.recv("b", into).wait(LONG)
    assert values(into.values() if isinstance(into, dict) else into) == [0]
    assert to_a.recv("b").wait(LONG)


X, SWAPPED = np.zeros((4, 4)), np.arange(4, dtype=">i4")
REFUSED = {
    "a bundle is a list": lambda peer: ferry.Bundle(X),
    'member "b": a NoneType is no tensor': lambda peer: peer.send("x", {"a": X, "b": None}),
    "text or integers, and 1.5": lambda peer: peer.send("x", {1.5: X}),
    "text or integers, and True": lambda peer: peer.send("x", {True: X}),
    "a NUL": lambda peer: peer.send("x", {"a\0": X}),
    "member 1: this bytes is read-only": lambda peer: peer.recv("x", [X, b"a"]),
    "member 0: this bytes is read-only": lambda peer: peer.recv("x", ferry.Bundle([b"a"])),
    "member 1: .*pass a plain copy": lambda peer: ferry.Bundle([X, SWAPPED]),
    "member 0: .*byte-swapped": lambda peer: peer.recv("x", [SWAPPED]),
    "member 1: it overlaps member 0": lambda peer: peer.recv("x", [X[:2], X[1:]]),
    "member 1: .*axis": lambda peer: peer.send("x", [X, X[0]], blocks=[0], axis=1),
    "differ in rank": lambda peer: peer.send("x", [X, X[0]], blocks=[0], axis=-1),
    "block": lambda peer: peer.send("x", [X, X[:2]], blocks=[3]),
    "this is a mask": lambda peer: peer.send("x", [X], blocks=[2, True]),
    "a set has no order": lambda peer: peer.send("x", [X], blocks={2, 1}),
    "a mask": lambda peer: peer.send("x", [X], blocks=[2, np.True_]),
    "sequence of indices": lambda peer: peer.send("x", [X], blocks=[0, 1.0]),
    r"float64\[2\] is not": lambda peer: peer.send("x", [X], blocks=np.ones(2)),
    "the blocks: .*MaskedArray": lambda peer: peer.send("x", X, blocks=np.ma.array([1], mask=[1])),
    "there are more than": lambda peer: peer.send("x", X, blocks=range(1 << 60)),
    "lone tensor can be dead": lambda peer: peer.send("x", [X], dead=True),
    "only a receive or a fetch": lambda peer: peer.send("y", [X]).wait_parts(1),
    "without `into`": lambda peer: peer.recv("x").wait_parts(1),
    "has 1 parts, and not 2": lambda peer: peer.recv("y", [X]).wait_parts(2),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_named(pair, message):
    with pytest.raises((ValueError, TypeError), match=message):
        REFUSED[message](pair[0])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", ">i4"])
def test_blocks_of_any_integer_type_on_the_last_axis(pair, dtype):
    to_b, to_a = pair
    to_b.send("b", [pattern(2, 4), SWAPPED[None]], blocks=np.array([3, 9, 1], dtype)[::2], axis=-1)
    got = to_a.recv("b", framework="numpy").wait(LONG)
    assert np.array_equal(got[0], pattern(2, 4)[:, [3, 1]]) and got[1].tolist() == [[3, 1]]


def test_a_quarter_of_a_million_members_move_and_too_many_are_refused_at_once(pair):
    to_b, to_a = pair
    sent, into = np.arange(1 << 19).reshape(-1, 2), np.zeros((1 << 18, 2), int)
    ferry.wait_all([to_b.send("b", list(sent)), to_a.recv("b", list(into)[::-1])], LONG)
    assert np.array_equal(into[::-1], sent)
    start = time.thread_time()
    with pytest.raises(ferry.InvalidArgument, match="the limit is 1048576"):
        ferry.Bundle([X] * (2**20 + 1))
    assert time.thread_time() - start < 0.2


@pytest.mark.parametrize("verb", ["send_state_dict", "recv_state_dict"])
def test_a_state_dict_with_too_many_tensors_is_refused_at_once(pair, verb):
    state, start = {"experts": [X] * (2**20 + 1)}, time.thread_time()
    with pytest.raises(ferry.InvalidArgument, match="the limit is 1048576"):
        getattr(pair[0], verb)("b", state)
    assert time.thread_time() - start < 2


def test_an_array_that_is_changed_in_place_is_prepared_again(pair):
    to_b, to_a = pair
    bundle = ferry.Bundle([pattern(2), array := np.arange(6)])
    array.resize(2, 3)
    to_b.send("b", bundle)
    assert to_a.recv("b").wait(LONG)[1].shape == (2, 3)
    array.flags.writeable = False
    with pytest.raises(ferry.InvalidArgument, match=r"member 1: .* read-only"):
        to_a.recv("b", bundle)
    to_b.send("b", bundle)
    to_a.recv("b").wait(LONG)
    array.flags.writeable = True
    ferry.wait_all([to_b.send("b", [pattern(2), array + 1]), to_a.recv("b", bundle)], LONG)
    assert array[0, 0] == 1


def test_its_members_are_held_only_as_long_as_it_or_an_operation_is(pair, make):
    to_b, to_a = pair
    sent, into = layers(1), layers(0)
    alive = [weakref.ref(each) for each in (*sent, *into)]
    to_b.send("b", make(sent))
    del sent
    assert values(to_a.recv("b", make(into)).wait(LONG)) == [1]
    del into
    eventually(lambda: not any(each() is not None for each in alive))


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_parts_are_in_place_in_order(pair, make):
    to_b, to_a = pair
    op = to_a.recv("b", make(into := layers(0, 20 * LARGE)))
    op.wait_parts(0)
    with pytest.raises(ferry.DeadlineExceeded):
        op.wait_parts(1, 0.01)
    to_b.send("b", layers(1, 20 * LARGE))
    for count in (1, 2, 3):
        op.wait_parts(count, LONG)
        assert (into[count - 1] == 1).all()
    op.wait(LONG)


def test_one_that_is_cancelled_after_its_parts_goes_to_the_next_receive_in_order(pair):
    to_b, to_a = pair
    sends = [to_b.send("b", layers(value)) for value in (1, 2)]
    old = to_a.recv("b", into := layers(0))
    old.wait_parts(1, LONG)
    sends[0].wait(LONG)
    eventually(lambda: old._op.wait(0))
    old.cancel()
    assert [values(to_a.recv("b", into).wait(LONG)) for _ in sends] == [[1], [2]]


def test_parts_that_were_shown_stay_those_of_its_tensor_after_a_timeout(pair):
    to_b, to_a = pair
    earlier, later = to_a.recv("b", layers(0)), to_a.recv("b", into := layers(0))
    ferry.wait_all([to_b.send("b", layers(value)) for value in (1, 2)], LONG)
    later.wait_parts(3, LONG)
    assert values(into) == [2]
    with pytest.raises(ferry.DeadlineExceeded):
        ferry.wait_all([earlier, later, to_a.recv("never")], 0.05)
    del earlier
    following = to_a.recv("b", framework="numpy")
    assert (values(later.wait(LONG)), values(following.wait(LONG))) == ([2], [1])


def test_waiting_for_parts_raises_the_failure_and_serves_a_lone_tensor(pair):
    to_b, to_a = pair
    with pytest.raises(ferry.DeadlineExceeded, match="deadline"):
        to_a.recv("b", layers(0), timeout=0.01).wait_parts(1)
    to_b.send("x", SWAPPED)
    to_a.recv("x", into := np.zeros(4, ">i4")).wait_parts(1, LONG)
    assert into.tolist() == [0, 1, 2, 3]


def test_one_that_is_given_up_goes_to_the_next_receive_in_order(pair, make):
    to_b, to_a = pair
    into = make(layers(0))
    old = timed_out(to_a.recv("b", into))
    to_b.send("b", layers(1)).wait(LONG)
    to_b.send("b", layers(2))
    new = to_a.recv("b", make(layers(0)))
    await_unobserved(new)
    del old
    assert values(new.wait(LONG)) == [1] and values(to_a.recv("b", into).wait(LONG)) == [2]


def test_a_cancelled_task_leaves_its_bundle(pair, make):
    to_b, to_a = pair

    async def main():
        task = asyncio.ensure_future(to_a.recv("b", make(layers(0))))
        await asyncio.sleep(0)
        to_b.send("b", layers(1)).wait(LONG)
        task.cancel()
        await asyncio.wait([task])
        return await to_a.recv("b")

    assert values(asyncio.run(main())) == [1]


SUCCESSORS = {
    "the same": lambda into: (into, {}, layers(2)),
    "a member": lambda into: (into[1], {}, layers(2)[1]),
    "a block of one": lambda into: (into[1], {"blocks": [2]}, layers(2)[1][:1]),
    "a block of each": lambda into: (into, {"blocks": [2]}, [each[:1] for each in layers(2)]),
    "another bundle": lambda into: (ferry.Bundle([into[2][2]]), {}, [layers(2)[2][0]]),
}


@pytest.mark.parametrize("successor", SUCCESSORS)
@pytest.mark.parametrize("blocks", [None, [0, 1, 2, 3]])
@pytest.mark.parametrize("end", ["waited for", "given up"])
def test_it_makes_way_for_a_receive_into_any_of_its_memory(pair, make, successor, blocks, end):
    to_b, to_a = pair
    into = make(layers(0))
    place, options, other = SUCCESSORS[successor](into)
    for _ in range(2):
        old = to_a.recv("b", into, blocks=blocks)
        to_b.send("b", layers(1)).wait(LONG)
        to_b.send("other", other)
        to_a.recv("other", place, **options).wait(LONG)
        assert 2 in values(into)
        if end == "given up":
            old.cancel()
            old = to_a.recv("b")
        assert values(old.wait(LONG)) == [1]


def test_a_lone_receive_makes_way_for_a_bundle_that_has_been_there_before(pair):
    to_b, to_a = pair
    into = ferry.Bundle(layers(0))
    for _ in range(2):
        old = to_a.recv("x", into[0])
        to_b.send("x", layers(1)[0]).wait(LONG)
        to_b.send("b", layers(2))
        assert values(to_a.recv("b", into).wait(LONG)) == [2]
        assert values(old.wait(LONG)) == [1]


def test_receives_into_other_blocks_or_heads_stay_where_they_are(pair, make):
    to_b, to_a = pair
    pools = layers(0, (4, 2, 8))
    heads = [make([each[:, head] for each in pools]) for head in range(2)]
    ops = [to_a.recv(str(n), heads[n % 2], blocks=[n // 2]) for n in range(8)]
    for n in range(8):
        to_b.send(str(n), layers(n, (1, 8)))
    assert not any(op._is_aside for op in ops)
    ferry.wait_all(ops, LONG)
    assert all(each[..., 0].ravel().tolist() == list(range(8)) for each in pools)
