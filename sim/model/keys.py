"""The keys of a Hugging Face config.json: those that are read, and what becomes of the others."""

import re
from typing import Annotated, Any

from msgspec import Meta, Struct, structs

from sim.errors import FieldError, shown
from sim.files import typed
from sim.model.layers import Size, SizeOrZero

Depth = Annotated[int, Meta(ge=1, le=1000)]


class DeltaKeys(Struct):
    """Kimi's delta attention."""

    num_heads: Size
    head_dim: Size
    kda_layers: list[int]
    short_conv_kernel_size: Size = 4
    use_full_rank_gate: bool = False


class SparseKeys(Struct):
    """MiniMax's block-sparse attention."""

    sparse_attention_freq: list[int]
    sparse_block_size: Size
    sparse_topk_blocks: Size
    sparse_index_dim: Size
    sparse_num_index_heads: Size
    sparse_init_block: SizeOrZero = 0
    sparse_local_block: SizeOrZero = 0
    use_sparse_attention: bool = True


class SubBlockKeys(Struct):
    no_op: bool = False
    n_heads_in_group: Size | None = None
    ffn_mult: Annotated[float, Meta(gt=0, le=100)] | None = None
    replace_with_linear: bool = False
    window_length: Size | None = None


class BlockKeys(Struct):
    """A layer of a model that architecture search has pruned."""

    attention: SubBlockKeys
    ffn: SubBlockKeys


class Keys(Struct, kw_only=True):
    """A key that is null counts as absent. Other names for one figure are in `_ALIASES`."""

    model_type: str = ""
    num_hidden_layers: Depth
    hidden_size: Size
    num_attention_heads: Size
    vocab_size: Size
    max_position_embeddings: Size
    tie_word_embeddings: bool | None = None
    rope_scaling: dict[str, Any] = {}
    hc_mult: Size = 1
    # Which kind each layer is
    layer_types: list[str] = []
    layers_block_type: list[str] = []
    hybrid_override_pattern: str = ""
    hybrid_layer_pattern: list[int] = []
    full_attention_interval: Size | None = None
    attn_type_list: list[int] = []
    block_configs: list[BlockKeys] = []
    per_layer_config: dict[Annotated[str, Meta(pattern=r"^[0-9]{1,4}$")], dict[str, Any]] = {}
    # Grouped attention
    num_key_value_heads: Size | None = None
    head_dim: SizeOrZero = 0
    v_head_dim: SizeOrZero = 0
    attn_output_gate: bool = False
    qk_norm_type: str = ""
    attention_k_eq_v: bool = False
    global_head_dim: SizeOrZero = 0
    num_global_key_value_heads: SizeOrZero = 0
    # Windows and chunks
    sliding_window: SizeOrZero = 0
    use_sliding_window: bool = True
    sliding_window_pattern: Size | str | None = None
    max_window_layers: SizeOrZero | None = None
    attention_chunk_size: SizeOrZero = 0
    swa_num_attention_heads: SizeOrZero = 0
    swa_num_key_value_heads: SizeOrZero = 0
    swa_head_dim: SizeOrZero = 0
    swa_v_head_dim: SizeOrZero = 0
    # Latent, compressed and sparse attention
    kv_lora_rank: SizeOrZero = 0
    q_lora_rank: SizeOrZero = 0
    qk_nope_head_dim: Size = 128
    qk_rope_head_dim: SizeOrZero = 64
    compress_ratios: list[SizeOrZero] = []
    o_lora_rank: SizeOrZero = 0
    o_groups: SizeOrZero = 0
    index_topk: SizeOrZero = 0
    index_n_heads: SizeOrZero = 0
    index_head_dim: SizeOrZero = 0
    index_kpool: Size = 1
    indexer_types: list[str] = []
    sparse_attention_config: SparseKeys | None = None
    # Linear attention and Mamba-2
    linear_attn_config: DeltaKeys | None = None
    linear_num_value_heads: SizeOrZero = 0
    linear_num_key_heads: SizeOrZero = 0
    linear_key_head_dim: SizeOrZero = 0
    linear_value_head_dim: SizeOrZero = 0
    mamba_num_heads: SizeOrZero = 0
    mamba_head_dim: SizeOrZero = 0
    ssm_state_size: SizeOrZero = 0
    n_groups: Size = 1
    conv_kernel: Size = 4
    mamba_ssm_dtype: str = ""
    # Feed-forward blocks
    hidden_act: str = "silu"
    intermediate_size: SizeOrZero = 0
    dense_intermediate_size: SizeOrZero = 0
    is_moe: bool = True
    num_experts: SizeOrZero | None = None
    num_experts_per_tok: SizeOrZero = 0
    moe_intermediate_size: SizeOrZero = 0
    moe_latent_size: SizeOrZero = 0
    n_shared_experts: SizeOrZero = 0
    shared_expert_intermediate_size: SizeOrZero = 0
    enable_moe_block: bool | None = None  # Gemma 4's experts, which run beside its dense block
    first_k_dense_replace: SizeOrZero = 0
    decoder_sparse_step: Size = 1
    moe_layer_freq: Size | list[int] = 1
    mlp_only_layers: list[int] = []
    mlp_layer_types: list[str] = []
    expert_dtype: str = ""
    quantization_config: dict[str, Any] = {}
    vision_config: dict[str, Any] = {}


