"""The memory that `sim` gives a replica, beside what engines reported at start-up. See docs/fleet-fit.md."""

from harness import DATA

from sim.fleet.memory import GIB, replica_memory
from sim.latency.profile import load_profile
from sim.model.config import shape_of
from sim.model.parallel import Parallel

# The model, GPU, tensor parallelism, engine, memory share and report, from load-tests/kv_capacity.csv. Where a report
# gives no share, it is the default of the engine's release then.
REPORTS = [
    ("openai--gpt-oss-120b", "h100", 1, "vllm", 0.9, "weights 65.97 or 64.38 GiB; KV -2.14 GiB"),
    ("openai--gpt-oss-120b", "h100", 1, "vllm", 0.95, "KV 1.71 GiB"),
    ("openai--gpt-oss-120b", "h200", 1, "vllm", 0.92, "1,630,790 tokens"),
    ("Qwen--Qwen3-235B-A22B-FP8", "h100", 4, "vllm", 0.9, "178,880 tokens"),
    ("Qwen--Qwen3-32B", "h100", 2, "vllm", None, "298,000 tokens"),
    ("Qwen--Qwen3-32B", "h100", 2, "sglang", None, "321,856 tokens"),
]

if __name__ == "__main__":
    for model, gpu, tensor, engine, share, reported in REPORTS:
        shape, profile = shape_of(str(DATA / "models" / model)), load_profile(gpu)
        memory = replica_memory(
            shape, profile, Parallel(tensor), engine=engine, fp8_kv=False, memory_share=share, batch_tokens=8192
        )
        tokens = memory.kv_bytes / shape.kv_bytes_per_token(tensor)
        print(
            f"{model}, {tensor} x {gpu}, {engine}, share {share or 'by default'}: weights "
            f"{memory.weight_bytes / GIB:.2f} GiB, KV {memory.kv_bytes / GIB:.2f} GiB, {tokens:,.0f} tokens. "
            f"Reported: {reported}"
        )
