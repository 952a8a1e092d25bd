# SPDX-License-Identifier: GPL-2.0-only
"""Publishing a job's shards and fetching into shards, with NumPy's arrays."""

import asyncio
import gc
import itertools
import re
import weakref
from concurrent.futures import ThreadPoolExecutor

import ferry
import numpy as np
import pytest
from ferry import InvalidArgument, Shard
from helpers import LONG, eventually, pattern, run_script
from trainers import rows_of

W, B = pattern(100, 60), pattern(7, seed=1)


def blank(*shape):
    return np.full(shape, -1, np.float32)


def columns(first=20, count=30):
    return {"w": Shard(blank(100, count), (0, first)), "b": blank(7)}


def has_columns(into, w=W, b=B):
    first, got = into["w"].offset[1], into["w"].tensor
    return np.array_equal(got, w[:, first : first + got.shape[1]]) and np.array_equal(into["b"], b)


def is_blank(into):
    return all((getattr(each, "tensor", each) == -1).all() for each in into.values())


@pytest.fixture(params=["job", "state dict", "bundle"])
def peer(request, trainer):
    """It has W and B as "p", which a job or one node has published."""
    node = trainer.jobs[1].node
    if request.param == "job":
        trainer.publish({"w": W, "b": B})
    else:
        publish = node.publish if request.param == "bundle" else node.publish_state_dict
        publish("p", {"w": W, "b": B})
    return trainer.worker(1)


@pytest.mark.parametrize("relay", [False, True])
@pytest.mark.parametrize("atomic", [False, True])
def test_only_the_box_travels_and_only_its_view_is_written(peer, relay, atomic):
    fused = blank(100, 90)
    into = {"w": Shard(fused[:, 30:60], (0, 20), W.shape), "b": blank(7)}
    op = peer.fetch_state_dict("p", into, relay=relay, atomic=atomic)
    assert op.wait(LONG) == into and has_columns(into)
    assert (fused[:, :30] == -1).all() and (fused[:, 60:] == -1).all()
    assert (op.version, op.nbytes, op.relayed_bytes, op.relay_note) == (1, 4 * 3007, 0, None)


def test_a_list_has_several_boxes_of_one_tensor(peer):
    boxes = [Shard(blank(50, 9).T.copy().T, (25, 51)), Shard(blank(3, 60)[::-1], (32, 0))]
    boxes += [Shard(blank(1, 1), (33, 59)), Shard(blank(0, 60), (100, 0))]
    peer.fetch_state_dict("p", {"w": boxes, "b": (Shard(blank(2), [5]),)}).wait(LONG)
    for box in boxes:
        (row, column), (height, width) = box.offset, box.tensor.shape
        assert np.array_equal(box.tensor, W[row : row + height, column : column + width])


def test_ranks_may_have_lists_replicas_other_names_or_nothing(trainer):
    stripes = [Shard(W[:, at : at + 10], (0, at), W.shape) for at in range(0, 60, 10)]
    states = [{}, {"w": stripes[::2], "b": B}, {"w": stripes[1::2], "b": B, "n": np.array(3)}]
    trainer.publish_each(states.__getitem__)
    got = trainer.worker().fetch_state_dict("p", framework="numpy").wait(LONG)
    assert got.keys() == {"w", "b", "n"} and got["n"] == 3
    assert np.array_equal(got["w"], W) and np.array_equal(got["b"], B)


@pytest.mark.parametrize("options", [{}, {"relay": True}, {"atomic": True}], ids=str)
@pytest.mark.parametrize(
    "make", [lambda _: None, dict, ferry.Bundle], ids=["none", "dict", "bundle"]
)
def test_shards_arrive_as_whole_tensors(trainer, make, options):
    trainer.publish({"w": W, "b": B})
    into = make({"b": blank(7), "w": blank(100, 60)})
    got = trainer.worker(2).fetch_state_dict("p", into, **options).wait(LONG)
    for key, whole in (("w", W), ("b", B)):
        assert type(got[key]) is np.ndarray and np.array_equal(got[key], whole)
        assert into is None or got[key] is into[key]


def test_an_ordinary_fetch_takes_them_as_a_bundle(trainer):
    trainer.publish({"w": W, "b": B})
    peer, into = trainer.worker(), ferry.Bundle({"b": blank(7), "w": blank(100, 60)})
    peer.fetch("p", into).wait(LONG)
    assert np.array_equal(into["w"], W) and np.array_equal(into["b"], B)
    assert np.array_equal(peer.fetch("p").wait(LONG)["w"].numpy(), W)


