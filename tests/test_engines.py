"""Each engine's scheduling and defaults, on cases small enough to work out."""

import json
import time

import numpy as np
import pytest
from fleets import PLAIN, hashed, layers, model_with, on_fleet, reads
from support import ROOT, SHARED, assumed, causes, native, needs_data, run, trace_file

import sim

FULL, WINDOW, STATE = layers("full"), layers("window", span=128), layers("state", 256)


def ttfts(result):
    return result.columns["ttft_s"].tolist()


def rules_file(folder, text):
    (path := folder / "rules.toml").write_text(text)
    return str(path)


@needs_data
def test_every_request_equals_the_real_schedulers():
    for name, case in json.loads((SHARED / "engines/expected.json").read_text()).items():
        scenario = sim.Scenario.load(set=case["set"], model=case["model"], rules=case["rules"])
        result = sim.run(SHARED / f"engines/{name}.jsonl.gz", scenario)
        assert (reads(result), ttfts(result)) == (case["read"], pytest.approx(case["ttft_s"], abs=2e-6)), name


@pytest.mark.parametrize(("engine", "last_step_s"), [("vllm", 0.101), ("sglang", 0.1)])
def test_an_arrival_waits_for_the_step_that_is_already_scheduled(tmp_path, engine, last_step_s):
    lines = [native(0, ("a", 100), output_tokens=50), native(0.105, ("b", 100))]  # decode steps end at 111, 122 ms
    in_step = rules_file(tmp_path, f'extends = "{engine}"\ndefaults.engine.schedules_ahead = false')
    assert ttfts(on_fleet(lines, engine))[1] == pytest.approx(0.017 + last_step_s)
    assert ttfts(on_fleet(lines, in_step))[1] == pytest.approx(0.006 + last_step_s)


@pytest.mark.parametrize(
    ("engine", "fleet", "limits"),
    [
        ("vllm", {"gpu": "a100"}, "2,048 tokens and 256"),
        ("vllm", {"gpu": "h100"}, "8,192 tokens and 1,024"),
        ("vllm", {"gpu": "b200", "data_parallel": 4}, "16,384 tokens and 1,024"),
        ("sglang", {"gpu": "l40s"}, "4,096 tokens"),
        ("sglang", {"gpu": "a100"}, "8,192 tokens"),
        ("sglang", {"gpu": "b200", "data_parallel": 4}, "4,096 tokens"),
    ],
)
def test_a_steps_limits_depend_on_the_gpu(engine, fleet, limits):
    assert f"batches {limits}" in assumed(on_fleet([native(0, ("a", 10))], engine, **fleet))


def test_sglang_reserves_memory_for_the_output_that_a_request_declares():
    lines = [native(0, (name, 100), output_tokens=11) for name in "ab"]
    assert ttfts(on_fleet(lines, "sglang", kv_tokens=5000)) == pytest.approx([0.2, 0.2])
    # The second waits until the first has ended, and for the step that was scheduled past its end.
    assert ttfts(on_fleet(lines, "sglang", kv_tokens=5000, max_tokens=4096)) == pytest.approx([0.1, 0.321])
    declaring = [line | {"native_version": 3, "max_tokens": 4096} for line in lines]
    assert ttfts(on_fleet(declaring, "sglang", kv_tokens=5000, max_tokens=1)) == pytest.approx([0.1, 0.321])
    assert ttfts(on_fleet(lines, "vllm", kv_tokens=5000, max_tokens=4096)) == pytest.approx([0.2, 0.2])


def test_a_long_prompt_evicts_only_as_its_chunks_run():
    lines = [native(0, ("a", 640)), native(1, ("b", 1280))]
    timeline = on_fleet(lines, kv_tokens=1280, batch_tokens=128).summary.timeline
    in_use = [moment.in_use_tokens for moment in timeline if moment.time_s > 1 and moment.in_use_tokens]
    assert sorted(set(in_use)) == list(range(256, 1281, 128))


