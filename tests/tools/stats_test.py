# SPDX-License-Identifier: GPL-2.0-only
"""ferry stats, on real nodes and on boards that a test writes itself."""

import os
import re
import resource
import signal
import struct
import time
from pathlib import Path

import pytest
from support import NOBODY, need, wait_until

AWKWARD = 'a"b\\c\n# TYPE x\x1b[2J %s é'


def nodes_of(ferry, *names, **how):
    return ferry.start("stats", "--json", *names, **how).result()["nodes"]


@pytest.fixture
def pair(ferry):
    """A listener, and a process with two nodes of one name, of which the first talks to it."""
    listener = ferry.node("quiet", "listen")
    talker = ferry.node(AWKWARD, listener.address, AWKWARD, "alone")
    pids = listener.popen.pid, talker.popen.pid

    def settled():
        quiet, first, _ = sorted(nodes_of(ferry, *pids), key=lambda node: node["pid"] != pids[0])
        receives = [peer["pending_receives"] for peer in first["peers"]]
        return receives == [2] and [peer["unclaimed_keys"] for peer in quiet["peers"]] == [3]

    wait_until(lambda: time.sleep(0.2) or settled())
    return listener, talker


def test_json_and_text(ferry, pair):
    listener, talker = pair
    (quiet,) = nodes_of(ferry, listener.address)
    first, second = nodes_of(ferry, talker.popen.pid)
    assert (quiet["pid"], quiet["name"]) == (listener.popen.pid, "quiet")
    assert (first["name"], first["address"], first["stalled"]) == (AWKWARD, None, False)
    assert (first["counters"]["sends"], first["counters"]["bytes_sent"]) == (3, 300)
    assert (first["counters"]["peers_connected"], second["counters"]["sends"]) == (1, 0)
    assert second["process_counters"] == first["process_counters"] != {}
    assert first["peers"] == [
        {
            "name": "quiet",
            "id": quiet["id"],
            "transport": "shm",
            "pending_sends": 1,
            "pending_receives": 2,
            "unclaimed_keys": 0,
            "silent_seconds": 0,
        }
    ]

    escaped = re.escape(r'a"b\c\x0a# TYPE x\x1b[2J %s é')
    listing = ferry.start("stats").succeeds()
    assert re.search(rf"\n{talker.popen.pid} +{escaped} +- +\w+ +1 +300 B +0 B +0\n", listing)
    details = ferry.start("stats", AWKWARD, listener.popen.pid).succeeds()
    assert re.search(f"node '{escaped}': process {talker.popen.pid}, .* not listening", details)
    assert re.search(f"\n  {escaped} +shm +0 +0 +3 +-\n", details)
    assert "\x1b" not in listing + details

    talker.popen.kill()
    wait_until(lambda: time.sleep(0.2) or not nodes_of(ferry, listener.address)[0]["peers"])
    assert nodes_of(ferry, listener.address)[0]["counters"]["peers_lost"] == 1


def samples_in(text):
    need("python:prometheus_client", "it parses the output")
    from prometheus_client.parser import text_string_to_metric_families

    families = list(text_string_to_metric_families(text))
    assert len({family.name for family in families}) == len(families)
    assert all(family.type in ("counter", "gauge") and family.documentation for family in families)
    samples = [sample for family in families for sample in family.samples]
    assert len({(each.name, *sorted(each.labels.items())) for each in samples}) == len(samples)
    return samples


def test_prometheus(ferry, pair):
    listener, talker = pair
    text = ferry.start("stats", "--prometheus", listener.address, talker.popen.pid).succeeds()
    own = [each for each in samples_in(text) if each.labels["pid"] == str(talker.popen.pid)]

    def values(name):
        return [each.value for each in own if each.name == name]

    assert values("ferry_bytes_sent_total") == [300, 0]
    assert values("ferry_node_peers") == [1, 0]
    assert values("ferry_peer_pending_receives") == [2]
    assert len(values("ferry_cache_hits_total")) == 1
    assert abs(values("ferry_node_start_time_seconds")[0] - time.time()) < 600
    assert own[0].labels["node"] == r'a"b\c\x0a# TYPE x\x1b[2J %s é'


def test_a_stopped_process_is_read_and_left_alone(ferry):
    node = ferry.node("\udcff", "alone")
    node.popen.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, node.popen.pid, os.WSTOPPED)
    assert nodes_of(ferry, node.popen.pid)[0]["name"] == r"\xff"
    assert "\nState:\tT" in Path(f"/proc/{node.popen.pid}/status").read_text()


