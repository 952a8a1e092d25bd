# SPDX-License-Identifier: GPL-2.0-only
"""
Hosts on one switch. Each is a process with a network namespace of its own, and the switch is in
that of their parent. Nothing leads out of them, and they end with their processes.
"""

from __future__ import annotations

import ctypes
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from ..crew import Crew, Process, on_each
from ..work import CannotRun
from .ends import End, Trainer, Worker

E = TypeVar("E", bound=End)

CLONE_NEWUSER, CLONE_NEWNET = 0x1000_0000, 0x4000_0000
INTERFACE, MTU, PORT = "eth", 9000, 7400


def run(command: str) -> str:
    done = subprocess.run(command.split(), capture_output=True, text=True)
    if done.returncode:
        raise CannotRun(f"'{command}' failed: {done.stderr.strip()}")
    return done.stdout


def leave_network() -> None:
    user, group = os.geteuid(), os.getegid()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNET | (CLONE_NEWUSER if user else 0)):
        cause = os.strerror(ctypes.get_errno())
        raise CannotRun(f"needs root or user namespaces, to make hosts: {cause}")
    if user:
        maps = {"setgroups": "deny", "uid_map": f"0 {user} 1", "gid_map": f"0 {group} 1"}
        for name, text in maps.items():
            Path("/proc/self", name).write_text(text)


def shape(interface: str, bytes_per_second: int | None) -> None:
    """The burst holds one offloaded segment, which the CPU would otherwise have to cut up."""
    if bytes_per_second:
        run(f"tc qdisc add dev {interface} root tbf rate {bytes_per_second}bps burst 72k limit 4m")


def plug_in(end: End, address: str, bytes_per_second: int | None) -> None:
    end.address = address
    run("ip link set dev lo up")
    run(f"ip address add {address}/24 dev {INTERFACE}")
    run(f"ip link set dev {INTERFACE} up")
    shape(INTERFACE, bytes_per_second)


def sent_bytes(end: End) -> int:
    """As its link counts them, with headers."""
    (link,) = json.loads(run(f"ip -json -statistics link show dev {INTERFACE}"))
    return int(link["stats64"]["tx"]["bytes"])


class Network(Crew):
    """It moves this process to the switch, for good. Each link has that rate in each direction."""

    def __init__(self, bytes_per_second: int | None) -> None:
        super().__init__()
        if not (shutil.which("ip") and shutil.which("tc")):
            raise CannotRun("needs ip and tc, of iproute2")
        leave_network()
        run("ip link add name switch up type bridge")
        self.bytes_per_second = bytes_per_second
        self.addresses: dict[Process[End], str] = {}

    def hosts(self, count: int, make: Callable[[int], E]) -> list[Process[E]]:
        def make_apart(rank: int) -> E:
            leave_network()
            return make(rank)

        hosts = self.start(count, make_apart)
        for host in hosts:
            port = f"port{host.pid}"
            peer = f"peer name {INTERFACE} mtu {MTU} netns {host.pid}"
            run(f"ip link add name {port} mtu {MTU} up master switch type veth {peer}")
            shape(port, self.bytes_per_second)
            self.addresses[host] = f"10.1.0.{len(self.addresses) + 1}"
            on_each([host], plug_in, self.addresses[host], self.bytes_per_second)
        return hosts

    def connect(
        self, trainers: Sequence[Process[Trainer]], workers: Sequence[Process[Worker]]
    ) -> None:
        members = [f"{self.addresses[trainer]}:{PORT}" for trainer in trainers]
        on_each(trainers, Trainer.join, members)
        on_each(workers, Worker.connect, members[0])