@pytest.mark.parametrize(("engine", "read"), [("vllm", 640), ("sglang", 1280)])
def test_vllm_offloads_prompts_and_sglang_replies_too(engine, read):
    first = native(0, ("q", 640), output_tokens=641, session="s")
    second = native(60, ("q", 640), ("reply", 641), ("next", 64), session="s")
    result = on_fleet([first, native(30, ("other", 2048)), second], engine, kv_tokens=2048, dram_gib=1)
    assert result.columns["host_read_tokens"][2] == read


def test_vllm_loads_a_prefix_once_for_a_burst():
    burst = [native(60, ("a", 1280), (n, 64)) for n in range(3)]
    result = on_fleet([native(0, ("a", 1280)), native(30, ("b", 2048)), *burst], kv_tokens=2048, dram_gib=1)
    assert (reads(result)[2:], result.columns["host_read_tokens"][2:].tolist()) == ([1280] * 3, [1280, 0, 0])


def test_ssd_serves_what_host_memory_has_lost_at_its_own_rate():
    lines = [native(20 * n, (name, 1024), (n, 10)) for n, name in enumerate("abca")]
    result = on_fleet(lines, kv_tokens=1088, dram_gib=0.125, ssd_gib=1, ssd_gb_per_s=0.5)
    assert result.summary.hit_rate_by_tier == {"gpu": 0, "host": 0, "ssd": pytest.approx(1024 / 4136)}
    assert ttfts(result)[3] == pytest.approx(1024 * 131_072 / 0.5e9 + 0.01)


def test_a_result_gives_the_context_that_vllm_would_start_with():
    lines = [native(0, ("a", 100))]
    small = on_fleet(lines, kv_tokens=50_000)
    assert small.summary.max_model_len == 49_984
    assert "--max-model-len 49984" in assumed(small)
    others = [on_fleet(lines, "sglang", kv_tokens=50_000), on_fleet(lines, kv_tokens=50_000, context_tokens=32_768)]
    assert [result.summary.max_model_len for result in others] == [None, None]


QUESTIONS = [native(10 * n, ("document", 1280), (n, 320)) for n in range(3)]


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
@pytest.mark.parametrize("others", [WINDOW, STATE])
def test_a_document_hits_only_once_its_end_is_known_as_a_fork(engine, others):
    with model_with(FULL, others):
        result = on_fleet(QUESTIONS, engine)
    assert (reads(result), causes(result)) == ([0, 0, 1280], ["none", "not_checkpointed", "none"])


def test_chunked_layers_are_kept_throughout_under_vllm():
    with model_with(FULL, layers("chunked", span=512)):
        assert reads(on_fleet(QUESTIONS)) == [0, 1280, 1280]


@pytest.mark.parametrize(
    ("engine", "others", "read"),
    [("vllm", WINDOW, 576), ("sglang", WINDOW, 1099), ("vllm", STATE, 1024), ("sglang", STATE, 1024)],
)
def test_a_turn_resumes_where_its_engine_kept_a_window_or_a_state(engine, others, read):
    first = native(0, ("q", 600), output_tokens=500, session="s")
    second = native(60, ("q", 600), ("reply", 500), ("next", 64), session="s")
    with model_with(FULL, others):
        assert reads(on_fleet([first, second], engine)) == [0, read]


@pytest.mark.parametrize(("prompt", "peak"), [(32, 64 + 10 * 64), (2000, 2048 + 10 * 2048)])
def test_a_request_holds_only_its_own_tokens_of_a_window(prompt, peak):
    with model_with(FULL, layers("window", 10, span=4096)):
        assert on_fleet([native(0, ("a", prompt), output_tokens=32)]).summary.peak_kv_tokens == peak


