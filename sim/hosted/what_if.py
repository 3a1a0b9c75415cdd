"""Replays and bills one trace under any of the application's policies. What they share is worked out once."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from sim.errors import InputError
from sim.hosted.billing import Rates, rates_for
from sim.hosted.calls import PING, REQUEST, WARM_UP, Calls
from sim.hosted.evidence import Evidence, weigh_evidence
from sim.hosted.ledger import Ledger
from sim.hosted.markers import with_markers
from sim.hosted.pings import with_pings
from sim.hosted.policies import Following, chosen, policies
from sim.hosted.replay import Replay, Waits, replay
from sim.hosted.rewriting import rewritten
from sim.hosted.warm_ups import with_warm_ups
from sim.progress import Progress, silent
from sim.rules import ENGINES
from sim.scenario import Fleet, Logs, Scenario
from sim.trace.trace import Trace
from sim.units import counted

_ADDED = {PING: "keep-alive ping", WARM_UP: "warm-up call"}


@dataclass(frozen=True)
class Outcome:
    """Of the trace's own requests. The ledger charges each with its pings and warm-up calls."""

    trace: Trace  # as the application sent it
    evidence: Evidence
    replay: Replay
    ledger: Ledger
    pings: NDArray[np.int64]  # a row for each of those: time, request, tokens read and tokens in all


class WhatIf:
    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self._evidence: dict[Logs, Evidence] = {}
        self._prompts: dict[object, tuple[Trace, Rates]] = {}

    def run(self, scenario: Scenario, progress: Progress = silent) -> Outcome:
        """Its scenarios differ only in `client`, `routes` and `logs`. Raises InputError."""
        if scenario.fleet != Fleet():
            raise InputError(f"the fleet settings need the rules of an engine: {', '.join(ENGINES)}")
        following = policies(self.trace, scenario)
        trace, rates = self._rewritten(scenario, following)
        evidence = self.evidence(scenario.logs)
        notes: list[str] = []
        trace = with_markers(trace, following, notes)
        holds = chosen(following, len(trace), lambda policy: bool(policy.hold_bursts))
        prewarms = chosen(following, len(trace), lambda policy: bool(policy.prewarm))
        calls = with_warm_ups(with_pings(Calls.of(trace), following), prewarms)
        origin, real, added = calls.origin, calls.kind == REQUEST, calls.kind != REQUEST
        waits = Waits(holds[origin] & real, prewarms[origin] & real, calls.kind == WARM_UP)

        if real.all():
            replayed = replay(trace, scenario, evidence, waits, progress)
            replayed.assumptions.extend(notes)
            return Outcome(
                trace, evidence, replayed, Ledger.simulated(trace, replayed, rates), np.empty((0, 4), np.int64)
            )
        replayed = replay(calls.trace, scenario, evidence.of_calls(origin, real), waits, progress)
        of_calls = Ledger.simulated(calls.trace, replayed, rates.of(origin))
        added_cost = np.bincount(origin[added], of_calls.cost()[added], len(trace)).astype(float)
        sent = np.stack([calls.trace.requests["time_us"], origin, of_calls.read, of_calls.prompt], axis=1)[added]
        counts = [counted(n, name) for kind, name in _ADDED.items() if (n := int((calls.kind == kind).sum()))]
        notes.append(f"The bill has {' and '.join(counts)}; the token counts and hit rate do not.")
        replayed = replayed.of(real, notes)
        ledger = replace(Ledger.simulated(trace, replayed, rates), pings=added_cost)
        return Outcome(trace, evidence, replayed, ledger, sent)

    def evidence(self, settings: Logs) -> Evidence:
        if settings not in self._evidence:
            self._evidence[settings] = weigh_evidence(
                self.trace, settings, lambda variant, known: replay(variant, Scenario(), known).outcomes
            )
        return self._evidence[settings]

    def _rewritten(self, scenario: Scenario, following: Following) -> tuple[Trace, Rates]:
        kept = {policy.keep: np.zeros(len(self.trace), bool) for policy, _ in following if policy.keep}
        for policy, which in following:
            if policy.keep:
                kept[policy.keep] |= which
        key = frozenset((keep, np.packbits(which).tobytes()) for keep, which in kept.items())
        if key not in self._prompts:
            trace = rewritten(self.trace, following)
            rows = trace.requests
            self._prompts[key] = trace, rates_for(trace, scenario, rows["model"], rows["prompt_tokens"])
        return self._prompts[key]