def test_a_forked_child_is_not_its_parents_node(ferry):
    node = ferry.node("--fork", "parent", "alone")
    child = node.await_while_running(lambda: re.search(r"child (\d+)\n", node.err))[1]
    assert len(nodes_of(ferry, node.popen.pid)) == 1
    ferry.start("stats", child).fails(f"process {child} has no node open")


def test_a_node_in_other_namespaces(ferry):
    need("root", "for namespaces")
    name = f"inside {os.getpid()}"
    ferry.node(name, "alone", under=["unshare", "--pid", "--net", "--kill-child"])
    assert nodes_of(ferry, name)[0]["pid"] > 1


def test_only_the_same_user_or_root(ferry):
    need("root", "to be two users")
    roots, nobodys = ferry.node("a", "alone"), ferry.node("b", "alone", under=NOBODY)
    assert len(nodes_of(ferry, roots.popen.pid, nobodys.popen.pid)) == 2
    seen = [node["pid"] for node in nodes_of(ferry, under=NOBODY)]
    assert nobodys.popen.pid in seen and roots.popen.pid not in seen
    ferry.start("stats", roots.popen.pid, under=NOBODY).fails("another user's")


def test_a_limit_on_file_size_does_not_kill_the_node(ferry):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    node = ferry.node("limited", "alone", preexec_fn=limit)
    ferry.start("stats", node.popen.pid).fails("has no node open")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("999999999", "no process 999999999"),
        ("no\nsuch", r"no node 'no\\x0asuch'"),
        ("", "no node"),
    ],
)
def test_what_is_not_there(ferry, name, cause):
    ferry.start("stats", name).fails(cause)


def record(kind, numbers, *texts, size=None):
    body = struct.pack(f"<{len(numbers)}Q", *numbers) + b"".join(f"{t}\0".encode() for t in texts)
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", len(body) + 8 if size is None else size, kind, len(numbers)) + body


def board(*records):
    """The layout that other versions of the library rely on."""
    data = b"".join(records)
    checksum = len(data) + 1
    for (word,) in struct.iter_unpack("<Q", data):
        checksum = (checksum ^ checksum >> 32 ^ word) * 0x9E3779B97F4A7C15 % 2**64
    return struct.pack("<QQ", len(data), checksum) + data


NODE = record(1, [os.getpid(), 7, 0, 0], "made up", "", "9.0")


@pytest.fixture
def own_board():
    with open(os.memfd_create("ferry-node"), "wb", buffering=0) as file:
        yield file


def test_a_board_of_another_version(ferry, own_board):
    counters = [record(2, [5, 0, 9], name, "more") for name in ("new", "new", "x 1\nferry_y")]
    own_board.write(board(NODE, record(99, [1], "?"), *counters, record(3, [8, 200])))
    (node,) = nodes_of(ferry, os.getpid())
    assert (node["version"], node["counters"]["new"], node["stalled"]) == ("9.0", 5, True)
    assert (node["peers"][0]["name"], node["peers"][0]["transport"]) == ("", "other")
    assert "stalled" in ferry.start("stats", os.getpid()).succeeds()
    samples = samples_in(ferry.start("stats", "--prometheus", os.getpid()).succeeds())
    assert [each.name for each in samples if each.name.endswith("_total")] == ["ferry_new_total"]


DAMAGED = {
    "short": b"x",
    "cut": board(NODE)[:-8],
    "torn": board(NODE).replace(b"made", b"torn"),
    "huge": struct.pack("<QQ", 2**63, 0),
    "no node": board(record(2, [1], "x")),
    "empty record": board(NODE, record(2, [], size=0)),
    "long record": board(NODE, record(2, [], size=4096)),
    "too many numbers": board(NODE, struct.pack("<IHH", 8, 2, 9)),
    "endless text": board(NODE, struct.pack("<IHH", 16, 2, 0) + b"12345678"),
}


@pytest.mark.parametrize("damage", DAMAGED)
def test_a_damaged_board_hides_no_other(ferry, own_board, damage):
    own_board.write(DAMAGED[damage])
    node = ferry.node("sound", "alone")
    reader = ferry.start("stats", "--json")
    pids = [each["pid"] for each in reader.result()["nodes"]]
    assert node.popen.pid in pids and os.getpid() not in pids
    assert f"reading process {os.getpid()}: a node" in reader.err
