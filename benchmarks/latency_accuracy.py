"""Scores the latency model on public measurements that it was not fitted to. See docs/accuracy.md."""

import numpy as np
import public_latency as public
from msgspec import structs

from sim.latency import fitting
from sim.latency.profile import DeviceProfile, load_profile
from sim.model.config import shape_of

# The RTX 4090 over the RTX PRO 6000, by their datasheets: dense bfloat16 with float32 sums, memory, multiprocessors.
RTX_4090_FLOPS = 165.2 / 467.8
RTX_4090_BYTES = 1008 / 1792
RTX_4090_SLOTS = 128


def rtx_4090() -> DeviceProfile:
    """The nearest measured card, scaled by the datasheets."""
    base = load_profile("rtx-pro-6000")

    def scaled(kernel, **more):
        rates = {"flops_per_s": kernel.flops_per_s * RTX_4090_FLOPS, "bytes_per_s": kernel.bytes_per_s * RTX_4090_BYTES}
        return structs.replace(kernel, **rates, **more)

    return structs.replace(
        base,
        name="rtx-4090",
        gpu="",
        generation="",
        memory_bytes=24 * 2**30,
        attention=scaled(base.attention, slots=RTX_4090_SLOTS),
        other_attention={},
        matmul=scaled(base.matmul),
        elementwise=structs.replace(base.elementwise, bytes_per_s=base.elementwise.bytes_per_s * RTX_4090_BYTES),
    )


def h200_series() -> dict[str, float]:
    points, shape, built_in = public.prompts(source="dynamo"), shape_of("llama-3.1-8b-fp8"), load_profile("h200")

    def predict(profile, some):
        return fitting.prompt_times(profile, some, shape)

    left_out = fitting.held_out(points, lambda some: fitting.correct(built_in, some, shape), predict, len(points))
    return {
        "H200 series, one point left out": fitting.mean_error(left_out, points),
        "H200 series, built-in profile": fitting.mean_error(predict(built_in, points), points),
    }


def cached_attention(folds: int | None = None) -> dict[str, float]:
    """By default one point is left out at a time."""
    slots = {"rtx_pro_6000_server": load_profile("rtx-pro-6000").attention.slots, "rtx4090": RTX_4090_SLOTS}
    tables = {gpu: public.attention("attn_prefill_cached", gpu) for gpu in slots}
    predicted = [
        fitting.held_out(
            points,
            lambda some, gpu=gpu: fitting.fit_attention(some, (16, 64, 128), slots[gpu]),
            fitting.attention_times,
            folds or len(points),
        )
        for gpu, points in tables.items()
    ]
    unseen = fitting.attention_times(rtx_4090().attention, tables["rtx4090"])
    return {
        "Attention over a prefix, points left out": fitting.mean_error(
            np.concatenate(predicted), np.concatenate(list(tables.values()))
        ),
        "Attention over a prefix, RTX 4090 left out whole": fitting.mean_error(unseen, tables["rtx4090"]),
    }


if __name__ == "__main__":
    for what, error in (h200_series() | cached_attention()).items():
        print(f"{what}: {error:.1%}")
