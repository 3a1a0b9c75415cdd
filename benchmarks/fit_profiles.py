"""Fits the built-in GPU profiles to the public tables, and writes them into sim/latency/profiles."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import public_latency as public
from msgspec import structs

from sim.latency import fitting
from sim.latency.profile import Coverage, DeviceProfile, Link, Overhead, write_profile
from sim.latency.steps import step_model
from sim.model.config import shape_of
from sim.model.parallel import Parallel

FOLDER = Path(__file__).resolve().parents[1] / "sim" / "latency" / "profiles"
TILES = (16, 64, 128)
GRAPH_LAUNCH_S = 2e-6  # of an element-wise kernel in a CUDA graph; the tables have none
PCIE_SHARE = 0.8  # of the link's rate that a copy is assumed to reach


class Gpu(NamedTuple):
    table_name: str
    memory_gib: float
    slots: int  # its multiprocessors under FlashAttention-2; 1 under the kernels that split the keys
    pcie_bytes_per_s: float


GPUS = {
    "a100": Gpu("a100_sxm", memory_gib=80, slots=108, pcie_bytes_per_s=32e9),
    "h100": Gpu("h100_sxm", memory_gib=80, slots=1, pcie_bytes_per_s=64e9),
    "h200": Gpu("h200_sxm", memory_gib=141, slots=1, pcie_bytes_per_s=64e9),
    "b200": Gpu("b200_sxm", memory_gib=180, slots=1, pcie_bytes_per_s=64e9),
    "l40s": Gpu("l40s", memory_gib=45, slots=142, pcie_bytes_per_s=32e9),
    "rtx-pro-6000": Gpu("rtx_pro_6000_server", memory_gib=95.6, slots=188, pcie_bytes_per_s=64e9),
}


def from_operators(name: str) -> DeviceProfile:
    gpu = GPUS[name]
    over_prefix = public.attention("attn_prefill_cached", gpu.table_name)
    prefill = over_prefix if len(over_prefix) else public.attention("attn_prefill", gpu.table_name)
    attention = np.concatenate([prefill, public.attention("attn_decode", gpu.table_name)])
    products, fp8_products = (public.matmul(gpu.table_name, dtype) for dtype in ("bf16", "fp8"))

    def fit_attention(points: fitting.Points):
        return fitting.fit_attention(points, TILES, gpu.slots)

    matmul = fitting.fit_matmul(products)
    # The L40S has no table. It takes the other PCIe card's, at its own link's rate.
    linked = GPUS["rtx-pro-6000"] if name == "l40s" else gpu
    links = {size: fitting.fit_link(public.all_reduce(linked.table_name, size)) for size in (2, 4, 8)}
    slower = gpu.pcie_bytes_per_s / linked.pcie_bytes_per_s
    tables = "NVIDIA's and LLMServingSim's" if len(over_prefix) else "NVIDIA's"
    return DeviceProfile(
        name=name,
        source=f"fitted to {tables} operator times under vLLM",
        errors={
            "attention": _held_out_error(attention, fit_attention, fitting.attention_times),
            "matrix products": _held_out_error(products, fitting.fit_matmul, fitting.matmul_times),
        },
        covers=Coverage(
            prompt_tokens=int((prefill["cached"] + prefill["new"]).max()), cached_tokens=int(prefill["cached"].max())
        ),
        memory_bytes=round(gpu.memory_gib * 2**30),
        attention=fit_attention(attention),
        matmul=matmul,
        fp8_matmul=fitting.fit_matmul(fp8_products) if len(fp8_products) else None,
        elementwise=Link(latency_s=GRAPH_LAUNCH_S, bytes_per_s=matmul.bytes_per_s),
        all_reduce={size: structs.replace(link, bytes_per_s=link.bytes_per_s * slower) for size, link in links.items()},
        host_bytes_per_s=gpu.pcie_bytes_per_s * PCIE_SHARE,
    )


def fit_overhead(profiles: dict[str, DeviceProfile]) -> Overhead:
    """From end-to-end data other than the H200 prefill series, which is kept for scoring.

    Every GPU gets the same, as it is mostly the host's work.
    """
    large, small = shape_of("llama-3.1-70b"), shape_of("llama-3.1-8b-fp8")
    # A short prompt's first token, less one decode step of the same stack, is the cost of taking a request in.
    waits = []
    for row in public.rows("e2e_concurrency1", model="llama-2-70b", input_tokens=128):
        model = step_model(large, profiles[row["gpu"].removesuffix("_sxm")], Parallel(int(row["tp"])))
        prefill_s, decode_s = model.seconds([0, 128], [128, 1], 1)
        waits.append((float(row["ttft_ms"]) - float(row["itl_ms"])) / 1000 - (prefill_s - decode_s))
    start = Overhead(request_s=round(float(np.median(waits)), 4), step_s=1e-3, sequence_s=1e-5)

    decodes = public.rows("e2e_decode_h200")
    context, sequences, decode_ms = (
        np.array([float(row[key]) for row in decodes]) for key in ("context_tokens", "concurrency", "itl_ms")
    )
    prompts = {gpus: public.prompts(source="llm-d-prism", tp=gpus) for gpus in (2, 4, 8)}

    def predict(overhead: Overhead) -> np.ndarray:
        h100, h200 = (structs.replace(profiles[name], overhead=overhead) for name in ("h100", "h200"))
        first_tokens = [fitting.prompt_times(h100, points, large, gpus) for gpus, points in prompts.items()]
        return np.concatenate([step_model(small, h200).seconds(context, 1, sequences), *first_tokens])

    measured = np.concatenate([decode_ms / 1000, *(points["seconds"] for points in prompts.values())])
    return fitting.fit(start, ("step_s", "sequence_s", "linear_scale"), predict, measured)


def fit_all() -> dict[str, DeviceProfile]:
    profiles = {name: from_operators(name) for name in GPUS}
    overhead = fit_overhead(profiles)
    profiles = {name: structs.replace(profile, overhead=overhead) for name, profile in profiles.items()}
    series = public.prompts(source="dynamo")
    error = fitting.mean_error(fitting.prompt_times(profiles["h200"], series, shape_of("llama-3.1-8b-fp8")), series)
    return {
        name: structs.replace(profile, errors=profile.errors | {"whole prompts on an H200": round(error, 3)})
        for name, profile in profiles.items()
    }


def _held_out_error(points, fitter, predict) -> float:
    return round(fitting.mean_error(fitting.held_out(points, fitter, predict), points), 3)


if __name__ == "__main__":
    for name, profile in fit_all().items():
        write_profile(profile, FOLDER / f"{name}.json")
        print(name, profile.errors)
