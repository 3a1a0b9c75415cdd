"""Joins a model's shape and a device's profile into the time of a batch step."""

import math
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from sim import _core
from sim.errors import InputError
from sim.figures import Floats
from sim.latency.profile import Attention, DeviceProfile, Matmul
from sim.model.shape import Shape

_TABLE_LENGTH = 8193
_ELEMENTWISE_LAUNCHES = 5  # in a layer: two norms, the rotation, the KV write and the activation


def step_model(
    shape: Shape, profile: DeviceProfile, gpus: int = 1, fp8_kv: bool = False, slowdown: float = 1.0
) -> _core.StepModel:
    """Raises InputError if the model cannot be split over `gpus`."""
    if gpus > 1 and gpus not in profile.all_reduce:
        sizes = ", ".join(map(str, [1, *profile.all_reduce]))
        raise InputError(f"fleet.tensor_parallel={gpus}: the profile {profile.name} has figures for {sizes}")
    if not shape.splits_over(gpus):
        raise InputError(f"fleet.tensor_parallel={gpus}: the heads of {shape.name} do not split that way")
    overhead, count = profile.overhead, np.arange(_TABLE_LENGTH, dtype=float).clip(1)
    by_tokens = _linear_s(shape, profile, gpus, count) + _elementwise_s(shape, profile, gpus, count)
    if link := profile.all_reduce.get(gpus):
        by_tokens += (
            2 * shape.layers * (link.latency_s + count * shape.hidden * profile.element_bytes / link.bytes_per_s)
        )
    size = profile.element_bytes
    logits_s = matmul_s(profile.matmul, count, shape.vocabulary / gpus, shape.hidden, size, size)
    by_sequences = logits_s + count * overhead.sequence_s + overhead.step_s

    layers = attention_layers(shape, gpus, 1 if fp8_kv else size)
    layers["count"] *= overhead.attention_scale * slowdown
    return _core.StepModel(_kernel(profile.attention), layers, by_tokens * slowdown, by_sequences * slowdown)


def plain_step_model(prefill_tokens_per_s: float, output_tokens_per_s: float) -> _core.StepModel:
    """A step takes its tokens over one rate, and a step of decoding alone takes one token at the other as well."""
    kernel = Attention(launch_s=0, flops_per_s=math.inf, decode_launch_s=1 / output_tokens_per_s, bytes_per_s=math.inf)
    return _core.StepModel(_kernel(kernel), grouped_layer(1, 1, 1, 1), [0, 1 / prefill_tokens_per_s], [0, 0])


def attention_model(kernel: Attention, layers: NDArray[np.void]) -> _core.StepModel:
    """A step that is attention alone."""
    return _core.StepModel(_kernel(kernel), layers, [0, 0], [0, 0])


def grouped_layer(heads: float, kv_heads: float, head_size: float, element_bytes: float) -> NDArray[np.void]:
    layer = (1, heads, math.inf, 4 * head_size, 4 * head_size, 0, 2 * kv_heads * head_size * element_bytes)
    return np.array([layer], _core.ATTENTION_LAYERS)


def attention_layers(shape: Shape, gpus: int, element_bytes: int) -> NDArray[np.void]:
    """The full layers, then any with a sliding window."""
    layers = grouped_layer(shape.heads / gpus, max(shape.kv_heads / gpus, 1), shape.head_size, element_bytes).repeat(2)
    layers["count"] = shape.layers - shape.window_layers, shape.window_layers
    layers["window"][1] = shape.window_tokens
    if shape.kv_rank:
        # A prefill expands each latent to keys and values. A decode attends to the latents themselves.
        layers["flops_per_pair"] = 2 * (shape.head_size + shape.rope_size + shape.value_size)
        layers["flops_per_key"] = 2 * shape.kv_rank * layers["heads"] * (shape.head_size + shape.value_size)
        layers["decode_flops_per_pair"] = 2 * (2 * shape.kv_rank + shape.rope_size)
        layers["bytes_per_key"] = shape.kv_elements() * element_bytes
    return layers[layers["count"] > 0]


def matmul_s(
    kernel: Matmul, rows: Any, outputs: Any, inputs: Any, weight_bytes: Any, element_bytes: Any, copies: Any = 1
) -> Floats:
    """One launch in which `rows` in all meet `copies` matrices."""
    computing = 2 * rows * outputs * inputs / kernel.flops_per_s
    fetching = (
        copies * outputs * inputs * weight_bytes + rows * (outputs + inputs) * element_bytes
    ) / kernel.bytes_per_s
    return np.asarray(kernel.launch_s + (computing**kernel.overlap + fetching**kernel.overlap) ** (1 / kernel.overlap))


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
        weight_bytes = shape.bytes_per_weight(matrix, profile.element_bytes)
        seconds = matmul_s(kernel, rows, matrix.outputs, matrix.inputs, weight_bytes, profile.element_bytes, copies)
        total += matrix.layers * seconds
    return total


def _elementwise_s(shape: Shape, profile: DeviceProfile, gpus: int, tokens: Floats) -> Floats:
    """Elements read and written by fused kernels, as vLLM has them."""
    routed = shape.active_experts * shape.expert_intermediate + shape.shared_intermediate
    activations = 3 * ((shape.layers - shape.expert_layers) * shape.intermediate + shape.expert_layers * routed) / gpus
    norms, rotation = 8 * shape.hidden, 2 * shape.heads / gpus * shape.head_size + 3 * shape.kv_elements(gpus)
    elements = activations + shape.layers * (norms + rotation)
    launches_s = shape.layers * _ELEMENTWISE_LAUNCHES * profile.elementwise.latency_s
    traffic_s = tokens * elements * profile.element_bytes / profile.elementwise.bytes_per_s
    return launches_s + traffic_s * profile.overhead.linear_scale


def _kernel(attention: Attention) -> NDArray[np.void]:
    return np.array([structs.astuple(attention)], _core.ATTENTION_KERNEL)