def test_a_window_stops_growing_and_a_state_limits_how_many_run():
    with model_with(FULL, WINDOW):
        assert on_fleet([native(0, ("a", 64), output_tokens=961)]).summary.peak_kv_tokens == 1024 + 192
    with model_with(FULL, STATE):  # each takes a page and two states, so two fit
        queue_s = on_fleet([native(0, (n, 10), output_tokens=5) for n in range(3)], kv_tokens=1600).columns["queue_s"]
    assert (queue_s > 0).tolist() == [False, False, True]


@pytest.mark.parametrize("others", [WINDOW, STATE])
def test_windows_and_states_start_warm_and_come_back_from_host_memory(others):
    warm = native(0, ("a", 1280), ("b", 64), usage={"input_tokens": 64, "cache_read_input_tokens": 1280})
    evicted = [native(20 * n, (name, 1280), (n, 10)) for n, name in enumerate("abca")]
    with model_with(FULL, others):
        assert reads(on_fleet([warm])) == [1280]
        assert reads(on_fleet(evicted, kv_tokens=2752, dram_gib=1))[3] == 1280
        assert reads(on_fleet(evicted, kv_tokens=2752))[3] == 0


def test_gaps_show_a_stall_that_a_requests_mean_hides():
    lines = [native(0, ("a", 10), output_tokens=101), native(0.1, ("b", 2000))]
    result = on_fleet(lines, "sglang")
    gaps, tpot = result.summary.inter_token_s, result.summary.tpot_s
    assert (tpot.mean, gaps.mean, gaps.p50) == pytest.approx((0.031, 0.031, 0.011))
    assert result.replay.gaps.percentile(100) == pytest.approx(2.011)
    assert result.requests().select(["tpot_s", "max_inter_token_s"]).to_pylist() == [
        pytest.approx({"tpot_s": 0.031, "max_inter_token_s": 2.011}),
        {"tpot_s": None, "max_inter_token_s": None},
    ]


@pytest.mark.parametrize(("engine", "first_step_s"), [("vllm", 0.011), ("sglang", 0)])
def test_a_prefill_pool_ends_stalls_and_costs_its_gpus_and_a_transfer(engine, first_step_s):
    lines = [native(0, ("a", 1000), output_tokens=301), native(1.5, ("b", 1000))]
    pools = {"prefill__replicas": 2, "prefill__tensor_parallel": 2, "transfer_gb_per_s": 1.31072}
    result = on_fleet(lines, engine, [*PLAIN, "gpu_prices.h100=2"], **pools)
    summary = result.summary
    assert ttfts(result)[0] == pytest.approx(1 + 0.1 + first_step_s)  # the decode GPU takes all 131 MB
    assert result.columns["max_inter_token_s"][0] <= 0.012
    assert (summary.gpus, summary.cost_per_hour) == (5, 10)
    assert [(pool.role, pool.gpus) for pool in summary.pools] == [("prefill", 4), ("decode", 1)]


def test_a_prefill_pool_computes_the_last_reply_again():
    first = native(0, ("q", 640), output_tokens=641, session="s")
    result = on_fleet([first, native(60, ("q", 640), ("reply", 641), ("next", 64), session="s")], prefill__replicas=1)
    assert (reads(result), causes(result)) == ([0, 640], ["none", "routed_away"])


def test_transfers_share_a_link():
    lines = [native(0, (name, 1000)) for name in "ab"]
    result = on_fleet(lines, "sglang", prefill__replicas=1, replicas=2, transfer_gb_per_s=0.131072)
    assert ttfts(result) == pytest.approx([3, 4])


def test_ranks_step_together_at_the_pace_of_the_slowest():
    lines = [native(0, ("a", 100), output_tokens=2), native(0, ("b", 500), output_tokens=2)]
    result = on_fleet(lines, data_parallel=2)
    assert (ttfts(result), result.requests()["rank"].to_pylist()) == (pytest.approx([0.5, 0.5]), [0, 1])


