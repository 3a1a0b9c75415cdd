"""A config's kinds of layer, its weights as they load, and the memory that they leave."""

import json

import pytest
from support import DATA, needs_data

import sim
from sim.fleet.memory import GIB, kv_groups, replica_memory
from sim.latency.profile import load_profile
from sim.model.config import find_shape, shape_of, shape_of_config
from sim.model.parallel import Parallel

CONFIG = {
    "model_type": "llama",
    "num_hidden_layers": 4,
    "hidden_size": 1024,
    "intermediate_size": 4096,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "vocab_size": 1000,
    "max_position_embeddings": 8192,
}
ATTENTION, DENSE, EMBEDDINGS = 1024 * (1536 + 1024), 3 * 1024 * 4096, 2 * 1000 * 1024  # weights of a layer, and of both
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 512, "n_shared_experts": 1}
EXPERT, ROUTER = 3 * 1024 * 512, 8 * 1024
LATENT = {"kv_lora_rank": 512, "q_lora_rank": 256}
INDEXER = {"index_topk": 2048, "index_n_heads": 4, "index_head_dim": 128}
DELTA = {"linear_num_value_heads": 8, "linear_num_key_heads": 4, "linear_key_head_dim": 64, "linear_value_head_dim": 64}
MAMBA = {"mamba_num_heads": 8, "mamba_head_dim": 64, "ssm_state_size": 16, "mamba_ssm_cache_dtype": "float32"}
BLOCK_SPARSE = {
    "sparse_attention_freq": [0, 1, 1, 1],
    "sparse_block_size": 128,
    "sparse_topk_blocks": 16,
    "sparse_index_dim": 64,
    "sparse_num_index_heads": 2,
}
COMPRESSED = {"head_dim": 512, "q_lora_rank": 64, "o_lora_rank": 64, "o_groups": 2, "sliding_window": 128} | INDEXER


def shape(beside=None, **changes):
    return shape_of_config("mine", CONFIG | changes, beside)


@pytest.mark.parametrize(
    ("name", "billions", "kv_bytes"),
    [
        ("llama-3.1-8b", 8.03, 131_072),
        ("meta-llama/Meta-Llama-3.1-70B-Instruct", 70.55, 327_680),
        ("Qwen/Qwen3-32B-FP8", 32.76, 262_144),
        ("deepseek-v3", 671.0, 70_272),
        ("gpt-oss-120b", 116.8, 36_864),
    ],
)
def test_built_in_shapes_have_their_published_sizes(name, billions, kv_bytes):
    assert shape_of(name).parameters / 1e9 == pytest.approx(billions, rel=1e-3)
    assert shape_of(name).kv_bytes_per_token() == kv_bytes


@pytest.mark.parametrize(
    "name", ["Qwen3-30B-A3B-Instruct-2507", "Qwen3-32B-AWQ", "deepseek-v3.2", "gpt-oss-120b-fp8", "meta-qwen3-32b"]
)
def test_a_name_never_gets_a_namesakes_shape(name):
    assert find_shape(name) is None


@pytest.mark.parametrize(
    ("changes", "family", "groups"),
    [
        ({}, "dense", {"full": (4, 4 * 1024)}),
        ({"sliding_window": 512, "use_sliding_window": False}, "dense", {"full": (4, 4 * 1024)}),
        ({"sliding_window": 512}, "dense", {"window": (4, 4 * 1024)}),
        ({"sliding_window": 512, "sliding_window_pattern": 4}, "dense", {"full": (1, 1024), "window": (3, 3 * 1024)}),
        ({"attention_chunk_size": 512} | EXPERTS, "experts", {"full": (1, 1024), "chunked": (3, 3 * 1024)}),
        ({"per_layer_config": {"03": {"head_dim": 256}}}, "dense", {"full": (4, 5 * 1024)}),
        (LATENT, "latent", {"full": (4, 4 * 1152)}),
        (LATENT | INDEXER | {"indexer_types": ["full"] + ["shared"] * 3}, "sparse", {"full": (4, 4 * 1152 + 132)}),
        ({"sparse_attention_config": BLOCK_SPARSE}, "sparse", {"full": (4, 4 * 1024 + 3 * 128)}),
        (
            COMPRESSED | {"compress_ratios": [0, 0, 4, 128]},
            "sparse",
            {"full": (2, (584 + 132) / 4 + 584 / 128), "window": (4, 4 * 584)},
        ),
        (
            DELTA | {"full_attention_interval": 4},
            "linear",
            {"full": (1, 1024), "state": (3, 3 * (8 * 64 * 64 + 3 * 1024) * 2)},
        ),
        (
            MAMBA | {"model_type": "nemotron_h", "hybrid_override_pattern": "M-*-"},
            "linear",
            {"full": (1, 1024), "state": (1, 8 * 64 * 16 * 4 + 3 * (512 + 32) * 2)},
        ),
    ],
)
def test_each_kind_of_layer_has_its_own_cache(changes, family, groups):
    model = shape(**changes)
    found = kv_groups(model, tensor=1, element_bytes=2)
    assert {group.kind: (group.layers, group.token_bytes + group.state_bytes) for group in found} == groups
    assert (model.family, model.doubts) == (family, ())


