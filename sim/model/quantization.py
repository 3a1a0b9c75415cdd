"""Which format each matrix of a checkpoint has, from its quantization config.

A config names modules. Each role has the few names that architectures give its largest matrix, and a layer's
matrices of that role take the format of whichever name the config mentions.
"""

import fnmatch
import re
from collections import Counter, defaultdict
from typing import Any

from msgspec import Struct

from sim.errors import FieldError, shown
from sim.files import typed
from sim.model import precision
from sim.model.architecture import Layer
from sim.model.keys import Keys
from sim.model.layers import Role
from sim.model.parallel import ONE_GPU
from sim.model.precision import BF16, Format
from sim.model.shape import Quantized

_MODULES: dict[Role, list[str]] = {
    "attention_in": ["self_attn.q_proj", "self_attn.q_b_proj", "self_attn.qkv_proj", "attn.wq_b", "mixer.q_proj"],
    "attention_out": ["self_attn.o_proj", "attn.wo_b", "mixer.o_proj"],
    "indexer": ["self_attn.indexer.wq_b", "self_attn.index_q_proj", "attn.indexer.wq_b"],
    "state_in": ["linear_attn.in_proj_qkv", "linear_attn.in_proj_qkvz", "mixer.in_proj", "mamba.in_proj"],
    "state_out": ["linear_attn.out_proj", "mixer.out_proj", "mamba.out_proj"],
    "dense": ["mlp.down_proj", "feed_forward.down_proj", "mixer.down_proj"],
    "shared": [
        *(f"{block}.shared_experts.down_proj" for block in ("mlp", "block_sparse_moe", "mixer")),
        *(f"{block}.shared_expert.down_proj" for block in ("mlp", "feed_forward")),
        "ffn.shared_experts.w2",
    ],
    "routed": [
        *(f"{block}.experts.0.down_proj" for block in ("mlp", "feed_forward", "mixer")),
        *(f"{block}.experts.0.w2" for block in ("block_sparse_moe", "ffn")),
    ],
}
_DELTA_MODULES: dict[Role, list[str]] = {"state_in": ["self_attn.q_proj"], "state_out": ["self_attn.o_proj"]}
_BESIDE_MODULES: dict[Role, list[str]] = {"shared": ["mlp.down_proj"], "routed": ["experts.0.down_proj"]}
_PREFIXES = ("model.", "language_model.model.", "model.language_model.", "backbone.", "")
_PREFIX = re.compile(r"^((model|language_model|backbone)\.)+")
_ALGORITHMS = {
    "FP8": precision.FP8,
    "FP8_PER_CHANNEL_PER_TOKEN": precision.FP8,
    "FP8_PB_WO": precision.FP8_BLOCK,
    "MXFP8": precision.MXFP8,
    "NVFP4": precision.NVFP4,
    "NVFP4_AWQ": precision.NVFP4,
    "W4A16_NVFP4": precision.NVFP4_WEIGHTS_ONLY,
    "MXFP4": precision.MXFP4,
    "W4A16_AWQ": precision.INT4,
    "W4A8_AWQ": precision.INT4,
}


class _Numbers(Struct):
    num_bits: int
    type: str = "int"
    group_size: int | None = None
    strategy: str | None = None
    symmetric: bool | None = None


class _Group(Struct):
    """Of compressed-tensors."""

    weights: _Numbers | None = None
    input_activations: dict[str, Any] | None = None
    targets: tuple[str, ...] = ("Linear",)


class _Algorithm(Struct):
    quant_algo: str


class _Config(Struct):
    quant_method: str = ""
    quant_algo: str = ""  # of NVIDIA's Model Optimizer
    quantized_layers: dict[str, _Algorithm] = {}
    config_groups: dict[str, _Group] = {}
    weight_block_size: list[int] = []
    bits: int = 0
    group_size: int = 0
    load_in_4bit: bool = False
    load_in_8bit: bool = False
    expert_dtype: str = ""
    ignore: list[str] = []
    exclude_modules: list[str] = []
    modules_to_not_convert: list[str] = []
    ignored_layers: list[str] = []


class _Modules:
    """A set of modules, given as names, parts of names, globs, or regular expressions after `re:`."""

    def __init__(self, patterns: list[str]) -> None:
        names = {_PREFIX.sub("", pattern) for pattern in patterns if not pattern.startswith("re:")}
        globs = {name for name in names if "*" in name}
        self._names = names - globs
        self._globs = re.compile("|".join(fnmatch.translate(glob) for glob in globs) or "(?!)")
        try:
            self._expressions = [re.compile(pattern[3:]) for pattern in patterns if pattern.startswith("re:")]
        except re.error as error:
            raise FieldError("quantization_config", f"{shown(error.pattern)} is no regular expression") from None

    def has_any(self, modules: list[str]) -> bool:
        return any(map(self._has, modules))

    def _has(self, module: str) -> bool:
        parts = module.split(".")
        spans = ((start, end) for end in range(1, len(parts) + 1) for start in range(end))
        return (
            any(".".join(parts[start:end]) in self._names for start, end in spans)
            or any(self._globs.match(".".join(parts[:end])) for end in range(1, len(parts) + 1))
            or any(found.match(prefix + module) for found in self._expressions for prefix in _PREFIXES)
        )


