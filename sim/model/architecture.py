"""Works out each layer of a model from the keys of its config."""

import math
from typing import Any, NamedTuple, TypeVar

from msgspec import structs

from sim.errors import FieldError, shown
from sim.files import typed
from sim.model.keys import BlockKeys, Keys, changed_keys
from sim.model.layers import Compressed, Dense, Experts, FeedForward, Grouped, Indexer, Latent, Mixer, Recurrent, Size

T = TypeVar("T")

_KINDS = {
    "full_attention": "full",
    "attention": "full",
    "*": "full",
    "deepseek_sparse_attention": "full",
    "indexed_attention": "full",
    "sliding_attention": "window",
    "chunked_attention": "chunked",
    "linear_attention": "recurrent",
    "mamba": "recurrent",
    "M": "recurrent",
}
_LONE_FEED_FORWARDS = {"moe": "experts", "E": "experts", "mlp": "dense", "-": "dense"}

# What the code of these architectures does, and their configs do not say.
_FULL_LAYER_EVERY = {"gemma2": 2, "gpt_oss": 2, "gemma3_text": 6, "cohere2": 4}
_GATED_ATTENTION = ("qwen3_next", "qwen3_5", "muse_glimmer", "afmoe")
_ONE_SHARED_EXPERT = ("llama4",)
_GATED_DESPITE_ACTIVATION = ("gemma", "vaultgemma", "bitnet")
_UNGATED_ACTIVATIONS = ("relu", "gelu", "xielu")
_CHUNKED_FULL_LAYER_EVERY = 4  # as in Llama 4
_INDEXED_POOL = 4  # DeepSeek-V4 has an indexer in the layers that pool this many tokens


class Layer(NamedTuple):
    mixer: Mixer | None
    feed_forward: FeedForward | None


def layers_of(keys: Keys) -> list[Layer]:
    """Raises FieldError."""
    indices = range(keys.num_hidden_layers)
    if keys.block_configs:
        return [_pruned_layer(keys, _entry(keys.block_configs, index, "block_configs")) for index in indices]
    if keys.layers_block_type or keys.hybrid_override_pattern:
        return [_lone_block(keys, index) for index in indices]
    changed = {int(index): changed_keys(keys, changes) for index, changes in keys.per_layer_config.items()}
    return [_whole_layer(changed.get(index, keys), index) for index in indices]


def _whole_layer(keys: Keys, index: int) -> Layer:
    return Layer(_mixer(keys, _kind(keys, index), index), _feed_forward(keys, index))


def _entry(values: list[T], index: int, key: str) -> T:
    if index >= len(values):
        raise FieldError(key, "has fewer entries than the model has layers")
    return values[index]


def _needed(keys: Keys, key: str) -> int:
    if value := getattr(keys, key):
        return int(value)
    raise FieldError(key, "is missing")


def _named_kind(name: str, key: str) -> str:
    if name not in _KINDS:
        raise FieldError(key, f"{shown(name)} is not modelled")
    return _KINDS[name]


def _lone_block(keys: Keys, index: int) -> Layer:
    """In Nemotron-H a layer is a mixer or a feed-forward block, and never both."""
    key = "layers_block_type" if keys.layers_block_type else "hybrid_override_pattern"
    if not keys.model_type.startswith("nemotron"):
        raise FieldError(key, f"the layers of {shown(keys.model_type)} are not modelled")
    name = _entry(list(getattr(keys, key)), index, key)
    if name in _LONE_FEED_FORWARDS:
        return Layer(None, _experts(keys) if _LONE_FEED_FORWARDS[name] == "experts" else _dense(keys))
    return Layer(_mixer(keys, _named_kind(name, key), index), None)


