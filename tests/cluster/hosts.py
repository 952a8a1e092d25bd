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

from support import BUILD, PATIENCE_S, ROOT, have

ON = ROOT / "tests/cluster/on"
ALL_TO_ALL = BUILD / "docs/examples/all_to_all"
MEMBER = BUILD / "tests/cluster/member"
# Host N is 10.1.0.N on `eth`, which has the default route, and 10.2.0.N and fd00::N on `fast`.
HOSTS = ("h1", "h2", "h3")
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


def settings(variables: dict[str, object]) -> list[str]:
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


class Program:
    """A command that runs on a host, or here if `host` is None."""

    def __init__(self, host: str | None, *words: object, **variables: object) -> None:
        command = [*settings(variables), *map(str, words)]
        if host:
            make_hosts()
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
