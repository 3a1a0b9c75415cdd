from pathlib import Path
from typing import Annotated

from typer import Option

import sim
from sim.cli.exits import CheckFailedError
from sim.cli.options import Config, Json, ModelName, ProfileName, Report, RulesName, Set, Traces, progress_bar


def run(
    traces: Traces,
    as_json: Json = False,
    report: Report = None,
    requests: Annotated[
        Path | None, Option(metavar="FILE", help="Also write a row per request: .jsonl, .csv or .parquet.")
    ] = None,
    fail_under_hit_rate: Annotated[
        str | None, Option(metavar="0.8|80%", help="Exit with 1 if the hit rate is lower.")
    ] = None,
    model: ModelName = None,
    rules: RulesName = None,
    profile: ProfileName = None,
    config: Config = None,
    set: Set = None,
) -> None:
    """What does this traffic read, write, cost and wait?

    \b
    Examples:
      sim run traces/support-bot.jsonl
      sim run logs/ --set client.ttl=1h --requests calls.csv
    """
    from sim.cli.output import show
    from sim.cli.paths import check_outputs
    from sim.report.tables import check_table_path, write_table
    from sim.units import parse_share

    scenario = sim.Scenario.load(config, set or (), model=model, rules=rules, profile=profile)
    least = parse_share(fail_under_hit_rate or "0", "--fail-under-hit-rate")
    if requests:
        check_table_path(requests)
    check_outputs(report=report, out=requests, traces=traces, settings=[config], scenario=scenario)
    with progress_bar() as progress:
        result = sim.run(traces, scenario, progress)
    if requests:
        write_table(result.requests(), requests)
    show("fleet_run" if result.trace.on_engine else "hosted_run", result, as_json, report)
    if result.summary.hit_rate < least:
        raise CheckFailedError(f"the hit rate is {result.summary.hit_rate:.2%}, under {least:.2%}")
