import numpy as np

from sim import _core
from sim.figures import Floats
from sim.hosted.policies import route_name
from sim.report.chart import (
    COLOURS,
    FAINT,
    INK,
    Chart,
    axis,
    bars,
    dots,
    duration_axis,
    label,
    line,
    log_axis,
    rules,
    share_axis,
)
from sim.report.charts.common import Clock, first_tokens, losses_over_time
from sim.studies.run.hosted import Run, Summary
from sim.studies.run.sharing import Sharing
from sim.trace.trace import UNKNOWN

_MOST_PREFIXES = 10
_EVENT_BINS = 300


def charts(run: Run) -> list[Chart]:
    sharing = Sharing(run.trace)
    over_time = [losses(run), prefix_events(run, sharing), gaps(run, sharing)]
    return [
        bill(run.summary),
        *over_time,
        first_tokens(run.replay.ttft_s, run.ledger.prompt, run.ledger.read),
        _against_the_log(run),
    ]


def clock_of(run: Run) -> tuple[Clock, Floats]:
    return Clock(run.trace, run.summary.duration_s), run.trace.times_s()


def bill(summary: Summary) -> Chart:
    kinds = {"read": "read", "written": "write", "plain input": "input", "output": "output", "pings": "pings"}
    dollars = {
        name: [getattr(side, key) for side in (summary.bill_uncached, summary.bill)] for name, key in kinds.items()
    }
    series = [
        bars(name, x, ["without caching", "with caching"], orientation="h") for name, x in dollars.items() if any(x)
    ]
    x = axis("dollars", tickprefix="$", hoverformat=",.4~r")
    return Chart(
        "The bill", "By kind of token, against the same traffic uncached.", series, x, {}, {"barmode": "stack"}, 210
    )


def losses(run: Run) -> Chart:
    outcomes = run.replay.outcomes
    return losses_over_time(*clock_of(run), run.ledger.prompt, run.ledger.read, outcomes["lost"], outcomes["cause"])


def prefix_events(run: Run, sharing: Sharing) -> Chart:
    (clock, time_s), trace, outcomes = clock_of(run), run.trace, run.replay.outcomes
    which, middles = clock.bins(time_s, _EVENT_BINS)
    nodes, numbers = sharing.prefixes
    lanes = {}
    for number, requests in sorted(sharing.commonest(_MOST_PREFIXES)):
        route = trace.requests["route"][requests[0]]
        lanes[f"prefix {number + 1}" + f", {label(route_name(trace, route), 12)}" * bool(route != UNKNOWN)] = requests
    if len(rest := np.setdiff1d(np.arange(len(trace)), np.concatenate([np.empty(0, int), *lanes.values()]))):
        lanes["others"] = rest

    # Reads and writes are of the prefix itself, since a conversation does both at every turn.
    read = (outcomes["read"] > 0) & (outcomes["read"] >= 0.9 * trace.tree.end(nodes)[numbers])
    raced, expired = (outcomes["cause"] == _core.CAUSES.index(cause) for cause in ("race", "expired"))
    written = ~read & ~raced & ~expired & (outcomes["written_short"] + outcomes["written_long"] > 0)
    events = {
        "read": (read, "line-ns"),
        "written": (written, "square"),
        "race": (raced, "x"),
        "expired": (expired, "diamond"),
    }
    series = []
    for name, (happened, symbol) in events.items():
        cells = [
            (middles[at], lane, count)
            for lane, requests in lanes.items()
            for at, count in zip(*np.unique(which[requests[happened[requests]]], return_counts=True), strict=True)
        ]
        if cells:
            x, y, counts = zip(*cells, strict=True)
            hover = {"text": [f"{count:,} {name}" for count in counts], "hoverinfo": "text+x+y"}
            series.append(dots(name, clock.at(x), y, COLOURS[name], symbol, 14 if name == "read" else 7, **hover))
    caption = "A prefix is the tools and system prompt that requests begin with. One mark can stand for many requests."
    y = {"type": "category", "categoryarray": list(lanes)[::-1]}
    return Chart("Each prefix over time", caption, series, clock.axis, y, height=150 + 28 * len(lanes))


def gaps(run: Run, sharing: Sharing) -> Chart:
    reused = ~np.isnan(sharing.gap_s)
    ttls = {
        ttl for model in run.trace.models_in_use().values() for ttl in (model.rules.ttl, model.rules.long_ttl) if ttl
    }
    # Bars end at five minutes and at an hour, so that each lies on one side of a TTL.
    edges = 300 * 12 ** (np.arange(-16, 25) / 6)
    seconds = sharing.gap_s[reused].clip(edges[0], edges[-1] * 0.99)
    expired = run.replay.outcomes["cause"][reused] == _core.CAUSES.index("expired")
    series = []
    for name, which, colour in (("all reuses", slice(None), FAINT), ("expired", expired, None)):
        counts = np.histogram(seconds[which], edges)[0]
        if counts.any():
            widths = np.diff(edges)[counts > 0]
            series.append(bars(name, edges[:-1][counts > 0], counts[counts > 0], colour, width=widths * 0.93, offset=0))
    reach = np.log10([min(seconds.min(initial=30), 30) / 2, max(seconds.max(initial=0), *ttls) * 3])
    x = duration_axis("time since the prefix was last sent") | {"range": reach}
    marks = rules("x", {f"TTL {ttl}": float(ttl) for ttl in sorted(ttls)}, logarithmic=True)
    y = log_axis("requests (log scale)") | {"range": [-0.3, np.log10(len(seconds) + 1) + 0.1]}
    caption = "A reuse to the right of its entry's TTL pays for the write again."
    return Chart("Gaps between reuses", caption, series, x, y, marks | {"barmode": "overlay"})


def _against_the_log(run: Run) -> Chart:
    (clock, time_s), rows = clock_of(run), run.trace.requests
    known = rows["recorded_read"] != UNKNOWN
    which, middles = clock.bins(time_s[known], 200)
    used, series = np.unique(which), []
    columns = {
        "read": (run.ledger.read, rows["recorded_read"]),
        "written": (run.ledger.written, rows["recorded_written"]),
    }
    for name, sides in columns.items() if known.any() else ():
        ours, theirs = (np.bincount(which, side[known]).cumsum()[used] for side in sides)
        x, scale = clock.at(middles[used]), max(theirs[-1], ours[-1], 1)
        simulated = line(f"{name}, simulated", x, ours / scale, COLOURS[name])
        simulated["line"]["width"] = 5
        series += [simulated, line(f"{name}, recorded", x, theirs / scale, INK, "dot" if name == "read" else "dash")]
    caption = "Running totals, each pair against its larger end. Where the rules are right, the lines lie together."
    return Chart("Simulated beside recorded", caption, series, clock.axis, share_axis("share so far"))
