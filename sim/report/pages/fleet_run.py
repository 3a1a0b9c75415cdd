from sim.report.page import Page, Table
from sim.report.pages.common import latency_table, misses_table
from sim.report.text import dollars, figure, percent, seconds, span
from sim.studies.run.fleet import FleetSummary
from sim.units import counted


def page(summary: FleetSummary) -> Page:
    answer = [
        f"{counted(summary.requests, 'request')} over {span(summary.duration_s)} on {summary.fleet}: "
        f"{percent(summary.hit_rate)} hit, and p90 to first token is {seconds(summary.ttft_s.p90)}."
    ]
    if summary.overloaded:
        answer.append(f"This fleet is overloaded: p99 in the queue is {seconds(summary.queue_s.p99)}. Try sim plan.")
    answer += describe_rejected(summary.rejected)
    figures = [
        ("Hit rate", percent(summary.hit_rate)),
        ("p90 first token", seconds(summary.ttft_s.p90)),
        ("Mean between tokens", seconds(summary.inter_token_s.mean)),
        ("An hour", dollars(summary.cost_per_hour)),
    ]
    return Page(answer, tables(summary), summary.assumptions, figures)


def describe_rejected(rejected: dict[str, int]) -> list[str]:
    return [
        f"Refused: {counted(count, 'request')} that cannot fit the {what}." for what, count in rejected.items() if count
    ]


def tables(summary: FleetSummary) -> list[Table]:
    tiers = summary.hit_rate_by_tier
    requests, output, hours = map(figure, (summary.requests_per_s, summary.output_tokens_per_s, summary.gpu_hours))
    totals = [
        ["hit rate", f"{percent(tiers['gpu'])} on the GPU, {percent(tiers['host'])} from host memory"],
        [
            "throughput",
            f"{requests} requests and {output} output tokens a second",
        ],
        ["busy", f"{percent(summary.busy)} of the time"],
        ["KV in use", f"at most {summary.peak_kv_tokens:,} of a replica's {summary.kv_tokens:,} tokens"],
        [
            "computed again",
            f"{summary.duplicated_prefill_tokens:,} tokens; {counted(summary.preemptions, 'preemption')}",
        ],
        [
            "rental",
            f"{hours} GPU-hours, {dollars(summary.cost)} ({dollars(summary.cost_per_hour)} an hour)",
        ],
    ]
    times = {
        "first token": summary.ttft_s,
        "in the queue": summary.queue_s,
        "between tokens": summary.inter_token_s,
        "whole call": summary.total_s,
        "turn held back": summary.turn_slip_s,
    }
    return [Table(["Fleet", ""], totals, (0, 1)), latency_table(times), misses_table(summary.causes, summary.cost)]
