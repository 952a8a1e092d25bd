# SPDX-License-Identifier: GPL-2.0-only
"""Runs the ferry command for tests, and makes the files that they send."""

import filecmp
import json
import math
import os
import random
import re
import socket
import struct
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("BUILD", "build")
USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("FERRY_CACHE") or USER_CACHE / "ferry")
MODEL = CACHE / "models/distilgpt2/model.safetensors"
PATIENCE_S = 240
# Another user, who can still reach the build.
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
MIB = 1 << 20

BITS = {"BOOL": 8, "BF16": 16, "C64": 64, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
BITS |= {f"{kind}{bits}": bits for kind in "IU" for bits in (8, 16, 32, 64)}
BITS |= {f"F{bits}": bits for bits in (16, 32, 64)}
BITS |= {f"F8_{kind}": 8 for kind in ("E4M3", "E4M3FNUZ", "E5M2", "E5M2FNUZ", "E8M0")}


def have(thing):
    return subprocess.run([ROOT / "tests/have", thing]).returncode == 0


def need(thing, reason):
    if not have(thing):
        pytest.skip(f"needs {thing}: {reason}")


def pack(header, data=b""):
    header = header if isinstance(header, bytes) else header.encode()
    return struct.pack("<Q", len(header)) + header + data


def layout(tensors):
    """The header for {name: (dtype, shape)}, and the length of the data."""
    header, offset = {}, 0
    for name, (dtype, shape) in tensors.items():
        end = offset + math.prod(shape) * BITS[dtype] // 8
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [offset, end]}
        offset = end
    return header, offset


def file_of(tensors):
    header, length = layout(tensors)
    return pack(json.dumps(header), os.urandom(length))


def mixed_tensors(count, largest):
    """Sizes from nothing up to `largest`, in no order, so that rings wrap at odd places."""
    sizes = random.Random(count)
    return {f"t{i}": ("U8", [int(largest ** sizes.random()) - 1]) for i in range(count)}


def assert_same_to_safetensors(sent, received):
    from safetensors import safe_open

    with safe_open(sent, "numpy") as before, safe_open(received, "numpy") as after:
        names = before.keys()
        assert names and after.keys() == names
        assert after.metadata() == before.metadata()
        for name in names:
            a, b = before.get_tensor(name), after.get_tensor(name)
            assert (b.dtype, b.shape) == (a.dtype, a.shape), name
            assert (b.reshape(-1).view("u1") == a.reshape(-1).view("u1")).all(), name


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.002)
    return result


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


class Process:
    """A ferry command, with its output in files so that it can be read while it runs."""

    def __init__(self, argv, log, **how):
        self.out_path, self.err_path = log.with_suffix(".out"), log.with_suffix(".err")
        self.gate = log.with_suffix(".gate")
        how["env"]["FAULT_GATE"] = str(self.gate)
        with self.out_path.open("w") as out, self.err_path.open("w") as err:
            self.popen = subprocess.Popen(argv, **{"stdout": out, "stderr": err} | how)

    @property
    def out(self):
        return self.out_path.read_text()

    @property
    def err(self):
        return self.err_path.read_text()

    def await_while_running(self, condition):
        wait_until(lambda: condition() or self.popen.poll() is not None)
        assert condition(), self.err
        return condition()

    @property
    def address(self):
        return self.await_while_running(lambda: re.search("listening on (.*)\n", self.err))[1]

    def await_hold(self):
        self.await_while_running(self.gate.exists)

    def let_go(self):
        self.gate.unlink()

    def wait(self):
        status = self.popen.wait(PATIENCE_S)
        assert not re.search("Sanitizer|runtime error", self.err), self.err
        return status

    def succeeds(self):
        assert self.wait() == 0, self.err
        return self.out

    def result(self):
        return json.loads(self.succeeds())

    def fails(self, cause, status=1):
        assert self.wait() == status, self.err
        assert re.search(cause, self.err), self.err
        assert not self.out


class Ferry:
    def __init__(self, program, directory):
        self.program, self.directory = program, directory
        self.environment = {k: v for k, v in os.environ.items() if k != "FERRY_SECRET"}
        self.processes = []
        self.input = directory / "in.safetensors"
        self.output = directory / "received/out.safetensors"
        self.output.parent.mkdir()

    def built(self, path):
        return self.program.parents[1] / path

    def start(self, *words, env=None, faults=None, under=(), program=None, **how):
        """`faults` are the variables of faults.c, without their FAULT_. `under` runs it."""
        env = self.environment | (env or {})
        if faults:
            env["LD_PRELOAD"] = str(self.built("tests/tools/faults.so"))
            env |= {f"FAULT_{name}": str(value) for name, value in faults.items()}
        log = self.directory / f"process{len(self.processes)}"
        argv = [*under, program or self.program, *map(str, words)]
        self.processes.append(Process(argv, log, env=env, **how))
        return self.processes[-1]

    def node(self, *words, **how):
        """Starts node.c."""
        node = self.start(*words, program=self.built("tests/tools/node"), **how)
        node.await_while_running(lambda: "ready\n" in node.err)
        return node

    def recv(self, *options, listen="127.0.0.1:0", **how):
        return self.start("recv", "--listen", listen, "-o", self.output, *options, **how)

    def send(self, address, *options, **how):
        return self.start("send", self.input, "--to", address, *options, **how)

    def transfer(self, *options, **how):
        """Sends the input, checks that it arrives byte for byte, and gives the sender's result."""
        receiver = self.recv("--json", *options)
        sent = self.send(receiver.address, "--json", *options, **how).result()
        received = receiver.result()
        for key in ("transport", "tensors", "bytes"):
            assert sent[key] == received[key]
        # Not the copies: an inline tensor that arrives early costs the receiver one more.
        assert bytes_by_path(sent) == bytes_by_path(received)
        self.assert_arrived()
        return sent

    def assert_arrived(self):
        filecmp.clear_cache()
        assert filecmp.cmp(self.input, self.output, shallow=False)
        assert self.left_behind() == [self.output.name]

    def left_behind(self):
        return sorted(os.listdir(self.output.parent))

    def end_all(self):
        for process in self.processes:
            process.popen.kill()
            process.popen.wait()


def bytes_by_path(result):
    return sum((Counter({each["path"]: each["bytes"]}) for each in result["paths"]), Counter())


def main_path(result):
    """The path and copies of most of a transfer's bytes."""
    return result["paths"][0]["path"], result["paths"][0]["copies"]