def test_tensor_parallelism_splits_kv_heads_and_states_but_not_latents():
    assert [shape().kv_bytes_per_token(gpus) for gpus in (1, 2, 8)] == [4096, 2048, 2048]
    assert shape(**LATENT).kv_bytes_per_token(8) == 4 * 1152
    _, state = kv_groups(shape(**DELTA, full_attention_interval=4), tensor=4, element_bytes=2)
    assert state.state_bytes == state.rank_state_bytes / 4


def test_data_parallelism_copies_attention_and_deals_out_experts():
    own = 4 * (ATTENTION + EXPERT + ROUTER) + EMBEDDINGS
    for parallel in (Parallel(1, 4, 4), Parallel(1, 4, 1), Parallel(1, 4, 2)):
        assert shape(**EXPERTS).weight_bytes(parallel) == 2 * (own + 4 * 8 * EXPERT / 4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": None}, "config.json: hidden_size: is missing"),
        ({"hidden_size": 4}, "head_dim"),
        ({"num_hidden_layers": 10**7}, "num_hidden_layers"),
        ({"layer_types": ["linear_attention"] * 4}, "not modelled"),
        ({"layer_types": ["conv"] * 4}, "'conv' is not modelled"),
        ({"layer_types": ["full_attention"]}, "fewer entries"),
        ({"mamba_d_state": 16}, "not modelled"),
        ({"num_local_experts": 8}, "num_experts_per_tok"),
        ({"moe_intermediate_size": 512}, "num_experts: is missing"),
        ({"my_expert_count": 8}, "my_expert_count"),
        ({"sparse_attn_blocks": 8}, "sparse_attn_blocks"),
        ({"num_kv_shared_layers": 2}, "num_kv_shared_layers"),
        ({"quantization_config": {"quant_method": "aqlm"}}, "'aqlm' is not modelled"),
        ({"quantization_config": {"quant_method": "fp8", "ignore": ["re:("]}}, "no regular expression"),
    ],
)
def test_a_config_that_cannot_be_timed_is_refused_by_name(tmp_path, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | changes))
    with pytest.raises(sim.InputError, match=message):
        shape_of(str(tmp_path))


def test_what_is_not_understood_is_said():
    assert "attention_span" in shape(attention_span=64).doubts[0]
    assert "'novel' has not been checked" in shape(model_type="novel").doubts[0]
    assert not shape(rms_norm_eps=1e-6, num_kv_shared_layers=0).doubts


def test_a_multimodal_config_has_its_tower_and_its_longer_context():
    yarn = {"rope_type": "yarn", "factor": 2.5, "original_max_position_embeddings": 8192}
    tower = {"depth": 2, "hidden_size": 64, "intermediate_size": 128}
    model = shape_of_config("mine", {"text_config": CONFIG | {"rope_parameters": yarn}, "vision_config": tower})
    assert model.parameters == 4 * (ATTENTION + DENSE) + EMBEDDINGS + 2 * 64 * (4 * 64 + 2 * 128)
    assert model.context_tokens == 20_480


INT4 = {"config_groups": {"0": {"targets": ["Linear"], "weights": {"num_bits": 4, "type": "int", "group_size": 32}}}}
MIXED = {f"model.layers.{layer}.mlp.experts": {"quant_algo": "NVFP4"} for layer in range(4)}


