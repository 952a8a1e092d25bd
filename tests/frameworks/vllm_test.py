# SPDX-License-Identifier: GPL-2.0-only
"""Prefill in one real engine, and decode in another."""

import concurrent.futures
import contextlib
import itertools
import signal
import uuid

import pytest
import requests
import torch
from engines import Engine
from patience import until
from ranks import on_ranks
from small_models import BLOCK_BYTES, BLOCK_SIZE, new_model, new_prompt
from torch.distributed import init_device_mesh
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.fsdp import fully_shard

LEASE_S = 12


def alone(engine, prompt):
    """The salt keeps its blocks from any other request."""
    return engine.generate(prompt, cache_salt=uuid.uuid4().hex)


def is_same(found, expected):
    return found[0] == expected[0] and found[1] == pytest.approx(expected[1], abs=1e-4)


def is_the_models(output, prompt, seed):
    logits = new_model("dense", seed)(torch.tensor([prompt + output[0]])).logits
    best = logits[0, len(prompt) - 1 : -1].log_softmax(-1).max(-1)
    return is_same(output, (best.indices.tolist(), best.values.tolist()))


def trainer_of(model, engine, rank):
    from ferry.vllm.weights import Trainer, TrainerInfo
    from vllm.distributed.weight_transfer import base, clients

    client = clients.HTTPVLLMWeightSyncClient(engine.url)
    return Trainer.trainer_init(
        TrainerInfo(rank=rank), client=client, source=base.ModuleSource(model)
    )


def loaded(engine):
    return engine.metric("ferry_loaded_bytes_total")


def holds_nothing(engine):
    return until(lambda: engine.metric("kv_cache_usage_perc") == 0)


@contextlib.contextmanager
def running(*engines):
    try:
        yield [each.started() for each in engines]
    finally:
        for each in engines:
            each.kill()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("vllm")


def dense_prefiller(folder, *arguments):
    lease = {"kv_role": "kv_producer", "kv_connector_extra_config": {"kv_lease_duration": LEASE_S}}
    return Engine(folder, "dense", *arguments, connector=lease)


class TestOnePair:
    @pytest.fixture(scope="class")
    def pair(self, folder):
        weights = '--weight-transfer-config={"backend":"ferry"}'
        decoder = Engine(folder, "dense", weights, connector={"kv_role": "kv_consumer"})
        with running(dense_prefiller(folder), decoder) as engines:
            yield engines

    @pytest.mark.parametrize("tokens", [1, BLOCK_SIZE, 100])
    def test_the_blocks_are_loaded_and_give_one_engines_output(self, pair, tokens):
        (prefiller, decoder), prompt = pair, new_prompt(tokens)
        before, loads = loaded(decoder), decoder.metric("ferry_load_seconds_count")
        assert is_same(decoder.generate(prompt, prefiller.prefill(prompt)), alone(decoder, prompt))
        assert loaded(decoder) - before == -(-tokens // BLOCK_SIZE) * BLOCK_BYTES
        assert decoder.metric("ferry_load_seconds_count") == loads + 1
        assert holds_nothing(prefiller) and not prefiller.metric("ferry_unread_offers_total")

    def test_a_prefix_that_the_decoder_has_is_not_loaded(self, pair):
        (prefiller, decoder), prompt = pair, new_prompt(4 * BLOCK_SIZE + 5)
        decoder.generate(prompt[: 3 * BLOCK_SIZE + 1])
        before = loaded(decoder)
        assert is_same(decoder.generate(prompt, prefiller.prefill(prompt)), alone(decoder, prompt))
        assert loaded(decoder) - before == 2 * BLOCK_BYTES and holds_nothing(prefiller)

    def test_more_requests_at_once_than_the_decoder_runs(self, pair):
        (prefiller, decoder), prompts = pair, [new_prompt(40 + 9 * n) for n in range(9)]
        with concurrent.futures.ThreadPoolExecutor(len(prompts)) as threads:
            found = list(threads.map(lambda n: decoder.generate(n, prefiller.prefill(n)), prompts))
            expected = threads.map(lambda n: alone(decoder, n), prompts)
            assert all(map(is_same, found, expected))
        assert holds_nothing(prefiller) and not decoder.metric("ferry_failed_loads_total")

    def test_parameters_that_are_not_this_prompts_are_not_used(self, pair):
        (prefiller, decoder), before = pair, loaded(pair[1])
        other = prefiller.prefill(its_own := new_prompt())
        found = decoder.generate(prompt := new_prompt(), other)
        assert loaded(decoder) == before and "another prompt" in decoder.log.read_text()
        assert decoder.generate(its_own, other) and loaded(decoder) > before
        assert is_same(found, alone(decoder, prompt))
        for parameters in ({"do_remote_prefill": True}, other | {"ferry": [1, None]}):
            prompt = new_prompt()
            assert is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))
        assert holds_nothing(prefiller) and not prefiller.metric("ferry_unread_offers_total")

    def test_an_abort_in_the_middle_of_a_load_frees_both_ends(self, pair):
        (prefiller, decoder), prompt = pair, new_prompt()
        parameters = prefiller.prefill(prompt)
        prefiller.signal(signal.SIGSTOP)
        try:
            with pytest.raises(requests.Timeout):
                decoder.complete(prompt, parameters=parameters, timeout=1.5)
            assert holds_nothing(decoder)
        finally:
            prefiller.signal(signal.SIGCONT)
        assert holds_nothing(prefiller) and not prefiller.metric("ferry_unread_offers_total")
        assert is_same(decoder.generate(prompt), alone(decoder, prompt))

    def test_a_lease_that_runs_out_frees_the_blocks_and_fails_a_late_load(self, pair):
        (prefiller, decoder), prompt = pair, new_prompt()
        parameters, before = prefiller.prefill(prompt), loaded(decoder)
        assert prefiller.metric("kv_cache_usage_perc") and holds_nothing(prefiller)
        assert until(lambda: prefiller.metric("ferry_unread_offers_total", "lease")) == 1
        assert decoder.complete(prompt, parameters=parameters).status_code == 500
        assert until(lambda: decoder.metric("ferry_failed_loads_total", "NotFound")) == 1
        assert loaded(decoder) == before and holds_nothing(decoder)

    def test_scrambled_blocks_give_another_output(self, pair):
        (prefiller, decoder), prompt = pair, new_prompt()
        parameters = prefiller.prefill(prompt)
        assert prefiller.post("collective_rpc", method="scramble_cache").ok
        assert not is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))

    def test_several_choices_and_prompts_share_their_parameters(self, pair):
        (prefiller, decoder), prompts = pair, [new_prompt(), new_prompt()]
        asked = {"parameters": prefiller.prefill(prompts[0]), "n": 2, "temperature": 0.01}
        before = loaded(decoder)
        assert len(decoder.complete(prompts, **asked).json()["choices"]) == 4
        assert loaded(decoder) > before and holds_nothing(prefiller)

    def test_a_trainer_without_a_process_group(self, pair):
        decoder, prompt = pair[1], new_prompt(20)

        @on_ranks(1, None)
        def _(rank):
            (trainer := trainer_of(new_model("dense", 3), decoder, rank)).send_weights()
            trainer.shutdown()

        assert is_the_models(decoder.generate(prompt), prompt, 3)

    def test_a_live_engine_takes_the_weights_of_sharded_trainers(self, pair):
        decoder, prompt = pair[1], new_prompt(40)
        decoder.generate(prompt)

        @on_ranks(3, "gloo")
        def found(rank):
            model, outputs = (
                fully_shard(new_model("dense", 1), mesh=init_device_mesh("cpu", (3,))),
                [],
            )
            trainer = trainer_of(model, decoder, rank)
            for seed in (1, 2):
                whole = new_model("dense", seed).state_dict()
                set_model_state_dict(model, whole, options=StateDictOptions(full_state_dict=True))
                assert rank or decoder.post("pause?mode=keep").ok
                trainer.send_weights()
                if not rank:
                    assert decoder.post("resume").ok
                    outputs.append(decoder.generate(prompt))
            trainer.shutdown()
            return outputs

        assert is_the_models(found[0][0], prompt, 1) and is_the_models(found[0][1], prompt, 2)


