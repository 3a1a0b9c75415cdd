"""What the report of `sim advise` plots of the traffic as logged, beside the advice in its summary."""

from msgspec import Struct

from sim.hosted.ledger import Bill
from sim.studies.advise import Advised
from sim.studies.run.hosted_series import Gaps, gaps_between_reuses, period_of, token_shares_of
from sim.studies.run.series import Period, TokenShares
from sim.studies.run.sharing import Sharing


class AdviseSeries(Struct):
    bill: Bill
    bill_uncached: Bill
    period: Period
    token_shares: TokenShares
    gaps: Gaps


def advise_series(result: Advised) -> AdviseSeries:
    run = result.run
    return AdviseSeries(
        bill=run.summary.bill,
        bill_uncached=run.summary.bill_uncached,
        period=period_of(run),
        token_shares=token_shares_of(run),
        gaps=gaps_between_reuses(run, Sharing(run.trace)),
    )
