from sim.report.chart import FAINT, INK, Chart, axis, bars, rules
from sim.report.charts.hosted_run import bill, gaps, losses
from sim.studies.advise import Advised
from sim.studies.run.sharing import Sharing


def charts(result: Advised) -> list[Chart]:
    run = result.run
    return [_ranked(result), bill(run.summary), losses(run), gaps(run, Sharing(run.trace))]


def _ranked(result: Advised) -> Chart:
    summary = result.summary
    most = summary.baseline.cost - summary.floor.cost
    # One that loses far more than could be won would flatten the rest.
    groups = (
        ("advised", summary.advice, INK),
        ("not advised", [a for a in summary.not_advised if a.saving > -2 * most], FAINT),
    )
    series = [
        bars(
            name,
            [line.saving for line in lines],
            [line.name.replace("_", " ") for line in lines],
            colour,
            orientation="h",
        )
        for name, lines, colour in groups
        if lines
    ]
    x, rows = axis("dollars saved", tickformat="$,~r", hoverformat="$,.4~r"), sum(len(lines) for _, lines, _ in groups)
    caption = "Each is a replay of the whole trace, with the change's own costs counted. No policy can pass the floor."
    return Chart(
        "What each change saves",
        caption,
        series,
        x,
        {"autorange": "reversed"},
        rules("x", {"floor": most}),
        150 + 30 * rows,
    )
