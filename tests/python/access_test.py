# SPDX-License-Identifier: GPL-2.0-only
"""One-sided access."""

import gc

import ferry
import numpy as np
import pytest
from helpers import LONG, pattern


def noise(count, seed=0):
    return np.random.default_rng(seed).integers(1, 256, count, np.uint8)


@pytest.mark.parametrize("size", [1, 3000, 1 << 20])
@pytest.mark.parametrize("form", [list, np.array])
def test_ranges_are_read_and_written(pair, size, form):
    to_b, to_a = pair
    exposed, local = noise(8 * size), np.zeros(4 * size, np.uint8)
    original, rows = exposed.copy(), exposed.reshape(8, size)
    with to_a.node.expose(exposed, write=True) as exposure:
        ranges = form([(5 * size, 0, size), (size, 2 * size, 2 * size), (0, 0, 0)])
        read = to_b.read(exposure.token, local, ranges)
        read.wait_parts(2, LONG)
        assert read.wait(LONG) is local and read.nbytes == 3 * size
        assert np.array_equal(local, np.concatenate([rows[5], 0 * rows[0], rows[1], rows[2]]))
        assert to_b.write(exposure.token, local, form([(7 * size, 0, size)])).wait(LONG) is None
    assert np.array_equal(exposed, np.concatenate([original[: 7 * size], local[:size]]))
    assert exposure.wait(0) is None


@pytest.mark.parametrize("kind", [list, ferry.Bundle])
def test_bundles_count_as_one_row_and_move_whole_by_default(pair, kind):
    to_b, to_a = pair
    exposed = [pattern(5, 100), pattern(0), pattern(70000, seed=1)]
    local = [np.zeros_like(each) for each in exposed]
    with to_a.node.expose(kind(exposed)) as exposure:
        to_b.read(exposure.token, kind(local)).wait(LONG)
        assert all(map(np.array_equal, exposed, local))
        got = to_b.read(exposure.token, np.zeros(2, np.float32), [(2004, 0, 8)]).wait(LONG)
        assert np.array_equal(got, exposed[2][1:3])
        with pytest.raises(ferry.OutOfRange, match="from one member into the next"):
            to_b.read(exposure.token, got, [(1996, 0, 8)]).wait(LONG)


def test_a_notification_arrives_after_the_bytes(pair):
    to_b, to_a = pair
    exposed, source = np.zeros(16 << 20, np.uint8), noise(16 << 20)
    with to_a.node.expose(exposed, write=True) as exposure:
        write = to_b.write(exposure.token, source, notify="done", note="req/7")
        told = to_a.recv("done")
        assert told.wait(LONG).shape == (0,) and np.array_equal(exposed, source)
        assert told.note == b"req/7" and write.wait(LONG) is None


def test_a_token_allows_only_what_it_was_made_for(pair):
    to_b, to_a = pair
    exposed, local = noise(100), np.zeros(100, np.uint8)
    readable = to_a.node.expose(exposed)
    writable = to_a.node.expose(exposed, read=False, write=True)
    for error, call, token, ranges in [
        (ferry.PermissionDenied, to_b.write, readable.token, None),
        (ferry.PermissionDenied, to_b.read, writable.token, None),
        (ferry.NotFound, to_b.read, readable.token[:8] + writable.token[8:], None),
        (ferry.OutOfRange, to_b.read, readable.token, [(0, 0, 10), (91, 10, 10)]),
        (ferry.OutOfRange, to_b.write, writable.token, [(0, 0, 10), (2**62, 10, 1)]),
    ]:
        with pytest.raises(error):
            call(token, local, ranges).wait(LONG)
    assert np.array_equal(exposed, noise(100)) and not local.any()


@pytest.mark.parametrize("end", ["revoke", "drop", "lease"])
def test_nothing_lands_once_an_exposure_has_ended(pair, end):
    to_b, to_a = pair
    exposed, source = np.zeros(8 << 20, np.uint8), noise(8 << 20)
    exposure = to_a.node.expose(exposed, write=True)
    token = exposure.token
    writes = [to_b.write(token, source) for _ in range(8)]
    if end == "revoke":
        exposure.revoke()
    elif end == "lease":
        exposure.renew(0.001)
        with pytest.raises(ferry.DeadlineExceeded):
            exposure.wait(LONG)
    else:
        del exposure
        gc.collect()
    with pytest.raises(ferry.NotFound, match="revoked"):
        to_b.read(token, np.zeros(1, np.uint8)).wait(LONG)
    if end != "drop":
        exposed[:] = 0
        assert len(list(ferry.as_completed(writes, LONG))) == 8 and not exposed.any()


