from sim.report.chart import FAINT, INK, Chart, axis, bars, dots, label, line, log_axis, rules
from sim.report.charts import fleet_run
from sim.report.charts.curve import by_capacity
from sim.report.pages.plan import label as fleet_label
from sim.studies.curve import curve
from sim.studies.plan import Plan, PlanSummary
from sim.studies.plan.candidates import Candidate


def charts(plan: Plan) -> list[Chart]:
    run = plan.best_run
    marks = {"this fleet's GPUs": float(run.summary.kv_tokens * run.summary.replicas)} if run else {}
    sizes = by_capacity(curve(plan.trace, plan.scenario), marks)
    return [_frontier(plan.summary), _margins(plan.summary), sizes, *(fleet_run.charts(run) if run else [])]


def _frontier(summary: PlanSummary) -> Chart:
    def drawn(candidates: list[Candidate]) -> dict[str, object]:
        return {
            "x": [candidate.cost_per_hour for candidate in candidates],
            "y": [candidate.achieved_s[0] for candidate in candidates],
            "text": [label(fleet_label(candidate), 80) for candidate in candidates],
            "hovertemplate": "%{text}<br>$%{x:.2f} an hour, %{y:.3~r} s<extra></extra>",
        }

    target, tried = summary.targets[0], [candidate for candidate in summary.candidates if candidate.achieved_s[0]]
    series = [
        line("frontier", None, None, FAINT) | drawn([candidate for candidate in tried if candidate.on_frontier]),
        dots("misses a target", None, None, FAINT, "circle-open", 7) | drawn([c for c in tried if not c.meets]),
        dots("meets them", None, None, INK, "circle", 7) | drawn([c for c in tried if c.meets]),
        dots("chosen", None, None, INK, "star-open", 20) | drawn([summary.best] if summary.best else []),
    ]
    x, y = axis("dollars an hour", tickprefix="$", rangemode="tozero"), log_axis(f"{target.name} in seconds")
    marks = rules("y", {"target": target.seconds}, logarithmic=True) if target.seconds else {}
    caption = "Each dot is a fleet that was replayed. Point at one to see what it is."
    return Chart("Cost against latency", caption, [one for one in series if one["x"]], x, y, marks, 380)


def _margins(summary: PlanSummary) -> Chart:
    target, cases = summary.targets[0], {}
    if summary.best and summary.headroom:
        cases = {"as traced": summary.best} | {case.change: case.same_fleet for case in summary.sensitivity}
        cases |= {f"{factor:g} x traffic": candidate for factor, candidate in summary.headroom.tried}
    series = [
        bars(name, [cases[key].achieved_s[0] for key in keys], keys, colour, orientation="h")
        for name, meets, colour in (("meets the targets", True, INK), ("misses one", False, FAINT))
        if (keys := [key for key, candidate in cases.items() if candidate.meets == meets])
    ]
    y = {"type": "category", "categoryarray": list(cases)[::-1]}
    caption = "The chosen fleet, replayed with more traffic and under other assumptions."
    x, marks = axis(f"{target.name} in seconds"), rules("x", {"target": target.seconds})
    return Chart("Headroom and sensitivity", caption, series, x, y, marks, 150 + 30 * len(cases))
