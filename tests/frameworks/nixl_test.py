# SPDX-License-Identifier: GPL-2.0-only
"""The back end FERRY, through NIXL's own Python interface."""

import concurrent.futures
import os
import random
import re
import subprocess
import sys

import numpy as np
import pytest
from nixl import _bindings
from nixl_agents import BLOCK_BYTES, BLOCKS, LAYERS, End, Far, pool_of
from patience import stop, stopped, until

ALL = LAYERS * BLOCKS


def rows(pool):
    return np.asarray(pool).reshape(ALL, -1)


@pytest.fixture
def far():
    started = []
    yield lambda *given, **options: started.append(Far(*given, **options)) or started[-1]
    for each in started:
        each.kill()


def pair(far, device="cpu", other_device=None, **options):
    end, other = End("near", 1, device, **options), far("far", 2, other_device or device, **options)
    end.add(other.metadata())
    return end, other, other.blocks()


@pytest.mark.parametrize("count", [1, 7, ALL])
def test_reads_and_writes_of_scattered_blocks(far, device, count):
    for other_device in {device, "cpu"}:
        end, other, listed = pair(far, device, other_device)
        here, there, chance = rows(pool_of(1)), rows(pool_of(2)), random.Random(count)
        for operation in ("READ", "WRITE", "READ"):
            own, theirs = (chance.sample(range(ALL), count) for _ in range(2))
            assert end.move(operation, own, "far", theirs, listed) == "DONE"
            if operation == "READ":
                here[own] = there[theirs]
            else:
                there[theirs] = here[own]
            assert (rows(end.pool()) == here).all() and (rows(other.pool()) == there).all()


def test_a_request_without_prepared_lists_is_posted_again_and_again(far, device):
    end, other, (spans, kind) = pair(far, device)
    address, _, gpu = spans[BLOCKS + 1]
    own = end.agent.get_xfer_descs([end.layers[0][0, 3:1000]])
    theirs = end.agent.get_xfer_descs([(address + 5, 997, gpu)], kind)
    request = end.agent.initialize_xfer("WRITE", own, theirs, "far", b"again")
    for value in range(3):
        end.layers[0].fill_(value).sum().item()
        end.agent.transfer(request)
        assert end.finish(request) == "DONE"
        assert (other.pool()[1, 1, 5:1002] == value).all()
    assert other.notices(3) == [("near", b"again")] * 3


def test_a_notice_follows_its_bytes_though_its_sender_never_asks(far, device):
    end, other, listed = pair(far, device, block_bytes=1 << 18)
    other.ask("pool_at_notice")
    request = end.request("WRITE", range(ALL), "far", range(ALL), listed, b"written")
    end.agent.transfer(request)
    notices, pool = other.answer()
    assert notices == [("near", b"written")] and (pool == end.pool()).all()
    assert end.finish(request) == "DONE" and other.notices() == []


def test_a_local_transfer(device):
    end, expected = End("alone", 1, device), rows(pool_of(1))
    assert end.move("READ", [0, 70], "alone", [130, 5], end.blocks(), b"mine") == "DONE"
    assert end.move("WRITE", [9], "alone", [100], end.blocks()) == "DONE"
    expected[[0, 70, 100]] = expected[[130, 5, 9]]
    assert (rows(end.pool()) == expected).all() and end.notices(1) == [("alone", b"mine")]


def test_notices_alone_are_any_bytes_and_keep_their_order(far):
    end, other = End(name := 'a "name"/é %s' * 40, 1), far("far", 2)
    end.add(other.metadata())
    messages = [b"", b"\0\xff", os.urandom(3 << 20), *(b"%d" % n for n in range(2000))]
    for each in messages:
        end.agent.send_notif("far", each)
    assert other.notices(len(messages)) == [(name, each) for each in messages]


def test_a_read_that_is_released_in_flight_never_lands(far, device):
    end, other, listed = pair(far, device)
    with stopped(other.process.pid):
        request = end.request("READ", range(ALL), "far", range(ALL), listed, b"never")
        assert end.agent.transfer(request) == "PROC"
        request.release()
    assert end.move("READ", [0], "far", [0], listed, b"later") == "DONE"
    assert (rows(end.pool())[1:] == rows(pool_of(1))[1:]).all()
    assert other.notices(1) == [("near", b"later")]


def test_a_write_that_is_released_in_flight_has_ended(far, device):
    end, other, listed = pair(far, device, block_bytes=1 << 18)
    request = end.request("WRITE", range(ALL), "far", range(ALL), listed)
    end.agent.transfer(request)
    request.release()
    for layer in end.layers:
        layer.zero_()
    assert (other.pool() == pool_of(1, 1 << 18).numpy()).all()


def test_memory_that_is_deregistered_is_out_of_reach(far):
    end, other, listed = pair(far)
    other.deregister()
    for operation in ("READ", "WRITE"):
        with pytest.raises(_bindings.nixlNotFoundError):
            end.move(operation, [0], "far", [0], listed, b"never")
    assert (other.pool() == pool_of(2).numpy()).all() and other.notices() == []