@pytest.mark.parametrize("publisher", ["job", "state dict", "bundle"])
@pytest.mark.parametrize("key", ["7", "#7", "#", "", "a/b.c", "größe"])
def test_any_key_finds_its_tensor(trainer, publisher, key):
    node = trainer.jobs[0].node
    if publisher == "job":
        trainer.publish({key: B})
    else:
        (node.publish if publisher == "bundle" else node.publish_state_dict)("p", {key: B})
    peer, shard, whole = trainer.worker(), Shard(blank(4), (3,)), blank(7)
    peer.fetch_state_dict("p", {key: shard}).wait(LONG)
    peer.fetch_state_dict("p", {key: whole}).wait(LONG)
    assert np.array_equal(shard.tensor, B[3:]) and np.array_equal(whole, B)
    assert list(peer.fetch_state_dict("p").wait(LONG)) == [key]


def test_a_nested_state_dict_of_one_node_is_known_by_its_paths(trainer):
    trainer.jobs[0].node.publish_state_dict("p", {"model": {"w": W}, "step": 4})
    into = {"model.w": Shard(blank(10, 60), (90, 0))}
    trainer.worker().fetch_state_dict("p", into).wait(LONG)
    assert np.array_equal(into["model.w"].tensor, W[90:])


@pytest.mark.parametrize("options", [{"relay": True}, {"atomic": True}], ids=str)
def test_one_nodes_state_dict_keeps_its_plain_values_and_counts_its_readers(trainer, options):
    state = {"model": {"w": W}, "step": 4}
    publication = trainer.jobs[0].node.publish_state_dict("p", state, readers=2)
    for turn in range(2):
        into = {"model": {"w": blank(100, 60)}, "step": 0}
        assert publication.stands
        (op := trainer.worker().fetch_state_dict("p", into, **options)).wait(LONG)
        assert into["step"] == 4 and np.array_equal(into["model"]["w"], W)
        assert op.relayed_bytes == (W.nbytes if turn and "relay" in options else 0)
    publication.wait(LONG)


def test_without_strict_names_may_be_at_one_end(peer):
    into = {"w": columns()["w"], "other": blank(3)}
    op = peer.fetch_state_dict("p", into, strict=False)
    assert op.wait(LONG) == {"w": into["w"]} and op.paths == {op.path: 1}
    assert np.array_equal(into["w"].tensor, W[:, 20:50]) and (into["other"] == -1).all()
    assert op.nbytes == into["w"].tensor.nbytes


MISFITS = {
    "a name too few": ({"b": None}, '"b".*destination has no part'),
    "a name too many": ({"c": blank(1)}, '"c".*none was published'),
    "beyond the edge": ({"w": Shard(blank(100, 30), (0, 31))}, r'"w".*has no \[0:100, 31:61\]'),
    "another whole": ({"w": Shard(blank(9, 9), (0, 0), (100, 61))}, r'"w".*\[100, ?61\]'),
    "another rank": ({"w": Shard(blank(9), (0,))}, r'"w".*\[100, ?60\]'),
    "another type": ({"b": np.full(7, -1.0)}, '"b".*float32.*float64'),
    "less than all": ({"b": blank(6)}, r'"b".*\[7\].*\[6\]'),
}


@pytest.mark.parametrize("misfit", MISFITS)
def test_a_misfit_names_the_tensor_and_writes_nothing(peer, misfit):
    changes, message = MISFITS[misfit]
    into = {key: each for key, each in (columns() | changes).items() if each is not None}
    with pytest.raises(InvalidArgument, match=f"{message}.*nothing was written"):
        peer.fetch_state_dict("p", into).wait(LONG)
    assert is_blank(into)


