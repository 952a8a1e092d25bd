# SPDX-License-Identifier: GPL-2.0-only
"""Awaiting operations."""

import asyncio

import ferry
import numpy as np
import pytest
from helpers import LARGE, LONG, pattern


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, LONG))


def test_both_ends_run_in_one_loop(node):
    async def serve():
        peer = await node.accept_async()
        return await asyncio.gather(*(peer.recv(f"x{i}") for i in range(50)))

    async def ask(client):
        peer = await client.connect_async(node.address)
        for i in reversed(range(50)):
            assert await peer.send(f"x{i}", np.full(LARGE, i, np.int8)) is None

    async def main(client):
        return (await asyncio.gather(serve(), ask(client)))[0]

    with ferry.Node() as client:
        assert [array.numpy()[-1] for array in run(main(client))] == list(range(50))


def test_cancelling_the_task_cancels_the_operation(pair):
    to_b, to_a = pair
    ops = [to_a.recv("x", bytearray(1)), to_a.recv_state_dict("s"), to_a.send("y", pattern(LARGE))]

    async def main():
        for op in ops:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(op, 0.02)
            with pytest.raises(ferry.Cancelled):
                op.wait(0)
        await to_b.send("x", b"1")
        return await to_a.recv("x")

    assert run(main()).tobytes() == b"1"


def test_several_tasks_and_loops_await_one_operation(pair):
    to_b, to_a = pair
    op = to_a.recv("x")

    async def value():
        return await op

    async def main():
        waiting = asyncio.gather(value(), value(), asyncio.to_thread(run, value()))
        await asyncio.sleep(0.02)
        to_b.send("x", b"1")
        return [*await waiting, await op]

    assert len(set(run(main()))) == 1


def test_failure_and_closing_reach_the_task(pair):
    _, to_a = pair

    async def main():
        with pytest.raises(ferry.DeadlineExceeded):
            await to_a.recv("x", timeout=0.01)
        asyncio.get_running_loop().call_later(0.02, to_a.node.close)
        return await asyncio.gather(
            to_a.recv("x"), to_a.recv_state_dict("s"), return_exceptions=True
        )

    assert [type(error) for error in run(main())] == [ferry.Cancelled] * 2


def test_a_state_dict_is_awaited(pair):
    to_b, to_a = pair

    async def main():
        state = {"w": pattern(LARGE)}
        return await asyncio.gather(to_a.recv_state_dict("s"), to_b.send_state_dict("s", state))

    assert np.array_equal(run(main())[0]["w"], pattern(LARGE))
