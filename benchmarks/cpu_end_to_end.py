"""Calibrates on this CPU from kernels and one prompt, then predicts a real model's prefill, cold and cached.

Needs torch and transformers, and downloads the model. Exits with 1 if any prediction is off by more than 20%.
"""

import copy
import sys
import tempfile
import time
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModelForCausalLM

import sim
from sim.latency import fitting
from sim.latency.profile import write_profile

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ANCHOR = (0, 1500)
POINTS = [
    (0, 256),
    (0, 1024),
    (0, 2048),
    (0, 4096),
    (0, 8000),
    (768, 256),
    (2048, 2048),
    (3840, 256),
    (7744, 256),
    (7936, 64),
]


@torch.inference_mode()
def prefill_s(model, cached: int, new: int) -> float:
    tokens = torch.randint(model.config.vocab_size, (1, cached + new))
    cache = model(tokens[:, :cached], logits_to_keep=1).cache if cached else None
    times = []
    while len(times) < 2 or (sum(times) < 8 and len(times) < 5):
        reused = copy.deepcopy(cache)
        began = time.perf_counter()
        model(tokens[:, cached:], cache=reused, logits_to_keep=1)
        times.append(time.perf_counter() - began)
    return min(times)


def main() -> bool:
    config = hf_hub_download(MODEL, "config.json")
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, attn_implementation="sdpa")
    kernels = sim.calibrate(config, "torch").profile
    with tempfile.TemporaryDirectory() as folder:
        profile, table = Path(folder, "kernels.json"), Path(folder, "prompt.csv")
        write_profile(kernels, profile)
        table.write_text(f"cached,new,seconds\n{ANCHOR[0]},{ANCHOR[1]},{prefill_s(model, *ANCHOR)}\n")
        corrected = sim.calibrate_from(table, profile=str(profile)).profile

    print(kernels.source, kernels.errors, "| cached | new | measured | kernels alone | with one prompt |", sep="\n")
    worst = 0.0
    for cached, new in POINTS:
        measured = prefill_s(model, cached, new)
        point = fitting.as_points(fitting.PROMPT, [{"cached": cached, "new": new, "seconds": measured}])
        alone, error = (fitting.prompt_times(p, point, p.model)[0] / measured - 1 for p in (kernels, corrected))
        print(f"| {cached:,} | {new:,} | {measured:.2f} s | {alone:+.0%} | {error:+.0%} |", flush=True)
        worst = max(worst, abs(error))
    return worst <= 0.2


if __name__ == "__main__":
    sys.exit(0 if main() else 1)
