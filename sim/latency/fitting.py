"""Fits the parts of a profile to measured times, and scores a fit on points that it did not see.

Every fit minimises relative error, so that a short prompt counts as much as a long one.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray
from scipy.optimize import least_squares

from sim.columns import Floats
from sim.latency.attention import grouped_work
from sim.latency.first_token import hosted_curve
from sim.latency.operators import link_s, matmul_s
from sim.latency.profile import Attention, DeviceProfile, HostedProfile, Link, Matmul, Overhead
from sim.latency.steps import attention_model, step_model
from sim.model.parallel import Parallel
from sim.model.shape import Shape

Points = NDArray[np.void]
Part = TypeVar("Part", bound=Struct)


def as_points(kind: np.dtype[np.void], rows: Iterable[Mapping[str, object]]) -> Points:
    """Points of one of the kinds below, from their fields by name."""
    return np.array([tuple(row[name] for name in kind.names or ()) for row in rows], kind)


def _kind_of_point(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, float) for name in (*names, "seconds")])


ATTENTION = _kind_of_point("heads", "kv_heads", "head_size", "element_bytes", "sequences", "cached", "new")
MATMUL = _kind_of_point("rows", "outputs", "inputs", "weight_bytes", "element_bytes")
TRANSFER = _kind_of_point("bytes")
PROMPT = _kind_of_point("cached", "new")

_NOISE = 0.05  # residuals beyond this count less and less, as a busy machine or API makes outliers
_LOOSE_SIGMA = 30  # a prior that holds only what the points leave undetermined
_MOST_LOG_MOVE = 9
_LIMITS = {"masked_share": (1e-3, 1.0), "overlap": (1.0, 8.0), "prefix_slowdown": (0.5, 10.0)}


def fit(
    start: Part,
    free: Sequence[str],
    predict: Callable[[Part], Floats],
    seconds: Floats,
    prior_sigmas: Sequence[float] = (),
) -> Part:
    """Returns `start` with the fields `free` fitted, in logarithms, so that `predict` gives `seconds`.

    `prior_sigmas` holds each field near its start: it is the standard deviation of the field's logarithm.
    """
    initial = np.log([getattr(start, name) for name in free])
    low, high = np.array([_log_limits(name, log) for name, log in zip(free, initial, strict=True)]).T
    prior_weights = _NOISE / np.array(prior_sigmas or [_LOOSE_SIGMA] * len(free))

    def moved_by(moves: Floats) -> dict[str, float]:
        return dict(zip(free, np.exp(initial + moves).tolist(), strict=True))

    def residuals(moves: Floats) -> Floats:
        errors = np.log(predict(structs.replace(start, **moved_by(moves))) / seconds)
        # The soft L1 loss, by hand, since SciPy's would soften the priors too.
        softened = errors / (0.5 + np.sqrt(0.25 + (errors / _NOISE / 2) ** 2)) ** 0.5
        return np.concatenate([softened, moves * prior_weights])

    bounds = np.minimum(low - initial, -1e-9), np.maximum(high - initial, 1e-9)  # with the start strictly inside
    best = moved_by(least_squares(residuals, np.zeros(len(free)), bounds=bounds, ftol=1e-5).x)
    return structs.replace(start, **{name: float(f"{value:.4g}") for name, value in best.items()})


def _log_limits(name: str, initial_log: float) -> tuple[float, float]:
    if name in _LIMITS:
        low, high = np.log(_LIMITS[name])
        return low, high
    return initial_log - _MOST_LOG_MOVE, initial_log + _MOST_LOG_MOVE


def mean_error(predicted: Floats, points: Points) -> float:
    """As a share of the measured times."""
    return float(np.abs(predicted / points["seconds"] - 1).mean())


def held_out(
    points: Points, fitter: Callable[[Points], Part], predict: Callable[[Part, Points], Floats], folds: int = 5
) -> Floats:
    """Each point as predicted by a fit to the other folds. As many folds as points leaves one out at a time."""
    fold = np.random.default_rng(0).permutation(len(points)) % folds
    predicted = np.empty(len(points))
    for index in np.unique(fold):
        predicted[fold == index] = predict(fitter(points[fold != index]), points[fold == index])
    return predicted


def attention_times(kernel: Attention, points: Points) -> Floats:
    # Points with one shape of layer share a model. A number for each shape sorts much faster than records do.
    shapes = ((points["heads"] * 1024 + points["kv_heads"]) * 1024 + points["head_size"]) * 8 + points["element_bytes"]
    seconds = np.empty(len(points))
    for shape in np.unique(shapes):
        alike = points[shapes == shape]
        first = alike[0]
        work = grouped_work(
            heads=first["heads"],
            kv_heads=first["kv_heads"],
            head_size=first["head_size"],
            element_bytes=first["element_bytes"],
        )
        model = attention_model([work.timed_by(kernel)])
        seconds[shapes == shape] = model.seconds(alike["cached"], alike["new"], alike["sequences"])
    return seconds


def fit_attention(points: Points, tiles: Sequence[int], slots: int = 1) -> Attention:
    """The best fit among kernels with these tile sizes."""
    seconds, keys = points["seconds"], (points["cached"] + points["new"]) * points["sequences"]
    start = Attention(
        launch_s=seconds.min(),
        flops_per_s=np.max(3 * points["heads"] * points["head_size"] * points["new"] * keys / seconds),
        slots=slots,
        setup_keys=30,
        decode_launch_s=seconds.min(),
        decode_head_s=seconds.min() / 1e4,
        bytes_per_s=np.max(2 * points["kv_heads"] * points["head_size"] * points["element_bytes"] * keys / seconds),
    )
    free = ["launch_s", "flops_per_s", "setup_keys", "decode_launch_s", "decode_head_s", "bytes_per_s"]
    has_prefills_over_a_prefix = ((points["cached"] > 0) & (points["new"] > 1)).any()
    if has_prefills_over_a_prefix:
        start = structs.replace(start, masked_share=0.3, refetches=0.3)
        free += ["masked_share", "prefix_slowdown", "refetches"]
    fits = (
        fit(structs.replace(start, tile_tokens=tile), free, lambda kernel: attention_times(kernel, points), seconds)
        for tile in tiles
    )
    return min(fits, key=lambda kernel: mean_error(attention_times(kernel, points), points))


def matmul_times(kernel: Matmul, points: Points) -> Floats:
    return matmul_s(
        kernel,
        rows=points["rows"],
        outputs=points["outputs"],
        inputs=points["inputs"],
        weight_bytes=points["weight_bytes"],
        element_bytes=points["element_bytes"],
    )


def fit_matmul(points: Points) -> Matmul:
    seconds, weights = points["seconds"], points["outputs"] * points["inputs"]
    start = Matmul(
        launch_s=seconds.min() / 2,
        flops_per_s=np.max(2 * points["rows"] * weights / seconds),
        bytes_per_s=np.max(weights * points["weight_bytes"] / seconds),
    )
    return fit(start, start.__struct_fields__, lambda kernel: matmul_times(kernel, points), seconds)


def link_times(link: Link, points: Points) -> Floats:
    return link_s(link, points["bytes"])


def fit_link(points: Points) -> Link:
    start = Link(latency_s=points["seconds"].min(), bytes_per_s=np.max(points["bytes"] / points["seconds"]))
    return fit(start, start.__struct_fields__, lambda link: link_times(link, points), points["seconds"])


def prompt_times(profile: DeviceProfile, points: Points, shape: Shape, gpus: int = 1) -> Floats:
    """Time to first token on an idle engine."""
    steps = step_model(shape, structs.replace(profile, engines={}), Parallel(gpus))
    outside_s = profile.overhead.request_s + profile.overhead.prompt_token_s * (points["cached"] + points["new"])
    return np.asarray(outside_s + steps.seconds(points["cached"], points["new"], 1))


def correct(profile: DeviceProfile, points: Points, shape: Shape, gpus: int = 1) -> DeviceProfile:
    """Fit the overhead and the scales to whole prompts.

    Each is held near its old value, attention most firmly, so that even one prompt gives an answer:
    a short one sets the overhead, and a long one the speed.
    """
    start = structs.replace(profile.overhead, request_s=max(profile.overhead.request_s, 0.01))

    def predict(overhead: Overhead) -> Floats:
        return prompt_times(structs.replace(profile, overhead=overhead), points, shape, gpus)

    free = ("request_s", "linear_scale", "attention_scale")
    fitted = fit(start, free, predict, points["seconds"], prior_sigmas=(2, 0.5, 0.3))
    return structs.replace(profile, overhead=fitted, engines={})  # it has the engine that was measured


def hosted_times(profile: HostedProfile, points: Points) -> Floats:
    return np.asarray(hosted_curve(profile).seconds(points["cached"] + points["new"], points["cached"]))


def fit_hosted(start: HostedProfile, points: Points) -> HostedProfile:
    """Fits a hosted API's curve. What the points leave open, such as a read's time if none hit, stays as it was."""
    free = ("overhead_s", "prefill_s", "attention_s", "read_s")
    # A figure of 0 has no logarithm to start from.
    start = structs.replace(start, **{name: max(getattr(start, name), 0.1) for name in free})
    return fit(start, free, lambda profile: hosted_times(profile, points), points["seconds"], prior_sigmas=(3, 3, 3, 3))
