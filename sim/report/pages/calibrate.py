from sim.latency.profile import DeviceProfile
from sim.report.page import Page, Table
from sim.report.text import percent, seconds
from sim.studies.calibrate import Calibration


def page(result: Calibration) -> Page:
    profile = result.profile
    errors = " and ".join(f"{percent(series.error)} on {what}" for what, series in result.series.items())
    answer = [f"The profile is off by {errors}, on points that the fit did not see.", f"Source: {profile.source}."]
    if isinstance(profile, DeviceProfile):
        rates = [
            ("attention", f"{profile.attention.flops_per_s / 1e9:,.0f} GFLOP/s"),
            ("matrix products", f"{profile.matmul.flops_per_s / 1e9:,.0f} GFLOP/s"),
            ("fetching weights", f"{profile.matmul.bytes_per_s / 1e9:,.0f} GB/s"),
            ("overhead of a request", seconds(profile.overhead.request_s)),
            ("scale on linear layers", f"{profile.overhead.linear_scale:.2f}"),
            ("scale on attention", f"{profile.overhead.attention_scale:.2f}"),
        ]
    else:
        rates = [
            ("overhead of a request", seconds(profile.overhead_s)),
            ("a million new tokens", seconds(profile.prefill_s)),
            ("and their square", seconds(profile.attention_s)),
            ("a million cached tokens", seconds(profile.read_s)),
        ]
    first_tokens = [[f"{cached:,}", f"{new:,}", seconds(ttft_s)] for cached, new, ttft_s in result.examples]
    tables = [Table(["Fitted", ""], rates), Table(["Cached tokens", "new", "first token"], first_tokens, ())]
    figures = [(f"Error on {what}", percent(series.error)) for what, series in result.series.items()]
    return Page(answer, tables, result.assumptions, figures)
