"""A fleet as the settings describe it: what each replica holds, how fast it steps, and what it all costs."""

import math
from dataclasses import dataclass
from pathlib import Path

from sim import _core
from sim.errors import InputError, shown
from sim.files import read_toml
from sim.fleet.routers import ROUTERS
from sim.fleet.serving import DEFAULT_GPU, Serving
from sim.fleet.traffic import NEVER_NS
from sim.latency.first_token import OUTPUT_TOKENS_PER_S
from sim.latency.profile import DeviceProfile, describe, load_profile
from sim.latency.steps import plain_step_model, step_model
from sim.model.parallel import Parallel
from sim.scenario import Fleet, Latency, Scenario
from sim.units import NANOS, counted

GIB = 2**30
# For activations and CUDA graphs. It gives the KV capacity that vLLM reports on H100s to within 1%.
_RESERVED_BYTES = 4 * GIB
_POOLED_BYTES_PER_S = 50e9  # a 400 Gbit/s link for each replica
_MOST_STEPS_PLANNED = 256
_LONG_PROMPT_TOKENS = 32_768


class DoesNotFitError(InputError):
    """The model's weights leave a replica no room for a KV cache."""


@dataclass(frozen=True, kw_only=True)
class Hardware:
    serving: Serving
    settings: Fleet
    latency: Latency
    gpu: str
    profile: DeviceProfile
    tensor_parallel: int
    kv_element_bytes: int
    kv_tokens: int  # of a replica
    gpu_price: float | None  # dollars an hour
    price_source: str

    @classmethod
    def of(cls, serving: Serving, scenario: Scenario) -> "Hardware":
        """Works out what the settings leave open. Raises InputError if they describe no fleet that could run."""
        settings, shape = scenario.fleet, serving.shape
        _check(settings)
        profile = load_profile(scenario.latency.profile or settings.gpu or DEFAULT_GPU)
        if not isinstance(profile, DeviceProfile):
            raise InputError(f"{profile.name} is the profile of a hosted API, and a fleet needs that of a device")
        gpu = settings.gpu or profile.name
        # Engines store 16 bits, even if kernels were timed in 32.
        kv_element_bytes = 1 if settings.kv_dtype == "fp8" else 2

        def kv_tokens_on(gpus: int) -> int:
            free = profile.memory_bytes * settings.memory_share - shape.weight_bytes(gpus)
            reserved = min(_RESERVED_BYTES, profile.memory_bytes / 16)
            return math.floor((free - reserved) / shape.kv_bytes_per_token(gpus, kv_element_bytes))

        tensor_parallel = settings.tensor_parallel
        if tensor_parallel is None:  # the fewest GPUs with room for a long prompt, or else the most
            sizes = profile.tensor_parallel_sizes
            wanted_tokens = min(shape.context_tokens, _LONG_PROMPT_TOKENS)
            tensor_parallel = next((size for size in sizes if kv_tokens_on(size) >= wanted_tokens), sizes[-1])

        kv_tokens = kv_tokens_on(tensor_parallel) if settings.kv_tokens is None else int(settings.kv_tokens)
        if kv_tokens <= 0 and settings.kv_tokens is None:
            raise DoesNotFitError(
                f"{shape.name} leaves no room for a KV cache on {tensor_parallel} x {gpu}: its weights take "
                f"{shape.weight_bytes(tensor_parallel) / GIB:,.0f} of each "
                f"{profile.memory_bytes / GIB:,.0f} GiB. Raise fleet.tensor_parallel, or choose a larger fleet.gpu"
            )
        gpu_price, price_source = _price(gpu, scenario)
        return cls(
            serving=serving,
            settings=settings,
            latency=scenario.latency,
            gpu=gpu,
            profile=profile,
            tensor_parallel=tensor_parallel,
            kv_element_bytes=kv_element_bytes,
            kv_tokens=kv_tokens,
            gpu_price=gpu_price,
            price_source=price_source,
        )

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
    def host_gib(self) -> float:
        """Of each replica, even where they pool it."""
        return self.settings.dram_gib or 0

    @property
    def cost_per_hour(self) -> float | None:
        """Dollars for the GPUs and the host memory, or None if the GPU has no price."""
        if self.gpu_price is None:
            return None
        return self.gpus * self.gpu_price + self.replicas * self.host_gib * self.settings.dram_price

    @property
    def context_tokens(self) -> int:
        return self.settings.context_tokens or self.serving.shape.context_tokens

    @property
    def request_s(self) -> float:
        """The time before a request reaches its engine."""
        if self.latency.overhead_s is not None:
            return self.latency.overhead_s
        if self.latency.prefill_tokens_per_s:  # plain rates replace the whole profile
            return 0.0
        return self.profile.overhead.request_s

    def steps(self) -> _core.StepModel:
        """How a replica's steps are timed: at the plain rates if those are set, and else by the profile."""
        slowdown = self.settings.slowdown
        if prefill_rate := self.latency.prefill_tokens_per_s:
            output_rate = self.latency.output_tokens_per_s or OUTPUT_TOKENS_PER_S
            return plain_step_model(prefill_rate / slowdown, output_rate / slowdown)
        fp8_kv = self.settings.kv_dtype == "fp8"
        parallel = Parallel(self.tensor_parallel)
        return step_model(self.serving.shape, self.profile, parallel, fp8_kv=fp8_kv, slowdown=slowdown)

    def engine_config(self, page_tokens: int) -> _core.EngineConfig:
        settings, shape, engine = self.settings, self.serving.shape, self.serving.engine
        gpu_page_bytes = shape.kv_bytes_per_token(self.tensor_parallel, self.kv_element_bytes) * page_tokens
        host_page_bytes = shape.kv_bytes_per_token(1, self.kv_element_bytes) * page_tokens
        return _core.EngineConfig(
            page_tokens=page_tokens,
            batch_tokens=settings.batch_tokens,
            max_sequences=min(settings.max_sequences, settings.batch_tokens),
            max_stretch=_MOST_STEPS_PLANNED,
            capacity_pages=self.kv_tokens // page_tokens,
            window_pages=math.ceil(shape.window_bytes(self.tensor_parallel, self.kv_element_bytes) / gpu_page_bytes),
            ttl_ns=NEVER_NS if settings.ttl is None else round(settings.ttl * NANOS),
            host_pages=int(self.host_gib * GIB // host_page_bytes),
            host_page_s=host_page_bytes / self._host_bytes_per_s(),
            shares_host=bool(settings.dram_shared),
            hits_when_scheduled=engine.hits_when_scheduled,
            mixes_prefill=engine.mixes_prefill,
            retracts_shortest=engine.retracts_shortest,
            whole_leaves=engine.whole_leaves,
            refreshes_waiting=engine.refreshes_waiting,
        )

    def assumptions(self) -> list[str]:
        settings, rate = self.settings, self.latency.prefill_tokens_per_s
        timing = f"at {rate:,.10g} tokens a second" if rate else f"as {describe(self.profile)}"
        room = "as set" if settings.kv_tokens is not None else f"what {settings.memory_share:.0%} of its memory leaves"
        sentences = [
            f"Steps are timed {timing}.",
            f"A replica holds {self.kv_tokens:,} KV tokens ({room}), and batches {settings.batch_tokens:,} a step.",
        ]
        if self.host_gib:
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
        each = f"{self.tensor_parallel} x {self.gpu}" if self.tensor_parallel > 1 else self.gpu
        return f"{counted(self.replicas, 'replica')} of {each}"

    def _host_bytes_per_s(self) -> float:
        if self.settings.dram_gb_per_s:
            return self.settings.dram_gb_per_s * 1e9
        shape = self.serving.shape
        # Each GPU has a link of its own, but GPUs that hold the same KV heads all load them.
        links = shape.kv_elements() / shape.kv_elements(self.tensor_parallel)
        rate = self.profile.host_bytes_per_s * links
        return min(rate, _POOLED_BYTES_PER_S) if self.settings.dram_shared else rate


def _check(settings: Fleet) -> None:
    if settings.router is not None and settings.router not in ROUTERS:
        raise InputError(f"fleet.router={shown(settings.router)}: expected one of {', '.join(ROUTERS)}")
    if settings.policy not in _core.POLICIES:
        raise InputError(f"fleet.policy={shown(settings.policy)}: expected one of {', '.join(_core.POLICIES)}")
    if settings.policy == "optimal" and (settings.replicas or 1) > 1:
        raise InputError("fleet.policy=optimal: it cannot foresee routing, so it serves one replica only")
    if not 1 <= settings.batch_tokens <= 1e9:
        raise InputError("fleet.batch_tokens: expected 1 to 1G")


def _price(gpu: str, scenario: Scenario) -> tuple[float | None, str]:
    """Dollars an hour for one GPU, and where that figure is from."""
    own = {name.lower(): price for name, price in scenario.gpu_prices.items()}
    for name in (gpu.lower(), Path(gpu).stem.lower()):  # a GPU may be named by its profile's file
        if name in own:
            return own[name], "as set"
    listed = read_toml(Path(__file__).with_name("prices.toml"))
    return listed["gpus"].get(gpu.lower()), f"{listed['source']} on {listed['as_of']}; set gpu_prices.{gpu}"