def test_a_read_never_lands_in_memory_that_is_deregistered(far, device):
    end, other, listed = pair(far, device)
    with stopped(other.process.pid):
        request = end.request("READ", range(ALL), "far", range(ALL), listed)
        assert end.agent.transfer(request) == "PROC"
        end.deregister()
    with pytest.raises(_bindings.nixlNotFoundError):
        end.finish(request)
    end.agent.send_notif("far", b"after the reads")
    assert other.notices(1) and other.add(end.metadata())
    other.notify("near", b"after their answers")
    assert end.notices(1) and (end.pool() == pool_of(1).numpy()).all()


def test_a_request_that_has_succeeded_outlives_its_memory(far):
    end, other, listed = pair(far)
    end.agent.transfer(request := end.request("WRITE", [0], "far", [0], listed, b"written"))
    assert other.notices(1)
    end.deregister()
    assert end.finish(request) == "DONE"
    with pytest.raises(_bindings.nixlNotFoundError):
        end.agent.transfer(request)


def test_an_agent_is_removed_and_added_again_while_it_reads(far):
    end, other, listed = pair(far)
    other.add(end.metadata())
    for block in range(5):
        other.ask("move", "READ", range(BLOCKS, ALL), "near", range(BLOCKS, ALL), end.blocks())
        end.remove("far")
        assert other.answer() == "DONE"
        with pytest.raises(_bindings.nixlNotFoundError):
            end.agent.send_notif("far", b"")
        end.add(other.metadata())
        assert end.move("READ", [block], "far", [block], listed) == "DONE"
    assert (end.pool()[0, :5] == other.pool()[0, :5]).all()


def test_an_agent_that_dies_is_disconnected_and_its_restart_is_added(far, capfd):
    end, other, listed = pair(far)
    metadata, request = other.metadata(), end.request("READ", [0], "far", [0], listed)
    stop(other.process.pid)
    assert end.agent.transfer(request) == "PROC"
    other.kill()
    with pytest.raises(_bindings.nixlRemoteDisconnectError):
        end.finish(request)
    request.release()
    end.remove("far")
    with pytest.raises(_bindings.nixlRemoteDisconnectError):
        end.add(metadata)
    assert re.search(
        'adding the agent "far": connecting to [^ ]+: (?!timed)', capfd.readouterr().err
    )
    end.add((other := far("far", 3)).metadata())
    assert end.move("READ", [0], "far", [1], other.blocks()) == "DONE"
    assert (end.pool()[0, 0] == other.pool()[0, 1]).all()


def test_an_agent_that_was_silent_for_long_is_reached_again(far):
    end, other, listed = pair(far)
    request = end.request("READ", [0], "far", [0], listed)
    with stopped(other.process.pid), pytest.raises(_bindings.nixlRemoteDisconnectError):
        end.agent.transfer(request)
        end.finish(request)
    end.add(other.metadata())
    assert end.move("READ", [0], "far", [1], listed) == "DONE"
    assert (end.pool()[0, 0] == other.pool()[0, 1]).all()


def test_threads_share_an_agent(far):
    end, other, listed = pair(far)

    def read(block):
        return end.move("READ", [block], "far", [ALL - 1 - block], listed, b"%d" % block)

    with concurrent.futures.ThreadPoolExecutor(6) as threads:
        assert set(threads.map(read, range(ALL))) == {"DONE"}
    assert (rows(end.pool()) == rows(other.pool())[::-1]).all()
    assert sorted(int(message) for _, message in other.notices(ALL)) == list(range(ALL))


def test_agents_leave_nothing_behind():
    def use():
        end, other = End("one", 1), End("other", 2)
        end.add(other.metadata())
        assert end.move("READ", [0], "other", [0], other.blocks(), b"unread") == "DONE"

    def held():
        return len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))

    use()
    before = held()
    for _ in range(5):
        use()
    until(lambda: all(now <= then for now, then in zip(held(), before, strict=True)))


def test_another_host_needs_the_secret(capfd):
    code = "from nixl_agents import End; import sys; print(End('far', 2).metadata().hex())"
    elsewhere = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    printed = subprocess.check_output([*elsewhere, sys.executable, "-c", code], text=True)
    with pytest.raises(_bindings.nixlNotAllowedError):
        End("near", 1).add(bytes.fromhex(printed.split()[-1]))
    assert "another host, and FERRY_SECRET is not set here" in capfd.readouterr().err


def test_the_folder_has_nixls_own_back_ends_too(far):
    command = [sys.executable, "-m", "ferry", "nixl-plugin-dir"]
    assert subprocess.check_output(command, text=True) == os.environ["NIXL_PLUGIN_DIR"] + "\n"
    end, other, listed = pair(far, backend="UCX")
    assert {"FERRY", "POSIX", "UCX"} <= set(end.agent.get_plugin_list())
    assert end.move("READ", [3], "far", [4], listed) == "DONE"
    assert (end.pool()[0, 3] == other.pool()[0, 4]).all() and len(end.pool()[0, 3]) == BLOCK_BYTES
