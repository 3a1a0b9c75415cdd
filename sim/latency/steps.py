"""Joins a model's shape and a device's profile into the time of a batch step."""

import math
from typing import Any

import numpy as np
from msgspec import structs

from sim import _core
from sim.columns import Floats
from sim.errors import InputError
from sim.latency.profile import Attention, DeviceProfile, Matmul
from sim.model.parallel import ONE_GPU, Parallel
from sim.model.shape import Shape

_TABLE_LENGTH = 8193  # up to the default batch; a larger one is extrapolated
_ELEMENTWISE_LAUNCHES = 5  # in a layer: two norms, the rotation, the KV write and the activation


def step_model(
    shape: Shape,
    profile: DeviceProfile,
    parallel: Parallel = ONE_GPU,
    *,
    engine: str = "vllm",
    fp8_kv: bool = False,
    draft_tokens: int = 0,
    slowdown: float = 1.0,
) -> _core.StepModel:
    """Times the steps of one replica. Raises InputError if the model cannot be split so.

    With `draft_tokens`, a step drafts that many tokens for each decode, and verifies them with the decode's own.
    """
    gpus = parallel.tensor
    if gpus > 1 and gpus not in profile.all_reduce:
        sizes = ", ".join(map(str, profile.tensor_parallel_sizes))
        raise InputError(f"fleet.tensor_parallel={gpus}: the profile {profile.name} has figures for {sizes}")
    if not shape.splits_over(gpus):
        raise InputError(f"fleet.tensor_parallel={gpus}: the heads of {shape.name} do not split that way")
    overhead, element_bytes = profile.overhead, profile.element_bytes
    tokens = sequences = np.arange(_TABLE_LENGTH, dtype=float).clip(1)

    by_tokens = _linear_s(shape, profile, gpus, tokens) + _elementwise_s(shape, profile, gpus, tokens)
    if link := profile.all_reduce.get(gpus):
        all_reduce_s = link.latency_s + tokens * shape.hidden * element_bytes / link.bytes_per_s
        by_tokens += 2 * shape.layers * all_reduce_s

    logits_s = matmul_s(
        profile.matmul,
        rows=sequences,
        outputs=shape.vocabulary / gpus,
        inputs=shape.hidden,
        weight_bytes=element_bytes,
        element_bytes=element_bytes,
    )
    by_sequences = logits_s + sequences * overhead.sequence_s + overhead.step_s

    kv_element_bytes = 1 if fp8_kv else element_bytes
    return _core.StepModel(
        kernel=_kernel(profile.attention),
        layers=_attention_layers(shape, gpus, kv_element_bytes, scale=overhead.attention_scale * slowdown),
        by_tokens=by_tokens * slowdown,
        by_sequences=by_sequences * slowdown,
    )


def plain_step_model(prefill_tokens_per_s: float, output_tokens_per_s: float) -> _core.StepModel:
    """A step takes its tokens over one rate, and a step of decoding alone takes one token at the other as well."""
    kernel = Attention(launch_s=0, flops_per_s=math.inf, decode_launch_s=1 / output_tokens_per_s, bytes_per_s=math.inf)
    return _core.StepModel(
        kernel=_kernel(kernel),
        layers=[grouped_layers(heads=1, kv_heads=1, head_size=1, element_bytes=1)],
        by_tokens=[0, 1 / prefill_tokens_per_s],
        by_sequences=[0, 0],
    )


def attention_model(kernel: Attention, layers: _core.AttentionLayers) -> _core.StepModel:
    """A step that is attention alone."""
    return _core.StepModel(kernel=_kernel(kernel), layers=[layers], by_tokens=[0, 0], by_sequences=[0, 0])


def grouped_layers(
    *, heads: float, kv_heads: float, head_size: float, element_bytes: float, count: float = 1, window: float = math.inf
) -> _core.AttentionLayers:
    """Layers of grouped-query attention."""
    return _core.AttentionLayers(
        count=count,
        heads=heads,
        window=window,
        flops_per_pair=4 * head_size,
        decode_flops_per_pair=4 * head_size,
        flops_per_key=0,
        bytes_per_key=2 * kv_heads * head_size * element_bytes,
    )


