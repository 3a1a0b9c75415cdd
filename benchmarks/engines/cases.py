"""Small workloads and settings, each of which presses on one part of a scheduler."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import sim

CHAT = """
[prefixes.system]
tokens = 900
variants = 4
[routes.chat]
prefixes = ["system"]
stages = [{ rate = 1.5, duration = 30 }]
turns = [1, 4]
think = [0, 4]
input_tokens = [10, 400]
output_tokens = [1, 200]
"""
BURSTS = """
[prefixes.system]
tokens = 1300
variants = 3
[routes.batch]
prefixes = ["system"]
count = 4
every = 3
burst = 25
input_tokens = [1, 900]
output_tokens = [1, 60]
"""
LONG_OUTPUTS = """
[prefixes.system]
tokens = 200
variants = 2
[routes.writer]
prefixes = ["system"]
stages = [{ rate = 3, duration = 20 }]
input_tokens = [20, 500]
output_tokens = [50, 900]
"""
DOCUMENTS = """
[prefixes.system]
tokens = 150
[prefixes.document]
tokens = 3000
variants = 12
[routes.questions]
prefixes = ["system", "document"]
stages = [{ rate = 2, duration = 50 }]
input_tokens = [10, 200]
output_tokens = [5, 80]
"""


@dataclass(frozen=True)
class Kind:
    workload: str
    settings: str  # under `fleet`
    model: str = "llama-3.1-8b"
    engines: tuple[str, ...] = ("vllm", "sglang")


KINDS = {
    "roomy": Kind(CHAT, "kv_tokens=200k"),
    "defaults-a100": Kind(BURSTS, "kv_tokens=200k gpu=a100"),
    "defaults-b200": Kind(BURSTS, "kv_tokens=200k gpu=b200"),
    "chunks": Kind(BURSTS, "kv_tokens=200k batch_tokens=512 max_sequences=256"),
    "few-sequences": Kind(BURSTS, "kv_tokens=200k max_sequences=6"),
    "pages-of-16": Kind(CHAT, "kv_tokens=16000 page_tokens=16"),
    "eviction": Kind(DOCUMENTS, "kv_tokens=19200"),
    "tight-bursts": Kind(BURSTS, "kv_tokens=7680 batch_tokens=1024 max_sequences=256"),
    "preemption": Kind(LONG_OUTPUTS, "kv_tokens=6400"),
    "declared-outputs": Kind(CHAT, "kv_tokens=16000 max_tokens=2000"),
    "window-chat": Kind(CHAT, "kv_tokens=200k tensor_parallel=2", "gpt-oss-120b", ("vllm",)),
    "window-eviction": Kind(DOCUMENTS, "kv_tokens=25600 tensor_parallel=2", "gpt-oss-120b", ("vllm",)),
    "window-preemption": Kind(LONG_OUTPUTS, "kv_tokens=7680 tensor_parallel=2", "gpt-oss-120b", ("vllm",)),
    "offload-documents": Kind(DOCUMENTS, "kv_tokens=12800 dram_gib=3 dram_gb_per_s=10", engines=("vllm",)),
    "offload-chat": Kind(CHAT, "kv_tokens=6400 dram_gib=8 dram_gb_per_s=10", engines=("vllm",)),
}


def generated(engine: str, names: list[str], seeds: int, folder: Path) -> Iterator[tuple[Path, str, list[str]]]:
    """Writes the traces of these kinds, and gives each with its model and its settings."""
    folder.mkdir(parents=True, exist_ok=True)
    for name in names:
        kind = KINDS[name]
        if engine not in kind.engines:
            continue
        workload = folder / f"{name}.toml"
        workload.write_text(kind.workload)
        for seed in range(seeds):
            trace = folder / f"{name}-{seed}.jsonl"
            trace.write_bytes(b"".join(sim.synthesize(workload, seed)))
            yield trace, kind.model, [f"fleet.{setting}" for setting in kind.settings.split()]
