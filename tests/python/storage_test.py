# SPDX-License-Identifier: GPL-2.0-only
"""Storage that is freed, resized or moved under an operation, and writes to what is borrowed."""

import mmap

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, optional

torch, pytestmark = optional("torch")

# Large enough for malloc() to unmap it.
HUGE = 10_000_000
CHANGES = {
    "freed": lambda tensor: tensor.untyped_storage().resize_(0),
    "grown": lambda tensor: tensor.untyped_storage().resize_(2 * tensor.nbytes),
    "shared": lambda tensor: tensor.share_memory_(),
}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
transports = pytest.mark.parametrize("transport", ["shm", "tcp"])


@changes
@transports
def test_a_source_that_moves_while_it_waits_is_not_read(pair, change):
    to_b, to_a = pair
    source, into = torch.ones(HUGE), torch.zeros(HUGE - 1)
    sent = to_b.send("x", source[1:])
    with to_b.node.publish("w", source[1:], copy=False), to_b.node.publish("copy", source[1:]):
        change(source)
        for op in (to_a.recv("x", into), sent, to_a.fetch("w", into)):
            with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
                op.wait(LONG)
        assert not into.any()
        assert to_a.fetch("copy", into).wait(LONG).eq(1).all()


@pytest.mark.parametrize(
    "change", [*CHANGES.values(), lambda it: setattr(it, "data", it + 0)], ids=[*CHANGES, "new"]
)
@pytest.mark.parametrize("size", [4, HUGE])
def test_a_destination_that_moves_while_it_waits_fails_and_leaves_the_send(pair, change, size):
    to_b, to_a = pair
    into = torch.zeros(size)
    op = to_a.recv("x", into)
    change(into)
    sent = to_b.send("x", torch.ones(size))
    with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
        op.wait(LONG)
    assert to_a.recv("x", framework="torch").wait(LONG).eq(1).all()
    sent.wait(LONG)


def test_a_storage_that_has_travelled_can_be_freed_and_used_again(pair):
    to_b, to_a = pair
    tensor = torch.ones(LARGE)
    with ferry.register(tensor) as registration:
        for value in (1, 2):
            ferry.wait_all([to_b.send("x", tensor.fill_(value)), op := to_a.recv("x")], LONG)
            assert np.all(op.wait().numpy() == value)
            tensor.untyped_storage().resize_(0)
            tensor.untyped_storage().resize_(4 * LARGE)
        tensor.untyped_storage().resize_(0)
        ferry.register(torch.ones(4)).close()
        assert registration not in ferry._registration.registered


def test_numpy_cannot_resize_what_is_pending_and_sees_a_tensor_move(pair):
    to_b, to_a = pair
    array, tensor = np.ones(LARGE), torch.ones(HUGE)
    sent = to_b.send("x", array[1:])
    with pytest.raises(ValueError, match="resize"):
        array.resize(0, refcheck=False)
    to_a.recv("x").wait(LONG)
    sent.wait(LONG)
    array.resize(0, refcheck=False)
    to_b.send("y", tensor.numpy())
    tensor.share_memory_()
    with pytest.raises(ferry.FailedPrecondition, match="moved"):
        to_a.recv("y").wait(LONG)


def test_an_array_whose_memory_went_before_is_refused(pair):
    to_b, _ = pair
    tensor = torch.ones(HUGE)
    array = np.lib.stride_tricks.as_strided(tensor.numpy(), (HUGE,), (4,))
    tensor.share_memory_()
    with pytest.raises(ferry.FailedPrecondition, match="has moved since"):
        to_b.send("x", array)


def test_a_mapping_cannot_be_closed_under_a_pending_array(pair):
    to_b, to_a = pair
    mapping = mmap.mmap(-1, 8 * LARGE)
    array = np.ndarray(LARGE, buffer=mapping)
    sent = to_b.send("x", array)
    with pytest.raises(BufferError):
        mapping.close()
    ferry.wait_all([to_a.recv("x"), sent], LONG)
    mapping.close()
    with pytest.raises(ferry.FailedPrecondition, match="buffer is gone"):
        to_b.send("x", array)


