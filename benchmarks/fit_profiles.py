"""Fits the operators of the built-in GPU profiles, and writes them into sim/latency/profiles.

    python benchmarks/fit_profiles.py aiconfigurator_core-0.12.0-*.whl [GPU ...]

The engines' overheads stay as they are; fit_engines.py fits those afterwards.
"""

import math
import sys
from pathlib import Path
from typing import NamedTuple

import fit_operators
import numpy as np
import public_latency as public
from msgspec import structs
from operator_tables import SGLANG, VLLM, Tables

from sim.latency import fitting
from sim.latency.profile import Coverage, DeviceProfile, Link, load_profile, write_profile
from sim.model import precision

FOLDER = Path(__file__).resolve().parents[1] / "sim" / "latency" / "profiles"
TILES = (16, 64, 128)
GRAPH_LAUNCH_S = 2e-6  # of an element-wise kernel in a CUDA graph; the tables have none
LINK_SHARE = 0.8  # of a PCIe or network link's rate that a copy is assumed to reach
NETWORK_HOP_S = 10e-6  # NVIDIA's own allowance for a message between nodes
LARGEST = 64  # GPUs in a replica


class Gpu(NamedTuple):
    table_name: str
    generation: str
    memory_gib: float  # as CUDA reports it
    slots: int = 1  # its multiprocessors under FlashAttention-2; 1 under the kernels that split the keys
    pcie_bytes_per_s: float = 64e9
    network_bytes_per_s: float = 50e9  # of each GPU
    node_gpus: int = 8


GPUS = {
    "a100": Gpu("a100_sxm", "Ampere", 79.25, slots=108, pcie_bytes_per_s=32e9, network_bytes_per_s=25e9),
    "h100": Gpu("h100_sxm", "Hopper", 79.19),
    "h200": Gpu("h200_sxm", "Hopper", 139.8),
    "b200": Gpu("b200_sxm", "Blackwell", 178.35),
    "b300": Gpu("b300_sxm", "Blackwell", 267.69, network_bytes_per_s=100e9),
    "gb200": Gpu("gb200", "Blackwell", 184.31, network_bytes_per_s=900e9, node_gpus=72),
    "gb300": Gpu("gb300", "Blackwell", 276.5, network_bytes_per_s=900e9, node_gpus=72),
    "l40s": Gpu("l40s", "Ada", 44.39, slots=142, pcie_bytes_per_s=32e9),
    "rtx-pro-6000": Gpu("rtx_pro_6000_server", "RTX Blackwell", 94.97, slots=188),
}
# Each format's tables of experts, the best first.
EXPERT_TABLES = {
    precision.BF16: [(VLLM, "bfloat16"), ("vllm/0.14.0", "bfloat16")],
    precision.FP8_BLOCK: [(VLLM, "fp8_block")],
    precision.NVFP4: [(VLLM, "nvfp4")],
    precision.MXFP4: [(VLLM, "w4a16_mxfp4")],
    precision.integers(4, group=32): [(VLLM, "int4_wo")],
}
BLACKWELL_TABLES = {precision.MXFP4: [(SGLANG, "w4a8_mxfp4_mxfp8")]}  # it multiplies those by 8-bit inputs


def plain_operators(name: str, tables: Tables) -> DeviceProfile:
    """Grouped attention and matrix products, from the public extract of the tables where that has the GPU."""
    gpu = GPUS[name]
    over_prefix = public.attention("attn_prefill_cached", gpu.table_name)
    prefill = over_prefix if len(over_prefix) else public.attention("attn_prefill", gpu.table_name)
    attention = np.concatenate([prefill, public.attention("attn_decode", gpu.table_name)])
    products, fp8_products = (public.matmul(gpu.table_name, dtype) for dtype in ("bf16", "fp8"))
    if not len(attention):
        attention, products, fp8_products = (
            tables.attention("bfloat16"),
            tables.matmul("bfloat16", 2),
            tables.matmul("fp8", 1),
        )
        prefill = attention[attention["new"] > 1]

    def fit_attention(points: fitting.Points):
        return fitting.fit_attention(points, TILES, gpu.slots)

    matmul, fp8_attention = fitting.fit_matmul(products), tables.attention("fp8")
    others = {
        format.kernel: tables.matmul(format.kernel, format.bytes) for format in (precision.FP8_BLOCK, precision.NVFP4)
    }
    authors = "NVIDIA's and LLMServingSim's" if len(over_prefix) else "NVIDIA's"
    usual = load_profile("h100")
    return DeviceProfile(
        name=name,
        gpu=name,
        generation=gpu.generation,
        source=f"fitted to {authors} operator times",
        errors={
            "attention": _held_out_error(attention, fit_attention, fitting.attention_times),
            "matrix products": _held_out_error(products, fitting.fit_matmul, fitting.matmul_times),
        },
        covers=Coverage(
            prompt_tokens=int((prefill["cached"] + prefill["new"]).max()), cached_tokens=int(prefill["cached"].max())
        ),
        memory_bytes=round(gpu.memory_gib * 2**30),
        attention=fit_attention(attention),
        other_attention={"fp8": fit_attention(fp8_attention)} if len(fp8_attention) and gpu.slots == 1 else {},
        matmul=matmul,
        fp8_matmul=fitting.fit_matmul(fp8_products) if len(fp8_products) else None,
        other_matmul={kernel: fitting.fit_matmul(points) for kernel, points in others.items() if len(points)},
        elementwise=Link(latency_s=GRAPH_LAUNCH_S, bytes_per_s=matmul.bytes_per_s),
        node_gpus=gpu.node_gpus,
        host_bytes_per_s=gpu.pcie_bytes_per_s * LINK_SHARE,
        network_bytes_per_s=gpu.network_bytes_per_s * LINK_SHARE,
        overhead=usual.overhead,
        engines=usual.engines,
    )


