"""What does this traffic read, wait and cost on one's own GPUs?"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from msgspec import Struct

from sim import _core
from sim.figures import REJECTED, Floats, Seconds, Totals, losses_by_cause, ratio
from sim.fleet.hardware import Hardware
from sim.fleet.replay import FleetReplay, replay_fleet
from sim.fleet.serving import Serving
from sim.fleet.traffic import NANOS, Traffic
from sim.latency.first_token import beyond_range
from sim.progress import Progress
from sim.scenario import Cache, Client, Scenario
from sim.studies.run.rows import describe_counts, request_table
from sim.trace.trace import UNKNOWN, Trace
from sim.units import counted

if TYPE_CHECKING:
    import pyarrow

_SAMPLES = 200


class Moment(Struct):
    """Over the whole fleet."""

    time_s: float
    in_use_tokens: int
    cached_tokens: int
    waiting: int
    running: int


class FleetSummary(Totals, kw_only=True):
    """The figures of `sim run --json` on a fleet. docs/results.md defines each."""

    fleet: str
    hit_rate_by_tier: dict[str, float]
    cost: float | None
    cost_uncached: float | None
    cost_per_hour: float | None
    replicas: int
    gpus: int
    gpu_hours: float
    overloaded: bool
    rejected: dict[str, int]
    inter_token_s: Seconds
    queue_s: Seconds
    turn_slip_s: Seconds
    requests_per_s: float
    output_tokens_per_s: float
    busy: float
    kv_tokens: int
    peak_kv_tokens: int
    preemptions: int
    duplicated_prefill_tokens: int
    timeline: list[Moment]


@dataclass(frozen=True)
class FleetRun:
    summary: FleetSummary
    trace: Trace
    replay: FleetReplay
    columns: dict[str, Any]

    def requests(self) -> "pyarrow.Table":
        """A row per request, in order of arrival."""
        traffic = self.replay.traffic
        return request_table(self.trace, traffic.row, traffic.time_ns / NANOS, self.columns)


def run_fleet(trace: Trace, scenario: Scenario, progress: Progress) -> FleetRun:
    serving = Serving.of(trace, scenario)
    hardware = Hardware.of(serving, scenario)
    traffic = Traffic.of(trace, scenario).as_set(scenario.fleet)
    replayed = replay_fleet(traffic, hardware, _SAMPLES, progress)
    sent, served, duration_s = replayed.sent, replayed.served, replayed.duration_s
    prompt, output, read = traffic.prompt_tokens * sent, traffic.output_tokens.clip(0) * sent, served["read"]
    written = prompt - prompt % traffic.page_tokens - read
    cause = np.where(sent, served["cause"], REJECTED)

    steps = hardware.steps()

    def prefill_s(cached: Any) -> Floats:
        return steps.seconds(cached, (prompt - cached).clip(2), 1) * sent

    # The rental is shared by each request's own work. A decode is charged its part of a batch of 32.
    work_s = prefill_s(read) + (output - 1).clip(0) * steps.seconds(prompt + output / 2, 1, 32) / 32
    cost = None if hardware.cost_per_hour is None else hardware.cost_per_hour * duration_s / 3600
    per_replica_s = (hardware.gpu_price or 0) * hardware.tensor_parallel / 3600
    lost = np.where(sent, served["lost"], traffic.prompt_tokens)
    lost_cost = (prefill_s(read) - prefill_s(read + served["lost"])) * per_replica_s
    from_host = int(served["read_from_host"].sum())
    summary = FleetSummary(
        fleet=str(hardware),
        requests=len(traffic),
        prompt_tokens=int(prompt.sum()),
        input_tokens=int((prompt - read - written).sum()),
        cache_read_input_tokens=int(read.sum()),
        cache_creation_input_tokens=int(written.sum()),
        output_tokens=int(output.sum()),
        hit_rate=replayed.hit_rate,
        hit_rate_by_tier={
            tier: ratio(tokens, prompt.sum()) or 0.0
            for tier, tokens in (("gpu", read.sum() - from_host), ("host", from_host))
        },
        cost=cost,
        cost_uncached=None if cost is None else cost + float((prefill_s(0) - prefill_s(read)).sum()) * per_replica_s,
        cost_per_hour=hardware.cost_per_hour,
        replicas=hardware.replicas,
        gpus=hardware.gpus,
        gpu_hours=hardware.gpus * duration_s / 3600,
        duration_s=duration_s,
        overloaded=replayed.overloaded,
        rejected=replayed.rejected,
        ttft_s=Seconds.of(replayed.ttft_s),
        inter_token_s=Seconds.of(replayed.inter_token_s),
        queue_s=Seconds.of(replayed.between("sent", "admitted")),
        total_s=Seconds.of(replayed.total_s),
        turn_slip_s=Seconds.of(replayed.slip_s[replayed.slip_s > 0]),
        requests_per_s=ratio(sent.sum(), duration_s) or 0.0,
        output_tokens_per_s=ratio(output.sum(), duration_s) or 0.0,
        busy=ratio(replayed.busy_s, duration_s * hardware.replicas) or 0.0,
        kv_tokens=hardware.kv_tokens,
        peak_kv_tokens=replayed.peak_tokens,
        preemptions=int(served["preemptions"].sum()),
        duplicated_prefill_tokens=int(served["lost"].sum() + served["recomputed"].sum()),
        causes=losses_by_cause(cause, lost, None if cost is None else lost_cost),
        timeline=[Moment(time_ns / NANOS, *counts) for time_ns, *counts in replayed.samples],
        assumptions=[*describe_fleet(trace, scenario, traffic, hardware), *describe_range(hardware, replayed)],
        skipped_lines=trace.skipped_lines,
    )
    columns = {
        "input_tokens": prompt - read - written,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": written,
        "output_tokens": output,
        "cost": work_s * (np.nan if cost is None else ratio(cost, work_s.sum()) or 0.0),
        "ttft_s": replayed.ttft_s,
        "total_s": replayed.total_s,
        "cause": np.array(_core.CAUSES)[cause],
        "replica": np.ma.masked_equal(served["replica"], UNKNOWN),
        "host_read_tokens": served["read_from_host"],
        "queue_s": replayed.between("sent", "admitted"),
        "slip_s": replayed.slip_s,
    }
    return FleetRun(summary, trace, replayed, columns)


def describe_fleet(trace: Trace, scenario: Scenario, traffic: Traffic, hardware: Hardware) -> list[str]:
    rows, settings, model = trace.requests, scenario.fleet, trace.models[trace.requests["model"][0]]
    sentences = [
        *trace.assumptions,
        *hardware.serving.assumptions,
        *describe_counts(trace, trace.sent_tokens() > 0, billed=False),
        f"{hardware.serving.shape.name} is simulated under the rules of {model.provider}, "
        f"in pages of {counted(traffic.page_tokens, 'token')}"
        + f", routed by {hardware.router}" * (hardware.replicas > 1)
        + ".",
        *hardware.assumptions(),
    ]
    if failed := int((trace.sent_tokens() == 0).sum()):
        sentences.append(f"Not sent: {counted(failed, 'request')} that failed in the log or had no prompt.")
    if settings.traffic_scale != 1:
        sentences.append(f"Traffic is {len(traffic) / len(trace):.3g} times the trace's, in copies that share nothing.")
    if settings.router == "session" and (rows["session"] == UNKNOWN).any():
        sentences.append("Requests with no session go to the least loaded replica.")
    if scenario.client != Client(normalize=scenario.client.normalize) or scenario.routes or scenario.cache != Cache():
        sentences.append("The client and cache settings do not apply to a fleet: see fleet.ttl and fleet.kv_tokens.")
    return sentences


def describe_range(hardware: Hardware, replayed: FleetReplay) -> list[str]:
    if hardware.latency.prefill_tokens_per_s:
        return []
    sent = replayed.sent
    return beyond_range(hardware.profile, replayed.traffic.prompt_tokens[sent], replayed.served["read"][sent])
