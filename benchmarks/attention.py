"""Our attention kernels beside PyTorch's, interleaved in one run. Exits with 1 if the target is missed.

usage: python benchmarks/attention.py [BACKEND]     (needs torch)
"""

import statistics
import sys

from sim_kernels import best_backend
from sim_kernels.backends import load_backend
from sim_kernels.reference import check, random_inputs
from sim_kernels.timing import seconds

HEADS, KV_HEADS, DIM = 32, 8, 128
SHAPES = [(0, 1024), (0, 4096), (4096, 256), (8192, 32)]  # cached and new tokens
GPU_SHAPES = [*SHAPES, (0, 16384)]
TARGETS = {"cpp": 1.2, "cupy": 1.0}
ROUNDS = 3


def main(name: str) -> bool:
    backends = load_backend(name), load_backend("torch")
    print(f"{name} on {backends[0].device()}, torch on {backends[1].device()}")
    for backend in backends:
        check(backend, HEADS, KV_HEADS, DIM)
    ratios = []
    for cached, new in GPU_SHAPES if name == "cupy" else SHAPES:
        inputs = random_inputs(HEADS, KV_HEADS, DIM, cached, new)
        launches = [(backend, backend.attention(*inputs)) for backend in backends]
        rounds = [[seconds(backend, launch, 0.5) for backend, launch in launches] for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        gigaflops = 4 * HEADS * DIM * new * (cached + (new + 1) / 2) / 1e9
        ratios.append(theirs / ours)
        rates = f"{gigaflops / ours:,.0f} against {gigaflops / theirs:,.0f} GFLOP/s"
        print(f"cached {cached:5}, new {new:5}: {rates}, {ratios[-1]:.2f} times")
    mean = statistics.geometric_mean(ratios)
    print(f"geometric mean {mean:.2f}, target {TARGETS.get(name, 'none')}")
    return mean >= TARGETS.get(name, 0)


if __name__ == "__main__":
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):  # on a GPU, FlashAttention-2
        met = main(sys.argv[1] if len(sys.argv) > 1 else best_backend())
    sys.exit(0 if met else 1)