def test_a_destination_that_cannot_be_written_is_refused_by_its_name(trainer):
    trainer.publish({"w": W, "b": B})
    peer, memory, frozen = trainer.worker(), blank(3005), blank(7)
    frozen.flags.writeable = False
    w = Shard(memory[:3000].reshape(100, 30), (0, 0))
    for into, error, message in (
        ({"w": w, "b": frozen}, InvalidArgument, '"b".*read-only'),
        ({"w": w, "b": memory[-7:]}, InvalidArgument, '"b".*"w"|"w".*"b"'),
        ({"w": w, "b": [Shard(frozen[:1].copy(), [0]), Shard(frozen, [0])]}, InvalidArgument, '"b'),
        ({"w": w, "b": blank(7).astype(">f4")}, InvalidArgument, '"b".*in place'),
        ({"w": w, "b": 3}, TypeError, "'b' is a int"),
        ({"w": [w, W]}, TypeError, "'w' is a list"),
        ({"w": w, 7: B}, TypeError, "are text, and 7"),
        ({"model": {"w": w}}, TypeError, "'model.w'.*flat dict"),
    ):
        with pytest.raises(error, match=message):
            peer.fetch_state_dict("p", into).wait(LONG)
    with pytest.raises(InvalidArgument, match="either `into` or a device"):
        peer.fetch_state_dict("p", columns(), device="cpu")
    assert (memory == -1).all()


def test_other_calls_say_where_a_shard_belongs(trainer):
    peer, state = trainer.worker(), columns()
    for call in (peer.send_state_dict, peer.recv_state_dict, peer.node.publish_state_dict):
        with pytest.raises(TypeError, match=r"'w'.*Job.publish_state_dict\(\)"):
            call("p", state)


def test_a_shard_checks_its_arguments():
    for arguments, error, message in (
        (([1.0], (0,)), TypeError, "no list"),
        ((B, 0), TypeError, "offset has an integer for each dimension"),
        ((B, (0.5,)), TypeError, "offset has an integer for each dimension"),
        ((B, (-1,)), InvalidArgument, "negative"),
        ((B, (0,), (2**63,)), InvalidArgument, "too large"),
        ((W, (0,)), InvalidArgument, r"2 dimensions, and its offset is \(0,\)"),
        ((B, (0,), (7, 1)), InvalidArgument, r"its shape is \(7, 1\)"),
    ):
        with pytest.raises(error, match=message):
            Shard(*arguments)
    assert repr(Shard(B, np.array([3]))) == "<ferry.Shard of shape (7,) at (3,)>"


