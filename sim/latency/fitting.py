"""Fits the parts of a profile to measured times, and scores a fit on points that it did not see.

Every fit minimises relative error, so that a short prompt counts as much as a long one.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray
from scipy.optimize import least_squares

from sim.figures import Floats
from sim.latency.profile import Attention, DeviceProfile, HostedProfile, Link, Matmul
from sim.latency.steps import attention_model, grouped_layers, matmul_s, step_model
from sim.model.shape import Shape

Points = NDArray[np.void]
Part = TypeVar("Part", bound=Struct)


def _points(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, float) for name in (*names, "seconds")])


ATTENTION = _points("heads", "kv_heads", "head_size", "element_bytes", "sequences", "cached", "new")
MATMUL = _points("rows", "outputs", "inputs", "weight_bytes", "element_bytes")
TRANSFER = _points("bytes")
PROMPT = _points("cached", "new")

_NOISE = 0.05  # residuals beyond this count less and less, as a busy machine or API makes outliers
_LIMITS = {"masked_share": (1e-3, 1.0), "overlap": (1.0, 8.0), "prefix_slowdown": (0.5, 10.0)}


def fit(
    start: Part, free: Sequence[str], predict: Callable[[Part], Floats], seconds: Floats, doubt: Sequence[float] = ()
) -> Part:
    """`start` with the fields `free` fitted. `doubt` holds each near its start: a standard deviation of its log."""
    initial = np.log([getattr(start, name) for name in free])
    low, high = np.array(
        [np.log(_LIMITS[n]) if n in _LIMITS else (x - 9, x + 9) for n, x in zip(free, initial, strict=True)]
    ).T
    weights = _NOISE / np.array(doubt or [30] * len(free))

    def changed(logs: Floats) -> Part:
        return structs.replace(start, **dict(zip(free, np.exp(logs).tolist(), strict=True)))

    def residuals(moves: Floats) -> Floats:
        errors = np.log(predict(changed(initial + moves)) / seconds)
        softened = errors / (0.5 + np.sqrt(0.25 + (errors / _NOISE / 2) ** 2)) ** 0.5
        return np.concatenate([softened, moves * weights])

    bounds = np.minimum(low - initial, -1e-9), np.maximum(high - initial, 1e-9)
    best = np.exp(initial + least_squares(residuals, np.zeros(len(free)), bounds=bounds, ftol=1e-5).x)
    return structs.replace(start, **{name: float(f"{value:.4g}") for name, value in zip(free, best, strict=True)})


def mean_error(predicted: Floats, points: Points) -> float:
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
        layer = grouped_layers(
            heads=first["heads"],
            kv_heads=first["kv_heads"],
            head_size=first["head_size"],
            element_bytes=first["element_bytes"],
        )
        model = attention_model(kernel, layer)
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
    if ((points["cached"] > 0) & (points["new"] > 1)).any():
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
    return np.asarray(link.latency_s + points["bytes"] / link.bytes_per_s)


def fit_link(points: Points) -> Link:
    start = Link(points["seconds"].min(), np.max(points["bytes"] / points["seconds"]))
    return fit(start, start.__struct_fields__, lambda link: link_times(link, points), points["seconds"])


def prompt_times(profile: DeviceProfile, points: Points, shape: Shape, gpus: int = 1) -> Floats:
    """Time to first token on an idle engine."""
    return profile.overhead.request_s + step_model(shape, profile, gpus).seconds(points["cached"], points["new"], 1)


def correct(profile: DeviceProfile, points: Points, shape: Shape, gpus: int = 1) -> DeviceProfile:
    """Fit the overhead and the scales to whole prompts.

    Each is held near its old value, attention most firmly, so that even one prompt gives an answer:
    a short one sets the overhead, and a long one the speed.
    """
    start = structs.replace(profile.overhead, request_s=max(profile.overhead.request_s, 0.01))

    def predict(overhead: Any) -> Floats:
        return prompt_times(structs.replace(profile, overhead=overhead), points, shape, gpus)

    free = ("request_s", "linear_scale", "attention_scale")
    return structs.replace(profile, overhead=fit(start, free, predict, points["seconds"], (2, 0.5, 0.3)))


def hosted_times(profile: HostedProfile, points: Points) -> Floats:
    return np.asarray(profile.ttft_s(points["cached"] + points["new"], points["cached"]))  # type: ignore[arg-type]


def fit_hosted(start: HostedProfile, points: Points) -> HostedProfile:
    """What the points do not determine, such as the price of a read if none hit, stays as in `start`."""
    free = ("overhead_s", "prefill_s", "attention_s", "read_s")
    start = structs.replace(start, **{name: max(getattr(start, name), 0.1) for name in free})
    return fit(start, free, lambda profile: hosted_times(profile, points), points["seconds"], (3, 3, 3, 3))
