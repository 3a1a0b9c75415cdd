"""The times of matrix products, routed experts and collectives. Arguments broadcast."""

import math
from typing import Any

import numpy as np

from sim.columns import Floats
from sim.latency.profile import DeviceProfile, ExpertKernel, Link, Matmul
from sim.model.layers import Experts
from sim.model.precision import FormatName

# Where a profile has no figures for a format, the nearest that it has. A GPU without four-bit arithmetic widens.
_NEAREST: dict[FormatName, tuple[FormatName, ...]] = {
    "bf16": (),
    "fp8": ("fp8", "fp8_block"),
    "fp8_block": ("fp8_block", "fp8"),
    "nvfp4": ("nvfp4", "int4"),
    "mxfp4": ("mxfp4", "int4"),
    "int4": ("int4", "mxfp4"),
}
_ROW_PASSES = 4  # a routed token is gathered and read before its expert, and written and summed after


def matmul_kernel(profile: DeviceProfile, format: FormatName) -> Matmul:
    kernels = profile.other_matmul | ({"fp8": profile.fp8_matmul} if profile.fp8_matmul else {})
    return next((kernels[name] for name in _NEAREST[format] if name in kernels), profile.matmul)


def expert_kernel(profile: DeviceProfile, format: FormatName) -> ExpertKernel:
    """Without figures of their own, experts are timed as two plain products."""
    for name in (*_NEAREST[format], "bf16"):
        if name in profile.experts:
            return profile.experts[name]
    plain = matmul_kernel(profile, format)
    return ExpertKernel(
        launch_s=2 * plain.launch_s,
        flops_per_s=plain.flops_per_s,
        bytes_per_s=plain.bytes_per_s,
        overlap=plain.overlap,
        row_bytes_per_s=2 * plain.bytes_per_s,
    )


def matmul_s(kernel: Matmul, *, rows: Any, outputs: Any, inputs: Any, weight_bytes: Any, element_bytes: Any) -> Floats:
    fetched_bytes = outputs * inputs * weight_bytes + rows * (outputs + inputs) * element_bytes
    return _roofline_s(kernel, flops=2 * rows * outputs * inputs, fetched_bytes=fetched_bytes)


def experts_s(kernel: ExpertKernel, *, rows: Any, used: Any, weights: Any, weight_bytes: Any, hidden: Any) -> Floats:
    """One GPU's time for `rows` tokens in all, at `used` experts that each have this many `weights` there."""
    flops = 2 * (rows + used * kernel.padding_rows) * weights
    moving_s = rows * hidden * 2 * _ROW_PASSES / kernel.row_bytes_per_s
    return np.asarray(_roofline_s(kernel, flops=flops, fetched_bytes=used * weights * weight_bytes) + moving_s)


def _roofline_s(kernel: Matmul, *, flops: Any, fetched_bytes: Any) -> Floats:
    computing_s, fetching_s = flops / kernel.flops_per_s, fetched_bytes / kernel.bytes_per_s
    overlapped_s = (computing_s**kernel.overlap + fetching_s**kernel.overlap) ** (1 / kernel.overlap)
    return np.asarray(kernel.launch_s + overlapped_s)


def link_s(link: Link, moved_bytes: Any) -> Floats:
    return np.asarray(link.latency_s + moved_bytes / link.bytes_per_s)


def busiest_set(block: Experts, sets: int, tokens: Floats, skew: float) -> tuple[Floats, Floats]:
    """The rows, and the experts in use, of the busiest of `sets` equal sets of experts: the others wait for it.

    Experts' popularities follow a gamma distribution with a variance of `skew` times the square of its mean.
    """
    held, unchosen = math.ceil(block.experts / sets), max(1 - block.active / block.experts, 1e-12)
    later_choices = -math.log(unchosen) * (tokens - 1)
    unused = unchosen * ((1 + skew * later_choices) ** (-1 / skew) if skew else np.exp(-later_choices))
    # The largest of n normal draws lies about this many deviations above their mean.
    deviations = 0.7 * math.sqrt(2 * math.log(sets))
    used = np.minimum(held * (1 - unused) + deviations * np.sqrt(held * unused * (1 - unused)), held)
    rows = tokens * block.active / sets
    return rows + deviations * np.sqrt(rows + rows**2 * skew / held), np.maximum.accumulate(used)