def all_reduce(name: str, tables: Tables) -> dict[int, Link]:
    """As measured within a node, and by the arithmetic of a ring or a tree beyond it."""
    gpu = GPUS[name]
    # The L40S has no table. It takes the other PCIe card's, at its own link's rate.
    linked = GPUS["rtx-pro-6000"] if name == "l40s" else gpu
    links = {}
    for size in (2, 4, 8):
        points = public.all_reduce(linked.table_name, size)
        if len(points := points if len(points) else tables.all_reduce(size)):
            link = fitting.fit_link(points)
            links[size] = Link(link.latency_s, link.bytes_per_s * gpu.pcie_bytes_per_s / linked.pcie_bytes_per_s)
    measured = max(links)
    within = links[measured]
    for size in (2**power for power in range(measured.bit_length(), LARGEST.bit_length())):
        doublings = math.log2(size / measured)
        if size <= gpu.node_gpus:  # a ring moves 2 (n - 1) / n of the bytes
            links[size] = _rounded(
                within.latency_s * (1 + doublings / 2), within.bytes_per_s * (1 - 1 / measured) / (1 - 1 / size)
            )
        else:  # each GPU takes its share of the node's sum across the network
            crossing_s = 2 * (1 - measured / size) / measured / (gpu.network_bytes_per_s * LINK_SHARE)
            links[size] = _rounded(
                within.latency_s + 2 * doublings * NETWORK_HOP_S, 1 / (1 / within.bytes_per_s + crossing_s)
            )
    return links


def all_to_all(name: str, wheel: Path) -> dict[int, Link]:
    """Between nodes only Hopper was measured. Others take its latency, and its rate in step with their network."""
    gpu, hopper = GPUS[name], GPUS["h200"]
    points = Tables(wheel, gpu.table_name).all_to_all("sglang/0.5.12", nodes=1)
    if not len(points):
        return {}
    links = {gpu.node_gpus: fitting.fit_link(points)}
    for nodes in (2, 4, 8):
        if nodes * gpu.node_gpus <= LARGEST:
            link = fitting.fit_link(Tables(wheel, hopper.table_name).all_to_all("sglang/0.5.6.post2", nodes))
            faster = gpu.network_bytes_per_s / hopper.network_bytes_per_s
            links[nodes * gpu.node_gpus] = _rounded(link.latency_s, link.bytes_per_s * faster)
    return links


def fit_profile(name: str, wheel: Path) -> DeviceProfile:
    tables = Tables(wheel, GPUS[name].table_name)
    profile = plain_operators(name, tables)
    experts, other_attention, errors = {}, dict(profile.other_attention), dict(profile.errors)
    for format, sources in (EXPERT_TABLES | (BLACKWELL_TABLES if profile.generation == "Blackwell" else {})).items():
        found = (tables.experts(*source) for source in sources)
        if (table := next((table for table in found if len(table)), None)) is not None:
            experts[format.kernel], errors[f"{format.label} experts"] = fit_operators.experts(table, format, profile)
    fitters = {"latent": fit_operators.latent, "sparse": fit_operators.sparse, "linear": fit_operators.recurrent}
    for kind, fitter in fitters.items():
        if fitted := fitter(tables, profile):
            other_attention |= fitted[0]
            errors[f"{kind} attention"] = fitted[1]
    print(name, errors, flush=True)
    return structs.replace(
        profile,
        experts=experts,
        other_attention=other_attention,
        all_reduce=all_reduce(name, tables),
        all_to_all=all_to_all(name, wheel),
    )


def _rounded(latency_s: float, bytes_per_s: float) -> Link:
    return Link(float(f"{latency_s:.4g}"), float(f"{bytes_per_s:.4g}"))


def _held_out_error(points, fitter, predict) -> float:
    return round(fitting.mean_error(fitting.held_out(points, fitter, predict), points), 3)


if __name__ == "__main__":
    for name in sys.argv[2:] or GPUS:
        write_profile(fit_profile(name, Path(sys.argv[1])), FOLDER / f"{name}.json")
