# SPDX-License-Identifier: GPL-2.0-only
"""Connecting, accepting and waiting for a job, when they are cancelled or interrupted."""

import asyncio
import os
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import ferry
import pytest
from helpers import LONG, eventually
from job_test import Table


def calls():
    return [each for each in threading.enumerate() if each.name == "ferry-call"]


@pytest.fixture
def interrupt():
    """Runs a call, and presses Ctrl-C once it is under way. Its thread must then end."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)

    def press():
        eventually(calls)
        time.sleep(0.05)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def interrupt(call):
        eventually(lambda: not calls())
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt):
            pool.submit(press)
            call()
        eventually(lambda: not calls())

    yield interrupt
    signal.signal(signal.SIGINT, earlier)


@pytest.fixture(params=["refuses", "is silent", "drops packets"])
def nobody(request):
    """An address at which a dial stays in one of its phases."""
    with socket.socket() as port, socket.socket() as filler:
        port.bind(("127.0.0.1", 0))
        if request.param != "refuses":
            port.listen(100 if request.param == "is silent" else 0)
            filler.connect(port.getsockname())
        yield f"127.0.0.1:{port.getsockname()[1]}"


def test_cancelled_dials_end_their_threads_and_no_other(node, nobody, tmp_path):
    async def main():
        other = asyncio.ensure_future(node.connect_async(f"unix:{tmp_path}/late", None))
        for _ in range(5):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(node.connect_async(nobody, None), 0.01)
        eventually(lambda: len(calls()) == 1)
        with ferry.Node("late", f"unix:{tmp_path}/late"):
            return (await other).name

    assert asyncio.run(main()) == "late"


def test_ctrl_c_ends_a_dial(node, nobody, interrupt):
    descriptors = len(os.listdir("/proc/self/fd"))
    interrupt(lambda: node.connect(nobody, None))
    assert len(os.listdir("/proc/self/fd")) <= descriptors


def cancel_too_late(node, address):
    async def main():
        task = asyncio.ensure_future(node.connect_async(address))
        await asyncio.sleep(0)
        eventually(lambda: not calls())
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    eventually(lambda: not calls())


def test_a_connection_that_was_made_for_nobody_is_closed(node):
    with ferry.Node("server", "127.0.0.1:0") as server:
        cancel_too_late(node, server.address)
        peer = server.accept(LONG)
        eventually(lambda: not peer.connected)
        with pytest.raises(ferry.DeadlineExceeded):
            node.accept(0)


@pytest.mark.parametrize("taken_by", ["accept", "connect"])
def test_a_connection_that_the_peer_made_is_kept(node, taken_by):
    with ferry.Node("other", "127.0.0.1:0") as other:
        theirs = other.connect(node.address)
        theirs.send("x", b"kept").wait(LONG)
        cancel_too_late(node, other.address)
        peer = node.accept(LONG) if taken_by == "accept" else node.connect(other.address)
        assert peer.recv("x").wait(LONG).tobytes() == b"kept"
        cancel_too_late(node, other.address)
        assert peer.connected
        with pytest.raises(ferry.DeadlineExceeded):
            node.accept(0)
        peer.close()
        eventually(lambda: not theirs.connected)


def test_waiting_accepts_get_a_peer_each_and_end_with_the_node(node):
    async def main():
        cancelled, *tasks = (asyncio.ensure_future(node.accept_async()) for _ in range(4))
        with pytest.raises(ferry.DeadlineExceeded):
            await node.accept_async(0.01)
        with ferry.Node("x") as x, ferry.Node("y") as y:
            for client in (x, y):
                client.connect(node.address)
            cancelled.cancel()
            each = asyncio.as_completed(tasks, timeout=LONG)
            assert {(await next(each)).name for _ in range(2)} == {"x", "y"}
        node.close()
        with pytest.raises(ferry.Cancelled):
            await next(each)

    asyncio.run(main())


def test_a_connection_that_a_cancelled_dial_had_taken_wakes_an_accept(node):
    with ferry.Node("other", "127.0.0.1:0") as other, ThreadPoolExecutor(1) as pool:
        other.connect(node.address)
        handle = node._dial(other.address, LONG, is_running=False)()
        accepted = pool.submit(node.accept, 2 * LONG)
        eventually(lambda: node._acceptor._sleepers)
        node._undo_dial(handle)
        assert accepted.result(LONG).name == "other"


def test_a_peer_that_comes_as_accept_is_interrupted_is_kept(node, monkeypatch):
    def interrupted(handle):
        raise KeyboardInterrupt

    with ferry.Node("client") as client:
        theirs = client.connect(node.address)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(node, "_adopt", interrupted)
            node.accept(LONG)
        assert node.accept(0).name == "client" and theirs.connected


def test_ctrl_c_ends_the_waits_of_a_job(interrupt, tmp_path, monkeypatch):
    monkeypatch.delenv("FERRY_SECRET", raising=False)
    os.mkfifo(tmp_path / "members")
    interrupt(lambda: ferry.Job(f"@{tmp_path}/members", 0, timeout=None))
    interrupt(lambda: ferry.Job(store=Table({}, 1, trusted=True), timeout=None))
    unlisted = ferry.Job(store=Table({}, 0), timeout=None)
    listed = ferry.Job([f"unix:{tmp_path}/{rank}" for rank in range(2)], 0, timeout=None)
    with unlisted.node, listed.node:
        interrupt(lambda: unlisted.member(1))
        interrupt(lambda: unlisted.peer("name"))
        for job in (unlisted, listed):
            interrupt(lambda job=job: job.peer(1))
            interrupt(lambda job=job: job.reconnect(1))
            interrupt(job.barrier)


def test_an_interrupted_barrier_is_resumed(interrupt, tmp_path):
    members = [f"unix:{tmp_path}/{rank}" for rank in range(2)]
    first, second = (ferry.Job(members, rank, timeout=None) for rank in range(2))
    with first.node, second.node, ThreadPoolExecutor(1) as pool:
        second.peer(0)
        interrupt(second.barrier)
        for _ in range(2):
            passed = pool.submit(first.barrier, LONG)
            second.barrier(LONG)
            passed.result()
        with pytest.raises(ferry.DeadlineExceeded):
            first.barrier(0.02)
