# SPDX-License-Identifier: GPL-2.0-only
"""The all-to-all example from lists and TF_CONFIG, on one host and on several."""

from __future__ import annotations

import json
from pathlib import Path

from hosts import ALL_TO_ALL, HOSTS, MEMBER, Start, numbered, parts_of, whole_parts
from support import wait_until

SECRET = "a secret of the tests"


def test_one_host_needs_no_secret_and_a_rank_may_be_late(start: Start) -> None:
    members = ",".join(f"127.0.0.1:{7400 + rank}" for rank in range(4))
    ranks = [
        start(None, ALL_TO_ALL, FERRY_MEMBERS=members, FERRY_RANK=rank, FERRY_LOG="info")
        for rank in (1, 2, 3)
    ]
    wait_until(lambda: all("listens at" in rank.output() for rank in ranks))
    ranks.append(start(None, ALL_TO_ALL, FERRY_MEMBERS=members, FERRY_RANK=0))
    output = "".join(rank.succeeds() for rank in ranks)
    assert parts_of(output) == whole_parts(numbered(4), [None] * 4)


def test_a_file_of_host_names_across_hosts(start: Start, tmp_path: Path) -> None:
    listed = {"prefill0": "h1:7400", "prefill1": "h1:7401", "decode": "h2:7400", "log": "h3:7400"}
    hosts = [address.split(":")[0] for address in listed.values()]
    file = tmp_path / "members"
    file.write_text("".join(f"{name}={address}\n" for name, address in listed.items()))
    ranks = [
        start(host, ALL_TO_ALL, FERRY_MEMBERS=f"@{file}", FERRY_RANK=name, FERRY_SECRET=SECRET)
        for name, host in zip(listed, hosts, strict=True)
    ]
    output = "".join(rank.succeeds() for rank in ranks)
    assert parts_of(output) == whole_parts(list(listed), list(hosts))


def test_tf_config_across_hosts(start: Start) -> None:
    cluster = {"ps": ["h3-fast:2222"], "worker": {"4": "10.2.0.2:2222"}, "chief": ["h1:2222"]}
    tasks = [("chief", 0), ("worker", 4), ("ps", 0)]
    configs = [{"cluster": cluster, "task": {"type": kind, "index": n}} for kind, n in tasks]
    ranks = [
        start(host, ALL_TO_ALL, TF_CONFIG=json.dumps(config), FERRY_SECRET=SECRET)
        for host, config in zip(HOSTS, configs, strict=True)
    ]
    output = "".join(rank.succeeds() for rank in ranks)
    assert parts_of(output) == whole_parts(["chief:0", "worker:4", "ps:0"], list(HOSTS))


def test_a_name_of_one_interface_keeps_the_node_to_it(start: Start) -> None:
    shared = {"FERRY_MEMBERS": "h1-fast:7400,h2:7400", "FERRY_SECRET": SECRET}
    first = start("h1", MEMBER, "join", "address", "leave", FERRY_RANK=0, **shared)
    second = start("h2", MEMBER, "join", "address", "leave", FERRY_RANK=1, **shared)
    assert "listens at 10.2.0.1:7400 " in first.succeeds()
    assert "listens at h2:7400 " in second.succeeds()


def test_the_wrong_host_and_a_missing_secret_are_explained(start: Start) -> None:
    shared = {"FERRY_MEMBERS": "10.1.0.1:7400,10.1.0.2:7400", "FERRY_RANK": 1}
    told = start("h1", ALL_TO_ALL, FERRY_SECRET=SECRET, **shared).fails()
    assert "joining as rank 1 of 2: listening at 10.1.0.2:7400: no interface has" in told
    assert "is this the host of that rank?" in told
    assert "the same FERRY_SECRET" in start("h2", ALL_TO_ALL, **shared).fails()


def test_a_killed_rank_is_named_at_the_barrier(start: Start) -> None:
    shared = {"FERRY_MEMBERS": "a=h1:7400,b=h2:7400,c=h3:7400", "FERRY_SECRET": SECRET}
    ranks = [
        start(host, MEMBER, "join", "barrier", last, FERRY_RANK=rank, **shared)
        for rank, (host, last) in enumerate(zip(HOSTS, ("leave", "leave", "die"), strict=True))
    ]
    for rank in ranks[:2]:
        assert "the barrier: rank 2 (c): it has left the job or died" in rank.fails()
