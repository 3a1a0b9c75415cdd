"""How far off step times were on published load tests, by class of model and GPU."""

import datetime
import functools
from pathlib import Path

from msgspec import Struct

from sim.files import read_toml, typed
from sim.latency.profile import DeviceProfile, describe, device_names, load_profile
from sim.model.layers import Compressed, Grouped
from sim.model.shape import Shape
from sim.units import counted

_FAMILIES = {
    "dense": "dense models",
    "experts": "mixtures of experts",
    "latent": "models with latent attention",
    "sparse": "models with sparse attention",
    "linear": "models with linear attention or Mamba layers",
}
_ENGINES = {"vllm": "vLLM", "sglang": "SGLang"}


class Score(Struct, forbid_unknown_fields=True):
    """Median relative errors, on deployments that were left out of the fit."""

    family: str
    generation: str
    engine: str
    disaggregated: bool
    deployments: int
    tests: int
    tpot: float
    ttft: float


class _Scores(Struct, forbid_unknown_fields=True):
    as_of: datetime.date
    classes: list[Score]


@functools.cache
def _scores() -> _Scores:
    return typed(read_toml(Path(__file__).with_name("scores.toml")), _Scores)


def score_of(shape: Shape, profile: DeviceProfile, engine: str, disaggregated: bool) -> Score | None:
    wanted = (shape.family, profile.generation, engine, disaggregated)
    scores = (s for s in _scores().classes if (s.family, s.generation, s.engine, s.disaggregated) == wanted)
    return next(scores, None)


def describe_timing(
    shape: Shape, profile: DeviceProfile, engine: str = "vllm", disaggregated: bool = False, speculates: bool = False
) -> str:
    """The profile, where it is from, and how far off it has been on models like this one, for use in a sentence."""
    if not (profile.generation and profile.name in device_names() and profile == load_profile(profile.name)):
        if shape.family == (profile.model.family if profile.model else "dense"):
            return describe(profile)
        return f"{profile.name} ({profile.source}; never scored on {_FAMILIES[shape.family]})"
    kind = f"{_FAMILIES[shape.family]} on {profile.generation} GPUs under {_ENGINES.get(engine, engine)}"
    kind += " with a prefill pool" if disaggregated else ""
    score = score_of(shape, profile, engine, disaggregated)
    if score is None:
        return f"{profile.name} ({profile.source}; never scored on a load test of {kind}, so its error is unknown)"
    return (
        f"{profile.name} ({profile.source}; for {kind}, the median error on {counted(score.deployments, 'deployment')} "
        f"left out of the fit was {score.tpot:.0%} in time per output token and {score.ttft:.0%} in mean time to first "
        f"token, as of {_scores().as_of}{_describe_untested(shape, speculates)})"
    )


def _describe_untested(shape: Shape, speculates: bool) -> str:
    """What a deployment has that no test of its class had."""
    features = {
        "compressed attention": any(isinstance(mixer, Compressed) for mixer in shape.mixers),
        "block-sparse attention": any(isinstance(mixer, Grouped) and mixer.indexer for mixer in shape.mixers),
        "Mamba layers": shape.family == "linear",  # a shape does not tell them from linear attention
        "weights that are widened to multiply": any(part.format.kernel == "int4" for part in shape.quantized),
        "speculation": speculates,
    }
    untested = " or ".join(name for name, is_present in features.items() if is_present)
    return f"; with {untested}, which none of them had, the error is unknown" if untested else ""
