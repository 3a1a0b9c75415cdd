"""What the report of `sim plan` plots, besides the candidates in its summary."""

from msgspec import Struct

from sim.studies.curve import Curve, curve
from sim.studies.plan import Plan
from sim.studies.run.fleet import FleetSummary
from sim.studies.run.fleet_series import FleetSeries, fleet_series


class ChosenFleet(Struct):
    summary: FleetSummary
    series: FleetSeries


class PlanSeries(Struct):
    curve: Curve  # of the same traffic, to show what more memory would buy
    chosen: ChosenFleet | None


def plan_series(plan: Plan) -> PlanSeries:
    run = plan.best_run
    chosen = ChosenFleet(run.summary, fleet_series(run)) if run else None
    return PlanSeries(curve(plan.trace, plan.scenario), chosen)
