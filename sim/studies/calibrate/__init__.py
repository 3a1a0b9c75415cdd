"""A latency profile: from kernels timed on this machine, or from measured latencies."""

import datetime
import functools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct, structs
from sim_kernels import BackendError, best_backend
from sim_kernels.backends import load_backend
from sim_kernels.reference import check

from sim.columns import Floats
from sim.errors import InputError
from sim.latency import fitting, measuring
from sim.latency.fitting import Points
from sim.latency.profile import (
    Coverage,
    DeviceProfile,
    HostedProfile,
    Profile,
    device_names,
    gpu_named_in,
    load_profile,
)
from sim.model.config import find_shape, shape_of
from sim.model.layers import Grouped
from sim.model.shape import Shape
from sim.privacy.redaction import Redactor
from sim.progress import Progress, silent
from sim.studies.calibrate.measured_prompts import recorded_prompts
from sim.trace.io.sources import PathLike

_TILES = (1, 8, 32, 128)
_MOST_LEFT_OUT_SINGLY = 40
_FOLDS = 5
_DEFAULT_HOSTED_PROFILE = "claude-sonnet-5"
_EXAMPLES = fitting.as_points(
    fitting.PROMPT,
    ({"cached": cached, "new": new, "seconds": 0} for cached, new in ((0, 1000), (0, 8000), (7900, 100))),
)

Fitter = Callable[[Points], Any]
Predictor = Callable[[Any, Points], Floats]  # from what a Fitter gives


class Series(Struct):
    """Measured times, and what a fit to the other points predicts for each."""

    sizes: list[dict[str, int]]
    measured_s: list[float]
    predicted_s: list[float]
    error: float


class Calibration(Struct):
    profile: Profile
    series: dict[str, Series]
    examples: list[tuple[int, int, float]]  # cached tokens, new tokens, and the time to first token
    assumptions: list[str]


def calibrate(model: str, backend: str | None = None, seconds: float = 60, progress: Progress = silent) -> Calibration:
    """Time the model's operators for about `seconds`, by default on the best device. Raises InputError."""
    shape, name = shape_of(model), backend or best_backend()
    timed = measuring.timed_heads(shape)
    try:
        progress("Checking the kernel", 0, 0)
        device = load_backend(name)
        check(device, timed.heads, timed.kv_heads, timed.head_size)
        attention = measuring.measure_attention(device, shape, 0.6 * seconds, progress)
        products = measuring.measure_matmul(device, shape, 0.35 * seconds, progress)
        elementwise = measuring.measure_elementwise(device, shape, 0.05 * seconds, progress)
    except BackendError as error:
        raise InputError(f"--backend {name}: {error}") from None

    progress("Fitting", 0, 0)
    fit_attention = functools.partial(fitting.fit_attention, tiles=_TILES)
    series = {
        "attention": _series(attention, ("cached", "new"), fit_attention, fitting.attention_times),
        "matrix products": _series(products, ("rows", "outputs", "inputs"), fitting.fit_matmul, fitting.matmul_times),
    }
    profile = DeviceProfile(
        source=f"timed with the {name} back end on {device.device()}, {datetime.date.today()}",
        errors={what: round(found.error, 3) for what, found in series.items()},
        covers=_coverage(attention),
        model=shape,
        gpu=gpu_named_in(device.device()),
        memory_bytes=device.memory_bytes(),
        element_bytes=2 if device.matmul_bytes == 2 else 4,
        attention=fit_attention(attention),
        matmul=fitting.fit_matmul(products),
        elementwise=fitting.fit_link(elementwise),
    )
    assumptions = ["An engine adds time of its own to its operators. Measure a prompt or more, and add it with --from."]
    if not all(isinstance(mixer, Grouped) and mixer.head_size == timed.head_size for mixer in shape.mixers):
        assumptions.append(
            f"Attention was timed with plain heads of {timed.head_size}, and is scaled by its arithmetic."
        )
    if shape.quantized:
        assumptions.append("Matrices were timed unquantized. Quantized weights are fetched faster, but computed alike.")
    examples = _examples(fitting.prompt_times(profile, _EXAMPLES, shape))
    return Calibration(profile=_redacted(profile), series=series, examples=examples, assumptions=assumptions)


