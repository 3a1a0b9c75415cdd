from sim.report.chart import COLOURS, FAINT, INK, Chart, dots, duration_axis, line, log_axis, rules, share_axis
from sim.studies.curve import Curve


def charts(curve: Curve) -> list[Chart]:
    seconds, hit_rates, held = zip(*curve.ttl_curve, strict=True)
    ttl = duration_axis("TTL")
    listed = [point for point in curve.ttl if point.seconds > 0]
    peaks = dots("peak", [point.seconds for point in listed], [point.peak_tokens for point in listed])
    return [
        by_capacity(curve),
        Chart(
            "Hit rate at every TTL",
            "With unlimited memory.",
            [line("hit rate", seconds, hit_rates, COLOURS["read"])],
            ttl,
            share_axis("hit rate"),
        ),
        Chart(
            "Memory held at every TTL",
            "What that TTL needs.",
            [line("mean", seconds, held, FAINT), peaks],
            ttl,
            log_axis("tokens held", "~s"),
        ),
    ]


def by_capacity(curve: Curve, marks: dict[str, float] | None = None) -> Chart:
    tokens, hit_rates = zip(*curve.lru_curve, strict=True)
    series = [line("lru", tokens, hit_rates, COLOURS["read"])]
    policies = dict.fromkeys(point.policy for point in curve.capacity if point.policy != "lru")
    for policy, symbol in zip(policies, ("x-thin", "triangle-up-open", "square-open", "circle-open"), strict=False):
        points = [point for point in curve.capacity if point.policy == policy and point.tokens]
        series.append(
            dots(policy, [point.tokens for point in points], [point.hit_rate for point in points], INK, symbol)
        )
    if curve.knee:
        series.append(dots("knee", [curve.knee.tokens], [curve.knee.hit_rate], INK, "circle-open", 13))
    ceiling, sizes = rules("y", {"ceiling": curve.ceiling}), rules("x", marks or {}, logarithmic=True)
    gib = (
        f" A million tokens take {curve.knee.gib / curve.knee.tokens * 1e6:,.0f} GiB."
        if curve.knee and curve.knee.gib
        else ""
    )
    caption = f"One cache that serves all the traffic. Past the knee, more memory buys little.{gib}"
    layout = {key: ceiling[key] + sizes[key] for key in ceiling}
    return Chart(
        "Hit rate at every cache size",
        caption,
        series,
        log_axis("tokens of cache", "~s"),
        share_axis("hit rate"),
        layout,
    )