def _pruned_layer(keys: Keys, block: BlockKeys) -> Layer:
    attention, ffn = block.attention, block.ffn
    if attention.replace_with_linear or ffn.replace_with_linear or attention.window_length:
        raise FieldError("block_configs", "linear stand-ins and windows are not modelled in a pruned model")
    if not (attention.no_op or attention.n_heads_in_group) or not (ffn.no_op or ffn.ffn_mult):
        raise FieldError("block_configs", "expected n_heads_in_group and ffn_mult")
    kv_heads = max(keys.num_attention_heads // (attention.n_heads_in_group or 1), 1)
    width = math.ceil(2 * (ffn.ffn_mult or 1) * keys.hidden_size / 3 / 256) * 256
    return Layer(
        None if attention.no_op else structs.replace(_grouped(keys, "full", 0), kv_heads=kv_heads),
        None if ffn.no_op else Dense(width=width),
    )


def _kind(keys: Keys, index: int) -> str:
    """Whether a layer is full, window, chunked or recurrent."""
    if 0 in keys.attn_type_list:
        raise FieldError("attn_type_list", "lightning attention is not modelled")
    if keys.layer_types:
        return _named_kind(_entry(keys.layer_types, index, "layer_types"), "layer_types")
    if delta := keys.linear_attn_config:
        first = 0 if 0 in delta.kda_layers else 1  # some configs count layers from 1
        return "recurrent" if index + first in delta.kda_layers else "full"
    if keys.full_attention_interval:
        return "recurrent" if (index + 1) % keys.full_attention_interval else "full"
    if keys.hybrid_layer_pattern:
        return "window" if _entry(keys.hybrid_layer_pattern, index, "hybrid_layer_pattern") else "full"
    if keys.mamba_num_heads or keys.ssm_state_size or keys.linear_num_value_heads:
        raise FieldError("layer_types", "is missing, so which layers are recurrent is not modelled")
    if keys.attention_chunk_size:
        return "chunked" if (index + 1) % _CHUNKED_FULL_LAYER_EVERY else "full"
    pattern = keys.sliding_window_pattern or _FULL_LAYER_EVERY.get(keys.model_type)
    if pattern:
        return "window" if (index + 1) % (len(pattern) if isinstance(pattern, str) else pattern) else "full"
    return "window" if index >= (keys.max_window_layers or 0) else "full"


def _mixer(keys: Keys, kind: str, index: int) -> Mixer:
    if kind == "recurrent":
        return _recurrent(keys)
    if keys.compress_ratios:
        return _compressed(keys, _entry(keys.compress_ratios, index, "compress_ratios"))
    if keys.kv_lora_rank:
        if _span_tokens(keys, kind):
            raise FieldError("sliding_window", "a window on latent attention is not modelled")
        return _latent(keys, index)
    if keys.index_topk:
        raise FieldError("index_topk", "this indexer is not modelled without latent attention")
    return _grouped(keys, kind, index)


def _span_tokens(keys: Keys, kind: str) -> int:
    window = keys.sliding_window if keys.use_sliding_window else 0
    span = {"window": window, "chunked": keys.attention_chunk_size}.get(kind, 0)
    return span if span < keys.max_position_embeddings else 0


def _grouped(keys: Keys, kind: str, index: int) -> Grouped:
    heads = keys.num_attention_heads
    kv_heads, value_size = keys.num_key_value_heads or heads, keys.v_head_dim
    head_size = keys.head_dim or keys.hidden_size // heads
    if kind == "full":
        kv_heads, head_size = keys.num_global_key_value_heads or kv_heads, keys.global_head_dim or head_size
    else:
        heads, kv_heads = keys.swa_num_attention_heads or heads, keys.swa_num_key_value_heads or kv_heads
        head_size, value_size = keys.swa_head_dim or head_size, keys.swa_v_head_dim or value_size
    if heads % kv_heads:
        raise FieldError("num_key_value_heads", "must divide num_attention_heads")
    return Grouped(
        heads=heads,
        kv_heads=kv_heads,
        head_size=typed(head_size, Size, "head_dim"),
        value_size=value_size or head_size,
        gated=keys.attn_output_gate or keys.model_type.startswith(_GATED_ATTENTION),
        keys_are_values=keys.attention_k_eq_v and kind == "full",
        norm_across_heads=keys.qk_norm_type == "per_layer",
        span_tokens=_span_tokens(keys, kind),
        chunked=kind == "chunked",
        indexer=_block_indexer(keys, index),
    )


def _block_indexer(keys: Keys, index: int) -> Indexer | None:
    sparse = keys.sparse_attention_config
    if not sparse or not sparse.use_sparse_attention:
        return None
    if not _entry(sparse.sparse_attention_freq, index, "sparse_attention_config.sparse_attention_freq"):
        return None
    blocks = sparse.sparse_topk_blocks + sparse.sparse_init_block + sparse.sparse_local_block
    return Indexer(
        heads=sparse.sparse_num_index_heads,
        size=sparse.sparse_index_dim,
        chosen_tokens=blocks * sparse.sparse_block_size,
        fp8=False,
    )


def _indexer(keys: Keys, **fields: Any) -> Indexer:
    return Indexer(heads=_needed(keys, "index_n_heads"), size=_needed(keys, "index_head_dim"), **fields)


def _latent(keys: Keys, index: int) -> Latent:
    indexer = None
    if keys.index_topk:
        borrowed = bool(keys.indexer_types) and _entry(keys.indexer_types, index, "indexer_types") == "shared"
        indexer = _indexer(keys, chosen_tokens=keys.index_topk, pooled_tokens=keys.index_kpool, borrowed=borrowed)
    return Latent(
        heads=keys.num_attention_heads,
        kv_rank=keys.kv_lora_rank,
        q_rank=keys.q_lora_rank,
        head_size=keys.qk_nope_head_dim,
        rope_size=keys.qk_rope_head_dim,
        value_size=keys.v_head_dim or 128,
        gated=keys.attn_output_gate,
        indexer=indexer,
    )


def _compressed(keys: Keys, ratio: int) -> Compressed:
    indexer = None
    if ratio == _INDEXED_POOL:
        indexer = _indexer(keys, chosen_tokens=_needed(keys, "index_topk") * ratio, pooled_tokens=ratio)
    return Compressed(
        heads=keys.num_attention_heads,
        head_size=_needed(keys, "head_dim"),
        rope_size=keys.qk_rope_head_dim,
        q_rank=_needed(keys, "q_lora_rank"),
        out_rank=_needed(keys, "o_lora_rank"),
        out_groups=_needed(keys, "o_groups"),
        span_tokens=_needed(keys, "sliding_window"),
        pooled_tokens=ratio,
        indexer=indexer,
    )


def _recurrent(keys: Keys) -> Recurrent:
    if delta := keys.linear_attn_config:
        return Recurrent(
            heads=delta.num_heads,
            key_heads=delta.num_heads,
            key_size=delta.head_dim,
            value_size=delta.head_dim,
            conv_tokens=delta.short_conv_kernel_size,
            gate_rank=0 if delta.use_full_rank_gate else delta.head_dim,
            decay_rank=delta.head_dim,
        )
    if keys.mamba_num_heads:
        names = ("mamba_num_heads", "n_groups", "ssm_state_size", "mamba_head_dim")
    elif keys.linear_num_value_heads:
        names = ("linear_num_value_heads", "linear_num_key_heads", "linear_key_head_dim", "linear_value_head_dim")
    else:
        raise FieldError("layer_types", "this kind of linear attention is not modelled")
    heads, key_heads, key_size, value_size = (_needed(keys, name) for name in names)
    return Recurrent(
        heads=heads,
        key_heads=key_heads,
        key_size=key_size,
        value_size=value_size,
        conv_tokens=keys.conv_kernel,
        state_element_bytes=4 if keys.mamba_ssm_dtype == "float32" else 2,
    )


def _feed_forward(keys: Keys, index: int) -> FeedForward:
    return _experts(keys) if _has_experts(keys, index) else _dense(keys)


def _has_experts(keys: Keys, index: int) -> bool:
    if keys.enable_moe_block is False or not keys.is_moe or keys.num_experts == 0:
        return False
    if keys.num_experts is None:
        if keys.num_experts_per_tok or keys.moe_intermediate_size:
            raise FieldError("num_experts", "is missing, though other keys tell of experts")
        return False
    if keys.mlp_layer_types:
        return _entry(keys.mlp_layer_types, index, "mlp_layer_types") != "dense"
    if isinstance(keys.moe_layer_freq, list):
        return bool(_entry(keys.moe_layer_freq, index, "moe_layer_freq"))
    is_periodic = index % keys.moe_layer_freq == 0 and (index + 1) % keys.decoder_sparse_step == 0
    return is_periodic and index >= keys.first_k_dense_replace and index not in keys.mlp_only_layers


def _is_gated(keys: Keys) -> bool:
    return keys.model_type.startswith(_GATED_DESPITE_ACTIVATION) or not keys.hidden_act.startswith(_UNGATED_ACTIVATIONS)


def _dense(keys: Keys) -> Dense:
    return Dense(width=keys.dense_intermediate_size or _needed(keys, "intermediate_size"), gated=_is_gated(keys))


def _experts(keys: Keys) -> Experts:
    experts = _needed(keys, "num_experts")
    if not 1 <= keys.num_experts_per_tok <= experts:
        raise FieldError("num_experts_per_tok", f"expected 1 to {experts}")
    width = keys.moe_intermediate_size or _needed(keys, "intermediate_size")
    shared_experts = keys.n_shared_experts or int(keys.model_type.startswith(_ONE_SHARED_EXPERT))
    beside = keys.intermediate_size if keys.enable_moe_block else 0
    return Experts(
        experts=experts,
        active=keys.num_experts_per_tok,
        width=width,
        shared_width=beside or keys.shared_expert_intermediate_size or shared_experts * width,
        latent_size=keys.moe_latent_size,
        gated=_is_gated(keys),
    )


def context_tokens(keys: Keys) -> int:
    scaling = keys.rope_scaling
    if "yarn" not in (scaling.get("rope_type"), scaling.get("type")):
        return keys.max_position_embeddings
    original = scaling.get("original_max_position_embeddings") or keys.max_position_embeddings
    factor = typed(scaling.get("factor") or 1, float, "rope_scaling.factor")
    if not 0 < factor <= 1e4:
        raise FieldError("rope_scaling.factor", "expected a number above 0, up to 10,000")
    return round(typed(original, int, "rope_scaling") * factor)


def vision_weights(keys: Keys) -> float:
    """Those of the tower's blocks, which are nearly all. Engines load it even to serve text."""

    def size(*names: str) -> int:
        name = next((name for name in names if keys.vision_config.get(name)), None)
        return typed(keys.vision_config[name], Size, f"vision_config.{name}") if name else 0

    hidden = size("vt_hidden_size", "embed_dim", "hidden_size", "width")
    width = size("vt_intermediate_size", "intermediate_size") or 4 * hidden
    return size("vt_num_hidden_layers", "num_hidden_layers", "depth", "layers") * hidden * (4 * hidden + 2 * width)
