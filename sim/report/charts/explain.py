from sim.report.chart import COLOURS, Chart, axis, bars, colour_name, label
from sim.report.charts.hosted_run import clock_of, gaps, losses, prefix_events
from sim.studies.explain import Explained
from sim.studies.run.sharing import Sharing

_MOST_FINDINGS = 12


def charts(result: Explained) -> list[Chart]:
    run, sharing = result.run, Sharing(result.run.trace)
    return [_findings(result), losses(run), _versions(result), prefix_events(run, sharing), gaps(run, sharing)]


def _findings(result: Explained) -> Chart:
    found = result.summary.findings[:_MOST_FINDINGS]
    names = [label(f"{number}. {finding.kind.replace('_', ' ')}") for number, finding in enumerate(found, 1)]
    colours = [COLOURS[colour_name(finding.cause)] for finding in found]
    series = [bars("lost", [finding.cost for finding in found], names, colours, orientation="h")] * (len(found) > 1)
    x, y = axis("dollars lost", tickprefix="$", hoverformat=",.4~r"), {"autorange": "reversed"}
    caption = "What was paid beyond the price of reading the same tokens."
    return Chart("Findings", caption, series, x, y, {"showlegend": False}, 110 + 30 * len(found))


def _versions(result: Explained) -> Chart:
    (clock, _), windows = clock_of(result.run), result.summary.timeline
    names = [version.name or "others" for version in result.summary.versions]
    edges = [clock.span_s * index / len(windows) for index in range(len(windows) + 1)]
    grid = {
        "type": "heatmap",
        "x": clock.at(edges),
        "y": names,
        "z": [[window.by_version.get(name) for window in windows] for name in names],
        "zmin": 0,
        "zmax": 1,
        "colorscale": [[0, "#DDDDDD"], [1, COLOURS["read"]]],
        "colorbar": {"tickformat": ".0%", "thickness": 10, "outlinewidth": 0, "tickvals": [0, 1]},
        "xgap": 1,
        "ygap": 1,
        "hoverongaps": False,
        "hovertemplate": "%{y}: %{z:.1%}<extra></extra>",
    }
    caption = "Blank is unused. A deploy that broke the cache shows as a blue row that ends where a grey one begins."
    y = {"type": "category", "autorange": "reversed", "showgrid": False, "dtick": 1}
    return Chart("Hit rate of each prefix version", caption, [grid], clock.axis, y, height=140 + 22 * len(names))
