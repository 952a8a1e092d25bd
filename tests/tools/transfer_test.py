# SPDX-License-Identifier: GPL-2.0-only
"""ferry send and ferry recv when all goes well."""

import contextlib
import json
import os
import pty
import re
import time
from pathlib import Path

import numpy
import pytest
import safetensors.numpy
from support import (
    MIB,
    assert_same_to_safetensors,
    file_of,
    free_address,
    layout,
    main_path,
    mixed_tensors,
    pack,
)

SMALL = {"weight": ("F32", [512, 512]), "bias": ("F32", [4])}


@pytest.mark.parametrize(
    ("transport", "path"), [("auto", ("shm-map", 0)), ("shm", ("shm-map", 0)), ("tcp", ("tcp", 1))]
)
def test_file_of_the_package_arrives(ferry, transport, path):
    values = numpy.random.default_rng(1).normal(size=(700, 900))
    tensors = {"w": values.astype("f4"), "mask": values[0] > 0, "step": numpy.array(7)}
    safetensors.numpy.save_file(tensors, ferry.input, metadata={"format": "np", "né": '"\n'})
    result = ferry.transfer("--transport", transport)
    assert main_path(result) == path
    assert (result["tensors"], result["bytes"]) == (3, 700 * 900 * 4 + 900 + 8)
    assert_same_to_safetensors(ferry.input, ferry.output)


def sent_forms(ferry, tensors, *options):
    trace = ferry.directory / "trace"
    ferry.input.write_bytes(file_of(tensors))
    ferry.transfer(*options, faults={"TRACE": trace})
    return trace.read_text().splitlines()


def test_tensors_travel_under_their_names_with_type_and_shape(ferry):
    tensors = {"a.w": ("BF16", [2, 3]), "é": ("I64", []), "q": ("F4", [2, 8]), "c": ("C64", [0])}
    assert sent_forms(ferry, tensors) == [
        "a.w bfloat16[2,3]",
        "é int64[]",
        "q float4_e2m1fn[2,8]",
        "c complex64[0]",
    ]


def test_tensor_above_the_buffer_goes_in_flat_pieces(ferry):
    tensors = {"fits": ("F64", [2, 256]), "large": ("F6_E3M2", [4, 1400])}
    assert sent_forms(ferry, tensors, "--buffer", "4K") == [
        "fits float64[2,256]",
        *["large float6_e3m2fn[1024]"] * 5,
        "large float6_e3m2fn[480]",
    ]


@pytest.mark.parametrize("transport", ["shm", "tcp"])
@pytest.mark.parametrize("buffers", [("100001", "1G"), ("1G", "64K"), ("1M", "1M")], ids="-".join)
def test_ends_with_any_buffers_agree(ferry, transport, buffers):
    ferry.input.write_bytes(file_of(mixed_tensors(300, MIB)))
    receiver = ferry.recv("--buffer", buffers[0])
    ferry.send(receiver.address, "--buffer", buffers[1], "--transport", transport).succeeds()
    receiver.succeeds()
    ferry.assert_arrived()


