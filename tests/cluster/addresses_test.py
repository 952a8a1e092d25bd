# SPDX-License-Identifier: GPL-2.0-only
"""Hosts whose own names are loopback to them, among misleading interfaces, with IPv6 alone too."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

import pytest
from hosts import ALL_TO_ALL, IPV6, IPV6_HOSTS, LINK_HOSTS, MEMBER, Program, Start, parts_of
from support import BUILD, ROOT, file_of, have, wait_until

FERRY = BUILD / "bin/ferry"
SECRET = {"FERRY_SECRET": "a secret of the tests"}
needs_ipv6 = pytest.mark.skipif(not have(IPV6), reason=f"needs {IPV6}: IPv6")


def over_ipv6(*values: object) -> object:
    return pytest.param(*values, marks=needs_ipv6)


def receive(start: Start, host: str, listen: str, folder: Path, **secret: str) -> Program:
    receiver = start(host, FERRY, "recv", "--listen", listen, "-o", folder / "out", **secret)
    wait_until(lambda: "\n" in receiver.output())
    return receiver


def address_of(receiver: Program) -> str:
    return re.findall("listening on (.*)\n", receiver.output())[0]


def send(start: Start, host: str, to: str, folder: Path, **secret: str) -> None:
    (folder / "in").write_bytes(file_of({"t": ("U8", [1 << 20])}))
    start(host, FERRY, "send", folder / "in", "--to", to, **secret).succeeds()
    assert (folder / "out").read_bytes() == (folder / "in").read_bytes()


@pytest.mark.parametrize(
    ("here", "listen", "there"),
    [
        ("h1", "h1", "h2"),
        over_ipv6("s1", "s1", "s2"),
        over_ipv6("s1", "s1", "s1"),
        over_ipv6("s1", "localhost", "s1"),
        over_ipv6("l1", "[fe80::1]", "l2"),
    ],
)
def test_the_address_that_a_listener_gives_can_be_dialled(
    start: Start, tmp_path: Path, here: str, listen: str, there: str
) -> None:
    receiver = receive(start, here, f"{listen}:0", tmp_path, **SECRET)
    send(start, there, address_of(receiver), tmp_path, **SECRET)


@needs_ipv6
def test_the_wildcard_of_ipv6_takes_both_families(start: Start, tmp_path: Path) -> None:
    for dialled in ("10.1.0.1", "[fd00::1]"):
        receiver = receive(start, "h1", "[::]:7400", tmp_path, **SECRET)
        send(start, "h2", f"{dialled}:7400", tmp_path, **SECRET)
        receiver.succeeds()


def test_loopback_stays_so_if_it_is_asked_for_or_there_is_no_secret(
    start: Start, tmp_path: Path
) -> None:
    for host in ("localhost", "127.0.1.1"):
        assert address_of(receive(start, "h1", f"{host}:0", tmp_path, **SECRET)).startswith("127.")
    receiver = receive(start, "h1", "h1:7400", tmp_path)
    send(start, "h1", "h1:7400", tmp_path)
    assert address_of(receiver) == "127.0.1.1:7400"
    assert "h1 is loopback here; other hosts need a secret" in receiver.succeeds()


@needs_ipv6
def test_the_doctor_and_the_benchmark_need_no_ipv4(start: Start) -> None:
    start("s1", FERRY, "bench", "latency", "--transport=tcp", "--iterations=9").succeeds()
    report = json.loads(start("s1", FERRY, "doctor", "--json", "--size=4K").succeeds())
    assert any(one["transport"] == "tcp" and one["result"] == "ok" for one in report["transfers"])


@needs_ipv6
@pytest.mark.parametrize(
    ("hosts", "addresses"),
    [
        (IPV6_HOSTS, ["s1:7400", "s2:7400"]),
        (IPV6_HOSTS, ["[fd06::1]:7400", "[fd06::2]:7400"]),
        (LINK_HOSTS, ["[fe80::1%wire1]:7400", "[fe80::2]:7400"]),
    ],
)
def test_lists_and_tf_config_need_no_ipv4(
    start: Start, hosts: tuple[str, ...], addresses: list[str]
) -> None:
    config = {"cluster": {"worker": addresses}}
    for source in ({"FERRY_MEMBERS": ",".join(addresses)}, {"TF_CONFIG": json.dumps(config)}):
        ranks = [
            start(host, ALL_TO_ALL, FERRY_RANK=rank, **source, **SECRET)
            for rank, host in enumerate(hosts)
        ]
        assert len(parts_of("".join(rank.succeeds() for rank in ranks))) == 4


def test_a_list_without_a_secret_is_refused_and_not_left_on_loopback(start: Start) -> None:
    told = start("h1", MEMBER, "join", FERRY_MEMBERS="h1:7400,h2:7400", FERRY_RANK=0).fails()
    assert "needs a secret" in told


@pytest.mark.parametrize(
    ("hosts", "landmarks", "settings", "dialled"),
    [
        (("h1", "h2"), ("h1", "h1"), {}, "10.1.0.1:"),
        (("h1", "h2"), ("localhost", "h1-fast"), {}, "10.2.0.1:"),
        (("h1", "h2"), ("", ""), {}, "10.1.0.1:"),
        over_ipv6(IPV6_HOSTS, ("s1", "s1"), {}, "[fd06::1]:"),
        over_ipv6(IPV6_HOSTS, ("", ""), {}, "[fd06::1]:"),
        over_ipv6(IPV6_HOSTS, ("", ""), {"FERRY_NETWORK": "wire*"}, "[fd06::1]:"),
        over_ipv6(IPV6_HOSTS, ("", ""), {"FERRY_ADVERTISE": "s1"}, "s1:"),
        over_ipv6(IPV6_HOSTS, ("", ""), {"FERRY_LISTEN": "[::]:0"}, "[fd06::1]:"),
        over_ipv6(("s1", "s1"), ("one-host", "one-host"), {}, "[::1]:"),
        over_ipv6(LINK_HOSTS, ("", ""), {}, "[fe80::1]:"),
        over_ipv6(LINK_HOSTS, ("", ""), {"FERRY_NETWORK": "wire*"}, "[fe80::1]:"),
    ],
)
def test_rank_0_is_found_through_a_store(
    start: Start,
    tmp_path: Path,
    hosts: tuple[str, str],
    landmarks: tuple[str, str],
    settings: dict[str, str],
    dialled: str,
) -> None:
    worker = [sys.executable, ROOT / "tests/cluster/store_worker.py", tmp_path]
    ranks = [
        start(host, *worker, rank, landmark, PYTHONPATH=BUILD / "python", **SECRET, **settings)
        for rank, (host, landmark) in enumerate(zip(hosts, landmarks, strict=True))
    ]
    assert f"rank 0 is at {dialled}" in ranks[1].succeeds()
    ranks[0].succeeds()
