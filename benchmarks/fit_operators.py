"""Fits the kernels of experts and of latent, sparse and linear attention to NVIDIA's tables.

Each function gives a kernel and its mean error on a fifth of the points that the fit did not see.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from msgspec import structs
from operator_tables import SGLANG, Tables

from sim.latency import fitting, operators
from sim.latency.attention import work_of
from sim.latency.profile import Attention, DeviceProfile, ExpertKernel
from sim.latency.steps import attention_model
from sim.model.layers import Experts, Indexer, Latent, Recurrent
from sim.model.parallel import Parallel
from sim.model.precision import Format

DEEPSEEK = Latent(heads=128, kv_rank=512, q_rank=1536, head_size=128, rope_size=64, value_size=128)
SPARSE_MODELS = {  # a layer, and the hidden size
    "DeepseekV32ForCausalLM": (
        structs.replace(DEEPSEEK, indexer=Indexer(heads=64, size=128, chosen_tokens=2048)),
        7168,
    ),
    "GlmMoeDsaForCausalLM": (
        structs.replace(
            DEEPSEEK,
            q_rank=2048,
            head_size=192,
            value_size=256,
            indexer=Indexer(heads=32, size=128, chosen_tokens=2048),
        ),
        6144,
    ),
}


def scored_fit(start, free: list[str], predict: Callable, seconds: np.ndarray):
    left_out = np.arange(len(seconds)) % 5 == 0  # the rows are shuffled
    partly = fitting.fit(start, free, lambda kernel: predict(kernel)[~left_out], seconds[~left_out])
    error = np.abs(predict(partly) / seconds - 1)[left_out].mean()
    return fitting.fit(start, free, predict, seconds), round(float(error), 3)


def experts(table: pd.DataFrame, format: Format, profile: DeviceProfile) -> tuple[ExpertKernel, float]:
    def padding(row) -> float:
        block = Experts(experts=row.num_experts, active=row.topk, width=row.inter_size)
        return block.tile_padding(row.hidden_size, Parallel(row.moe_tp_size)) if format.kernel == "mxfp4" else 1

    rows = (table.num_tokens * table.topk).to_numpy()
    sizes = {
        "rows": rows,
        "used": np.minimum(rows, table.num_experts.to_numpy()),
        "weights": (3 * table.hidden_size * table.inter_size / table.moe_tp_size).to_numpy()
        * [padding(row) for row in table.itertuples()],
        "weight_bytes": format.bytes,
        "hidden": table.hidden_size.to_numpy(),
    }
    start = structs.replace(operators.expert_kernel(profile, format.kernel), padding_rows=8, overlap=2)
    # Padding and fetching both grow with the experts in use, so the rate is held at the best that the GPU showed.
    start = structs.replace(start, bytes_per_s=max(profile.attention.bytes_per_s, profile.matmul.bytes_per_s))
    free = [name for name in start.__struct_fields__ if name != "bytes_per_s"]
    return scored_fit(start, free, lambda kernel: operators.experts_s(kernel, **sizes), table.seconds.to_numpy())


def mixer_times(table: pd.DataFrame, kernels: dict[str, Attention]) -> np.ndarray:
    """For rows with a `mixer` that one GPU holds whole, and the `cached` and `new` tokens of each sequence."""
    seconds = np.empty(len(table))
    cached, new, sequences = (table[name].to_numpy() for name in ("cached", "new", "batch_size"))
    for (mixer, element_bytes), at in table.groupby(["mixer", "element_bytes"], sort=False).indices.items():
        layers = [work.timed_by(kernels[work.kernel]) for work in work_of(mixer, 1, element_bytes)]
        seconds[at] = attention_model(layers).seconds(cached[at], new[at], sequences[at])
    return seconds


def latent(tables: Tables, profile: DeviceProfile) -> tuple[dict[str, Attention], float] | None:
    """Decodes alone: a prefill expands its latents, and runs the plain kernel."""
    where = "kv_cache_dtype == 'bfloat16' and num_heads >= 8 and kernel_source != 'triton'"
    table = tables.read("mla", SGLANG, "generation_mla", where)
    if table.empty:
        return None
    mixers = [structs.replace(DEEPSEEK, heads=heads) for heads in table.num_heads]
    table = table.assign(mixer=mixers, element_bytes=2, cached=table.step, new=1)
    start = structs.replace(profile.attention, decode_flops_per_s=profile.attention.flops_per_s)
    free = ["decode_launch_s", "decode_head_s", "decode_flops_per_s", "bytes_per_s"]
    kernel, error = scored_fit(start, free, lambda k: mixer_times(table, {"latent": k}), table.seconds.to_numpy())
    return {"latent": kernel}, error


def recurrent(tables: Tables, profile: DeviceProfile) -> tuple[dict[str, Attention], float] | None:
    """The gated delta rule, without its convolution, which counts among the small kernels."""
    where = "kernel_source.str.contains('delta_rule') and num_tokens <= 32768 and (phase != 'context' or seq_len > 32)"
    table = tables.read("linear_attention", SGLANG, "gdn", where)
    if table.empty:
        return None
    mixers = [
        Recurrent(heads=row.num_v_heads, key_heads=row.num_k_heads, key_size=128, value_size=128, conv_tokens=4)
        for row in table.itertuples()
    ]
    table = table.assign(mixer=mixers, element_bytes=2, cached=0, new=table.seq_len.where(table.phase == "context", 1))
    table = table[(table.new == 1) | (table.batch_size <= 4)]
    start = Attention(launch_s=5e-5, flops_per_s=5e13, decode_launch_s=4e-6, bytes_per_s=profile.matmul.bytes_per_s)
    free = ["launch_s", "flops_per_s", "decode_launch_s", "bytes_per_s"]
    kernel, error = scored_fit(start, free, lambda k: mixer_times(table, {"recurrent": k}), table.seconds.to_numpy())
    return {"recurrent": kernel}, error


def sparse(tables: Tables, profile: DeviceProfile) -> tuple[dict[str, Attention], float] | None:
    """The tables time a whole attention block, so its matrices are timed by the profile and the rest is fitted.

    Short prefills are left out: they measure the host's launches.
    """
    where = "gemm_type == 'fp8_block' and batch_size <= 256 and step <= 131072 and op_name == "
    prefills = "'dsa_context_module' and 8192 <= isl * batch_size <= 32768 and isl >= 4096"
    parts = [
        tables.read("sparse_attention", SGLANG, "dsa_generation_module", where + "'dsa_generation_module'"),
        tables.read("sparse_attention", SGLANG, "dsa_context_module", where + prefills),
    ]
    table = pd.concat([part[:600] for part in parts])
    if table.empty:
        return None
    mixers, products_s = [], []
    for row in table.itertuples():
        whole, hidden = SPARSE_MODELS[row.architecture]
        mixers.append(structs.replace(whole, heads=row.num_heads))
        sizes = np.array([matrix[1:] for matrix in mixers[-1].matrices(hidden, Parallel())]).T
        products_s.append(
            operators.matmul_s(
                operators.matmul_kernel(profile, "fp8_block"),
                rows=row.isl * row.batch_size,
                outputs=sizes[0],
                inputs=sizes[1],
                weight_bytes=1,
                element_bytes=2,
            ).sum()
        )
    element_bytes = np.where(table.kv_cache_dtype == "fp8", 1, 2)
    table = table.assign(mixer=mixers, element_bytes=element_bytes, cached=table.step, new=table.isl)
    plain = structs.replace(profile.attention, tile_tokens=1, slots=1, setup_keys=0, decode_head_s=0)

    def kernels(both: Attention) -> dict[str, Attention]:
        """One fit has both: `decode_flops_per_s` stands in for the indexer's rate."""
        indexer = structs.replace(plain, launch_s=0, decode_launch_s=0, flops_per_s=both.decode_flops_per_s)
        return {"sparse": structs.replace(both, decode_flops_per_s=None), "indexer": indexer}

    start = structs.replace(plain, setup_keys=100, decode_flops_per_s=plain.flops_per_s)
    free = ["flops_per_s", "decode_flops_per_s", "decode_launch_s", "setup_keys"]
    both, error = scored_fit(
        start, free, lambda both: mixer_times(table, kernels(both)) + products_s, table.seconds.to_numpy()
    )
    return kernels(both), error
