from typing import Annotated

from typer import Option

import sim
from sim.cli.exits import CheckFailedError
from sim.cli.options import Config, Json, ModelName, Report, RulesName, Set, Traces, listed, progress_bar
from sim.errors import InputError, shown


def explain(
    traces: Traces,
    request: Annotated[
        int | None, Option(metavar="N", help="Show one request's markers, its hit and a short diff.")
    ] = None,
    show_text: Annotated[bool, Option("--show-text", help="Quote the prompt where it changed, in any output.")] = False,
    fail_on: Annotated[
        list[str] | None, Option(metavar="CAUSE", help="Exit with 1 on a miss of this cause, on any drift, or on any.")
    ] = None,
    as_json: Json = False,
    report: Report = None,
    model: ModelName = None,
    rules: RulesName = None,
    config: Config = None,
    set: Set = None,
) -> None:
    """Why did it miss, and where exactly did the prompt change?

    \b
    Examples:
      sim explain traces/clock-in-prompt.jsonl
      sim explain calls.jsonl --request 17
      sim explain calls.jsonl --fail-on drift,race
    """
    from sim.cli.output import show
    from sim.cli.paths import check_outputs

    scenario = sim.Scenario.load(config, set or (), model=model, rules=rules)
    check_outputs(report=report, traces=traces, settings=[config], scenario=scenario)
    gated = _causes(listed(fail_on))
    if request is not None:
        if gated or report:
            raise InputError("--fail-on and --report are of the whole trace, so they do not go with --request")
        with progress_bar() as progress:
            view = sim.explain_request(traces, request, scenario, show_text or not as_json, progress)
        return show("request", view, as_json)
    with progress_bar() as progress:
        result = sim.explain(traces, scenario, show_text, progress)
    show("explain", result, as_json, report)
    if failed := [cause for cause in gated if cause in result.causes]:
        raise CheckFailedError(f"--fail-on: the trace has misses of {', '.join(failed)}")


def _causes(names: list[str]) -> list[str]:
    from sim._core import CAUSES

    known = {cause: [cause] for cause in CAUSES[1:]}
    known |= {"drift": [cause for cause in CAUSES if cause.endswith("_changed")], "any": list(CAUSES[1:])}
    if unknown := [name for name in names if name.lower() not in known]:
        raise InputError(f"--fail-on {shown(unknown[0])}: expected one of {', '.join(known)}")
    return list(dict.fromkeys(cause for name in names for cause in known[name.lower()]))
