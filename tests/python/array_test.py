# SPDX-License-Identifier: GPL-2.0-only
"""DLPack in both directions, element types, and Ferry's own memory."""

import gc
import weakref
from pathlib import Path

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, need, pattern

PLAIN = "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 float32 float64 complex64"
SPECIAL = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e8m0fnu"


class Legacy:
    """A producer from before DLPack 1.0."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return 1, 0


def mapped_allocations():
    return Path("/proc/self/maps").read_text().count("memfd:ferry ")


@pytest.mark.parametrize("name", PLAIN.split() + SPECIAL.split())
def test_every_type_keeps_its_name_and_its_bytes(pair, name):
    to_b, to_a = pair
    dtype = getattr(need("ml_dtypes"), name) if name in SPECIAL.split() else name
    sent = (pattern(6, 8) * 9 + 1).astype(dtype)[:, ::2]
    to_b.send("x", sent)
    to_b.send("x", sent)
    new, out = to_a.recv("x").wait(LONG), to_a.recv("x", np.zeros_like(sent)).wait(LONG)
    assert (new.dtype, new.numpy().dtype) == (name, sent.dtype)
    assert new.tobytes() == out.tobytes() == sent.tobytes()


@pytest.mark.parametrize("wrap", [Legacy, lambda array: array.__dlpack__(), lambda array: array])
def test_nothing_is_copied_when_it_is_posted(pair, wrap):
    to_b, to_a = pair
    source, out = np.zeros(LARGE), np.zeros(LARGE)
    op = to_b.send("x", wrap(source))
    source[:] = 7
    to_a.recv("x", wrap(out)).wait(LONG)
    op.wait(LONG)
    assert (out == 7).all() and op.copies == 0


def test_what_is_read_only_is_a_source_and_no_destination(pair):
    to_b, to_a = pair
    frozen = [pattern(4), pattern(4).astype(need("ml_dtypes").bfloat16)]
    for array in frozen:
        array.flags.writeable = False
    for each in (*frozen, b"1234", np.broadcast_to(np.float32(1), 4)):
        to_b.send("x", each)
        with pytest.raises(ferry.InvalidArgument, match="read-only"):
            to_a.recv("x", each)
        expected = each if isinstance(each, bytes) else each.tobytes()
        assert to_a.recv("x").wait(LONG).tobytes() == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array(["text"]), "no element type <U4"),
        (np.array([None]), "no element type object"),
        (np.zeros(3, "i1,f4"), "no element type .*f0"),
    ],
)
def test_what_dlpack_cannot_describe_is_refused(pair, array, message):
    with pytest.raises(ferry.InvalidArgument, match=message):
        pair[0].send("x", array)


def test_a_capsule_that_was_used_is_refused(pair):
    class Once(Legacy):
        def __dlpack__(self, **options):
            return self.array

    capsule = pattern(3).__dlpack__()
    np.from_dlpack(Once(capsule))
    with pytest.raises(ferry.InvalidArgument, match="used before"):
        pair[0].send("x", capsule)


def test_views_share_an_array_and_the_last_one_frees_it():
    gc.collect()
    before = mapped_allocations()
    array = ferry.empty((LARGE, 2), np.int16)
    views = [np.from_dlpack(array), np.from_dlpack(Legacy(array)), array.numpy(), np.asarray(array)]
    unused = [array.__dlpack__(), array.__dlpack__(max_version=(1, 0))]
    assert ["versioned" in repr(capsule) for capsule in unused] == [False, True]
    assert repr(array) == "<ferry.Array int16[100000, 2] on cpu>"
    del array
    views[2][-1] = 5, 6
    assert [view[-1].tolist() for view in views] == [[5, 6]] * 4
    for holders in (views, unused):
        assert mapped_allocations() == before + 1
        holders.clear()
    assert mapped_allocations() == before


def test_an_array_refuses_what_would_need_a_copy():
    for options in ({"copy": True}, {"dl_device": (2, 0)}):
        with pytest.raises(BufferError):
            ferry.empty(3).__dlpack__(**options)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((-1,), ferry.InvalidArgument),
        (((2**40, 2**40),), ferry.InvalidArgument),
        (((1,) * 65,), ferry.InvalidArgument),
        ((3, "float7"), ferry.InvalidArgument),
        ((2**58,), ferry.ResourceExhausted),
    ],
)
def test_a_bad_allocation_is_refused(arguments, error):
    with pytest.raises(error):
        ferry.empty(*arguments)


def test_a_registration_keeps_its_memory_until_it_is_closed(pair):
    to_b, to_a = pair
    pool = pattern(LARGE)
    alive, registration = weakref.ref(pool), ferry.register(pool)
    with pytest.raises(ferry.AlreadyExists):
        ferry.register(pool[5:])
    with pytest.raises(ferry.InvalidArgument, match="without gaps"):
        ferry.register(pool[::2])
    op = to_b.send("x", pool)
    with pytest.raises(ferry.FailedPrecondition):
        registration.close()
    to_a.recv("x").wait(LONG)
    op.wait(LONG)
    del pool
    assert alive() is not None
    registration.close()
    assert alive() is None
