from sim.report.page import Page, Table
from sim.report.text import percent, span, tokens
from sim.studies.curve import AtCapacity, Curve
from sim.units import Duration, counted


def page(curve: Curve) -> Page:
    answer = [
        f"An unlimited cache hits {percent(curve.ceiling)} of the tokens of {counted(curve.requests, 'request')}."
    ]
    figures = [("Ceiling", percent(curve.ceiling)), ("Distinct tokens", tokens(curve.distinct_tokens))]
    if curve.knee:
        answer.append(
            f"LRU reaches 90% of that with {_size(curve.reaches['90'])}. "
            f"The knee is at {_size(curve.knee)}, with {percent(curve.knee.hit_rate)}."
        )
        figures += [("90% of the ceiling", _size(curve.reaches["90"])), ("Knee", _size(curve.knee))]
    return Page(answer, tables(curve), curve.assumptions, figures)


def tables(curve: Curve) -> list[Table]:
    landmarks = [("knee", curve.knee)] if curve.knee else []
    landmarks += [(f"{share}% of the ceiling", point) for share, point in curve.reaches.items()]
    sized = any(point.gib is not None for point in curve.capacity)
    header = ["tokens", *["GiB"] * sized, "hit rate", *["GPU time saved"] * sized]

    def cells(point: AtCapacity) -> list[str]:
        if point.gib is None:
            return [tokens(point.tokens), percent(point.hit_rate)]
        return [tokens(point.tokens), f"{point.gib:,.1f}", percent(point.hit_rate), span(point.gpu_seconds_saved or 0)]

    by_ttl = [
        [str(Duration(point.seconds)), percent(point.hit_rate), tokens(point.mean_tokens), tokens(point.peak_tokens)]
        + [f"{point.peak_gib or 0:,.1f}"] * sized
        for point in curve.ttl
    ]
    return [
        Table(["LRU size", *header], [[name, *cells(point)] for name, point in landmarks]),
        Table(["Policy", *header], [[point.policy, *cells(point)] for point in curve.capacity]),
        Table(["TTL", "hit rate", "mean tokens held", "peak", *["peak GiB"] * sized], by_ttl),
    ]


def _size(point: AtCapacity) -> str:
    return f"{tokens(point.tokens)} tokens" + ("" if point.gib is None else f" ({point.gib:,.1f} GiB)")