# What rank 1 passes in place of its rows of W, and what all ranks are told.
REFUSALS = {
    "a gap": ({"state": {"w": Shard(W[34:60], (34, 0), W.shape)}}, '"w".*rank'),
    "an overlap": ({"state": {"w": Shard(W[30:68], (30, 0), W.shape)}}, '"w".*overlap'),
    "another type": ({"state": {"w": rows_of(W.view(np.int32), 1, 3)}}, '"w".*int32'),
    "another shape": ({"state": {"w": rows_of(W[:, :9], 1, 3)}}, r'"w".*\[100,9\]'),
    "no shape": ({"state": {"w": Shard(W[34:68], (34, 0))}}, "'w'.*shape="),
    "beyond the edge": ({"state": {"w": Shard(W, (34, 0), W.shape)}}, '"w".*has no'),
    "no tensor": ({"state": {"w": "text"}}, "'w' is a str"),
    "no dict": ({"state": [W]}, "not in a list"),
    "another version": ({"version": 9}, "version 9"),
    "a negative version": ({"version": -1}, "-1 is not"),
    "a version of text": ({"version": "1"}, "integer"),
    "a cast to integers": ({"dtype": "int8"}, "floating-point"),
    "a cast without a copy": ({"dtype": "float16", "copy": False}, "copy=False"),
    "a negative keep": ({"keep": -1}, "keep"),
    "a lease of text": ({"lease": "1"}, "str"),
    "a timeout of text": ({"timeout": "1"}, "str"),
    "no device": ({"device": "tpu"}, "'tpu'"),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_one_ranks_mistake_fails_all_at_once_and_the_next_call_works(trainer, refusal):
    mistake, message = REFUSALS[refusal]

    def publish(job):
        usual = {"state": {"w": rows_of(W, job.rank, 3)}, "timeout": 5}
        job.publish_state_dict("p", **usual | (mistake if job.rank == 1 else {}))

    for rank, error in enumerate(trainer.outcomes(publish)):
        assert isinstance(error, (InvalidArgument, TypeError) if rank == 1 else InvalidArgument)
        assert re.search(message, str(error)) and (rank == 1 or re.search("ranks? .*1", str(error)))
    with pytest.raises(ferry.NotFound):
        trainer.worker().fetch_state_dict("p").wait(LONG)
    assert [each.version for each in trainer.publish({"w": W})] == [1, 1, 1]


def test_a_rank_that_is_late_or_gone_is_named(trainer):
    def publish(job, timeout):
        return job.rank == 2 or job.publish_state_dict("p", {"b": B}, timeout=timeout)

    first, second, _ = trainer.outcomes(lambda job: publish(job, 5 if job.rank else 0.3))
    for error in (first, second):
        assert isinstance(error, ferry.DeadlineExceeded) and "rank 2" in str(error)
    trainer.publish({"b": B})
    trainer.jobs[2].close()
    for error in trainer.outcomes(lambda job: publish(job, LONG))[:2]:
        assert isinstance(error, ferry.Unavailable) and "rank 2" in str(error)


def test_a_snapshot_stays_as_it_was_and_keep_bounds_the_versions(trainer):
    w, peer = W.copy(), trainer.worker()
    held = trainer.publish({"w": w, "b": B}, 10)
    for _ in range(4):
        w += 1
        trainer.publish({"w": w, "b": B}, keep=2)
    into = columns()
    assert peer.fetch_state_dict("p", into, version=10).wait(LONG) and has_columns(into)
    assert (op := peer.fetch_state_dict("p", into)).wait(LONG) and op.version == 14
    assert has_columns(into, w) and peer.fetch_state_dict("p", into, version=13).wait(LONG)
    held[2].withdraw()
    for version, message in ((12, "12"), (10, "rank 2")):
        with pytest.raises(ferry.NotFound, match=message):
            peer.fetch_state_dict("p", into, version=version).wait(LONG)


def test_the_plan_lasts_until_the_shards_at_either_end_change(trainer):
    peer, into, plans = trainer.worker(), columns(), []

    def stripes(rank):
        return {"w": Shard(W[:, 20 * rank :][:, :20], (0, 20 * rank), W.shape), "b": B}

    for version in range(5):
        trainer.publish_each(stripes) if version >= 3 else trainer.publish({"w": W, "b": B})
        into["w"].offset, before = (0, 20 if version < 2 else 5), ferry.counters()["plans"]
        into["w"].tensor[:] = -1
        peer.fetch_state_dict("p", into).wait(LONG)
        assert has_columns(into)
        plans.append(ferry.counters()["plans"] - before)
    assert plans == [1, 0, 1, 1, 0]


@pytest.mark.parametrize(
    "change",
    [
        lambda into: setattr(into["w"], "tensor", blank(100, 10)),
        lambda into: into.update(b=blank(7)),
        lambda into: into.update(w=columns(0, 60)["w"]),
        lambda into: into.update(w=into.pop("w")),
    ],
    ids=["tensor", "plain entry", "shard", "order"],
)
def test_a_destination_is_followed_between_fetches_but_not_during_one(trainer, change):
    peer, into = trainer.worker(), columns()
    for version in (1, 2):
        trainer.publish({"w": W + version, "b": B + version})
        peer.fetch_state_dict("p", into).wait(LONG)
        assert has_columns(into, W + version, B + version)
        change(into)
    op = peer.fetch_state_dict("p", into, version=3, wait=True)
    into["w"].tensor = blank(100, 5)
    trainer.publish({"w": W, "b": B})
    with pytest.raises(ferry.FailedPrecondition, match=r"'w'.*after it was posted"):
        op.wait(LONG)


@pytest.mark.parametrize(
    "wrap",
    [lambda array: array[:7], lambda array: Shard(array[:7], [0], [7])],
    ids=["plain", "shard"],
)
def test_nothing_keeps_an_array_that_its_caller_has_dropped(trainer, wrap):
    lasting, box = [rows_of(W, rank, 3) for rank in range(3)], columns()["w"]
    arrays = [blank(5 << 20), blank(5 << 20)]
    trainer.publish_each(lambda rank: {"w": lasting[rank], "b": wrap(arrays[0])})
    trainer.worker().fetch_state_dict("p", {"w": box, "b": wrap(arrays[1])}).wait(LONG)
    references = list(map(weakref.ref, arrays))
    arrays.clear()
    assert all(each() is None for each in references)


def test_parts_are_the_entries_of_the_destination(trainer):
    into = {"w": [Shard(blank(50, 60), (at, 0)) for at in (0, 50)], "b": blank(7)}
    op = trainer.worker().fetch_state_dict("p", into, wait=True)
    with pytest.raises(InvalidArgument, match="has 2 parts"):
        op.wait_parts(3, 0)
    with pytest.raises(ferry.DeadlineExceeded):
        op.wait_parts(1, 0.01)
    trainer.publish({"w": W, "b": B})
    op.wait_parts(1, LONG)
    assert np.array_equal(into["w"][1].tensor, W[50:]) and op.order_stream() == into


@pytest.mark.parametrize("make", [columns, lambda: {"w": blank(100, 60), "b": blank(7)}])
def test_an_atomic_fetch_that_fails_has_written_nothing(trainer, make):
    peer, into = trainer.worker(), make()
    trainer.publish({"w": W, "b": B})
    trainer.publish({"w": W, "b": B})[2].withdraw()
    with pytest.raises(ferry.NotFound, match=r"rank 2 \(t2\).*nothing was written"):
        peer.fetch_state_dict("p", into, version=2, atomic=True).wait(LONG)
    assert is_blank(into)


def relay_to(peers, intos, **options):
    """One after another. Gives the share of each one's bytes that was relayed."""
    shares = []
    for peer, into in zip(peers, intos, strict=True):
        (op := peer.fetch_state_dict("p", into, relay=True, **options)).wait(LONG)
        shares.append(op.relayed_bytes / op.nbytes)
    return shares


@pytest.mark.parametrize("atomic", [False, True])
def test_readers_of_the_same_boxes_relay_them(peer, trainer, atomic):
    intos = [columns(), columns(0), columns(), columns(0), columns()]
    peers = [peer, *(trainer.worker(1) for _ in range(4))]
    assert relay_to(peers, intos, atomic=atomic) == [0, 0, 1, 1, 1]
    assert all(map(has_columns, intos))


def test_readers_that_come_at_once_take_one_copy_of_each_version(trainer):
    peers, intos = [trainer.worker(n % 3) for n in range(5)], [columns() for _ in range(5)]
    for version in (1, 2, 3):
        ops = [
            peer.fetch_state_dict("p", into, at_least=version, wait=True, relay=True)
            for peer, into in zip(peers, intos, strict=True)
        ]
        trainer.publish({"w": W + version, "b": B})
        ferry.wait_all(ops, LONG)
        assert all(has_columns(into, W + version) for into in intos)
        assert sum(op.nbytes - op.relayed_bytes for op in ops) == ops[0].nbytes


@pytest.mark.parametrize(
    "spoil",
    [
        lambda peer, into: into["w"].tensor.__setitem__((99, 29), 0),
        lambda peer, into: peer.node.withdraw("p"),
        lambda peer, into: peer.node.close(),
        lambda peer, into: peer.fetch_state_dict("p", into, version=2, relay=True).wait(LONG),
        lambda peer, into: peer.fetch_state_dict("p", into, version=2).wait(LONG),
    ],
    ids=["changes a weight", "withdraws", "closes", "moves on", "moves on alone"],
)
def test_a_relay_that_has_lost_the_version_is_given_up(trainer, spoil):
    trainer.publish({"w": W, "b": B})
    trainer.publish({"w": -W, "b": B})
    first, spoilt, into = trainer.worker(), columns(), columns()
    relay_to([first], [spoilt], version=1)
    spoil(first, spoilt)
    before = ferry.counters()["relays_given_up"]
    assert relay_to([trainer.worker()], [into], version=1) == [0] and has_columns(into)
    assert ferry.counters()["relays_given_up"] == before + 1


def test_a_reader_that_cannot_pass_on_says_why_and_still_takes_from_a_relay(trainer):
    trainer.publish({"w": W, "b": B})
    relay_to([trainer.worker()], [{"w": blank(100, 60), "b": blank(7)}])
    for listen, into, why in (
        (None, columns(0, 60), "does not listen"),
        ("127.0.0.1:0", None, "do not arrive straight"),
    ):
        op = trainer.worker(listen=listen).fetch_state_dict("p", into, relay=True)
        assert np.array_equal(op.wait(LONG)["b"], B)
        assert why in op.relay_note and op.relayed_bytes == op.nbytes


def relayed_array(peer, **options):
    """Only the relay holds the destination of this fetch."""
    into = columns()
    reference = weakref.ref(into["w"].tensor)
    try:
        peer.fetch_state_dict("p", into, relay=True, **options).wait(LONG)
    except ferry.NotFound:
        assert options
    return reference


@pytest.mark.parametrize(
    "end",
    [
        relayed_array,
        lambda peer: peer.fetch_state_dict("p", columns()).wait(LONG),
        lambda peer: peer.node.withdraw("p"),
        lambda peer: peer.node.close(),
    ],
    ids=["relaying fetch", "other fetch", "withdraw", "close"],
)
def test_a_relay_holds_its_destination_until_it_ends(trainer, end):
    trainer.publish({"w": W, "b": B})
    reference, into = relayed_array(peer := trainer.worker()), columns()
    gc.collect()
    assert relay_to([trainer.worker()], [into]) == [1] and has_columns(into)
    end(peer)
    eventually(lambda: reference() is None)


def test_a_fetch_that_fails_at_once_leaves_the_relay_as_it_was(trainer):
    trainer.publish({"w": W, "b": B})
    relayed_array(peer := trainer.worker())
    assert relayed_array(peer, version=9)() is None
    for relay in (True, False):
        reference = weakref.ref((into := columns())["w"].tensor)
        with pytest.raises(InvalidArgument, match="from 0 to"):
            peer.fetch_state_dict("p", into, relay=relay, version=-1)
        del into
        gc.collect()
        assert reference() is None
    assert relay_to([trainer.worker()], [columns()]) == [1]


def test_threads_that_wait_or_withdraw_are_not_held_up_by_one_that_posts(trainer, monkeypatch):
    """Posting may need a lock that such a thread has."""
    trainer.publish({"w": W, "b": B})
    peer, into, post = trainer.worker(), columns(), ferry._core.post
    earlier = peer.fetch_state_dict("p", columns(), relay=True)

    def post_after_the_others(*arguments):
        pool.submit(earlier.wait).result(LONG)
        pool.submit(peer.node.withdraw, "p").result(LONG)
        return post(*arguments)

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(ferry._core, "post", post_after_the_others)
        op = peer.fetch_state_dict("p", into, relay=True)
    assert op.wait(LONG) and has_columns(into)
    assert relay_to([trainer.worker()], [columns()]) == [0]


def test_fetches_can_be_awaited_and_cancelled(trainer):
    peers, intos = [trainer.worker() for _ in range(3)], [columns() for _ in range(3)]

    def fetch(peer, into):
        return peer.fetch_state_dict("p", into, wait=True, relay=True)

    async def work():
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(fetch(peers[0], abandoned := columns()), 0.02)
        fetches = asyncio.gather(*itertools.starmap(fetch, zip(peers, intos, strict=True)))
        await asyncio.to_thread(trainer.publish, {"w": W, "b": B})
        assert await asyncio.wait_for(fetches, LONG) == intos and is_blank(abandoned)

    asyncio.run(work())
    assert all(map(has_columns, intos))


def test_a_forked_child_leaves_its_parents_relay_alone(trainer):
    trainer.publish({"w": W, "b": B})
    code = """
        import numpy as np, warnings
        warnings.simplefilter("ignore")

        def fetch(peer):
            into = {"w": ferry.Shard(np.zeros((100, 30), np.float32), (0, 20))}
            return peer.fetch_state_dict("p", into, strict=False, relay=True)

        def connect():
            return ferry.Node(listen="127.0.0.1:0").connect(sys.argv[1])

        fetch(peer := connect()).wait(60)
        if not os.fork():
            try:
                fetch(peer)
            except ferry.FailedPrecondition:
                peer.node.withdraw("p")
                sys.exit(7)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
        (op := fetch(connect())).wait(60)
        print(op.relayed_bytes)
    """
    assert run_script(code, trainer.jobs[0].node.address) == "7\n12000\n"


def test_ctrl_c_ends_the_wait_for_the_other_ranks_and_the_next_call_works(tmp_path):
    code = """
        import numpy as np, signal, threading
        members = [f"unix:{sys.argv[1]}/{rank}" for rank in range(2)]
        jobs = [ferry.Job(members, rank, timeout=20) for rank in range(2)]
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def publish(job, value):
            return job.publish_state_dict("p", {f"w{job.rank}": np.full(3, value)})

        for value, (mine, other) in enumerate([jobs, jobs, jobs[::-1]]):
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                publish(mine, -1)
            except KeyboardInterrupt:
                (thread := threading.Thread(target=publish, args=(other, value))).start()
                version = publish(mine, value).version
                thread.join()
            got = mine.peer(0).fetch_state_dict("p").wait(20)
            print(version, got["w0"][0], got["w1"][0])
    """
    assert run_script(code, tmp_path) == "1 0 0\n2 1 1\n3 2 2\n"
