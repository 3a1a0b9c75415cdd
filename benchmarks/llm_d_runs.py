"""Rebuilds llm-d's published load tests of routing and of offload to host memory. See docs/fleet-runs.md."""

import csv
import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle, groupby, islice, product
from pathlib import Path

import numpy as np
from harness import DATA

import sim

STAGE_S = 1000  # long enough for any stage's queue to drain
QUESTIONS = 5  # for each prefix
ROUTING_WARM_UP = (15, 50)
# From the guides' manifests, and the capacities from their reports.
ROUTING_SETTINGS = {"vllm": ["memory_share=0.95"], "sglang": ["memory_share=0.9"]}
OFFLOAD_SETTINGS = {
    ("qwen3-32b", "vllm"): ["kv_tokens=298000", "page_tokens=16"],
    ("qwen3-32b", "sglang"): ["kv_tokens=321856"],
    ("gpt-oss-120b", "vllm"): ["page_tokens=128", "max_sequences=512"],
}
# A Kubernetes service picks a pod at random for each connection, though the report calls it round robin.
ROUTERS = {"rr": "random", "precise": "llm_d_precise"}


@dataclass(frozen=True)
class Load:
    """The shared_prefix workload of inference-perf."""

    prefixes: int
    prefix_tokens: int
    question_tokens: int
    output_tokens: int

    def write(self, stages: list[tuple[float, float]], path: Path) -> Path:
        """Each stage has a rate and a duration. Prompts are shuffled once, and every stage starts from the first."""
        draw = random.Random(0)
        prompts = sorted(product(range(self.prefixes), range(QUESTIONS)), key=lambda _: draw.random())
        with path.open("w") as file:
            for stage, (rate, duration_s) in enumerate(stages):
                times = sorted(stage * STAGE_S + draw.random() * duration_s for _ in range(int(rate * duration_s)))
                for time, (prefix, question) in zip(times, islice(cycle(prompts), len(times)), strict=True):
                    blocks = [
                        {"id": f"p{prefix}", "tokens": self.prefix_tokens},
                        {"id": f"q{question}", "tokens": self.question_tokens},
                    ]
                    print(json.dumps({"time": time, "output_tokens": self.output_tokens, "blocks": blocks}), file=file)
        return path


@dataclass(frozen=True)
class Score:
    """One deployment's figures at each rate."""

    name: str
    rates: list[float]
    simulated: dict[str, list[float]]
    measured: dict[str, list[float]]

    def errors(self, figure: str) -> np.ndarray:
        return np.array(self.simulated[figure]) / self.measured[figure] - 1


def load_tests(table: str) -> list[dict[str, str]]:
    with (DATA / "load-tests" / f"{table}.csv").open() as file:
        return list(csv.DictReader(file))


def stage_figures(trace: Path, model: str, engine: str, settings: list[str]) -> list[dict[str, float]]:
    scenario = sim.Scenario.load(set=[f"fleet.{setting}" for setting in settings], model=model, rules=engine)
    rows = sim.run(trace, scenario).requests()
    time_s, ttft_s, total_s, output = (
        rows[name].to_numpy() for name in ("time_s", "ttft_s", "total_s", "output_tokens")
    )
    stages = np.cumsum(np.diff(time_s, prepend=0) > STAGE_S / 2)
    return [
        {
            "ttft_p50_s": np.median(ttft_s[sent]),
            "ttft_p90_s": np.percentile(ttft_s[sent], 90),
            "mean_ttft_s": ttft_s[sent].mean(),
            "mean_e2e_s": total_s[sent].mean(),
            "out_tok_s": output[sent].sum() / ((time_s + total_s)[sent].max() - time_s[sent].min()),
        }
        for sent in (stages == stage for stage in range(stages[-1] + 1))
    ]


def score(name: str, rows: list[dict[str, str]], stages: list[dict[str, float]], columns: dict[str, str]) -> Score:
    return Score(
        name=name,
        rates=[float(row["rate"]) for row in rows],
        simulated={figure: [stage[figure] for stage in stages] for figure in columns},
        measured={figure: [float(row[column]) for row in rows] for figure, column in columns.items()},
    )


def routing(folder: Path) -> Iterator[Score]:
    load = Load(prefixes=150, prefix_tokens=6000, question_tokens=1200, output_tokens=1000)
    for engine, group in groupby(load_tests("llmd_precise_routing"), lambda row: row["engine"]):
        rows = list(group)
        ladder = [(float(row["rate"]), float(row["seconds"])) for row in rows]
        trace = load.write([ROUTING_WARM_UP, *ladder], folder / "routing.jsonl")
        for arm, router in ROUTERS.items():
            settings = ["replicas=8", "tensor_parallel=2", "page_tokens=64", f"router={router}"]
            stages = stage_figures(trace, "qwen3-32b", engine, settings + ROUTING_SETTINGS[engine])[1:]
            columns = {figure: f"{arm}_{figure}" for figure in ("out_tok_s", "ttft_p50_s", "ttft_p90_s")}
            yield score(f"{engine}, {router}", rows, stages, columns)


def offload(folder: Path) -> Iterator[Score]:
    load = Load(prefixes=250, prefix_tokens=16000, question_tokens=256, output_tokens=256)
    deployments = groupby(load_tests("llmd_tiered_offload"), lambda row: (row["model"], row["engine"], row["host_gib"]))
    for (model, engine, host_gib), group in deployments:
        rows = list(group)
        trace = load.write([(float(row["rate"]), 60) for row in rows], folder / "offload.jsonl")
        router = "llm_d_tiered" if float(host_gib) else "llm_d_weighted"
        settings = [f"replicas={rows[0]['replicas']}", f"tensor_parallel={rows[0]['tp']}", f"dram_gib={host_gib}"]
        stages = stage_figures(trace, model, engine, [*settings, f"router={router}", *OFFLOAD_SETTINGS[model, engine]])
        columns = {figure: figure for figure in ("mean_ttft_s", "mean_e2e_s")}
        yield score(f"{model}, {engine}, {host_gib} GiB", rows, stages, columns)


def show(scores: Iterator[Score]) -> None:
    def rounded(values: list[float]) -> list[str]:
        return [f"{float(f'{value:.3g}'):g}" for value in values]

    for found in scores:
        print(f"{found.name}; requests a second", *rounded(found.rates), sep=" | ")
        for figure, measured in found.measured.items():
            error = f"median error {np.median(abs(found.errors(figure))):.0%}"
            print(f"  {figure}, simulated", *rounded(found.simulated[figure]), error, sep=" | ")
            print(f"  {figure}, measured", *rounded(measured), sep=" | ")
