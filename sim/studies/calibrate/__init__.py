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

from sim.errors import InputError
from sim.figures import Floats
from sim.latency import fitting, measuring
from sim.latency.fitting import Points
from sim.latency.profile import Coverage, DeviceProfile, HostedProfile, Profile, device_names, load_profile
from sim.model.config import find_shape, shape_of
from sim.model.shape import Shape
from sim.progress import Progress, silent
from sim.studies.calibrate.measured_prompts import recorded_prompts
from sim.trace.io.sources import PathLike

_TILES = (1, 8, 32, 128)
_MOST_LEFT_OUT_SINGLY = 40
_EXAMPLES = np.array([(0, 1000, 0), (0, 8000, 0), (7900, 100, 0)], fitting.PROMPT)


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
    heads, kv_heads, size = measuring.timed_heads(shape)
    try:
        progress("Checking the kernel", 0, 0)
        device = load_backend(name)
        check(device, heads, kv_heads, size)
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
        memory_bytes=device.memory_bytes(),
        element_bytes=2 if device.matmul_bytes == 2 else 4,
        attention=fit_attention(attention),
        matmul=fitting.fit_matmul(products),
        elementwise=fitting.fit_link(elementwise),
    )
    assumptions = ["An engine adds time of its own to its operators. Measure a prompt or more, and add it with --from."]
    if size != shape.head_size or shape.kv_rank:
        assumptions.append(f"Attention was timed with plain heads of {size}, and is scaled by its arithmetic.")
    if shape.quantized_bytes:
        assumptions.append("Matrices were timed unquantized. Quantized weights are fetched faster, but computed alike.")
    return Calibration(profile, series, _examples(fitting.prompt_times(profile, _EXAMPLES, shape)), assumptions)


def calibrate_from(
    latencies: PathLike, model: str | None = None, profile: str | None = None, tensor_parallel: int = 1
) -> Calibration:
    """Correct `profile` by measured latencies. Raises InputError.

    With no profile, a model of known shape starts from the built-in device that is nearest,
    and any other gets a plain curve, as a hosted API does.
    """
    points, usual = recorded_prompts(latencies)
    base = load_profile(profile) if profile else None
    if base is None and (known := find_shape(model or "")):
        base = _nearest_device(points, known, tensor_parallel)
    base = base or load_profile(usual or "claude-sonnet-5")

    fitter: Callable[[Points], Any]
    predict: Callable[[Any, Points], Any]
    if isinstance(base, HostedProfile):
        fitter, predict = functools.partial(fitting.fit_hosted, base), fitting.hosted_times
    else:
        if not (shape := shape_of(model) if model else base.model):
            raise InputError("--model: name the model that was measured")
        base = structs.replace(base, model=shape)
        fitter = functools.partial(fitting.correct, base, shape=shape, gpus=tensor_parallel)
        predict = functools.partial(fitting.prompt_times, shape=shape, gpus=tensor_parallel)

    series = _series(points, ("cached", "new"), fitter if len(points) > 1 else lambda _: base, predict)
    covers, assumptions = _coverage(points), []
    if base.covers:
        covers = Coverage(*map(max, structs.astuple(covers), structs.astuple(base.covers)))
    if len(points) == 1:
        assumptions.append("One point leaves none to score on: the error shown is that before the correction.")
    if not points["cached"].any():
        assumptions.append(f"No measured prompt had a cached prefix, so the cost of one follows {base.name}.")
    errors = {what: error for what, error in base.errors.items() if not what.startswith("whole prompts")}
    fitted: Any = structs.replace(
        fitter(points),
        name="",
        source=f"{base.name}, corrected by the times in {os.path.basename(latencies)}",
        errors=errors | {"whole prompts": round(series.error, 3)} if len(points) > 1 else errors,
        covers=covers,
    )
    return Calibration(fitted, {"whole prompts": series}, _examples(predict(fitted, _EXAMPLES)), assumptions)


def _nearest_device(points: Points, shape: Shape, gpus: int) -> DeviceProfile:
    devices = [profile for profile in map(load_profile, device_names()) if isinstance(profile, DeviceProfile)]
    able = [profile for profile in devices if gpus == 1 or gpus in profile.all_reduce] or devices

    def misfit(profile: DeviceProfile) -> float:
        return float(abs(np.log(fitting.prompt_times(profile, points, shape, gpus) / points["seconds"])).mean())

    return min(able, key=lambda profile: misfit(fitting.correct(profile, points, shape, gpus)) + misfit(profile) / 20)


def _series(
    points: Points, sizes: tuple[str, ...], fitter: Callable[[Points], Any], predict: Callable[[Any, Points], Any]
) -> Series:
    singly = len(points) <= _MOST_LEFT_OUT_SINGLY and points.dtype == fitting.PROMPT
    predicted = fitting.held_out(points, fitter, predict, len(points) if singly else 5)
    labels = [{name: int(point[name]) for name in sizes} for point in points]
    return Series(labels, points["seconds"].tolist(), predicted.tolist(), fitting.mean_error(predicted, points))


def _examples(seconds: Floats) -> list[tuple[int, int, float]]:
    return [
        (int(point["cached"]), int(point["new"]), time) for point, time in zip(_EXAMPLES, seconds.tolist(), strict=True)
    ]


def _coverage(points: Points) -> Coverage:
    prefills = points[points["new"] > 1] if (points["new"] > 1).any() else points
    return Coverage(int((prefills["cached"] + prefills["new"]).max()), int(prefills["cached"].max()))
