# SPDX-License-Identifier: GPL-2.0-only
"""A failure reaches the other end with its cause, and leaves an earlier file as it was."""

import os
import resource
import signal

import pytest
from support import MIB, file_of, free_address, have, wait_until

MIDWAY = {"HOLD_AT": 4 * MIB}
LOST = "peer|connection"
TRANSPORTS = ["shm", "tcp", *(["verbs"] if have("rdma") and have("verbs-build") else [])]
each_transport = pytest.mark.parametrize("transport", TRANSPORTS)


@pytest.fixture(autouse=True)
def earlier_file_stays(ferry):
    ferry.input.write_bytes(file_of({f"t{i}": ("U8", [MIB // 2]) for i in range(24)}))
    output = ferry.output
    output.write_text("earlier")
    yield
    # After SIGKILL it is the janitor that removes a hidden name, a moment later.
    wait_until(lambda: os.listdir(output.parent) == [output.name])
    assert output.read_text() == "earlier"


def start(ferry, transport, *options, sender=None, receiver=None):
    options = ("--transport", transport, "--buffer", "2M", *options)
    ends = {"receiver": ferry.recv(*options, faults=receiver)}
    return ends | {"sender": ferry.send(ends["receiver"].address, *options, faults=sender)}


def hold_midway(ferry, transport, held, *options):
    """Gives the end that is held, and the other."""
    ends = start(ferry, transport, *options, **{held: MIDWAY})
    ends[held].await_hold()
    return ends.pop(held), *ends.values()


@each_transport
@pytest.mark.parametrize(
    ("faults", "cause"),
    [
        ({"FULL_AT": 4 * MIB}, "No space left on device"),
        ({"FULL_AT": 12 * MIB}, "No space left on device"),
        ({"FULL_AT": 4 * MIB, "NO_TMPFILE": 1}, "No space left on device"),
        ({"SYNC": 1}, "Input/output error"),
    ],
    ids=["full", "full at the end", "full and hidden", "sync"],
)
def test_disk_fails(ferry, transport, faults, cause):
    ends = start(ferry, transport, receiver=faults)
    ends["receiver"].fails(f"cannot write .*out.safetensors: {cause}")
    ends["sender"].fails(f"the other end .* failed: cannot write .*: {cause}")


def test_file_size_limit(ferry):
    # Above what the library needs for its own shared memory.
    ferry.input.write_bytes(file_of({"a": ("U8", [65 * MIB])}))
    receiver = ferry.recv()
    resource.prlimit(receiver.popen.pid, resource.RLIMIT_FSIZE, (64 * MIB, 64 * MIB))
    ferry.send(receiver.address, "--buffer", "1M").fails("other end .* failed: .*File too large")
    receiver.fails("File too large")


@each_transport
def test_input_shrinks(ferry, transport):
    sender, receiver = hold_midway(ferry, transport, "sender")
    os.truncate(ferry.input, 5 * MIB)
    sender.let_go()
    sender.fails("in.safetensors shrank")
    receiver.fails("the other end .* failed: .*in.safetensors shrank")


def test_input_is_rewritten(ferry):
    os.utime(ferry.input, (0, 0))
    sender, receiver = hold_midway(ferry, "shm", "sender")
    with ferry.input.open("r+b") as file:
        file.seek(MIB)
        file.write(b"new")
    sender.let_go()
    sender.fails("changed while")
    receiver.fails("the other end .* failed: .*changed while")


@each_transport
@pytest.mark.parametrize("held", ["sender", "receiver"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["INT", "TERM"])
def test_signal_while_waiting(ferry, transport, held, number):
    busy, waiting = hold_midway(ferry, transport, held)
    waiting.popen.send_signal(number)
    waiting.fails("stopped by a signal", status=-number)
    busy.let_go()
    busy.fails(f"the other end .* failed: stopped by a signal .{signal.strsignal(number)}")


@pytest.mark.parametrize("held", ["sender", "receiver"])
def test_signal_while_busy(ferry, held):
    busy, waiting = hold_midway(ferry, "shm", held)
    busy.popen.send_signal(signal.SIGTERM)
    busy.let_go()
    busy.fails("stopped by a signal", status=-signal.SIGTERM)
    waiting.fails("the other end .* failed: stopped by a signal")


@each_transport
@pytest.mark.parametrize("held", ["sender", "receiver"])
def test_killed(ferry, transport, held):
    victim, survivor = hold_midway(ferry, transport, held)
    victim.popen.kill()
    survivor.fails(LOST)


@pytest.mark.parametrize("faults", [MIDWAY | {"NO_TMPFILE": 1}, {"HOLD_COMMIT": 1}], ids=str)
def test_killed_while_the_file_has_a_hidden_name(ferry, faults):
    ends = start(ferry, "shm", receiver=faults)
    ends["receiver"].await_hold()
    assert len(ferry.left_behind()) == 2
    assert ends["sender"].popen.poll() is None
    ends["receiver"].popen.kill()
    ends["sender"].fails(LOST)


@pytest.mark.parametrize(("transport", "held"), [("shm", "sender"), ("tcp", "receiver")])
def test_stalled(ferry, transport, held):
    stalled, waiting = hold_midway(ferry, transport, held, "--timeout", 2)
    waiting.fails("timed out after waiting 2 s")
    stalled.let_go()
    stalled.fails("the other end .* failed: timed out")


def test_nobody_comes(ferry):
    address = free_address()
    ferry.send(address, "--timeout", "50ms").fails(address)
    ferry.recv("--timeout", "50ms").fails("nobody connected .* within 0.05 s")


def test_demanded_path_is_not_there(ferry):
    for end in start(ferry, "tcp", "--path", "shm-map").values():
        end.fails("shm-map")


def test_transports_differ(ferry):
    ferry.send(ferry.recv("--transport", "tcp").address, "--transport", "shm").fails("tcp")


def test_other_end_is_another_command(ferry):
    receiver = ferry.recv()
    ferry.start("bench", "rate", "--to", receiver.address).fails("cannot work with")
    receiver.fails("cannot work with")


def test_address_is_taken(ferry):
    ferry.recv(listen=ferry.recv().address).fails("Address already in use")


def test_device_is_not_there(ferry):
    device = "cuda:99" if have("gpu") else "cuda:0"
    ferry.recv("--device", device).fails(f"cannot use {device}: .")
    ferry.send(free_address(), "--device", device).fails(f"cannot use {device}: .")


def test_paths_that_are_not_files(ferry):
    fifo = ferry.directory / "fifo"
    os.mkfifo(fifo)
    for path in (fifo, ferry.directory):
        ferry.start("send", path, "--to", free_address()).fails("not a regular file")
        ferry.recv("-o", path).fails("not a regular file")
    ferry.recv("-o", "").fails("does not name a file")
    ferry.recv("-o", ferry.directory / "no/out").fails("no/out: No such file")
    ferry.recv("-o", ferry.directory / ("n" * 256)).fails("name too long")


@pytest.mark.parametrize(
    ("secret", "cause"),
    [(None, "No such file"), (b"\n", "is empty"), (b"a\0b", "NUL"), (b"x" * 5000, "longer than")],
    ids=["missing", "empty", "binary", "long"],
)
def test_bad_secret_file(ferry, secret, cause):
    key = ferry.directory / "key"
    if secret:
        key.write_bytes(secret)
    ferry.recv("--secret-file", key).fails(cause)
