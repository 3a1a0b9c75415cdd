"""Finds a model's Shape: by a built-in name, or in a Hugging Face config.json."""

import functools
import re
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from sim.errors import FieldError, InputError, shown
from sim.files import read_json, read_toml, typed
from sim.model.shape import Shape, Size, SizeOrZero

DEFAULT_SHAPE = "llama-3.1-8b"

_FULL_LAYER_EVERY = {"gemma2": 2, "gpt_oss": 2, "gemma3_text": 6}  # where a config lists no layer_types
_CHUNKED_FULL_LAYER_EVERY = 4  # as in Llama 4
_NOT_MODELLED = re.compile(r"mamba|ssm_|linear_attn|linear_conv|hybrid_override|index_topk|block_configs")
_FOUR_BITS = {"mxfp4": 4.25 / 8, "nvfp4": 4.5 / 8}  # with their scales


class _Config(Struct):
    """The keys that matter. Families of models have different names for one figure, and each is listed."""

    num_hidden_layers: Size
    hidden_size: Size
    num_attention_heads: Size
    vocab_size: Size
    max_position_embeddings: Size
    model_type: str = ""
    intermediate_size: Size | None = None
    intermediate_size_mlp: Size | None = None
    num_key_value_heads: Size | None = None
    head_dim: SizeOrZero | None = None
    tie_word_embeddings: bool = False
    rope_scaling: dict[str, Any] | None = None
    kv_lora_rank: Size | None = None
    q_lora_rank: Size | None = None
    qk_nope_head_dim: Size = 128
    qk_rope_head_dim: SizeOrZero = 64
    v_head_dim: Size = 128
    sliding_window: SizeOrZero | None = None
    attention_chunk_size: Size | None = None
    use_sliding_window: bool = True
    sliding_window_pattern: Size | str | None = None
    layer_types: list[str] | None = None
    num_experts: SizeOrZero | None = None
    num_local_experts: SizeOrZero | None = None
    n_routed_experts: SizeOrZero | None = None
    num_experts_per_tok: SizeOrZero | None = None
    top_k_experts: SizeOrZero | None = None
    moe_intermediate_size: Size | None = None
    n_shared_experts: SizeOrZero | None = None
    shared_expert_intermediate_size: SizeOrZero | None = None
    first_k_dense_replace: SizeOrZero = 0
    decoder_sparse_step: Size = 1
    interleave_moe_layer_step: Size = 1
    quantization_config: dict[str, Any] | None = None


@functools.cache
def built_in_shapes() -> dict[str, Shape]:
    configs = read_toml(Path(__file__).with_name("shapes.toml"))
    return {name: _shape(name, typed(config, _Config)) for name, config in configs.items()}


def find_shape(model: str) -> Shape | None:
    """None if `model` is neither a path nor a built-in name. Raises InputError for a bad config."""
    path = Path(model[:4096].replace("\0", ""))  # the name may come from a log, and be no valid path
    if model.lower().endswith(".json") or (len(model) < 256 and (path / "config.json").is_file()):
        return _read_config(path if path.suffix.lower() == ".json" else path / "config.json")
    # meta-llama/Meta-Llama-3.1-8B-Instruct is llama-3.1-8b.
    name = re.sub(r"^.*/|meta-|-instruct(-\d+)?", "", model.strip().lower())
    shape = built_in_shapes().get(name.removesuffix("-fp8"))
    if shape and name.endswith("-fp8") and not shape.quantized_bytes:
        return structs.replace(shape, name=name, quantized_bytes=1, fp8_matmul=True)
    return shape


def shape_of(model: str) -> Shape:
    """The shape that a name or a path stands for. Raises InputError if there is none."""
    if shape := find_shape(model):
        return shape
    raise InputError(
        f"the shape of the model {shown(model)} is not known. Give the path of its Hugging Face config.json, "
        f"or one of {', '.join(built_in_shapes())} (add -fp8 for 8-bit weights)"
    )


def _read_config(path: Path) -> Shape:
    values = read_json(path)
    text_config = values.get("text_config")  # the language model of a multimodal one
    if isinstance(text_config, dict):
        values |= text_config
    try:
        for key in values:
            if _NOT_MODELLED.match(key):
                raise FieldError(key, "recurrent, sparse and linear attention are not modelled")
        return _shape(_name(path), typed(values, _Config))
    except FieldError as error:
        raise InputError(f"{path}: {error}") from None


def _name(path: Path) -> str:
    if cached := re.search(r"models--[^/]*--([^/]*)/snapshots/", path.as_posix()):  # in Hugging Face's cache
        return cached[1]
    return path.absolute().parent.name if path.name == "config.json" else path.stem


