"""A fleet as the settings describe it: what each replica holds, how fast it steps, and what it all costs."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from sim import _core
from sim.errors import InputError, shown
from sim.files import read_toml
from sim.fleet.routers import ROUTERS
from sim.fleet.serving import DEFAULT_GPU, Serving
from sim.fleet.traffic import NANOS
from sim.latency.first_token import OUTPUT_TOKENS_PER_S
from sim.latency.profile import DeviceProfile, describe, load_profile
from sim.latency.steps import plain_step_model, step_model
from sim.scenario import Fleet, Latency, Scenario
from sim.units import counted

GIB = 2**30
# For activations and CUDA graphs. It gives the KV capacity that vLLM reports on H100s to within 1%.
_RESERVED_BYTES = 4 * GIB
_POOLED_BYTES_PER_S = 50e9  # a 400 Gbit/s link for each replica
_MOST_STEPS_PLANNED = 256


class DoesNotFitError(InputError):
    pass


@dataclass(frozen=True)
class Hardware:
    serving: Serving
    settings: Fleet
    latency: Latency
    gpu: str
    profile: DeviceProfile
    tensor_parallel: int
    kv_element_bytes: int
    kv_tokens: int  # of a replica
    gpu_price: float | None
    price_source: str

    @classmethod
    def of(cls, serving: Serving, scenario: Scenario) -> "Hardware":
        """Raises InputError."""
        settings, shape = scenario.fleet, serving.shape
        _check(settings)
        profile = load_profile(scenario.latency.profile or settings.gpu or DEFAULT_GPU)
        if not isinstance(profile, DeviceProfile):
            raise InputError(f"{profile.name} is the profile of a hosted API, and a fleet needs that of a device")
        # Engines store 16 bits, even if kernels were timed in 32.
        element_bytes = 1 if settings.kv_dtype == "fp8" else 2

        def room(gpus: int) -> int:
            free = profile.memory_bytes * settings.memory_share - shape.weight_bytes(gpus)
            reserved = min(_RESERVED_BYTES, profile.memory_bytes / 16)
            return math.floor((free - reserved) / shape.kv_bytes_per_token(gpus, element_bytes))

        # By default, the fewest GPUs with room for a long prompt.
        sizes = [settings.tensor_parallel] if settings.tensor_parallel else [1, *profile.all_reduce]
        gpus = next((size for size in sizes if room(size) >= min(shape.context_tokens, 32_768)), sizes[-1])
        kv_tokens = room(gpus) if settings.kv_tokens is None else int(settings.kv_tokens)
        gpu = settings.gpu or profile.name
        if kv_tokens <= 0 and settings.kv_tokens is None:
            raise DoesNotFitError(
                f"{shape.name} leaves no room for a KV cache on {gpus} x {gpu}: its weights take "
                f"{shape.weight_bytes(gpus) / GIB:,.0f} of each "
                f"{profile.memory_bytes / GIB:,.0f} GiB. Raise fleet.tensor_parallel, or choose a larger fleet.gpu"
            )
        price, source = _price(gpu, scenario)
        return cls(serving, settings, scenario.latency, gpu, profile, gpus, element_bytes, kv_tokens, price, source)

    @property
    def replicas(self) -> int:
        return self.settings.replicas or 1

    @property
    def router(self) -> str:
        return self.settings.router or "round_robin"

    @property
    def gpus(self) -> int:
        return self.replicas * self.tensor_parallel

    @property
    def cost_per_hour(self) -> float | None:
        if self.gpu_price is None:
            return None
        return self.gpus * self.gpu_price + self.replicas * (self.settings.dram_gib or 0) * self.settings.dram_price

    @property
    def context_tokens(self) -> int:
        return self.settings.context_tokens or self.serving.shape.context_tokens

    @property
    def request_s(self) -> float:
        """Before a request reaches its engine."""
        if self.latency.overhead_s is not None or self.latency.prefill_tokens_per_s:
            return self.latency.overhead_s or 0.0
        return self.profile.overhead.request_s

    def steps(self) -> _core.StepModel:
        slowdown = self.settings.slowdown
        if rate := self.latency.prefill_tokens_per_s:
            return plain_step_model(
                rate / slowdown, (self.latency.output_tokens_per_s or OUTPUT_TOKENS_PER_S) / slowdown
            )
        fp8_kv = self.settings.kv_dtype == "fp8"
        return step_model(self.serving.shape, self.profile, self.tensor_parallel, fp8_kv, slowdown)

    def engine(self, page_tokens: int) -> NDArray[np.void]:
        settings, shape, rules = self.settings, self.serving.shape, self.serving.engine
        on_each = shape.kv_bytes_per_token(self.tensor_parallel, self.kv_element_bytes) * page_tokens
        in_all = shape.kv_bytes_per_token(1, self.kv_element_bytes) * page_tokens
        values = {
            "page_tokens": page_tokens,
            "batch_tokens": settings.batch_tokens,
            "capacity_pages": self.kv_tokens // page_tokens,
            "sequence_pages": math.ceil(shape.window_bytes(self.tensor_parallel, self.kv_element_bytes) / on_each),
            "host_pages": (settings.dram_gib or 0) * GIB // in_all,
            "ttl": np.iinfo(np.int64).max if settings.ttl is None else round(settings.ttl * NANOS),
            "host_page_s": in_all / self._host_bytes_per_s(),
            "max_sequences": min(settings.max_sequences, settings.batch_tokens),
            "max_stretch": _MOST_STEPS_PLANNED,
            "shares_host": bool(settings.dram_shared),
        }
        fields = _core.ENGINE.names or ()
        return np.array(
            [tuple(values[name] if name in values else getattr(rules, name) for name in fields)], _core.ENGINE
        )

    def assumptions(self) -> list[str]:
        settings, rate = self.settings, self.latency.prefill_tokens_per_s
        room = "as set" if settings.kv_tokens is not None else f"what {settings.memory_share:.0%} of its memory leaves"
        sentences = [
            f"Steps are timed at {rate:,.10g} tokens a second."
            if rate
            else f"Steps are timed as {describe(self.profile)}.",
            f"A replica holds {self.kv_tokens:,} KV tokens ({room}), and batches {settings.batch_tokens:,} a step.",
        ]
        if settings.dram_gib:
            sentences.append(
                f"Host memory copies all that is computed, loads at {self._host_bytes_per_s() / 1e9:,.0f} GB/s "
                f"and costs ${settings.dram_price:g} a GiB-hour (fleet.dram_price)."
            )
        return [*sentences, self.describe_price()]

    def describe_price(self) -> str:
        if self.gpu_price is None:
            return f"No price is known for {self.gpu}: give dollars an hour with --set gpu_prices.{self.gpu}=2.50."
        return f"Each {self.gpu} costs ${self.gpu_price:.2f} an hour ({self.price_source})."

    def __str__(self) -> str:
        each = f"{self.tensor_parallel} x " * (self.tensor_parallel > 1) + self.gpu
        return f"{counted(self.replicas, 'replica')} of {each}"

    def _host_bytes_per_s(self) -> float:
        if self.settings.dram_gb_per_s:
            return self.settings.dram_gb_per_s * 1e9
        shape = self.serving.shape
        # Each GPU has a link of its own, but GPUs that hold the same KV heads all load them.
        links = shape.kv_elements() / shape.kv_elements(self.tensor_parallel)
        return min(
            self.profile.host_bytes_per_s * links, _POOLED_BYTES_PER_S if self.settings.dram_shared else math.inf
        )


def _check(settings: Fleet) -> None:
    for key, known in (("router", ROUTERS), ("policy", _core.POLICIES)):
        if (value := getattr(settings, key)) is not None and value not in known:
            raise InputError(f"fleet.{key}={shown(value)}: expected one of {', '.join(known)}")
    if settings.policy == "optimal" and (settings.replicas or 1) > 1:
        raise InputError("fleet.policy=optimal: it cannot foresee routing, so it serves one replica only")
    if not 1 <= settings.batch_tokens <= 1e9:
        raise InputError("fleet.batch_tokens: expected 1 to 1G")


def _price(gpu: str, scenario: Scenario) -> tuple[float | None, str]:
    own = {name.lower(): price for name, price in scenario.gpu_prices.items()}
    for name in (gpu.lower(), Path(gpu).stem.lower()):
        if name in own:
            return own[name], "as set"
    listed = read_toml(Path(__file__).with_name("prices.toml"))
    return listed["gpus"].get(gpu.lower()), f"{listed['source']} on {listed['as_of']}; set gpu_prices.{gpu}"