def peak_memory(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024


def test_memory_does_not_grow_with_the_file(ferry):
    def peaks(size):
        header, _ = layout({"a": ("U8", [size])})
        ferry.input.write_bytes(pack(json.dumps(header)))
        os.truncate(ferry.input, ferry.input.stat().st_size + size)
        receiver = ferry.recv("--buffer", "2M", faults={"HOLD_AT": size})
        sender = ferry.send(receiver.address, "--buffer", "2M")
        receiver.await_hold()
        found = peak_memory(sender), peak_memory(receiver)
        receiver.let_go()
        assert sender.succeeds() and receiver.succeeds()
        return numpy.array(found)

    assert (peaks(320 * MIB) - peaks(8 * MIB) < 32 * MIB).all()


def test_sender_may_start_first(ferry):
    ferry.input.write_bytes(file_of(SMALL))
    address = free_address()
    sender = ferry.send(address, faults={"HOLD_AT": 0})
    sender.await_hold()
    sender.let_go()
    time.sleep(0.2)
    received = ferry.recv(listen=address).succeeds()
    assert re.match(r"sent 2 tensors \(1.00 MiB\) to .* over shm in .*B/s", sender.succeeds())
    assert "\n  path shm-map, copies 0: 1 MiB in 1 operation\n" in received
    ferry.assert_arrived()


def test_unix_socket(ferry):
    ferry.input.write_bytes(file_of(SMALL))
    receiver = ferry.recv(listen="unix:socket", cwd=ferry.directory)
    ferry.send(receiver.address, cwd=ferry.directory).succeeds()
    ferry.assert_arrived()


@pytest.mark.parametrize("closed", [(1, 2), (0, 1, 2), (2,)], ids=str)
def test_closed_output_streams_do_not_land_in_the_file(ferry, closed):
    ferry.input.write_bytes(file_of({}))
    address = free_address()
    receiver = ferry.recv(listen=address, preexec_fn=lambda: [os.close(fd) for fd in closed])
    ferry.send(address).succeeds()
    receiver.succeeds()
    ferry.assert_arrived()


def test_progress_shows_on_a_terminal_only(ferry):
    ferry.input.write_bytes(file_of(SMALL))
    terminal, its_device = pty.openpty()
    receiver = ferry.recv()
    ferry.send(receiver.address, stderr=its_device).succeeds()
    os.close(its_device)
    shown = b""
    with contextlib.suppress(OSError), open(terminal, "rb", buffering=0) as screen:
        while text := screen.read(4096):
            shown += text
    assert re.fullmatch(rb"(\r\x1b\[K *\d+%  [^\r]* of 1.00 MiB[^\r]*)+\r\x1b\[K", shown)
    receiver.succeeds()
    assert receiver.err == f"ferry recv: listening on {receiver.address}\n"


@pytest.mark.parametrize("faults", [None, {"NO_TMPFILE": 1}], ids=["unnamed", "hidden"])
def test_earlier_file_is_replaced_through_a_link_and_keeps_its_mode(ferry, faults):
    ferry.input.write_bytes(file_of(SMALL))
    ferry.output.write_text("earlier")
    ferry.output.chmod(0o640)
    link = ferry.directory / "link"
    link.symlink_to(ferry.output)
    receiver = ferry.recv("-o", link, faults=faults)
    ferry.send(receiver.address).succeeds()
    ferry.assert_arrived()
    assert link.is_symlink() and ferry.output.stat().st_mode & 0o777 == 0o640


def test_new_file_has_the_longest_name_and_obeys_the_umask(ferry):
    ferry.input.write_bytes(file_of(SMALL))
    ferry.output = ferry.output.with_name("n" * 255)
    receiver = ferry.recv("-o", ferry.output.name, cwd=ferry.output.parent, umask=0o027)
    ferry.send(receiver.address).succeeds()
    ferry.assert_arrived()
    assert ferry.output.stat().st_mode & 0o777 == 0o640


def test_file_may_be_sent_onto_itself(ferry):
    contents = file_of(SMALL)
    ferry.input = ferry.output
    ferry.input.write_bytes(contents)
    ferry.transfer()
    assert ferry.output.read_bytes() == contents


def test_only_the_right_secret_gets_in(ferry):
    ferry.input.write_bytes(file_of(SMALL))
    key = ferry.directory / "key"
    key.write_bytes(b"correct horse battery\r\n")
    receiver = ferry.recv("--secret-file", key)
    ferry.send(receiver.address, env={"FERRY_SECRET": "wrong horse battery"}).fails("secret")
    ferry.send(receiver.address).fails("secret")
    assert ferry.left_behind() == []
    ferry.send(receiver.address, env={"FERRY_SECRET": "correct horse battery"}).succeeds()
    ferry.assert_arrived()
