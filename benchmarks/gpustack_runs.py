"""Rebuilds the runs of GPUStack's performance lab, which send all their requests at once. See docs/fleet-runs.md."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from harness import DATA
from llm_d_runs import load_tests

import sim
from sim.errors import InputError

REPEATED_PAGE = "glm-4.5-air/h100"  # it has the A100's figures
FOLDERS = {
    "DeepSeek-R1-0528": "deepseek-ai--DeepSeek-R1",
    "gpt-oss-120b": "openai--gpt-oss-120b",
    "gpt-oss-20b": "openai--gpt-oss-20b",
    "Qwen3-235B-A22B-Instruct-2507": "Qwen--Qwen3-235B-A22B",
    "Qwen3-32B": "Qwen--Qwen3-32B",
}
GLM = {
    "architectures": ["Glm4MoeForCausalLM"],
    "model_type": "glm4_moe",
    "num_attention_heads": 96,
    "num_experts_per_tok": 8,
    "n_shared_experts": 1,
    "vocab_size": 151552,
    "max_position_embeddings": 131072,
}
# The models that have no folder in the data.
CONFIGS = {
    "Qwen3-14B": {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "max_position_embeddings": 40960}
    | {"num_hidden_layers": 40, "hidden_size": 5120, "intermediate_size": 17408}
    | {"num_attention_heads": 40, "vocab_size": 151936},
    "GLM-4.5-Air": GLM
    | {"num_hidden_layers": 46, "hidden_size": 4096, "intermediate_size": 10944}
    | {"first_k_dense_replace": 1, "n_routed_experts": 128, "moe_intermediate_size": 1408},
    "GLM-4.6": GLM
    | {"num_hidden_layers": 92, "hidden_size": 5120, "intermediate_size": 12288}
    | {"first_k_dense_replace": 3, "n_routed_experts": 160, "moe_intermediate_size": 1536},
}
OPTIONS = {
    "tensor_parallel": "-tp|--tp|--tp-size",
    "expert_parallel": "--ep-size",
    "batch_tokens": "--max-num-batched-tokens",
    "context_tokens": "--max-model-len",
}
# The defaults of vLLM 0.10 and 0.11, where they are not today's.
OLD_VLLM = {"memory_share": 0.9, "page_tokens": 16}
FIGURES = ("duration_s", "mean_ttft_ms", "mean_tpot_ms", "p99_itl_ms")


@dataclass(frozen=True)
class Run:
    deployment: str
    kind: str
    errors: list[float] | None  # in each of FIGURES, or None if `sim` refuses it


def model_path(name: str, folder: Path) -> Path:
    if name in FOLDERS:
        return DATA / "models" / FOLDERS[name]
    shared = {"num_key_value_heads": 8, "head_dim": 128, "torch_dtype": "bfloat16"}
    (folder / name).mkdir(exist_ok=True)
    (folder / name / "config.json").write_text(json.dumps(CONFIGS[name] | shared))
    return folder / name


def scenario_of(row: dict[str, str], engine: str, folder: Path) -> sim.Scenario:
    command = row["serve_command"]
    name = re.search(r"(?:serve|--model|--model-path) (\S+)", command)[1].rpartition("/")[2]
    fleet = {"gpu": row["page"].rpartition("/")[2], "tensor_parallel": 1} | (OLD_VLLM if engine == "vllm" else {})
    fleet |= {key: found[1] for key, flags in OPTIONS.items() if (found := re.search(rf" (?:{flags}) (\d+)", command))}
    if name.endswith("-FP8"):
        fleet["weights_dtype"] = "fp8"
    # --enable-dp-attention does nothing without --dp, which no command has.
    model = model_path(name.removesuffix("-FP8"), folder)
    return sim.Scenario.load(
        set=[f"fleet.{key}={value}" for key, value in fleet.items()], model=str(model), rules=engine
    )


def write_trace(row: dict[str, str], path: Path) -> Path:
    """Only the totals are known, so the requests share them evenly."""
    requests = int(row["requests"])
    prompt_tokens, output_tokens = (round(int(row[key]) / requests) for key in ("input_tokens", "output_tokens"))
    with path.open("w") as file:
        for index in range(requests):
            blocks = [{"id": str(index), "tokens": prompt_tokens}]
            print(json.dumps({"time": 0, "output_tokens": output_tokens, "blocks": blocks}), file=file)
    return path


def score(row: dict[str, str], folder: Path) -> Run:
    engine = "sglang" if "sglang" in row["serve_command"] else "vllm"
    deployment = f"{row['page']}: {row['serve_command']}"
    kind = "dense" if re.match(r"qwen3-\d+b/", row["page"]) else "experts"
    kind += ", A100" if row["page"].endswith("a100") else ", Hopper"
    try:
        found = sim.run(write_trace(row, folder / "burst.jsonl"), scenario_of(row, engine, folder)).summary
    except InputError:
        return Run(deployment, kind, None)
    if any(found.rejected.values()):
        return Run(deployment, kind, None)
    simulated = (found.duration_s, 1000 * found.ttft_s.mean, 1000 * found.tpot_s.mean, 1000 * found.inter_token_s.p99)
    return Run(deployment, kind, [value / float(row[key]) - 1 for value, key in zip(simulated, FIGURES, strict=True)])


def runs(folder: Path) -> list[Run]:
    """Of vLLM and SGLang."""
    rows = load_tests("gpustack_lab")
    return [score(row, folder) for row in rows if "trtllm" not in row["serve_command"] and row["page"] != REPEATED_PAGE]


def show(found: list[Run]) -> None:
    """The median error of each deployment, and then the median size of the errors of each kind."""
    by_deployment, by_kind = defaultdict(list), defaultdict(list)
    for run in found:
        by_deployment[run.deployment].append(run.errors)
        by_kind[run.kind].append(run.errors)
    print("deployment", "answered", *FIGURES, sep=" | ")
    for groups, spelled in ((by_deployment, "+.0%"), (by_kind | {"all": [run.errors for run in found]}, ".0%")):
        for name, errors in groups.items():
            answered = np.array([error for error in errors if error]).reshape(-1, len(FIGURES))
            medians = np.median(answered if "+" in spelled else abs(answered), axis=0) if len(answered) else []
            print(name, f"{len(answered)} of {len(errors)}", *(format(value, spelled) for value in medians), sep=" | ")