def quantized_parts(keys: Keys, layers: list[Layer], beside: dict[str, Any]) -> tuple[Quantized, ...]:
    """`beside` is what an hf_quant_config.json adds. Raises FieldError."""
    values = {key: value for source in (keys.quantization_config, beside) for key, value in source.items() if value}
    if not values:
        return ()
    config = typed(values, _Config, "quantization_config")
    usual, special = _formats(config)
    left = _Modules([*config.ignore, *config.exclude_modules, *config.modules_to_not_convert, *config.ignored_layers])
    # Model Optimizer's list of what it left alone does not undo the checkpoint's own quantization.
    was_quantized = config.quant_method == "fp8" and bool(config.quant_algo)

    def format_of(role: Role, modules: list[str]) -> Format:
        if left.has_any(modules) and not was_quantized:
            return BF16
        if chosen := next((format for format, targets in special if targets.has_any(modules)), None):
            return chosen
        if role == "routed" and "fp4" in (keys.expert_dtype, config.expert_dtype):
            return precision.MXFP4
        only_experts = config.quant_method == "mxfp4"
        return BF16 if role == "head" or (only_experts and role != "routed") else usual

    names = _MODULES | (_DELTA_MODULES if keys.linear_attn_config else {})
    names |= _BESIDE_MODULES if keys.enable_moe_block else {}
    counts: defaultdict[Role, Counter[Format]] = defaultdict(Counter)
    for index, layer in enumerate(layers):
        roles = {matrix.role for block in layer if block for matrix in block.matrices(keys.hidden_size, ONE_GPU)}
        for role in sorted(roles & names.keys()):
            counts[role][format_of(role, [f"layers.{index}.{name}" for name in names[role]])] += 1
    counts["head"][format_of("head", ["lm_head"])] += 1
    return tuple(
        Quantized(role, format, count / formats.total())
        for role, formats in counts.items()
        for format, count in formats.items()
        if format != BF16
    )


def _formats(config: _Config) -> tuple[Format, list[tuple[Format, _Modules]]]:
    """The format of any matrix that the config does not name, and the formats of those that it does."""
    by_format: defaultdict[Format, list[str]] = defaultdict(list)
    for module, algorithm in config.quantized_layers.items():
        by_format[_algorithm(algorithm.quant_algo)].append(module)
    usual = _method(config)
    if usual is None:
        usual = BF16
        for group in config.config_groups.values():
            if group.weights and "Linear" in group.targets:
                usual = _group(group.weights, group.input_activations is not None)
            elif group.weights:
                by_format[_group(group.weights, group.input_activations is not None)] += group.targets
    return usual, [(format, _Modules(modules)) for format, modules in by_format.items()]


def _method(config: _Config) -> Format | None:
    """None if the config's groups say."""
    method, algorithm = config.quant_method.lower(), config.quant_algo.upper()
    if algorithm and algorithm != "MIXED_PRECISION":
        return _algorithm(algorithm)
    if method in ("fp8", "fbgemm_fp8"):
        return precision.FP8_BLOCK if config.weight_block_size else precision.FP8
    if config.quantized_layers or (not method and not config.config_groups and not config.bits):
        return BF16  # the layers say, or only the KV cache is quantized
    if config.config_groups:
        return None
    if method.upper() in _ALGORITHMS:
        return _ALGORITHMS[method.upper()]
    if config.load_in_4bit or config.load_in_8bit:  # bitsandbytes
        return precision.integers(4, group=64) if config.load_in_4bit else precision.integers(8)
    if config.bits in (2, 3, 4, 8):
        return precision.integers(config.bits, config.group_size, zero_points=True)
    raise FieldError("quantization_config", f"the method {shown(config.quant_method)} is not modelled")


def _algorithm(name: str) -> Format:
    if name.upper() not in _ALGORITHMS:
        raise FieldError("quantization_config.quant_algo", f"{shown(name)} is not modelled")
    return _ALGORITHMS[name.upper()]


def _group(numbers: _Numbers, quantizes_inputs: bool) -> Format:
    match numbers.type, numbers.num_bits:
        case "float", 8 if numbers.group_size == 32:
            return precision.MXFP8
        case "float", 8:
            return precision.FP8_BLOCK if numbers.strategy == "block" else precision.FP8
        case "float", 4 if numbers.group_size == 32:
            return precision.MXFP4
        case "float", 4:
            return precision.NVFP4 if quantizes_inputs else precision.NVFP4_WEIGHTS_ONLY
        case "int", 2 | 3 | 4 | 8:
            return precision.integers(numbers.num_bits, numbers.group_size or 0, numbers.symmetric is False)
    raise FieldError("quantization_config", f"{numbers.num_bits}-bit {shown(numbers.type)} weights are not modelled")