_ALIASES = {
    "head_dim": ["attention_head_dim"],
    "attn_output_gate": ["attention_output_gate", "mla_use_output_gate"],
    "sliding_window": ["sliding_window_size"],
    "sliding_window_pattern": ["_sliding_window_pattern"],
    "rope_scaling": ["rope_parameters"],
    "mamba_num_heads": ["mamba_n_heads"],
    "mamba_head_dim": ["mamba_d_head"],
    "ssm_state_size": ["mamba_d_state"],
    "n_groups": ["mamba_n_groups"],
    "conv_kernel": ["linear_conv_kernel_dim", "mamba_d_conv"],
    "mamba_ssm_dtype": ["mamba_ssm_cache_dtype"],
    "hidden_act": ["hidden_activation", "mlp_hidden_act"],
    "dense_intermediate_size": ["intermediate_size_mlp"],
    "num_experts": ["n_routed_experts", "num_local_experts", "moe_num_experts"],
    "num_experts_per_tok": ["num_experts_per_token", "experts_per_token", "top_k_experts", "moe_top_k", "moe_k"],
    "moe_intermediate_size": ["expert_intermediate_size"],
    "moe_latent_size": ["routed_expert_hidden_size"],
    "n_shared_experts": ["num_shared_experts", "moe_num_shared_experts"],
    "shared_expert_intermediate_size": [
        "moe_shared_expert_intermediate_size",
        "shared_intermediate_size",
        "share_expert_dim",
    ],
    "first_k_dense_replace": ["num_dense_layers", "moe_layer_start_index"],
    "decoder_sparse_step": ["interleave_moe_layer_step", "moe_layer_interval"],
}
_READ = {*Keys.__struct_fields__, *(alias for aliases in _ALIASES.values() for alias in aliases)}

# Keys that change no size: numerics, training, drafting layers, other modalities, and figures that others imply.
_HARMLESS = re.compile(
    r"token_(id|index)|dropout|drop$|eps(ilon)?$|norm|bias|rope|rotary|scal(e|ing|ar)|multiplier|softcap|clip|limit"
    r"|loss|aux|jitter|init|dtype|router|routing|topk_(method|group)|^n_group$|expert_group|grouped_topk|scoring|sink"
    r"|mtp|nextn|vision|visual|image|video|audio|project|^mm_|^output_|_plan$|^ep_size|time_step|^_|_act$|activation"
    r"|^(mamba_)?(chunk_size|expand)$|use_mamba_kernels|^qk_head_dim|^out_hidden_size|overlap|^hc_|^mhc$|num_hash_layers"
    r"|^index_(kpool_|skip_topk_offset|topk_freq)|^linear_(head_dim|num_heads|lower_bound)|^mla_use_nope|gate_type"
    r"|^ignore_index|ngram_size$|^vocab_size_per_layer_input|bidirectional|temperature|^attn_(impl|res_block)|pruned"
    r"|^num_(beam|return_seq|logits_to)|^img_|^original_max_position"
)
# What an unknown key is about. It is refused unless the model has been read as one with such layers.
_TOPICS = {
    "experts": re.compile(r"expert|moe"),
    "recurrent": re.compile(r"mamba|ssm|recurren|linear_(att|conv)|lightning|conv_|_conv|state_size|hybrid|lru_|rwkv"),
    "sparse": re.compile(r"^index|indexer|sparse_att|compress"),
    "latent": re.compile(r"lora_rank"),
    "": re.compile(
        r"kv_(source|shar|reuse)|engram|ngram|per_layer_input|cross_att|is_encoder_decoder|^use_cla|loops?$"
    ),
}
_ABOUT_SIZES = re.compile(
    r"att(n|ention)|layer|head|kv|window|block|rank|dim|size|width|mlp|ffn|shar|query|embed|^num_"
)


def read_keys(values: dict[str, Any]) -> Keys:
    """Raises FieldError."""
    values = {key: value for key, value in values.items() if value is not None}
    for key, aliases in _ALIASES.items():
        named = [values[name] for name in (key, *aliases) if name in values]
        if named:
            values[key] = next(filter(None, named), named[0])
    pattern = values.get("layers_block_type") or values.get("hybrid_override_pattern")
    if isinstance(pattern, list | str):
        values.setdefault("num_hidden_layers", len(pattern))
    return typed(values, Keys)


def changed_keys(keys: Keys, changes: dict[str, Any]) -> Keys:
    """Those of a layer that has some figures of its own. Raises FieldError."""
    if unknown := changes.keys() - Keys.__struct_fields__:
        raise FieldError("per_layer_config", f"{shown(min(unknown))} is not modelled")
    return typed(structs.asdict(keys) | changes, Keys, "per_layer_config")


def unread_keys(values: dict[str, Any], found: set[str]) -> list[str]:
    """The keys that are set, are not read, and may change a size.

    Raises FieldError for one that tells of a kind of layer other than those `found`, which are names of topics.
    """
    unread = []
    for key, value in values.items():
        if not value or key in _READ or _HARMLESS.search(key):
            continue
        topics = [topic for topic, words in _TOPICS.items() if words.search(key)]
        if not found.issuperset(topics):
            raise FieldError(key, "this part of the architecture is not modelled, and it changes the weights or cache")
        if topics or _ABOUT_SIZES.search(key):
            unread.append(key)
    return unread
