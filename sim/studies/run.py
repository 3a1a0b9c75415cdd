"""What does this traffic read, write, cost and wait?"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct, structs
from numpy.typing import NDArray

from sim import _core
from sim.billing import Rates, rates_for
from sim.errors import InputError
from sim.evidence import Evidence, weigh_evidence
from sim.progress import Progress, silent
from sim.replay import REJECTED, Replay, replay
from sim.scenario import Scenario
from sim.studies.ledger import Bill, Ledger, Loss, Seconds, Traffic, ratio
from sim.studies.score import Recorded, score
from sim.trace.compiled import UNKNOWN, Trace
from sim.trace.load import read_trace
from sim.trace.sources import PathLike
from sim.units import MICROS, counted

if TYPE_CHECKING:
    import pyarrow


class Summary(Struct, kw_only=True, omit_defaults=True):
    """The figures of `sim run --json`. docs/results.md defines each."""

    requests: int
    prompt_tokens: int
    input_tokens: int
    cache_read_input_tokens: int
    cache_creation_input_tokens: int
    output_tokens: int
    eligible_tokens: int
    hit_rate: float
    cost: float
    cost_uncached: float
    bill: Bill
    bill_uncached: Bill
    saving: float | None
    prefix_saving: float | None
    duration_s: float
    ttft_s: Seconds
    ttft_hit_s: Seconds
    ttft_miss_s: Seconds
    total_s: Seconds
    by_model_and_route: list[Traffic]
    causes: dict[str, Loss]
    recorded: Recorded | None = None
    assumptions: list[str]
    skipped_lines: dict[str, list[int]]


@dataclass(frozen=True)
class Run:
    summary: Summary
    trace: Trace
    replay: Replay
    ledger: Ledger

    def requests(self) -> "pyarrow.Table":
        """A row per request, in order of arrival."""
        import pyarrow as pa

        rows, ledger = self.trace.requests, self.ledger

        def named(indices: NDArray[Any], names: Iterable[str]) -> Any:
            indices = indices.astype(np.int32)
            return pa.array(names, pa.string()).take(pa.array(indices, mask=indices == UNKNOWN))

        names = [name.encode(errors="replace").decode() for name in self.trace.names]
        return pa.table(
            {
                "request": np.arange(len(rows)),
                "time_s": (rows["time_us"] - rows["time_us"][0]) / MICROS,
                "model": named(rows["model"], [model.name for model in self.trace.models]),
                "session": named(rows["session"], names),
                "route": named(rows["route"], names),
                "input_tokens": ledger.plain,
                "cache_read_input_tokens": ledger.read,
                "cache_creation_input_tokens": ledger.written,
                "output_tokens": ledger.output,
                "cost": ledger.cost(),
                "ttft_s": pa.array(self.replay.ttft_s, from_pandas=True),
                "total_s": pa.array(self.replay.total_s, from_pandas=True),
                "cause": named(self.replay.outcomes["cause"], _core.CAUSES),
            }
        )


def run(
    traffic: Trace | PathLike | Iterable[PathLike], scenario: Scenario | None = None, progress: Progress = silent
) -> Run:
    """Replay a Trace, or the files that make one, and bill it. Raises InputError."""
    if isinstance(traffic, Trace):
        trace, scenario = traffic, scenario or traffic.read_under
        if scenario.reading() != trace.read_under.reading():
            raise InputError(
                "the trace was read under another model, rules, aliases or seed; read it under this scenario"
            )
    else:
        scenario = scenario or Scenario()
        trace = read_trace(traffic, scenario, progress)

    rates = rates_for(trace, scenario, trace.requests["model"], trace.requests["prompt_tokens"])
    evidence = weigh_evidence(trace, scenario.logs, lambda variant, known: replay(variant, Scenario(), known).outcomes)
    replayed = replay(trace, scenario, evidence, progress)
    ledger = Ledger.simulated(trace, replayed, rates)
    return Run(_summarise(trace, scenario, evidence, replayed, ledger), trace, replayed, ledger)


def _summarise(trace: Trace, scenario: Scenario, evidence: Evidence, replayed: Replay, ledger: Ledger) -> Summary:
    rows, outcomes = trace.requests, replayed.outcomes
    eligible = outcomes["read"] + outcomes["written_short"] + outcomes["written_long"]
    bill, uncached = ledger.bill(), ledger.uncached().bill()
    cost, cost_uncached = sum(structs.astuple(bill)), sum(structs.astuple(uncached))
    prefix_uncached = float(np.sum(eligible * ledger.rates.input))
    served, hit = outcomes["cause"] != REJECTED, ledger.read > 0
    return Summary(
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
        duration_s=int(rows["time_us"][-1] - rows["time_us"][0]) / MICROS,
        ttft_s=Seconds.of(replayed.ttft_s[served]),
        ttft_hit_s=Seconds.of(replayed.ttft_s[hit]),
        ttft_miss_s=Seconds.of(replayed.ttft_s[served & ~hit]),
        total_s=Seconds.of(replayed.total_s[served]),
        by_model_and_route=ledger.by_model_and_route(trace, eligible),
        causes=_causes(outcomes, ledger.rates),
        recorded=score(trace, scenario, ledger, np.broadcast_to(evidence.warm_tokens, len(trace)) > 0),
        assumptions=[
            *trace.assumptions,
            *_describe_counts(trace, served),
            *evidence.assumptions,
            *replayed.assumptions,
            *ledger.rates.assumptions,
        ],
        skipped_lines=trace.skipped_lines,
    )


def _causes(outcomes: NDArray[np.void], rates: Rates) -> dict[str, Loss]:
    """Dearest first."""
    cause, lost, short, long = (outcomes[name] for name in ("cause", "lost", "lost_short", "lost_long"))
    paid = short * rates.write + long * rates.write_long + (lost - short - long) * rates.input
    extra = np.where(cause == REJECTED, 0, paid - lost * rates.read)
    counts, tokens, costs = (np.bincount(cause, weights) for weights in (None, lost, extra))
    order = sorted(np.flatnonzero(counts).tolist(), key=lambda code: -costs[code])
    return {_core.CAUSES[code]: Loss(int(counts[code]), int(tokens[code]), float(costs[code])) for code in order}


def _describe_counts(trace: Trace, served: NDArray[np.bool_]) -> list[str]:
    """Which token counts are not the provider's own."""
    rows = trace.requests
    tokenizers = np.array([model.rules.token_scale for model in trace.models])
    retokenized = (rows["logged_model"] != UNKNOWN) & (tokenizers[rows["model"]] != tokenizers[rows["logged_model"]])
    estimated = rows["estimated"] & (rows["recorded_prompt"] == UNKNOWN)
    cases = {
        "Token counts are estimated from the text for {} with no recorded usage.": estimated,
        "Prompt sizes are as recorded for {}; their split between blocks is estimated.": rows["estimated"] & ~estimated,
        "The bill has no output for {} with no output count.": rows["output_tokens"] == UNKNOWN,
        "The output counts of {} look like placeholders, so the bill for output is too low.": rows[
            "placeholder_output"
        ],
        "Token counts are the logged model's for {}, though the model replayed has another tokenizer.": (
            retokenized & ~estimated
        ),
        "Server tools ran in {}: their inner passes count as plain input, and their fees are not billed.": (
            rows["server_tools"] & ~rows["inferred"]
        ),
    }
    counts = {sentence: int((which & served).sum()) for sentence, which in cases.items()}
    return [sentence.format(counted(count, "request")) for sentence, count in counts.items() if count]
