"""Latency of hosted APIs: a profile per model generation, or the plain tokens-per-second model."""

import functools
from pathlib import Path

from msgspec import Struct, structs

from sim.errors import InputError, shown
from sim.files import read_toml, typed
from sim.rules import Model
from sim.scenario import Latency

OUTPUT_TOKENS_PER_S = 50.0


class Profile(Struct, frozen=True):
    """Seconds, per million tokens where they scale."""

    source: str
    overhead_s: float
    prefill_s: float
    attention_s: float = 0.0
    read_s: float = 0.0

    def ttft_s(self, prompt_tokens: int, read_tokens: int) -> float:
        per_unread = self.prefill_s + self.attention_s * (prompt_tokens + read_tokens) / 1e6
        return self.overhead_s + (per_unread * (prompt_tokens - read_tokens) + self.read_s * read_tokens) / 1e6


@functools.cache
def built_in() -> dict[str, Profile]:
    return typed(read_toml(Path(__file__).with_name("hosted.toml")), dict[str, Profile])


def profile_for(model: Model, settings: Latency) -> Profile:
    """The profile that times `model`, with a `source` that describes it whole."""
    if rate := settings.prefill_tokens_per_s:
        overhead_s = settings.overhead_s or 0.0
        return Profile(f"{overhead_s:g} s + unread tokens at {rate:,.10g} a second", overhead_s, 1e6 / rate)
    name = settings.profile or model.rules.latency_profile
    if name not in built_in():
        raise InputError(f"latency profile {shown(name)}: expected one of {', '.join(built_in())}")
    profile = built_in()[name]
    source = f"{name} ({profile.source})"
    if settings.overhead_s is None:
        return structs.replace(profile, source=source)
    source += f" with {settings.overhead_s:g} s of overhead"
    return structs.replace(profile, source=source, overhead_s=settings.overhead_s)
