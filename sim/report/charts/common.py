"""Charts that several reports have. Each is binned, so that a page does not grow with its trace."""

from datetime import timedelta
from typing import Any

import numpy as np

from sim import _core
from sim.figures import Floats, Ints
from sim.report.chart import COLOURS, INK, Chart, axis, bars, colour_name, line, log_axis, share_axis
from sim.trace.io.times import as_date
from sim.trace.trace import Trace


class Clock:
    """A time axis: dates if the trace has them, and else the time from its first request."""

    def __init__(self, trace: Trace, span_s: float) -> None:
        self.span_s = max(span_s, 1e-3)
        first = trace.requests[0]
        self._start = as_date(int(first["time_us"])).replace(tzinfo=None) if first["dated"] else None
        units = (("days", 86_400), ("hours", 3600), ("minutes", 60), ("seconds", 1))
        unit, self._unit_s = next((pair for pair in units if self.span_s >= 3 * pair[1]), units[-1])
        self.axis = axis("time (UTC)", type="date") if self._start else axis(f"{unit} from the first request")

    def at(self, seconds: Any) -> list[Any]:
        if self._start:
            return [(self._start + timedelta(seconds=float(offset))).isoformat() for offset in seconds]
        return [float(offset) / self._unit_s for offset in seconds]

    def bins(self, time_s: Floats, count: int) -> tuple[Ints, Floats]:
        """Each time's bin, and the middle of each bin."""
        width_s = self.span_s / count
        return np.minimum(time_s // width_s, count - 1).astype(np.int64), (np.arange(count) + 0.5) * width_s

    def bar_width(self, count: int) -> float:
        return 0.92 * self.span_s / count * (1000 if self._start else 1 / self._unit_s)


def losses_over_time(clock: Clock, time_s: Floats, prompt: Ints, read: Ints, lost: Ints, cause: Ints) -> Chart:
    count = int(np.clip(len(time_s) // 4, 1, 48))
    which, middles = clock.bins(time_s, count)
    totals = np.bincount(which, prompt, count)
    lost, parts = np.minimum(lost, prompt - read), {"read": np.bincount(which, read, count)}
    for code in np.unique(cause[lost > 0]).tolist():
        name = colour_name(_core.CAUSES[code])
        parts[name] = parts.get(name, 0) + np.bincount(which, lost * (cause == code), count)
    parts["new"] = totals - sum(parts.values())
    used, x = totals > 0, clock.at(middles[totals > 0])
    series = [
        bars(name, x, tokens[used] / totals[used], "#E6E6E6" if name == "new" else None, width=clock.bar_width(count))
        for name, tokens in parts.items()
    ]
    caption = "The share that is read is the hit rate. Above it is what each cause lost, then what had never been sent."
    return Chart(
        "Hit rate and losses over time",
        caption,
        series,
        clock.axis,
        share_axis("share of prompt tokens"),
        {"barmode": "stack"},
    )


def first_tokens(ttft_s: Floats, prompt: Ints, read: Ints) -> Chart:
    shares = np.linspace(0, 1, 201)
    groups = (
        ("hits on most of the prompt", (read > 0) & (2 * read >= prompt), COLOURS["read"], "solid"),
        ("hits on less", (read > 0) & (2 * read < prompt), COLOURS["read"], "dot"),
        ("misses", read == 0, INK, "dash"),
    )
    series = [
        line(f"{name} ({len(times):,})", np.quantile(times, shares), shares, colour, dash)
        for name, which, colour, dash in groups
        if len(times := ttft_s[which & (ttft_s > 0)])
    ]
    wide = bool(series) and np.nanmax(ttft_s) > 30 * np.min(ttft_s[ttft_s > 0])
    x = log_axis("seconds to first token") if wide else axis("seconds to first token", rangemode="tozero")
    caption = "Further left is faster."
    return Chart("Time to first token", caption, series, x, share_axis("share of requests"))
