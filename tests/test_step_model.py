"""The time of a batch step, and the profiles that it comes from."""

import json

import latency_accuracy
import numpy as np
import public_latency
import pytest
from hypothesis import given
from hypothesis import strategies as st
from load_tests import load_tests
from msgspec import structs
from support import ROOT, assumed, native, needs_data, run
from test_models import DELTA, INDEXER, LATENT, shape

import sim
from sim.latency import fitting, operators
from sim.latency.profile import Attention, DeviceProfile, Link, Matmul, Overhead, device_names, load_profile
from sim.latency.scores import describe_timing, score_of
from sim.latency.steps import step_model
from sim.model.config import built_in_shapes, shape_of
from sim.model.layers import Experts
from sim.model.parallel import Parallel

LLAMA, DEEPSEEK = shape_of("llama-3.1-8b"), shape_of("deepseek-v3")
FREE = 1e24


def device(flops_per_s=FREE, bytes_per_s=FREE, **fields):
    return DeviceProfile(
        source="",
        memory_bytes=1e12,
        attention=Attention(launch_s=0, flops_per_s=flops_per_s, decode_launch_s=0, bytes_per_s=bytes_per_s),
        matmul=Matmul(launch_s=0, flops_per_s=flops_per_s, bytes_per_s=bytes_per_s),
        elementwise=Link(0, FREE),
        **fields,
    )


@given(st.integers(0, 50_000), st.integers(2, 20_000))
def test_a_prefill_costs_its_arithmetic(cached, new):
    head = LLAMA.vocabulary * LLAMA.hidden
    linear = 2 * new * (LLAMA.weight_bytes() / 2 - 2 * head) + 2 * head
    attention = 32 * 32 * 4 * 128 * sum(cached + position + 1 for position in range(new))
    assert step_model(LLAMA, device(1e12)).seconds(cached, new, 1) == pytest.approx((linear + attention) / 1e12)


def test_a_decode_costs_its_weights_and_every_sequences_kv():
    weights = LLAMA.weight_bytes() - 2 * LLAMA.vocabulary * LLAMA.hidden
    expected = (weights + 10 * 8000 * 131_072) / 1e12
    assert step_model(LLAMA, device(bytes_per_s=1e12)).seconds(7999, 1, 10) == pytest.approx(expected, rel=0.005)


def test_few_tokens_fetch_few_experts_and_a_window_bounds_attention():
    gpt_oss = shape_of("gpt-oss-120b")
    model = step_model(gpt_oss, device(bytes_per_s=1e12))
    assert model.seconds(0, 1, 1) * 1e12 == pytest.approx(5.1e9, rel=0.02)
    assert model.seconds(0, 1, 300) * 1e12 == pytest.approx(gpt_oss.weight_bytes(), rel=0.03)
    assert (model.seconds(20_000, 1, 1) - model.seconds(10_000, 1, 1)) * 1e12 == pytest.approx(10_000 * 36_864)


def test_all_reduce_and_overheads():
    profile = device(all_reduce={2: Link(1e-5, 1e11)}, overhead=Overhead(step_s=1e-3, sequence_s=1e-4))
    expected = 64 * (1e-5 + 300 * 4096 * 2 / 1e11) + 1e-3 + 3e-4
    assert step_model(LLAMA, profile, Parallel(2)).seconds(0, 100, 3) == pytest.approx(expected)


def test_a_sparse_decode_reads_its_index_and_its_chosen_tokens_and_a_recurrent_one_its_state():
    def fetched(model, cached, sequences=1):
        return step_model(model, device(bytes_per_s=1e12)).seconds(cached, 1, sequences) * 1e12

    sparse = shape(**LATENT, **INDEXER)
    assert fetched(sparse, 2000) - fetched(sparse, 1000) == pytest.approx(1000 * 4 * (1152 + 132))
    assert fetched(sparse, 9000) - fetched(sparse, 8000) == pytest.approx(1000 * 4 * 132)
    recurrent = shape(**DELTA, layer_types=["linear_attention"] * 4)
    larger = structs.replace(recurrent, mixers=(structs.replace(recurrent.mixers[0], state_element_bytes=4),))
    assert fetched(recurrent, 9000) == fetched(recurrent, 10)
    assert fetched(larger, 10, 5) - fetched(recurrent, 10, 5) == pytest.approx(5 * 4 * 2 * 8 * 64 * 64 * 2)