@pytest.mark.parametrize(
    ("inside", "beside", "attention", "shared", "routed"),
    [
        ({"quant_method": "fp8"}, None, 1, 1, 1),
        ({"quant_method": "fp8", "modules_to_not_convert": ["gate", "o_proj", "self_attn.q_proj"]}, None, 2, 1, 1),
        ({"quant_method": "mxfp4"}, None, 2, 2, 17 / 32),
        (INT4 | {"ignore": ["re:.*self_attn.*", "re:.*shared_experts.*"]}, None, 2, 2, 9 / 16),
        (None, {"quant_algo": "NVFP4", "exclude_modules": ["*.self_attn*"]}, 2, 9 / 16, 9 / 16),
        (None, {"quant_algo": "FP8", "exclude_modules": ["model.layers.0*", "mtp.layers.1*"]}, 1.25, 1.25, 1.25),
        ({"quant_method": "fp8"}, {"quant_algo": "MIXED_PRECISION", "quantized_layers": MIXED}, 1, 1, 9 / 16),
        (None, {"quant_algo": None, "kv_cache_quant_algo": "FP8"}, 2, 2, 2),
    ],
)
def test_each_matrix_has_the_format_that_its_checkpoint_gives_it(tmp_path, inside, beside, attention, shared, routed):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG | EXPERTS | {"quantization_config": inside}), "utf-8-sig")
    if beside:
        (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": beside}))
    layer = attention * ATTENTION + shared * EXPERT + routed * 8 * EXPERT + 2 * ROUTER
    for path in (tmp_path, tmp_path / "config.json"):
        assert shape_of(str(path)).weight_bytes() == pytest.approx(4 * layer + 2 * EMBEDDINGS)


def test_another_precision_replaces_the_models_own():
    assert shape().with_weights("nvfp4").weight_bytes() == 4 * (ATTENTION + DENSE) * 9 / 16 + 2 * EMBEDDINGS
    deepseek = shape_of("deepseek-v3")
    assert deepseek.with_weights("fp8") == deepseek
    assert deepseek.with_weights("nvfp4").precision == "nvfp4 and fp8"
    assert deepseek.with_weights("bf16").weight_bytes() == 2 * deepseek.parameters


def kv_bytes(model, gpu, tensor, engine, share):
    memory = replica_memory(
        model, load_profile(gpu), Parallel(tensor), engine=engine, fp8_kv=False, memory_share=share, batch_tokens=8192
    )
    return memory.kv_bytes


def test_capacity_is_near_what_engines_reported():
    qwen, gpt_oss = shape_of("qwen3-32b"), shape_of("gpt-oss-120b")
    assert kv_bytes(qwen, "h100", 2, "vllm", None) / 131_072 == pytest.approx(298_000, rel=0.03)
    assert kv_bytes(qwen, "h100", 2, "sglang", 0.9) / 131_072 == pytest.approx(321_856, rel=0.01)
    assert gpt_oss.weight_bytes() / GIB == pytest.approx(64.38, rel=0.005)
    assert kv_bytes(gpt_oss, "h100", 1, "vllm", 0.9) < 0 < kv_bytes(gpt_oss, "h100", 1, "vllm", None) < 2 * GIB


@needs_data
def test_public_configs_load_with_the_sizes_that_their_makers_state():
    shapes, refused = {}, []
    for folder in (DATA / "models").iterdir():
        try:
            shapes[folder.name.partition("--")[2]] = shape_of(str(folder))
        except sim.InputError:
            refused.append(folder.name)
    assert refused == ["deepseek-ai--DeepSeek-V4.1-Flash"]
    assert [model.doubts for model in shapes.values() if model.doubts] == []
    stated = {
        "DeepSeek-V4-Flash": (284, "sparse"),
        "GLM-5": (744, "sparse"),
        "MiniMax-M3": (428, "sparse"),
        "Kimi-K3": (2800, "linear"),
        "Qwen3.5-397B-A17B": (397, "linear"),
        "NVIDIA-Nemotron-3-Ultra-550B-A55B-BF16": (550, "linear"),
        "Nemotron-H-56B-Base-8K": (56, "linear"),
        "Llama-3_3-Nemotron-Super-49B-v1": (49.9, "dense"),
        "Llama-4-Maverick-17B-128E-Instruct": (400, "experts"),
        "Gemma-4-31B-IT-NVFP4": (31, "dense"),
    }
    for name, (billions, family) in stated.items():
        assert (shapes[name].parameters / 1e9, shapes[name].family) == (pytest.approx(billions, rel=0.01), family)
    assert shapes["Kimi-K2.5"].weight_bytes() == pytest.approx(595e9, rel=0.005)