def _shape(name: str, config: _Config) -> Shape:
    intermediate = config.intermediate_size_mlp or config.intermediate_size or config.moe_intermediate_size
    if not intermediate:
        raise FieldError("intermediate_size", "is missing")
    heads = config.num_attention_heads
    kv_heads = config.num_key_value_heads or heads
    if heads % kv_heads:
        raise FieldError("num_key_value_heads", "must divide num_attention_heads")
    fields = {
        "name": name,
        "layers": config.num_hidden_layers,
        "hidden": config.hidden_size,
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": config.head_dim or config.hidden_size // heads,
        "intermediate": intermediate,
        "vocabulary": config.vocab_size,
        "context_tokens": _context_tokens(config),
        "tied_embeddings": config.tie_word_embeddings,
    }
    return typed(fields | _latent(config) | _windows(config) | _experts(config) | _quantization(config), Shape)


def _context_tokens(config: _Config) -> int:
    scaling = config.rope_scaling or {}
    if "yarn" not in (scaling.get("rope_type"), scaling.get("type")):
        return config.max_position_embeddings
    original = scaling.get("original_max_position_embeddings") or config.max_position_embeddings
    return typed(original, int, "rope_scaling") * round(typed(scaling.get("factor", 1), float, "rope_scaling.factor"))


def _latent(config: _Config) -> dict[str, Any]:
    if not config.kv_lora_rank:
        return {}
    return {
        "kv_rank": config.kv_lora_rank,
        "q_rank": config.q_lora_rank or 0,
        "head_size": config.qk_nope_head_dim,
        "rope_size": config.qk_rope_head_dim,
        "value_size": config.v_head_dim,
    }


def _windows(config: _Config) -> dict[str, Any]:
    if other := set(config.layer_types or []) - {"full_attention", "sliding_attention", "chunked_attention"}:
        raise FieldError("layer_types", f"{shown(min(other))} is not modelled")
    window = config.sliding_window or config.attention_chunk_size
    if not window or not config.use_sliding_window or window >= config.max_position_embeddings:
        return {}
    window_layers = max(config.num_hidden_layers - _full_layers(config), 0)
    return {"window_layers": window_layers, "window_tokens": window}


def _full_layers(config: _Config) -> int:
    """How many layers attend to every token, in a model that has a window."""
    if config.layer_types:
        return config.layer_types.count("full_attention")
    pattern = config.sliding_window_pattern
    if pattern:
        every = len(pattern) if isinstance(pattern, str) else pattern
    elif pattern is None and config.model_type in _FULL_LAYER_EVERY:
        every = _FULL_LAYER_EVERY[config.model_type]
    elif config.attention_chunk_size:
        every = _CHUNKED_FULL_LAYER_EVERY
    else:
        return 0
    return config.num_hidden_layers // every


def _experts(config: _Config) -> dict[str, Any]:
    experts = config.n_routed_experts or config.num_local_experts or config.num_experts
    if not experts:
        return {}
    active = config.num_experts_per_tok or config.top_k_experts
    if not active or active > experts:
        raise FieldError("num_experts_per_tok", f"expected 1 to {experts}")
    width = config.moe_intermediate_size or config.intermediate_size or 0
    shared_experts = config.n_shared_experts or 0
    if not shared_experts and config.model_type.startswith("llama4"):  # whose config does not mention it
        shared_experts = 1
    step = config.decoder_sparse_step * config.interleave_moe_layer_step
    return {
        "expert_layers": max(config.num_hidden_layers - config.first_k_dense_replace, 0) // step,
        "experts": experts,
        "active_experts": active,
        "expert_intermediate": width,
        "shared_intermediate": config.shared_expert_intermediate_size or shared_experts * width,
    }


def _quantization(config: _Config) -> dict[str, Any]:
    quantization = config.quantization_config
    if not quantization:
        return {}
    method = f"{quantization.get('quant_method')} {quantization.get('quant_algo')}".lower()
    weights = _compressed_weights(quantization)
    if "fp8" in method or (weights.get("num_bits"), weights.get("type")) == (8, "float"):
        return {"quantized_bytes": 1, "fp8_matmul": True}
    for name, size in _FOUR_BITS.items():
        if name in method:
            return {"quantized_bytes": size, "quantizes_only_experts": config.model_type == "gpt_oss"}
    bits = quantization.get("bits") or weights.get("num_bits")
    if bits in (2, 3, 4, 8):
        return {"quantized_bytes": bits / 8}
    raise FieldError("quantization_config", "expected fp8, mxfp4, nvfp4 or a number of bits")


def _compressed_weights(quantization: dict[str, Any]) -> dict[str, Any]:
    """What a config in the compressed-tensors format says of its first group of weights, or nothing."""
    groups = quantization.get("config_groups")
    if not isinstance(groups, dict):
        return {}
    first = next(iter(groups.values()), None)
    weights = first.get("weights") if isinstance(first, dict) else None
    return weights if isinstance(weights, dict) else {}
