"""Tables that several pages have."""

from sim.figures import Loss, Seconds
from sim.report.page import Table
from sim.report.text import dollars, seconds

CAUSES = {
    "rejected": "these are refused",
    "below_minimum": "the prefix is too short to cache",
    "no_marker": "no marker ends the shared prefix",
    "race": "the entry was still being written",
    "expired": "the entry had lapsed",
    "evicted": "pushed out for space",
    "lookback": "too far behind every marker",
    "longer_ttl": "a later marker has a longer TTL",
    "unexplained": "missed, though rules allow a hit",
    "routed_away": "another replica held it",
    "model_changed": "another model took over",
    "params_changed": "a request parameter changed",
    "tools_changed": "the tools changed",
    "system_changed": "the system prompt changed",
    "messages_changed": "an earlier message changed",
}


def latency_table(times: dict[str, Seconds]) -> Table:
    return Table(
        ["Latency", "requests", "mean", "p50", "p90", "p99"],
        [
            [name, f"{time.requests:,}", *map(seconds, (time.mean, time.p50, time.p90, time.p99))]
            for name, time in times.items()
            if time.requests
        ],
    )


def misses_table(causes: dict[str, Loss], bill: float | None) -> Table:
    return Table(
        ["Misses", "requests", "tokens", "cost", ""],
        [
            [cause, f"{loss.requests:,}", f"{loss.tokens:,}", dollars(loss.cost, bill), CAUSES[cause]]
            for cause, loss in causes.items()
            if cause != "none"
        ],
        text_columns=(0, 4),
    )