def test_speculation_yields_its_acceptance_length():
    result = on_fleet([native(0, ("a", 100), output_tokens=101)], acceptance_length=2.5)
    assert (result.summary.tpot_s.mean, result.summary.inter_token_s.p50) == pytest.approx((0.011 / 2.5, 0.011))


def test_a_closed_loop_ignores_the_traces_times():
    result = on_fleet([native(100 * n, (n, 500)) for n in range(6)], concurrency=2)
    assert result.requests()["time_s"].to_pylist() == [0, 0, 1, 1, 2, 2]
    assert (result.summary.duration_s, result.summary.overloaded, result.summary.turn_slip_s.requests) == (3, False, 0)


def test_a_replica_spans_nodes_where_one_cannot_hold_the_model():
    summary = run([native(0, ("a", 100))], "fleet.gpu=h100", model="deepseek-v3", rules="vllm").summary
    assert summary.gpus == 16


@pytest.mark.parametrize(
    ("fleet", "message"),
    [
        ({"prefill__tensor_parallel": 2}, "fleet.prefill.replicas above 0"),
        ({"prefill__replicas": 1, "prefill__tensor_parallel": 3}, "fleet.prefill.tensor_parallel=3"),
        ({"prefill__replica": 1}, "did you mean fleet.prefill.replicas"),
        ({"tensor_parallel": 2, "expert_parallel": 4}, "must divide"),
        ({"draft_tokens": 2}, "also set fleet.acceptance_length"),
        ({"draft_tokens": 2, "acceptance_length": 3.5}, "at most fleet.draft_tokens"),
        ({"max_tokens": 0}, "fleet.max_tokens"),
    ],
)
def test_settings_that_describe_no_fleet_are_refused(fleet, message):
    with pytest.raises(sim.InputError, match=message):
        on_fleet([native(0, ("a", 100))], **fleet)


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_a_burst_takes_time_in_proportion_to_its_size(engine):
    def replay_s(count):
        with trace_file([hashed(0, [n % 7, n], output=3) for n in range(count)]) as path:
            scenario = sim.Scenario.load(set=[*PLAIN, "fleet.kv_tokens=4096"], rules=engine)
            trace, start_s = sim.read_trace(path, scenario), time.process_time()
            assert np.isfinite(sim.run(trace, scenario).columns["total_s"]).all()
            return time.process_time() - start_s

    assert replay_s(16_000) < 24 * replay_s(2000)


def test_engine_rules_and_fleet_settings_of_version_1_open_whole():
    twins = [native(0, ("a", 1000))] * 3
    with trace_file(twins) as path:
        result = sim.run(path, sim.Scenario.load(ROOT / "tests/stored/fleet-settings-v1.toml"))
    engine = result.trace.models[0].rules.engine
    assert (engine.scheduler, engine.page_tokens, engine.reserved_tokens) == ("sglang", 32, 4096)
    assert (reads(result), result.summary.cost_per_hour) == ([0, 0, 0], pytest.approx(4 * 3 + 2 * 0.64))
    assert "batches 4,096 tokens and 128" in assumed(result)
    assert "does otherwise" not in assumed(result)


@pytest.mark.parametrize(
    ("text", "scheduler", "overruled"),
    [
        ('extends = "vllm"\ndefaults.engine.whole_leaves = true', "vllm", "whole_leaves"),
        ('extends = "sglang"\nmodels."claude-*".engine.mixes_prefill = true', "sglang", "mixes_prefill"),
        (
            "[defaults.engine]\npage_tokens = 16\nhits_when_scheduled = true\nmixes_prefill = true\n"
            "retracts_shortest = false\nwhole_leaves = false\nrefreshes_waiting = true",
            "vllm",
            "refreshes_waiting",
        ),
    ],
)
def test_a_flag_that_no_scheduler_follows_is_named(tmp_path, text, scheduler, overruled):
    result = on_fleet([native(0, ("a", 100))], rules_file(tmp_path, text))
    assert f"the {scheduler} scheduler, which does otherwise on {overruled}." in assumed(result)
