# SPDX-License-Identifier: GPL-2.0-only
"""The nodes of vLLM's workers and Ray's actors between hosts, where those two may not run."""

from __future__ import annotations

import sys

import pytest
from hosts import Program, Start
from support import BUILD, wait_until

PROGRAM = """
import json, sys, time
from ferry._station import Contact, Station

station = Station("test", sys.argv[1] or None)
if sys.argv[2:]:
    peer = station.reach(Contact(*json.loads(sys.argv[2])))
    print(peer.fetch("x").wait().tobytes().decode(), "over", peer.transport)
else:
    station.node.publish("x", b"fetched")
    print(json.dumps(station.contact), flush=True)
    time.sleep(600)
"""


def station(start: Start, host: str, secret: str, *arguments: str) -> Program:
    variables = {"PYTHONPATH": BUILD / "python", "FERRY_SECRET": secret}
    return start(host, sys.executable, "-c", PROGRAM, *arguments, **variables)


def contact_of(owner: Program) -> str:
    wait_until(lambda: owner.output().endswith("]\n"))
    return owner.output().splitlines()[-1]


@pytest.mark.parametrize("own_address", ["10.2.0.1", ""])
def test_with_the_secret_it_is_reached(start: Start, own_address: str) -> None:
    contact = contact_of(station(start, "h1", "of the tests", own_address))
    assert f'"{own_address}' in contact
    assert station(start, "h2", "of the tests", "", contact).succeeds() == "fetched over tcp\n"


def test_without_it_the_end_that_lacks_it_is_named(start: Start) -> None:
    contact = contact_of(station(start, "h1", "", "10.2.0.1"))
    assert '"127.0.0.1:' in contact
    told = station(start, "h2", "of the tests", "", contact).fails()
    assert "is on another host, and FERRY_SECRET is not set for test@h1:" in told
