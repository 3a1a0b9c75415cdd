"""What the report of `sim explain` plots, besides the findings and timeline in its summary."""

from msgspec import Struct

from sim.studies.explain import Explained
from sim.studies.run.hosted_series import (
    Gaps,
    PrefixHistory,
    gaps_between_reuses,
    period_of,
    prefix_histories,
    token_shares_of,
)
from sim.studies.run.series import Period, TokenShares
from sim.studies.run.sharing import Sharing


class ExplainSeries(Struct):
    period: Period
    token_shares: TokenShares
    window_edges_s: list[float]  # of the summary's timeline, so one more than it has windows
    prefixes: list[PrefixHistory]
    gaps: Gaps


def explain_series(result: Explained) -> ExplainSeries:
    run, windows = result.run, len(result.summary.timeline)
    period, sharing = period_of(run), Sharing(run.trace)
    return ExplainSeries(
        period=period,
        token_shares=token_shares_of(run),
        window_edges_s=[period.span_s * index / windows for index in range(windows + 1)],
        prefixes=prefix_histories(run, sharing),
        gaps=gaps_between_reuses(run, sharing),
    )
