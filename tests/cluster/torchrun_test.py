# SPDX-License-Identifier: GPL-2.0-only
"""Jobs under torchrun, on one host and on several, through restarts."""

from __future__ import annotations

import shutil
from pathlib import Path

import pytest
from hosts import IPV6, IPV6_HOSTS, Program, Start, parts_of, whole_parts
from support import BUILD, CACHE, ROOT, have

TORCHRUN = shutil.which("torchrun", path=CACHE / "frameworks/bin") or shutil.which("torchrun")
WORKER = ROOT / "tests/cluster/torch_worker.py"
pytestmark = pytest.mark.skipif(not TORCHRUN, reason="needs command:torchrun: PyTorch")


def torchrun(start: Start, host: str, options: str, steps: str, **variables: object) -> Program:
    words = [TORCHRUN, *options.split(), WORKER, *steps.split()]
    return start(host, *words, PYTHONPATH=BUILD / "python", OMP_NUM_THREADS=1, **variables)


def on_two_hosts(start: Start, steps: str, **variables: object) -> list[Program]:
    """The usual way to start it: on rank 0's host, the master's address is loopback."""
    return [
        torchrun(start, host, f"--nnodes=2 --node-rank={n} --master-addr={at}", steps, **variables)
        for n, (host, at) in enumerate((("h1", "localhost"), ("h2", "h1-fast")))
    ]


def workers(count: int) -> list[str]:
    return [f"worker{rank}" for rank in range(count)]


def test_one_host_with_nothing_set_and_a_restart(start: Start, tmp_path: Path) -> None:
    options = "--standalone --nproc-per-node=2 --max-restarts=1"
    output = torchrun(start, "h1", options, f"fail-once={tmp_path} count exchange").succeeds()
    assert "rank 0 has restarted 1 times" in output
    assert parts_of(output) == whole_parts(workers(2), ["h1"] * 2)
    assert output.count("is dialled at 127.0.0.1:") == 2


def test_two_hosts_before_and_beside_a_process_group(start: Start) -> None:
    steps = "exchange group exchange sum"
    runs = on_two_hosts(start, steps, FERRY_SECRET="of the tests", GLOO_SOCKET_IFNAME="eth")
    first, second = (run.succeeds() for run in runs)
    assert parts_of(first + second) == sorted(2 * whole_parts(workers(2), ["h1", "h2"]))
    assert first.count("is dialled at 10.1.0.1:") == second.count("is dialled at 10.2.0.2:") == 2
    assert "rank 1 has the sum 3" in second


def without_agent(
    start: Start, places: dict[str, str], steps: str, **variables: object
) -> list[Program]:
    """`places` has each rank's host, and its MASTER_ADDR."""
    words = [Path(str(TORCHRUN)).with_name("python3"), WORKER, *steps.split()]
    variables |= {"PYTHONPATH": BUILD / "python", "FERRY_SECRET": "of the tests"}
    variables |= {"WORLD_SIZE": len(places), "MASTER_PORT": 29500, "OMP_NUM_THREADS": 1}
    return [
        start(host, *words, RANK=rank, MASTER_ADDR=master, **variables)
        for rank, (host, master) in enumerate(places.items())
    ]


def test_jobs_and_groups_follow_each_other_without_an_agent(start: Start) -> None:
    steps = "regroup linger ungroup exchange linger fork linger exchange"
    places = {"h1": "localhost", "h2": "h1-fast"}
    runs = without_agent(start, places, steps, GLOO_SOCKET_IFNAME="eth")
    output = "".join(run.succeeds() for run in runs)
    assert parts_of(output) == sorted(2 * whole_parts(workers(2), ["h1", "h2"]))
    assert output.count("child has 0 TCP sockets") == 2


@pytest.mark.skipif(not have(IPV6), reason=f"needs {IPV6}: IPv6")
def test_slowly_ipv6_alone(start: Start) -> None:
    options = "--nnodes=2 --master-addr=fd06::1 --node-rank="
    runs = [
        torchrun(start, host, f"{options}{n}", "exchange exchange", FERRY_SECRET="of the tests")
        for n, host in enumerate(IPV6_HOSTS)
    ]
    output = "".join(run.succeeds() for run in runs)
    assert parts_of(output) == sorted(2 * whole_parts(workers(2), list(IPV6_HOSTS)))


def test_slowly_two_hosts_need_a_secret(start: Start) -> None:
    told = on_two_hosts(start, "exchange")[1].fails()
    assert "the same FERRY_SECRET, or set FERRY_TRUST_STORE=1" in told


def test_slowly_the_back_end_ferry_on_two_hosts(start: Start) -> None:
    runs = on_two_hosts(start, "ferry-group sum", FERRY_SECRET="of the tests")
    assert all("has the sum 3" in run.succeeds() for run in runs)
    assert all("FERRY_SECRET" in run.fails() for run in on_two_hosts(start, "ferry-group"))


def test_slowly_a_restart_that_only_one_host_counts(start: Start, tmp_path: Path) -> None:
    options = "--nnodes=2 --max-restarts=1 --rdzv-backend=c10d --rdzv-endpoint=10.1.0.1:29400"
    steps = f"fail-once={tmp_path} count exchange"
    runs = [
        torchrun(
            start,
            host,
            f"{options} --rdzv-conf=is_host={host == 'h1'} --local-addr=10.1.0.{host[1]}",
            steps,
            FERRY_TRUST_STORE=1,
        )
        for host in ("h1", "h2")
    ]
    output = "".join(run.succeeds() for run in runs)
    assert "rank 0 has restarted 0 times" in output
    assert "rank 1 has restarted 1 times" in output
    assert parts_of(output) == whole_parts(workers(2), ["h1", "h2"])


def test_slowly_a_rank_that_never_joins_is_named(start: Start) -> None:
    told = torchrun(start, "h1", "--standalone --nproc-per-node=2", "alone").fails()
    assert "not every rank has joined, such as rank 1" in told
