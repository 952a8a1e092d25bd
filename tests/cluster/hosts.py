# SPDX-License-Identifier: GPL-2.0-only
"""Makes hosts out of network namespaces, and runs ranks on them. Only for tests/cluster/run."""

from __future__ import annotations

import functools
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

from support import BUILD, PATIENCE_S, ROOT, have, wait_until

ON = ROOT / "tests/cluster/on"
ALL_TO_ALL = BUILD / "docs/examples/all_to_all"
MEMBER = BUILD / "tests/cluster/member"
# Host N is 10.1.0.N on `eth`, which has the default route, and 10.2.0.N and fd00::N on `fast`.
HOSTS = ("h1", "h2", "h3")
# These have no IPv4 at all. Host N is fd06::N, or only fe80::N, on `wireN`.
IPV6_HOSTS, LINK_HOSTS = ("s1", "s2"), ("l1", "l2")
IPV6 = "path:/proc/sys/net/ipv6"

assert os.environ.get("FERRY_TEST_APART"), "use tests/cluster/run"


def ip(lines: list[str], *options: str) -> None:
    subprocess.run(["ip", *options, "-batch", "-"], input="\n".join(lines), text=True, check=True)


@functools.cache
def make_hosts() -> None:
    """As on Debian, a host's own name is loopback to it. `docker0` is first, and a dead end."""
    ip([f"link add name switch{net} up type bridge" for net in (1, 2)])
    for number, host in enumerate(HOSTS, 1):
        inside = [
            "link set dev lo up",
            "link add name docker0 index 2 up type veth peer name container index 3",
            "link set dev container up",
            "address add 172.17.0.1/16 dev docker0",
        ]
        ip([f"netns add {host}"])
        ip(inside, "-netns", host)
        for net, name in ((2, "fast"), (1, "eth")):
            port = f"{host}-{name}"
            ip([f"link add name {port} up master switch{net} type veth peer {name} netns {host}"])
            inside = [f"address add 10.{net}.0.{number}/24 dev {name}", f"link set dev {name} up"]
            ip(inside, "-netns", host)
        ip(["route add default via 10.1.0.254"], "-netns", host)
        if have(IPV6):
            ip([f"address add fd00::{number}/64 dev fast nodad"], "-netns", host)
        Path(f"/run/tmp/{host}").mkdir(parents=True)
        names = [
            f"{'127.0.1.1' if other == host else f'10.1.0.{n}'} {other}\n10.2.0.{n} {other}-fast\n"
            for n, other in enumerate(HOSTS, 1)
        ]
        Path(f"/run/tmp/{host}/hosts").write_text("127.0.0.1 localhost\n" + "".join(names))


@functools.cache
def make_ipv6_hosts(hosts: tuple[str, str]) -> None:
    """Both have the same address on `nat`, which is first and has the default route."""
    prefix = "fd06" if hosts == IPV6_HOSTS else "fe80"
    ip([f"netns add {host}" for host in hosts])
    ip([f"link add wire1 index 11 netns {hosts[0]} type veth peer wire2 index 12 netns {hosts[1]}"])
    for number, host in enumerate(hosts, 1):
        wire = f"wire{number}"
        inside = [
            "link set dev lo up",
            "address flush dev lo to 127.0.0.0/8",
            f"link set dev {wire} addrgenmode none",
            f"address add {prefix}::{number}/64 dev {wire} nodad",
            f"link set dev {wire} up",
        ]
        if hosts == IPV6_HOSTS:
            inside += [
                "link add name nat index 2 up type veth peer name outside index 3",
                "link set dev outside up",
                "address add fd99::15/64 dev nat nodad",
                "route add default via fd99::2",
            ]
        ip(inside, "-netns", host)
        other = f"fd06::{3 - number} {hosts[2 - number]}\n" if hosts == IPV6_HOSTS else ""
        Path(f"/run/tmp/{host}").mkdir(parents=True)
        Path(f"/run/tmp/{host}/hosts").write_text(f"127.0.0.1 localhost\n127.0.1.1 {host}\n{other}")
    for number, host in enumerate(hosts, 1):
        await_link(host, f"wire{number}")


def await_link(host: str, link: str) -> None:
    show = ["ip", "-netns", host, "link", "show", link]
    wait_until(lambda: b"state UP" in subprocess.check_output(show))


def settings(variables: dict[str, object]) -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


class Program:
    """A command that runs on a host, or here if `host` is None."""

    def __init__(self, host: str | None, *words: object, **variables: object) -> None:
        command = [*settings(variables), *map(str, words)]
        if host in HOSTS:
            make_hosts()
        elif host:
            make_ipv6_hosts(IPV6_HOSTS if host in IPV6_HOSTS else LINK_HOSTS)
        if host:
            command = [str(ON), host, shlex.join(command)]
        self.log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self.log,
            stderr=self.log,
            start_new_session=True,
        )

    def output(self) -> str:
        return os.pread(self.log.fileno(), 1 << 20, 0).decode()

    def succeeds(self) -> str:
        assert self.process.wait(PATIENCE_S) == 0, self.output()
        return self.output()

    def fails(self) -> str:
        assert self.process.wait(PATIENCE_S) > 0, self.output()
        return self.output()

    def end(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
        self.log.close()


def parts_of(output: str) -> list[str]:
    """The lines of all_to_all's that tell of a part."""
    return sorted(line for line in output.splitlines() if "'s part " in line)


def whole_parts(names: list[str], hosts: list[str | None]) -> list[str]:
    """Those lines, if rank N has the Nth name and host and all goes well."""
    return sorted(
        f"{name} got rank {rank}'s part whole over {'shm' if here == there else 'tcp'}"
        for name, here in zip(names, hosts, strict=True)
        for rank, there in enumerate(hosts)
    )


def numbered(count: int) -> list[str]:
    return [f"rank{rank}" for rank in range(count)]


Start = Callable[..., Program]
