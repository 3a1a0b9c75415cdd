"""NVIDIA's operator times, from the wheel of aiconfigurator-core 0.12.0 (Apache-2.0), as points to fit.

    pip install pandas
    pip download --no-deps aiconfigurator-core==0.12.0

Only the tables under systems/data are opened. The wheel's end-to-end measurements are not.
"""

import io
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
from public_latency import rows

from sim.latency.fitting import ATTENTION, MATMUL, TRANSFER, Points, as_points

VLLM, SGLANG = "vllm/0.24.0", "sglang/0.5.14"
_MOST_POINTS = 3000


class Tables:
    """Those of one GPU."""

    def __init__(self, wheel: Path, gpu: str) -> None:
        self._wheel, self._gpu = zipfile.ZipFile(wheel), gpu

    def read(self, folder: str, version: str, name: str, where: str = "latency > 0") -> pd.DataFrame:
        """A sample of the rows that match, with `seconds`. Empty if this GPU has no such table."""
        path = f"aiconfigurator_core/systems/data/{self._gpu}/{folder}/{version}/{name}_perf.parquet"
        if path not in self._wheel.namelist():
            return pd.DataFrame()
        table = pd.read_parquet(io.BytesIO(self._wheel.read(path))).query(where)
        if "latency" in table:
            table = table.assign(seconds=table.latency / 1000)
        return table.sample(min(len(table), _MOST_POINTS), random_state=0)

    def attention(self, kv_dtype: str) -> Points:
        """Prefills and decodes, with the heads that the public extract has."""
        common = f"kv_cache_dtype == '{kv_dtype}' and window_size == 0 and head_dim == 128 and num_heads >= 4"
        common += " and num_key_value_heads <= 8 and num_heads >= 4 * num_key_value_heads"
        prefills = self.read("attention", VLLM, "context_attention", common + " and isl > 1 and batch_size <= 8")
        decodes = self.read("attention", VLLM, "generation_attention", common + " and batch_size <= 512")
        table = pd.concat([prefills, decodes])
        if table.empty:
            return as_points(ATTENTION, [])
        names = {"num_heads": "heads", "num_key_value_heads": "kv_heads", "head_dim": "head_size"}
        table = table.rename(columns=names | {"batch_size": "sequences", "step": "cached", "isl": "new"})
        return _points(ATTENTION, table.assign(element_bytes=1 if kv_dtype == "fp8" else 2))

    def matmul(self, dtype: str, weight_bytes: float) -> Points:
        """Within the sizes of the public extract, which are those of real layers."""
        public = pd.DataFrame(rows("gemm", gpu="b200_sxm"))[["m", "n", "k"]].astype(int)
        within = " and ".join(f"{public[size].min()} <= {size} <= {public[size].max()}" for size in "mnk")
        version = SGLANG if dtype == "fp8_block" else VLLM  # vLLM's times of it are those of the host's launches
        table = self.read("gemm", version, "gemm", f"gemm_dtype == '{dtype}' and {within}")
        if table.empty:
            return as_points(MATMUL, [])
        table = table.rename(columns={"m": "rows", "n": "outputs", "k": "inputs"})
        return _points(MATMUL, table.assign(weight_bytes=weight_bytes, element_bytes=2))

    def all_reduce(self, gpus: int) -> Points:
        where = f"backend == 'vllm_graph' and num_gpus == {gpus} and {2**12} <= message_size <= {2**27}"
        table = self.read("comm", VLLM, "custom_allreduce", where)
        return _points(TRANSFER, table.assign(bytes=2 * table.message_size))

    def all_to_all(self, version: str, nodes: int) -> Points:
        """DeepEP's low-latency dispatch and combine together, by the bytes that each GPU sends and gets back."""
        table = self.read("comm", version, "wideep_deepep_ll", f"node_num == {nodes} and num_topk >= 4")
        if table.empty:
            return as_points(TRANSFER, [])
        moved_bytes = 3 * table.num_token * table.num_topk * table.hidden_size
        seconds = (table.dispatch_avg_t_us + table.combine_avg_t_us) / 1e6
        return _points(TRANSFER, table.assign(bytes=moved_bytes, seconds=seconds))

    def experts(self, version: str, dtype: str) -> pd.DataFrame:
        """Where the experts in use are known: tokens are dealt evenly, or there is one, or there are very many.

        DeepSeek-V3 and Nemotron are left out: one routes within groups, and the other's experts have no gate.
        So is Marlin for mxfp4, which vLLM takes only where it has no other kernel.
        """
        where = (
            f"moe_dtype == '{dtype}' and moe_ep_size == 1 and moe_tp_size <= 8 and inter_size >= 128 * moe_tp_size"
            " and (distribution == 'balanced' or num_tokens == 1 or num_tokens * topk >= 128 * num_experts)"
            " and not (hidden_size == 7168 and num_experts == 256) and topk <= 10 and hidden_size != 2688"
            " and num_experts >= 32 and not kernel_source.str.contains('mxfp4moe_marlin')"
        )
        return self.read("moe", version, "moe", where)


def _points(kind: np.dtype, table: pd.DataFrame) -> Points:
    return as_points(kind, table.to_dict("records"))
