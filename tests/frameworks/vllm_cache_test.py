# SPDX-License-Identifier: GPL-2.0-only
"""The connector in vLLM's engine core, with its cache on the host or a GPU, and with no model."""

import contextlib
import itertools
import json
import time
from functools import partial

import pytest
from small_models import BLOCK_BYTES, BLOCK_SIZE, new_prompt, saved

from tests.bench.crew import Crew, answers, on_each
from tests.bench.integrations.hollow import Engine

LEASE_S = 4
PATHS = {"cpu": ("bytes shm", "bytes inline"), "cuda": "bytes cuda-ipc"}


def call(engine, function, *arguments):
    return on_each([engine], function, *arguments)[0]


def serve(engine, *requests):
    """Gives how each has ended."""
    for each in requests:
        engine.core.add_request(engine.request(*each))
    outputs = itertools.chain.from_iterable(engine.steps())
    return [str(each.finish_reason) for each in itertools.islice(outputs, len(requests))]


def findings(engine):
    """The layers that had wrong values, and the connector's counts, of all workers together."""
    found, counts = call(engine, Engine.on_workers, "take_findings"), {}
    for name, count in (item for _, each in found for item in each.items()):
        if name != "seconds":
            counts[name] = counts.get(name, 0) + count
    return [layer for wrong, _ in found for layer in wrong], counts


def loaded(decoder, device):
    wrong, counts = findings(decoder)
    assert not wrong and all(name.startswith(PATHS[device]) for name in counts), counts
    return sum(counts.values())


def handed_over(prefiller, prompt):
    return prompt, json.loads(json.dumps(call(prefiller, Engine.prefill, prompt)))


def is_settled(*engines):
    on_each(engines, Engine.settle)
    return all(findings(each) == ([], {}) for each in engines)


@pytest.fixture(scope="module")
def start(tmp_path_factory, device):
    folder = tmp_path_factory.mktemp("models")
    make = partial(Engine, connector="FerryConnector", device=device, cache_bytes=32 << 20)

    @contextlib.contextmanager
    def running(kind, *each_ones_options):
        common = {"block_size": BLOCK_SIZE, "dtype": "float32", "lease": LEASE_S}
        with Crew() as crew:
            engines = [
                crew.fork(partial(make, saved(folder, kind), **common | options))
                for options in each_ones_options
            ]
            answers(engines)
            yield engines

    return running


@pytest.fixture(scope="module")
def pair(start):
    with start("dense", {}, {}) as engines:
        yield engines