def calibrate_from(
    latencies: PathLike, model: str | None = None, profile: str | None = None, tensor_parallel: int = 1
) -> Calibration:
    """Correct `profile` by measured latencies. Raises InputError.

    With no profile, a model of known shape starts from the built-in device that is nearest,
    and any other gets a plain curve, as a hosted API does.
    """
    points, usual_profile = recorded_prompts(latencies)
    if profile:
        base = load_profile(profile)
    elif model and (known_shape := find_shape(model)):
        base = _nearest_device(points, known_shape, tensor_parallel)
    else:
        base = load_profile(usual_profile or _DEFAULT_HOSTED_PROFILE)
    if isinstance(base, DeviceProfile) and model:
        base = structs.replace(base, model=shape_of(model))
    fitter, predict = _fitter_and_predictor(base, tensor_parallel)

    errors = {what: error for what, error in base.errors.items() if what in ("attention", "matrix products")}
    assumptions = []
    if len(points) > 1:
        series = _series(points, ("cached", "new"), fitter, predict)
        errors["whole prompts"] = round(series.error, 3)
    else:
        series = _series(points, ("cached", "new"), lambda _: base, predict)
        assumptions.append("One point leaves none to score on: the error shown is that before the correction.")
    if not points["cached"].any():
        assumptions.append(f"No measured prompt had a cached prefix, so the cost of one follows {base.name}.")

    fitted = structs.replace(
        fitter(points),
        name="",
        source=f"{base.name}, corrected by the times in {Redactor().base_name(os.fspath(latencies))}",
        errors=errors,
        covers=_widened(_coverage(points), base.covers),
    )
    examples = _examples(predict(fitted, _EXAMPLES))
    return Calibration(_redacted(fitted), series={"whole prompts": series}, examples=examples, assumptions=assumptions)


def _redacted(profile: Profile) -> Profile:
    """People share profiles, and the names in one come from their files and folders."""
    redactor = Redactor()
    if isinstance(profile, DeviceProfile) and (shape := profile.model):
        name = redactor.name(shape.name)
        doubts = tuple(redactor.text(doubt.replace(shape.name, name)) for doubt in shape.doubts)
        profile = structs.replace(profile, model=structs.replace(shape, name=name, doubts=doubts))
    return structs.replace(profile, source=redactor.text(profile.source))


def _fitter_and_predictor(base: Profile, gpus: int) -> tuple[Fitter, Predictor]:
    """How to correct a profile by whole prompts, and how the result times them."""
    if isinstance(base, HostedProfile):
        return functools.partial(fitting.fit_hosted, base), fitting.hosted_times
    if base.model is None:
        raise InputError("--model: name the model that was measured")
    return (
        functools.partial(fitting.correct, base, shape=base.model, gpus=gpus),
        functools.partial(fitting.prompt_times, shape=base.model, gpus=gpus),
    )


def _nearest_device(points: Points, shape: Shape, gpus: int) -> DeviceProfile:
    """The built-in device that fits best once corrected. How well it fitted before settles a close call."""
    devices = [profile for profile in map(load_profile, device_names()) if isinstance(profile, DeviceProfile)]
    able = [profile for profile in devices if gpus in profile.tensor_parallel_sizes]

    def misfit(profile: DeviceProfile) -> float:
        return float(abs(np.log(fitting.prompt_times(profile, points, shape, gpus) / points["seconds"])).mean())

    def score(profile: DeviceProfile) -> float:
        return misfit(fitting.correct(profile, points, shape, gpus)) + misfit(profile) / 20

    return min(able or devices, key=score)  # if none is able, timing the first raises the error that says why


def _series(points: Points, sizes: tuple[str, ...], fitter: Fitter, predict: Predictor) -> Series:
    """Scores a fit by cross-validation. `sizes` are the fields that label a point."""
    singly = len(points) <= _MOST_LEFT_OUT_SINGLY and points.dtype == fitting.PROMPT
    predicted = fitting.held_out(points, fitter, predict, folds=len(points) if singly else _FOLDS)
    return Series(
        sizes=[{name: int(point[name]) for name in sizes} for point in points],
        measured_s=points["seconds"].tolist(),
        predicted_s=predicted.tolist(),
        error=fitting.mean_error(predicted, points),
    )


def _examples(seconds: Floats) -> list[tuple[int, int, float]]:
    return [
        (int(point["cached"]), int(point["new"]), time) for point, time in zip(_EXAMPLES, seconds.tolist(), strict=True)
    ]


def _coverage(points: Points) -> Coverage:
    """The largest prefills that were measured. Decodes count only if there is nothing else."""
    is_prefill = points["new"] > 1
    if is_prefill.any():
        points = points[is_prefill]
    return Coverage(
        prompt_tokens=int((points["cached"] + points["new"]).max()), cached_tokens=int(points["cached"].max())
    )


def _widened(covers: Coverage, other: Coverage | None) -> Coverage:
    if other is None:
        return covers
    return Coverage(
        prompt_tokens=max(covers.prompt_tokens, other.prompt_tokens),
        cached_tokens=max(covers.cached_tokens, other.cached_tokens),
    )