def test_prefillers_that_die_restart_or_differ(folder):
    recomputing = {"kv_load_failure_policy": "recompute"}
    decoder = Engine(folder, "dense", connector=recomputing)
    engines = decoder, dense_prefiller(folder), dense_prefiller(folder, "--block-size=64")
    with running(*engines) as (decoder, first, different):
        for prefiller, between in ((first, None), (different, None), (first, first.kill)):
            parameters = prefiller.prefill(prompt := new_prompt())
            between and between()
            assert is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))
        assert loaded(decoder) == 4 * BLOCK_BYTES
        assert "the block size is [32] here, and [64] there" in decoder.log.read_text()
        assert decoder.metric("ferry_failed_loads_total") == 2
        with running(dense_prefiller(folder)) as (restarted,):
            parameters = restarted.prefill(prompt := new_prompt())
            assert is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))
        assert loaded(decoder) == 8 * BLOCK_BYTES


@pytest.mark.parametrize(("kind", "ranks"), [("window", 2), ("mla", 2), ("dense", 4)])
def test_each_kind_of_cache_both_ways_between_other_numbers_of_ranks(folder, kind, ranks):
    # A first step may take longer than the usual lease, and only a release is to free the blocks.
    lease = {"kv_connector_extra_config": {"kv_lease_duration": 3600}}
    with running(*(Engine(folder, kind, ranks=n, connector=lease) for n in (1, ranks))) as engines:
        for prefiller, decoder in itertools.permutations(engines):
            for tokens in (20, 71, 3 * BLOCK_SIZE):
                parameters, before = (
                    prefiller.prefill(prompt := new_prompt(tokens)),
                    loaded(decoder),
                )
                assert is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))
                assert loaded(decoder) > before and holds_nothing(prefiller)


def test_vllms_own_nixl_connector_runs_on_ferry(folder):
    from ferry import _nixl

    connector = {
        "kv_connector": "NixlConnector",
        "kv_buffer_device": "cpu",
        "kv_connector_extra_config": {"backends": ["FERRY"]},
    }
    settings = {"NIXL_PLUGIN_DIR": str(_nixl.plugin_dir()), "connector": connector}
    engines = (
        Engine(folder, "dense", VLLM_NIXL_SIDE_CHANNEL_PORT=port, **settings)
        for port in ("5600", "5700")
    )
    with running(*engines) as (prefiller, decoder):
        parameters = prefiller.prefill(prompt := new_prompt())
        assert is_same(decoder.generate(prompt, parameters), alone(decoder, prompt))
        assert until(lambda: decoder.metric("nixl_bytes_transferred_sum")) == 4 * BLOCK_BYTES
        assert "Backend UCX was" not in decoder.log.read_text() and holds_nothing(prefiller)