def test_a_request_is_loaded_by_the_direct_path(pair, device):
    prefiller, decoder = pair
    for tokens in (1, BLOCK_SIZE, 500):
        assert call(decoder, serve, handed_over(prefiller, new_prompt(tokens))) == ["length"]
        assert loaded(decoder, device) == -(-tokens // BLOCK_SIZE) * BLOCK_BYTES
    assert is_settled(*pair)


def test_scrambled_blocks_are_noticed(pair):
    prefiller, decoder = pair
    request = handed_over(prefiller, new_prompt())
    call(prefiller, Engine.on_workers, "scramble_cache")
    call(decoder, serve, request)
    assert len(findings(decoder)[0]) == 4 and is_settled(*pair)


def test_requests_that_share_a_ticket_do_not_free_each_others_blocks(pair, device):
    prefiller, decoder = pair
    prompt, parameters = handed_over(prefiller, new_prompt())
    requests = [(each, dict(parameters)) for each in (prompt, new_prompt(), prompt)]
    assert call(decoder, serve, *requests) == ["length"] * 3
    assert loaded(decoder, device) >= 4 * BLOCK_BYTES and is_settled(*pair)
    assert call(decoder, serve, (prompt, parameters)) == ["length"] and is_settled(*pair)


def test_a_ticket_whose_numbers_became_floats_is_good(pair, device):
    prefiller, decoder = pair
    prompt, parameters = handed_over(prefiller, new_prompt())
    call(decoder, serve, (prompt, json.loads(json.dumps(parameters), parse_int=float)))
    assert loaded(decoder, device) == 4 * BLOCK_BYTES and is_settled(*pair)


def test_a_ticket_that_names_another_request_finds_no_blocks(pair, device):
    prefiller, decoder = pair
    (prompt, parameters), other = (handed_over(prefiller, new_prompt()) for _ in range(2))
    parameters["ferry"][0] = other[1]["ferry"][0]
    assert call(decoder, serve, other, (prompt, parameters)) == ["length", "error"]
    wrong, counts = findings(decoder)
    assert not wrong and counts["failed NotFound"] == 1
    on_each(pair, Engine.settle)
    assert findings(prefiller) == ([], {"unread lease": 1})


def wait_without_room(engine, request, seconds):
    taken = engine.pool.get_new_blocks(engine.pool.get_num_free_blocks())
    engine.core.add_request(engine.request(*request))
    end = time.monotonic() + seconds
    assert not any(itertools.takewhile(lambda _: time.monotonic() < end, engine.steps()))
    return taken


def make_room_late(engine, request):
    engine.pool.free_blocks(wait_without_room(engine, request, 1.5 * LEASE_S))
    return str(next(filter(None, engine.steps()))[0].finish_reason)


def test_a_decoder_renews_the_lease_while_its_request_waits(pair, device):
    prefiller, decoder = pair
    decoder.post(make_room_late, handed_over(prefiller, new_prompt()))
    prefiller.post(Engine.settle)
    assert decoder.answer() == "length" and loaded(decoder, device) == 4 * BLOCK_BYTES
    assert call(decoder, Engine.settle) is prefiller.answer() and is_settled(*pair)


def queue(engine, request):
    wait_without_room(engine, request, 1)


def test_a_decoder_that_dies_frees_the_blocks_and_others_go_on(pair, start, device):
    prefiller, decoder = pair
    with start("dense", {}) as (doomed,):
        call(doomed, serve, handed_over(prefiller, new_prompt()))
        assert loaded(doomed, device) == 4 * BLOCK_BYTES
        call(doomed, queue, handed_over(prefiller, new_prompt()))
    call(prefiller, Engine.settle)
    assert findings(prefiller) == ([], {"unread decoder_gone": 1})
    call(decoder, serve, handed_over(prefiller, new_prompt()))
    assert loaded(decoder, device) == 4 * BLOCK_BYTES and is_settled(*pair)


def test_one_decoder_does_not_free_what_another_waits_for(pair, start, device):
    decoder = pair[1]
    with start("dense", {"lease": 60}, {}) as (prefiller, slow):
        request = handed_over(prefiller, new_prompt())
        call(slow, queue, request)
        call(decoder, serve, request)
        assert loaded(decoder, device) == 4 * BLOCK_BYTES and is_settled(decoder)
        assert call(prefiller, holds_blocks_for, 1)


def holds_blocks_for(engine, seconds):
    end = time.monotonic() + seconds
    return all(
        engine.pool.get_usage()
        for _ in itertools.takewhile(lambda _: time.monotonic() < end, engine.steps())
    )


def cut_scheduler_off(engine):
    for peer in engine.core.scheduler.connector._offering._peers:
        peer.close()


def test_offers_reach_workers_that_the_scheduler_has_lost(pair, start, device):
    with start("dense", {}) as (prefiller,):
        call(prefiller, cut_scheduler_off)
        call(pair[1], serve, handed_over(prefiller, new_prompt()))
        assert loaded(pair[1], device) == 4 * BLOCK_BYTES and is_settled(prefiller, pair[1])


def test_a_cache_of_another_type_is_refused_with_the_difference(pair, start):
    with start("dense", {"dtype": "bfloat16"}) as (prefiller,):
        assert call(pair[1], serve, handed_over(prefiller, new_prompt())) == ["error"]
    assert findings(pair[1]) == ([], {"failed FailedPrecondition": 1}) and is_settled(pair[1])


def window_bytes(tokens):
    """Half of the layers see 40 tokens. The decoder computes the last token itself."""
    blocks = -(-(tokens - 1) // BLOCK_SIZE)
    return (2 * blocks - max(tokens - 40, 0) // BLOCK_SIZE) * BLOCK_BYTES // 2


def test_a_sliding_window_has_what_the_last_token_sees_at_every_length(start, device):
    with start("window", {}, {}) as (prefiller, decoder):
        for tokens in range(2, 4 * BLOCK_SIZE):
            assert call(decoder, serve, handed_over(prefiller, new_prompt(tokens))) == ["length"]
            assert loaded(decoder, device) == window_bytes(tokens), tokens
        # The shortened prompt of another request is this one's whole.
        prompt, parameters = handed_over(prefiller, new_prompt(72))
        assert call(decoder, serve, (prompt[:-1], parameters)) == ["length"]
        assert is_settled(prefiller, decoder)


@pytest.mark.parametrize(("kind", "ranks"), [("window", 2), ("mla", 2), ("dense", 4)])
def test_other_numbers_of_ranks_both_ways(start, device, kind, ranks):
    with start(kind, {}, {"tensor_parallel_size": ranks}) as engines:
        for prefiller, decoder in itertools.permutations(engines):
            for tokens in (20, 71, 200):
                request = handed_over(prefiller, new_prompt(tokens))
                assert call(decoder, serve, request) == ["length"] and loaded(decoder, device)
            assert is_settled(*engines)
        on_each(engines, Engine.close)