@pytest.mark.parametrize(("sets", "tokens", "skew"), [(1, 1, 1), (1, 40, 0), (1, 40, 1), (8, 40, 1), (8, 2000, 1)])
def test_the_busiest_set_of_experts_is_that_of_tokens_that_choose_at_random(sets, tokens, skew):
    random = np.random.default_rng(0)
    popularity = random.gamma(1 / skew, size=(200, 256)) if skew else np.ones((200, 256))
    chosen = random.multinomial(tokens * 4, popularity / popularity.sum(1, keepdims=True)).reshape(200, sets, -1)
    rows, used = operators.busiest_set(Experts(experts=256, active=4, width=1), sets, np.array([tokens]), skew)
    assert rows[0] == pytest.approx(chosen.sum(2).max(1).mean(), rel=0.05)
    assert used[0] == pytest.approx((chosen > 0).sum(2).max(1).mean(), rel=0.05)


def test_data_parallel_ranks_send_their_tokens_to_the_experts_by_the_faster_way():
    def exchange_s(all_to_all):
        profile = device(all_reduce={8: Link(1e-5, 1e11)}, all_to_all=all_to_all)
        return step_model(DEEPSEEK, profile, Parallel(1, 8, 8)).seconds(0, 1, 16) / 58

    assert exchange_s({}) == pytest.approx(1e-5 + 8 * 16 * 7168 * 2 / 1e11)
    assert exchange_s({8: Link(1e-6, 1e12)}) == pytest.approx(1e-6 + 16 * 8 * 7168 * 3 / 1e12)


def test_leaving_a_node_costs_more_than_leaving_a_tray_of_a_rack():
    def slowdown(gpu):
        eight, sixteen = (step_model(DEEPSEEK, load_profile(gpu), Parallel(n)).seconds(1000, 1, 8) for n in (8, 16))
        return sixteen / eight

    assert slowdown("b200") > 1.2 > 1.1 > slowdown("gb200")


@pytest.mark.parametrize(
    ("model", "parallel", "message"),
    [
        (LLAMA, Parallel(3), "has figures for 1, 2, 4, 8, 16"),
        (LLAMA, Parallel(64), "do not split"),
        (LLAMA, Parallel(2, 1, 2), "has no experts"),
        (DEEPSEEK, Parallel(8, 1, 3), "must divide"),
        (DEEPSEEK, Parallel(1, 128, 128), "a replica has 128 GPUs"),
    ],
)
def test_a_split_that_cannot_be_is_refused(model, parallel, message):
    with pytest.raises(sim.InputError, match=message):
        step_model(model, load_profile("h100"), parallel)


@pytest.mark.parametrize("model", [shape_of("llama-3.1-70b"), DEEPSEEK])
def test_four_bits_compute_faster_than_eight_only_on_blackwell(model):
    def prefill_s(gpu, dtype):
        return step_model(model.with_weights(dtype), load_profile(gpu), Parallel(4)).seconds(0, 8000, 1)

    assert prefill_s("b200", "nvfp4") < prefill_s("b200", "fp8") < prefill_s("b200", "bf16")
    assert prefill_s("h200", "nvfp4") > prefill_s("h200", "fp8")


def test_a_verified_token_costs_its_arithmetic_and_a_drafted_one_a_layer_and_the_head():
    plain, drafting = (step_model(LLAMA, device(1e12), draft_tokens=count).seconds(0, 1, 10) for count in (0, 3))
    head_s = 10 * 2 * LLAMA.vocabulary * LLAMA.hidden / 1e12
    assert drafting == pytest.approx(4 * plain + 3 * ((plain - head_s) / 32 + head_s), rel=1e-3)


def test_a_prefill_outside_a_graph_cannot_outrun_its_host():
    launched = Overhead(graph_tokens=512, eager_launch_s=1e-4)
    steps = step_model(LLAMA, device(engines={"mine": launched}), engine="mine")
    kernels = 32 * (4 + 5 + 1) + 1  # a layer's matrices, small kernels and attention, and the head
    assert steps.seconds(0, [512, 513, 1], [1, 1, 600]) == pytest.approx([0, kernels * 1e-4, 0], abs=1e-6)


