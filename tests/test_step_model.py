"""Model shapes, and the time of a batch step."""

import json

import latency_accuracy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs
from support import assumed, native, needs_data, run

import sim
from sim.latency.profile import Attention, DeviceProfile, Link, Matmul, Overhead, device_names, load_profile
from sim.latency.steps import step_model
from sim.model.config import built_in_shapes, shape_of
from sim.model.parallel import Parallel

LLAMA = shape_of("llama-3.1-8b")
CONFIG = {
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "vocab_size": 49152,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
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


def configured(folder, **changes):
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    return shape_of(str(folder))


@pytest.mark.parametrize(
    ("name", "billions", "kv_bytes"),
    [
        ("llama-3.1-8b", 8.03, 131_072),
        ("meta-llama/Llama-3.1-70B-Instruct", 70.55, 327_680),
        ("Qwen/Qwen3-32B-FP8", 32.76, 262_144),
        ("deepseek-v3", 671.0, 70_272),
        ("gpt-oss-120b", 116.8, 36_864),
    ],
)
def test_built_in_shapes_have_their_published_sizes(name, billions, kv_bytes):
    shape = shape_of(name)
    assert structs.replace(shape, quantized_bytes=None).weight_bytes() / 2e9 == pytest.approx(billions, rel=1e-3)
    assert shape.kv_bytes_per_token() == kv_bytes


def test_tensor_parallelism_splits_kv_heads_but_not_latents():
    assert [LLAMA.kv_bytes_per_token(gpus) for gpus in (2, 8, 16)] == [65_536, 16_384, 16_384]
    assert shape_of("deepseek-v3").kv_bytes_per_token(8) == 70_272
    assert shape_of("gpt-oss-120b").window_bytes() == 4_718_592


def test_a_hugging_face_config(tmp_path):
    assert configured(tmp_path).weight_bytes() / 2 == pytest.approx(134.5e6, rel=1e-3)
    assert configured(tmp_path, sliding_window=512, use_sliding_window=False).window_layers == 0
    assert configured(tmp_path, sliding_window=512, sliding_window_pattern=6).window_layers == 25
    assert configured(tmp_path, text_config={"hidden_size": 1152}).head_size == 128
    assert configured(tmp_path, quantization_config={"quant_method": "awq", "bits": 4}).quantized_bytes == 0.5
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 8192}
    assert configured(tmp_path, rope_scaling=yarn).context_tokens == 32_768


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden_size": None}, "config.json: hidden_size: expected int"),
        ({"layer_types": ["linear_attention"]}, "not modelled"),
        ({"mamba_d_state": 16}, "not modelled"),
        ({"num_local_experts": 8}, "num_experts_per_tok"),
    ],
)
def test_a_config_that_cannot_be_timed_is_refused(tmp_path, change, message):
    with pytest.raises(sim.InputError, match=message):
        configured(tmp_path, **change)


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
    shape = shape_of("gpt-oss-120b")
    model = step_model(shape, device(bytes_per_s=1e12))
    assert model.seconds(0, 1, 1) * 1e12 == pytest.approx(5e9, rel=0.02)
    assert model.seconds(0, 1, 300) * 1e12 == pytest.approx(shape.weight_bytes(), rel=0.03)
    assert (model.seconds(20_000, 1, 1) - model.seconds(10_000, 1, 1)) * 1e12 == pytest.approx(10_000 * 36_864)


def test_all_reduce_and_overheads():
    profile = device(all_reduce={2: Link(1e-5, 1e11)}, overhead=Overhead(step_s=1e-3, sequence_s=1e-4))
    expected = 64 * (1e-5 + 300 * 4096 * 2 / 1e11) + 1e-3 + 3e-4
    assert step_model(LLAMA, profile, Parallel(2)).seconds(0, 100, 3) == pytest.approx(expected)


@pytest.mark.parametrize("name", device_names())
def test_more_work_never_takes_less_time(name):
    sizes = np.array([2, 50, 1000, 8192, 8193, 100_000])
    for shape in built_in_shapes().values():
        seconds = step_model(shape, load_profile(name)).seconds(sizes[:, None], sizes, 1)
        assert (np.diff(seconds, axis=0) > 0).all()
        assert (np.diff(seconds, axis=1) > 0).all()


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
def test_the_built_in_profiles_are_those_that_the_script_fits():
    from fit_profiles import fit_all

    for name, fitted in fit_all().items():
        ours, stored = (step_model(LLAMA, p).seconds([0, 4000], [4000, 1], 1) for p in (fitted, load_profile(name)))
        assert ours == pytest.approx(stored, rel=0.01)