def _attention_layers(shape: Shape, gpus: int, element_bytes: int, scale: float) -> list[_core.AttentionLayers]:
    """One GPU's share of the full layers, then of any with a sliding window. Each counts `scale` times."""
    heads = shape.heads / gpus

    def layers(count: float, window: float) -> _core.AttentionLayers:
        if not shape.kv_rank:
            return grouped_layers(
                count=count,
                window=window,
                heads=heads,
                kv_heads=max(shape.kv_heads / gpus, 1),
                head_size=shape.head_size,
                element_bytes=element_bytes,
            )
        # A prefill expands each latent to keys and values. A decode attends to the latents themselves.
        return _core.AttentionLayers(
            count=count,
            window=window,
            heads=heads,
            flops_per_pair=2 * (shape.head_size + shape.rope_size + shape.value_size),
            decode_flops_per_pair=2 * (2 * shape.kv_rank + shape.rope_size),
            flops_per_key=2 * shape.kv_rank * heads * (shape.head_size + shape.value_size),
            bytes_per_key=shape.kv_elements() * element_bytes,
        )

    kinds = [(shape.layers - shape.window_layers, math.inf), (shape.window_layers, shape.window_tokens)]
    return [layers(count * scale, window) for count, window in kinds if count > 0]


def matmul_s(
    kernel: Matmul, *, rows: Any, outputs: Any, inputs: Any, weight_bytes: Any, element_bytes: Any, copies: Any = 1
) -> Floats:
    """The time of one launch in which `rows` in all meet `copies` matrices. Arguments broadcast."""
    computing_s = 2 * rows * outputs * inputs / kernel.flops_per_s
    fetched_bytes = copies * outputs * inputs * weight_bytes + rows * (outputs + inputs) * element_bytes
    fetching_s = fetched_bytes / kernel.bytes_per_s
    overlapped_s = (computing_s**kernel.overlap + fetching_s**kernel.overlap) ** (1 / kernel.overlap)
    return np.asarray(kernel.launch_s + overlapped_s)


def _linear_s(shape: Shape, profile: DeviceProfile, gpus: int, tokens: Floats) -> Floats:
    kernel = profile.fp8_matmul if shape.fp8_matmul and profile.fp8_matmul else profile.matmul
    # An engine's long prefills compute more slowly than a lone operator does, but its weights stream as fast.
    kernel = structs.replace(kernel, flops_per_s=kernel.flops_per_s / profile.overhead.linear_scale)
    total = np.zeros_like(tokens)
    for matrix in shape.matrices(gpus):
        rows, copies = tokens, np.ones(1)
        if matrix.routed:  # tokens are taken to choose their experts uniformly
            rows = tokens * shape.active_experts
            copies = shape.experts * (1 - (1 - shape.active_experts / shape.experts) ** tokens)
        total += matrix.layers * matmul_s(
            kernel,
            rows=rows,
            outputs=matrix.outputs,
            inputs=matrix.inputs,
            weight_bytes=shape.bytes_per_weight(matrix, profile.element_bytes),
            element_bytes=profile.element_bytes,
            copies=copies,
        )
    return total


def _elementwise_s(shape: Shape, profile: DeviceProfile, gpus: int, tokens: Floats) -> Floats:
    """Elements read and written by fused kernels, as vLLM has them."""
    routed = shape.active_experts * shape.expert_intermediate + shape.shared_intermediate
    activations = 3 * ((shape.layers - shape.expert_layers) * shape.intermediate + shape.expert_layers * routed) / gpus
    norms = 8 * shape.hidden
    rotation = 2 * shape.heads / gpus * shape.head_size + 3 * shape.kv_elements(gpus)
    elements = activations + shape.layers * (norms + rotation)
    launches_s = shape.layers * _ELEMENTWISE_LAUNCHES * profile.elementwise.latency_s
    traffic_s = tokens * elements * profile.element_bytes / profile.elementwise.bytes_per_s
    return launches_s + traffic_s * profile.overhead.linear_scale


def _kernel(attention: Attention) -> _core.AttentionKernel:
    return _core.AttentionKernel(**structs.asdict(attention))