def test_a_result_quotes_the_error_of_its_own_class_or_says_that_it_has_none():
    h200 = load_profile("h200")
    score = score_of(DEEPSEEK, h200, "sglang", disaggregated=False)
    assert score != score_of(LLAMA, h200, "sglang", disaggregated=False)
    assert f"{score.tpot:.0%} in time per output token" in describe_timing(DEEPSEEK, h200, "sglang")
    assert "never scored on a load test of dense models on Ampere" in describe_timing(LLAMA, load_profile("a100"))
    assert "is unknown" not in describe_timing(DEEPSEEK, h200, "sglang")
    assert "with speculation, which none of them had" in describe_timing(DEEPSEEK, h200, "sglang", speculates=True)
    mine = structs.replace(h200, name="mine", model=LLAMA, errors={"whole prompts": 0.02})
    assert "2% on whole prompts" in describe_timing(LLAMA, mine)
    assert "never scored on models with latent attention" in describe_timing(DEEPSEEK, mine)


def test_a_version_1_profile_keeps_its_model_its_times_and_its_gpu(tmp_path):
    stored = json.loads((ROOT / "tests/stored/profile-v1.json").read_text())
    flat = {"name": "llama-3.1-8b", "layers": 32, "hidden": 4096, "heads": 32, "kv_heads": 8, "head_size": 128}
    flat |= {"intermediate": 14336, "vocabulary": 128256, "context_tokens": 131072}
    path = tmp_path / "mine.json"
    path.write_text(
        json.dumps(stored | {"name": "", "source": "h100, corrected by the times in a100.csv", "model": flat})
    )
    profile = load_profile(str(path))
    assert profile.model == LLAMA
    seconds = step_model(LLAMA, profile, Parallel(2)).seconds([0, 4000], [4000, 1], [1, 8])
    assert seconds == pytest.approx([0.0635515, 0.00503989], rel=1e-4)  # as the first release gave them
    with pytest.raises(sim.InputError, match="mine times the h100, and the fleet's GPU is the a100"):
        run([native(0, ("a", 100))], "fleet.gpu=a100", profile=str(path))


def test_a_version_2_profile_opens_whole():
    profile = load_profile(str(ROOT / "tests/stored/profile-v2.json"))
    assert (profile.model.family, profile.model.precision, profile.gpu) == ("linear", "nvfp4 and bf16", "b200")
    steps = step_model(profile.model, profile, Parallel(1, 2, 2), engine="sglang")
    assert steps.seconds([0, 4000], [8000, 1], [2, 8]) == pytest.approx([0.014776, 0.000576137], rel=1e-4)


@pytest.mark.parametrize("name", device_names())
def test_more_work_never_takes_less_time(name):
    sizes = np.array([2, 50, 1000, 8192, 8193, 100_000])
    for model in [*built_in_shapes().values(), shape(**LATENT, **INDEXER), shape(**DELTA, full_attention_interval=4)]:
        seconds = step_model(model, load_profile(name)).seconds(sizes[:, None], sizes, 1)
        assert (np.diff(seconds, axis=0) >= 0).all()  # equal where the host's launches set the pace
        assert (np.diff(seconds, axis=1) >= 0).all()
        assert seconds[0, 0] < seconds[0, -1] < seconds[-1, -1]


def test_a_run_outside_a_profiles_range_says_so():
    lines = [native(time, ("a", 8000, "5m"), (time, 50)) for time in (0, 100)]
    result = run(lines, profile="h100")
    assert result.simulation.ttft_s[0] > 5 * result.simulation.ttft_s[1]
    assert "extrapolated for 1 request outside the range of h100" in assumed(result)
    assert "extrapolated" not in assumed(run(lines, profile="rtx-pro-6000"))


@needs_data
def test_accuracy_on_public_measurements():
    assert latency_accuracy.h200_series()["H200 series, one point left out"] <= 0.05
    assert latency_accuracy.cached_attention(folds=5)["Attention over a prefix, points left out"] <= 0.1


@needs_data
@pytest.mark.parametrize(("name", "table"), [("h100", "h100_sxm"), ("b200", "b200_sxm")])
def test_the_built_in_profiles_fit_the_public_tables_as_they_say(name, table):
    profile, products = load_profile(name), public_latency.matmul(table, "bf16")
    error = fitting.mean_error(fitting.matmul_times(profile.matmul, products), products)
    assert error == pytest.approx(profile.errors["matrix products"], abs=0.01)


@needs_data
def test_a_sample_of_the_load_tests_meets_the_targets():
    tests = [test for test in load_tests() if test.concurrency <= 16 and test.output_tokens <= 1024][::20]
    errors = [np.divide(test.replayed(), (test.ttft_s, test.tpot_s)) - 1 for test in tests]
    ttft_error, tpot_error = np.median(np.abs(errors), axis=0)
    assert ttft_error < 0.25
    assert tpot_error < 0.1
