# SPDX-License-Identifier: GPL-2.0-only
"""Publishing, fetching and borrowing."""

import weakref

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, eventually, pattern


def test_versions_count_up_and_stand_side_by_side(pair):
    to_b, to_a = pair
    waiting = to_b.fetch("w", at_least=2, wait=True)
    first, second = (to_a.node.publish("w", pattern(LARGE, seed=n), note=str(n)) for n in (1, 2))
    assert np.array_equal(waiting.wait(LONG), pattern(LARGE, seed=2))
    assert (first.version, second.version, waiting.version, waiting.note) == (1, 2, 2, b"2")
    out = np.zeros(LARGE, np.float32)
    assert np.array_equal(to_b.fetch("w", out, version=1).wait(LONG), pattern(LARGE, seed=1))
    with pytest.raises(ferry.AlreadyExists):
        to_a.node.publish("w", out, version=2)
    second.withdraw()
    assert np.array_equal(to_b.fetch("w").wait(LONG), pattern(LARGE, seed=1))
    assert (first.stands, second.stands) == (True, False)


def test_a_dropped_publication_stands_until_it_is_withdrawn(pair):
    to_b, to_a = pair
    weights = pattern(300, 400)
    alive = weakref.ref(weights)
    to_a.node.publish("w", weights)
    del weights
    part = to_b.fetch("w", part=np.s_[100:, 7:20]).wait(LONG)
    assert np.array_equal(part, pattern(300, 400)[100:, 7:20])
    to_a.node.withdraw("w")
    assert alive() is None
    with pytest.raises(ferry.NotFound):
        to_b.fetch("w").wait(LONG)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"part": slice(0, 5)}, ferry.OutOfRange),
        ({"part": slice(-2, None)}, ferry.InvalidArgument),
        ({"part": slice(0, 4, 2)}, ferry.InvalidArgument),
        ({"part": 1}, ferry.InvalidArgument),
        ({"version": 0}, ferry.InvalidArgument),
        ({"version": 1, "at_least": 1}, ferry.InvalidArgument),
        ({"at_least": 2}, ferry.NotFound),
    ],
)
def test_a_bad_selection_is_refused(pair, options, error):
    with pair[1].node.publish("w", pattern(4)), pytest.raises(error):
        pair[0].fetch("w", **options).wait(LONG)


def test_a_lease_runs_out_unless_it_is_renewed(node):
    renewed = node.publish("w", b"1", lease=0.5)
    renewed.renew(None)
    leased = node.publish("w", b"2", lease=0.5)
    eventually(lambda: not leased.stands)
    assert node.connect().fetch("w").wait(LONG).tobytes() == b"1"
    with pytest.raises(ferry.FailedPrecondition):
        leased.renew(1)


def test_what_is_not_lent_can_be_updated_in_place(pair):
    to_b, to_a = pair
    weights, node = ferry.empty(LARGE), to_a.node
    with node.publish("w", weights, lend=False), node.publish_state_dict("m", {"w": weights}):
        for name in ("w", "m/w"):
            with pytest.raises(ferry.FailedPrecondition):
                to_b.borrow(name).wait(LONG)
    to_b.send("x", pattern(LARGE))
    to_a.recv("x", weights).wait(LONG)
    with node.publish_state_dict("m", {"w": weights}, lend=True):
        assert np.array_equal(to_b.borrow("m/w").wait(LONG), pattern(LARGE))


def test_what_is_borrowed_is_read_only_and_outlives_both_nodes(node, spawn):
    child = spawn(
        """
        weights = ferry.empty((1000, 100), "int32", framework="numpy")
        weights.flat = range(weights.size)
        node = ferry.Node()
        node.publish("w", weights)
        node.connect(sys.argv[1]).recv("never").wait()
        """,
        node.address,
    )
    peer = node.accept(LONG)
    op = peer.borrow("w", part=np.s_[:, 10:20])
    array = op.wait(LONG)
    assert (op.path, op.copies, array.readonly) == ("borrowed", 0, True)
    with pytest.raises(ferry.InvalidArgument, match="read-only"):
        peer.recv("x", array)
    with pytest.raises(BufferError, match="read-only"):
        array.__dlpack__()
    view = array.numpy()
    del op, array
    child.kill()
    node.close()
    assert not view.flags.writeable
    assert np.array_equal(view, np.arange(100_000).reshape(1000, 100)[:, 10:20])
