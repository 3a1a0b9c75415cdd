"""What does this traffic read, write, cost and wait on a hosted API?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from msgspec import structs

from sim import _core
from sim.figures import REJECTED, Seconds, Totals, losses_by_cause, ratio
from sim.hosted.ledger import Bill, Group, Ledger
from sim.hosted.replay import Replay
from sim.hosted.what_if import Outcome, WhatIf
from sim.progress import Progress, silent
from sim.scenario import Scenario
from sim.studies.run.rows import describe_counts, request_table
from sim.studies.run.score import Recorded, score
from sim.trace.trace import Trace

if TYPE_CHECKING:
    import pyarrow


class Summary(Totals, kw_only=True, omit_defaults=True):
    """The figures of `sim run --json`. docs/results.md defines each."""

    eligible_tokens: int
    cost: float
    cost_uncached: float
    bill: Bill
    bill_uncached: Bill
    saving: float | None
    prefix_saving: float | None
    ttft_hit_s: Seconds
    ttft_miss_s: Seconds
    by_model_and_route: list[Group]
    recorded: Recorded | None = None


@dataclass(frozen=True)
class Run:
    summary: Summary
    trace: Trace
    replay: Replay
    ledger: Ledger

    def requests(self) -> "pyarrow.Table":
        """A row per request, in order of arrival."""
        ledger = self.ledger
        columns = {
            "input_tokens": ledger.plain,
            "cache_read_input_tokens": ledger.read,
            "cache_creation_input_tokens": ledger.written,
            "output_tokens": ledger.output,
            "cost": ledger.cost(),
            "ttft_s": self.replay.ttft_s,
            "total_s": self.replay.total_s,
            "cause": np.array(_core.CAUSES)[self.replay.outcomes["cause"]],
        }
        return request_table(self.trace, np.arange(len(self.trace)), self.trace.times_s(), columns)


def run_hosted(trace: Trace, scenario: Scenario, progress: Progress = silent) -> Run:
    return summarise(WhatIf(trace).run(scenario, progress), scenario)


def summarise(outcome: Outcome, scenario: Scenario) -> Run:
    trace, evidence, replayed, ledger = outcome.trace, outcome.evidence, outcome.replay, outcome.ledger
    outcomes = replayed.outcomes
    eligible = outcomes["read"] + outcomes["written_short"] + outcomes["written_long"]
    bill, uncached = ledger.bill(), ledger.uncached().bill()
    cost, cost_uncached = sum(structs.astuple(bill)), sum(structs.astuple(uncached))
    prefix_uncached = float(np.sum(eligible * ledger.rates.input))
    served, hit = outcomes["cause"] != REJECTED, ledger.read > 0
    summary = Summary(
        requests=len(trace),
        prompt_tokens=int(ledger.prompt.sum()),
        input_tokens=int(ledger.plain.sum()),
        cache_read_input_tokens=int(ledger.read.sum()),
        cache_creation_input_tokens=int(ledger.written.sum()),
        output_tokens=int(ledger.output.sum()),
        eligible_tokens=int(eligible.sum()),
        hit_rate=ratio(ledger.read.sum(), ledger.prompt.sum()) or 0.0,
        cost=cost,
        cost_uncached=cost_uncached,
        bill=bill,
        bill_uncached=uncached,
        saving=ratio(cost_uncached - cost, cost_uncached),
        prefix_saving=ratio(cost_uncached - cost, prefix_uncached),
        duration_s=trace.duration_s,
        ttft_s=Seconds.of(replayed.ttft_s[served]),
        ttft_hit_s=Seconds.of(replayed.ttft_s[hit]),
        ttft_miss_s=Seconds.of(replayed.ttft_s[served & ~hit]),
        total_s=Seconds.of(replayed.total_s[served]),
        by_model_and_route=ledger.by_model_and_route(trace, eligible),
        causes=losses_by_cause(outcomes["cause"], outcomes["lost"], ledger.lost_cost(outcomes)),
        recorded=score(trace, scenario, ledger, np.broadcast_to(evidence.warm_tokens, len(trace)) > 0),
        assumptions=[
            *trace.assumptions,
            *describe_counts(trace, served),
            *evidence.assumptions,
            *replayed.assumptions,
            *ledger.rates.assumptions,
        ],
        skipped_lines=trace.skipped_lines,
    )
    return Run(summary, trace, replayed, ledger)
