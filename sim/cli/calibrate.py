from pathlib import Path
from typing import Annotated

from typer import Option

import sim
from sim.cli.options import Json, Report, progress_bar
from sim.errors import InputError


def calibrate(
    model: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A built-in shape, or a Hugging Face config.json.")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="FILE.json", help="Where to write. Default: profile.json, or the next free name.")
    ] = None,
    backend: Annotated[
        str | None, Option(metavar="NAME", help="cpp, numba, cupy, numba-cuda or torch. Default: the best here.")
    ] = None,
    seconds: Annotated[float, Option(min=0.1, max=3600, help="About how long to measure for.")] = 60,
    latencies: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="A trace with TTFT, or a CSV of cached_tokens, new_tokens, seconds."),
    ] = None,
    profile: Annotated[str | None, Option(metavar="NAME|FILE", help="The profile that --from corrects.")] = None,
    tensor_parallel: Annotated[int, Option(min=1, max=64, help="GPUs that served the prompts in --from.")] = 1,
    as_json: Json = False,
    report: Report = None,
) -> None:
    """Make a latency profile, from kernels or from measured latencies.

    \b
    Examples:
      sim calibrate --model llama-3.1-8b --out mine.json
      sim calibrate --from ttft.csv --model llama-3.1-8b --profile h100 --out tuned.json
    """
    from sim.cli.output import save_report, show
    from sim.cli.paths import check_outputs
    from sim.latency.profile import write_profile
    from sim.report.views import calibrate as view

    out = out or _free_name()
    check_outputs(report=report, out=out, traces=[latencies] if latencies else [], settings=[model, profile])
    if latencies and backend:
        raise InputError("--backend times kernels, and --from does not. Calibrate first, then correct with --profile")
    if latencies:
        result = sim.calibrate_from(latencies, model, profile, tensor_parallel)
    elif profile or not model:
        raise InputError("give --model to time kernels, or --from FILE to fit measured latencies")
    else:
        with progress_bar() as progress:
            result = sim.calibrate(model, backend, seconds, progress)
    write_profile(result.profile, out)
    result.assumptions.append(f"The profile is in {out}. Use it with sim run --profile {out}.")
    if report:
        save_report(view.page(result), view.charts(result), report)
    show(result, view.page, as_json)


def _free_name() -> Path:
    """profile.json, or else profile-2.json and so on."""
    path, number = Path("profile.json"), 1
    while path.exists():
        number += 1
        path = Path(f"profile-{number}.json")
    return path
