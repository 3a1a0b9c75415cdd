"""The best that a kind of replica could do, however many there were."""

from dataclasses import dataclass

import numpy as np

from sim.columns import Ints
from sim.fleet.replay import refusals
from sim.fleet.traffic import Traffic
from sim.studies.plan.candidates import Changes, Problem, gaps_in
from sim.studies.plan.targets import Target
from sim.units import NANOS


@dataclass(frozen=True, kw_only=True)
class IdleBound:
    kind: Changes  # the GPU and the parallel sizes
    achieved_s: list[float]  # for each target
    busy_replicas: float  # how many the prefills alone would keep busy


def idle_bound(problem: Problem, kind: Changes) -> IdleBound:
    """Times every request as if it had a replica to itself, and found there all that was ever sent before it."""
    hardware = problem.hardware(kind)
    traffic = problem.traffic.as_set(hardware.settings)
    too_long, too_large = refusals(traffic, hardware)
    refused = too_long | too_large
    sent = (traffic.prompt_tokens > 0) & ~refused
    prompt, output = traffic.prompt_tokens[sent], traffic.output_tokens[sent]

    cached = np.minimum(_reusable_tokens(traffic)[sent], prompt - 1)
    prefill_s = hardware.steps(hardware.entry).seconds(cached, prompt - cached, 1)
    ttft_s = hardware.request_s(prompt) + prefill_s
    prompt, output, decoding = prompt[output > 1], output[output > 1], hardware.steps()
    accepted = hardware.main.acceptance_length

    def best_s(target: Target) -> float:
        if target.metric == "ttft":
            return target.statistic(ttft_s, int(refused.sum()))
        if target.metric == "tpot":
            return target.statistic(decoding.seconds(prompt + output / 2 - 1, 1, 1) / accepted, int(refused.sum()))
        # No gap is shorter than a request's first.
        gaps = np.ceil((output - 1) / accepted).astype(np.int64)
        return target.statistic_of_gaps(decoding.seconds(prompt, 1, 1), gaps, gaps_in(traffic, refused))

    # A closed loop has no rate of its own, and a prefill pool takes this work off the replicas that are counted.
    span_s = max(int(traffic.time_ns[-1]) / NANOS, problem.targets[0].seconds, 1)
    has_prefills = not hardware.settings.concurrency and not hardware.is_disaggregated
    return IdleBound(
        kind=kind,
        achieved_s=[best_s(target) for target in problem.targets],
        busy_replicas=float(prefill_s.sum()) / span_s / hardware.main.parallel.data if has_prefills else 0.0,
    )


def _reusable_tokens(traffic: Traffic) -> Ints:
    """Of each prompt, all that was sent before it or cached before the log began."""
    reuses = traffic.paths.reuses()
    # One more bin takes the pages that no request reuses.
    pages = np.bincount(reuses["request"], weights=reuses["pages"], minlength=len(traffic) + 1)[:-1]
    return np.maximum(pages.astype(np.int64) * traffic.page_tokens, traffic.warm_tokens)
