"""Time to first token where nothing queues: on a hosted API, or on one idle device."""

from collections.abc import Callable

import numpy as np
from msgspec import structs
from numpy.typing import NDArray

from sim.figures import Ints
from sim.latency.profile import DeviceProfile, HostedProfile, Profile, describe, load_profile
from sim.latency.steps import step_model
from sim.model.config import DEFAULT_SHAPE, find_shape, shape_of
from sim.model.shape import Shape
from sim.rules import Model
from sim.scenario import Latency, Scenario
from sim.units import counted

OUTPUT_TOKENS_PER_S = 50.0


class Timing:
    """How one model's requests are timed."""

    ttft_s: Callable[[int, int], float]  # from the prompt's tokens, and those read

    def __init__(self, model: Model, scenario: Scenario) -> None:
        settings = scenario.latency
        self.profile = profile = _profile(model, settings)
        self.source = profile.source if settings.prefill_tokens_per_s else describe(profile)
        self.output_rate: float | None = settings.output_tokens_per_s
        overhead_s = settings.overhead_s
        if overhead_s is not None and not settings.prefill_tokens_per_s:
            self.source += f" with {overhead_s:g} s of overhead"
        if isinstance(profile, HostedProfile):
            self.output_rate = self.output_rate or OUTPUT_TOKENS_PER_S
            self.ttft_s = (profile if overhead_s is None else structs.replace(profile, overhead_s=overhead_s)).ttft_s
        else:
            shape = timed_shape(scenario, profile)
            self.source = f"{shape.name}, with no queue, on {self.source}"
            self._steps = steps = step_model(shape, profile)
            request_s = profile.overhead.request_s if overhead_s is None else overhead_s
            self.ttft_s = lambda prompt, read: request_s + float(steps.seconds(read, prompt - read, 1))

    def output_s(self, prompt_tokens: Ints, output_tokens: Ints) -> NDArray[np.float64]:
        if self.output_rate:
            return output_tokens / self.output_rate
        return np.asarray((output_tokens - 1).clip(0) * self._steps.seconds(prompt_tokens + output_tokens / 2, 1, 1))


def timed_shape(scenario: Scenario, profile: DeviceProfile) -> Shape:
    if scenario.latency.model:
        return shape_of(scenario.latency.model)
    return find_shape(scenario.model or "") or profile.model or shape_of(DEFAULT_SHAPE)


def beyond_range(profile: Profile, prompt_tokens: Ints, read_tokens: Ints) -> list[str]:
    """A sentence if some requests are larger than any that the profile measured."""
    covers = profile.covers
    if not covers or not (
        count := int(((prompt_tokens > covers.prompt_tokens) | (read_tokens > covers.cached_tokens)).sum())
    ):
        return []
    cached = f"up to {covers.cached_tokens:,}" if covers.cached_tokens else "none"
    return [
        f"Times are extrapolated for {counted(count, 'request')} outside the range of {profile.name}: "
        f"prompts of up to {covers.prompt_tokens:,} tokens, {cached} of them cached."
    ]


def _profile(model: Model, settings: Latency) -> Profile:
    if rate := settings.prefill_tokens_per_s:
        overhead_s = settings.overhead_s or 0.0
        source = f"{overhead_s:g} s + unread tokens at {rate:,.10g} a second"
        return HostedProfile(source=source, overhead_s=overhead_s, prefill_s=1e6 / rate)
    return load_profile(settings.profile or model.rules.latency_profile)