def test_a_read_does_not_spoil_the_tensor_of_a_receive_that_was_given_up(pair):
    to_b, to_a = pair
    sent, buffer = noise(100000, 1), np.zeros(100000, np.uint8)
    given_up = to_b.recv("x", buffer)
    with pytest.raises(ferry.DeadlineExceeded):
        given_up.wait(0.001)
    to_a.send("x", sent).wait(LONG)
    with to_a.node.expose(noise(100000)) as exposure:
        to_b.read(exposure.token, buffer).wait(LONG)
    del given_up
    assert np.array_equal(to_b.recv("x", framework="numpy").wait(LONG), sent)
    assert np.array_equal(buffer, noise(100000))


@pytest.mark.parametrize("make", [lambda whole: whole, lambda whole: np.split(whole, 2)])
def test_nor_does_a_write_to_its_buffer_once_that_is_exposed(pair, make):
    to_b, to_a = pair
    sent, buffer = noise(100000, 1), np.zeros(100000, np.uint8)
    given_up = to_b.recv("x", buffer)
    with pytest.raises(ferry.DeadlineExceeded):
        given_up.wait(0.001)
    to_a.send("x", sent).wait(LONG)
    with to_b.node.expose(make(buffer), write=True) as exposure:
        to_a.write(exposure.token, make(noise(100000))).wait(LONG)
    del given_up
    assert np.array_equal(to_b.recv("x", framework="numpy").wait(LONG), sent)
    assert np.array_equal(buffer, noise(100000))


def test_reads_into_one_buffer_run_side_by_side(pair):
    to_b, to_a = pair
    exposed, local = noise(100 * 5000), np.zeros(100 * 5000, np.uint8)
    with to_a.node.expose(exposed) as exposure:
        reads = [to_b.read(exposure.token, local, [(n, n, 5000)]) for n in range(0, 500000, 5000)]
        ferry.wait_all(reads, LONG)
    assert np.array_equal(local, exposed)


@pytest.mark.parametrize(
    ("ranges", "words"),
    [
        ([(0, 0)], "each range is"),
        ([0, 0, 4], "each range is"),
        (4, "each range is"),
        ([(0, 0, 4.0)], "integers"),
        (np.zeros((1, 3)), "integers"),
        (np.zeros(3, int), r"shape \[n, 3\]"),
        ([(-4, 0, 4)], "negative number -4"),
        ([(0, 0, 4), (8, 2, 4)], "overlap"),
    ],
    ids=str,
)
def test_bad_ranges_are_refused(node, ranges, words):
    with node.expose(noise(16)) as exposure, pytest.raises(ferry.InvalidArgument, match=words):
        node.connect().read(exposure.token, noise(16), ranges)


def test_bad_memory_and_tokens_are_refused(node):
    frozen = noise(16)
    frozen.flags.writeable = False
    for words, call in [
        ("without gaps", lambda: node.expose(noise(16)[::2])),
        ("read-only", lambda: node.expose(frozen, write=True)),
        ("reading, writing or both", lambda: node.expose(frozen, read=False)),
        ("24 bytes", lambda: node.connect().read(b"short", noise(16))),
    ]:
        with pytest.raises(ferry.InvalidArgument, match=words):
            call()
    with pytest.raises(TypeError, match=r"a token is the bytes of Exposure\.token, and no str"):
        node.connect().read("x" * 24, noise(16))


def test_ranges_that_were_received_are_taken_as_they_are(pair):
    to_b, to_a = pair
    to_b.send("ranges", np.array([[4, 0, 2], [0, 2, 2]]))
    with to_b.node.expose(np.arange(8, dtype=np.uint8)) as exposure:
        op = to_a.read(exposure.token, np.zeros(4, np.uint8), to_a.recv("ranges").wait(LONG))
        assert op.wait(LONG).tolist() == [4, 5, 0, 1]