def test_a_destination_that_is_shared_after_its_tensor_came_has_it(pair):
    to_b, to_a = pair
    into = torch.zeros(4)
    op = to_a.recv("x", into)
    to_b.send("x", torch.ones(4)).wait(LONG)
    to_b.flush(LONG)
    into.share_memory_()
    assert op.wait(LONG).tolist() == [1] * 4


def test_a_write_to_a_borrowed_tensor_changes_only_that_one(pair):
    to_b, to_a = pair
    with to_b.node.publish("w", torch.ones(LARGE)):
        ops = [to_a.borrow("w", framework="torch") for _ in range(2)]
        first, second = ferry.wait_all(ops, LONG)
        first.add_(1)
        assert ops[0].path == "borrowed" and first.eq(2).all() and second.eq(1).all()
        assert to_a.fetch("w", framework="torch").wait(LONG).eq(1).all()


def free_and_allocate_in_place(tensor):
    """As FSDP does. malloc() mostly gives the address again, as a caching allocator does."""
    storage, data, nbytes = tensor.untyped_storage(), tensor.data_ptr(), tensor.nbytes
    for _ in range(1000):
        storage.resize_(0).resize_(nbytes)
        if tensor.data_ptr() == data:
            return True
    return False


def until_in_place(post):
    """Gives an operation whose tensor was freed, and is where it was."""
    # A new tensor for each try would get the same hole of a used heap, which it never gets back.
    tensor = torch.ones(HUGE)
    for _ in range(100):
        op = post(tensor)
        if free_and_allocate_in_place(tensor):
            return op, tensor.fill_(7)
        op.cancel()
        op._wait(LONG * 10**9)
    pytest.fail("the allocator never gave the same address")


@transports
def test_a_source_that_is_freed_and_allocated_in_the_same_place_is_not_read(pair):
    to_b, to_a = pair
    sent, source = until_in_place(lambda tensor: to_b.send("x", tensor))
    later = to_b.send("y", source)
    for op in (to_a.recv("x"), sent):
        with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
            op.wait(LONG)
    assert to_a.recv("y", framework="torch").wait(LONG).eq(7).all()
    later.wait(LONG)


def test_a_destination_that_is_freed_after_its_tensor_came_is_no_success(pair):
    to_b, to_a = pair

    def receive(into):
        op = to_a.recv(key := str(id(into)), into)
        to_b.send(key, torch.zeros(HUGE)).wait(LONG)
        return op

    op, _ = until_in_place(receive)
    with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
        op.wait(LONG)


def test_memory_that_is_only_wrapped_in_a_new_context_is_intact():
    """That is what sharing a GPU tensor with another process does to its storage."""
    words = np.array([4096, 64, 4096, 0], np.uint64)
    guard = ferry._core.make_guard(words, words.ctypes.data, (0, 8, 16, 24))
    words[2:] = 8192, 0
    assert ferry._core.is_intact(guard)
    words[2] = 4096
    assert not ferry._core.is_intact(guard)


class Wrapper:
    def __init__(self, tensor):
        self.__dlpack_device__, self.tensor = tensor.__dlpack_device__, tensor

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)


ALIASES = {
    "capsule": lambda tensor: tensor.__dlpack__(),
    "wrapper": Wrapper,
    "numpy": np.from_dlpack,
    "numpy's capsule": lambda tensor: np.from_dlpack(tensor).__dlpack__(max_version=(1, 0)),
}


@pytest.mark.parametrize("alias", ALIASES.values(), ids=ALIASES)
def test_the_storage_behind_a_capsule_is_watched(pair, alias):
    to_b, to_a = pair
    tensor = torch.ones(HUGE)
    source = alias(tensor[1::2])
    to_b.send("x", source)
    assert to_a.recv("x", framework="torch").wait(LONG).eq(1).all()
    sent = to_b.send("x", source)
    tensor.untyped_storage().resize_(0)
    for op in (to_a.recv("x"), sent):
        with pytest.raises(ferry.FailedPrecondition, match="freed, resized or moved"):
            op.wait(LONG)
    with pytest.raises(ferry.FailedPrecondition, match="has moved since"):
        to_b.send("x", source)


def test_numpy_cannot_resize_what_is_behind_a_pending_capsule(pair):
    array = np.ones(LARGE)
    pair[0].send("x", array.__dlpack__())
    with pytest.raises(ValueError, match="resize"):
        array.resize(0, refcheck=False)
