from sim.fleet.traffic import NANOS
from sim.report.chart import COLOURS, FAINT, INK, Chart, axis, line, rules
from sim.report.charts.common import Clock, first_tokens, losses_over_time
from sim.studies.run.fleet import FleetRun


def charts(run: FleetRun) -> list[Chart]:
    summary, replayed, served = run.summary, run.replay, run.replay.served
    clock, moments = Clock(run.trace, summary.duration_s), summary.timeline
    x = clock.at([moment.time_s for moment in moments])
    memory = [
        line("running requests", x, [moment.in_use_tokens for moment in moments], INK, stackgroup="memory"),
        line("cached for reuse", x, [moment.cached_tokens for moment in moments], COLOURS["read"], stackgroup="memory"),
    ]
    queues = [
        line("running", x, [moment.running for moment in moments], FAINT),
        line("waiting", x, [moment.waiting for moment in moments], INK),
    ]
    capacity = rules("y", {"capacity": summary.kv_tokens * summary.replicas})
    prompt, time_s = replayed.traffic.prompt_tokens * replayed.sent, replayed.traffic.time_ns / NANOS
    sampled = f"On {summary.fleet}, at {len(moments):,} instants."
    return [
        Chart("GPU memory over time", sampled, memory, clock.axis, axis("KV tokens", tickformat="~s"), capacity),
        Chart(
            "Queueing over time",
            "A queue that keeps growing is overload.",
            queues,
            clock.axis,
            axis("requests", rangemode="tozero"),
        ),
        losses_over_time(clock, time_s, prompt, served["read"], served["lost"], served["cause"]),
        first_tokens(replayed.ttft_s, prompt, served["read"]),
    ]
