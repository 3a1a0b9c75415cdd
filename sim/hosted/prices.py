"""All that turns a trace's counters into dollars: its rates, its extras, and the costs that its biller states."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sim.columns import UNKNOWN, Bools, Floats, Ints, compact, distinct, look_up
from sim.hosted.billing import Rates, rates_for, terms_of
from sim.hosted.tariffs import Tariff, no_price_error, own_price, tariff_of
from sim.prompt.blocks import Refusal
from sim.scenario import Price, Scenario
from sim.trace.as_logged import is_on_logged_model
from sim.trace.extras import Extras, Pass
from sim.trace.trace import Trace
from sim.units import NANOS, counted, some


class FixedCosts(NamedTuple):
    """For each request, dollars that no replay changes."""

    cost: Floats | float = 0.0
    uncached: Floats | float = 0.0  # had its other passes used no cache


NO_FIXED_COSTS = FixedCosts()


class Prices(NamedTuple):
    rates: Rates
    fixed: FixedCosts


def prices_for(trace: Trace, scenario: Scenario, prompt_tokens: Ints) -> Prices:
    """Raises InputError for a model with no price, unless the log states what each of its calls cost."""
    rows = trace.requests
    is_stated = compact(rows.stated_nanodollars != UNKNOWN)
    if is_stated.any():
        # A stated cost says nothing of another model, or of prices that the user sets.
        has_own_price = look_up([own_price(model, scenario) != Price() for model in trace.models], rows.model)
        is_stated = is_stated & is_on_logged_model(trace, rows.model) & ~has_own_price
    never_billed = compact(rows.refusal == Refusal.LOGGED_ERROR)  # for a misspelt model, say
    rates = rates_for(trace, scenario, prompt_tokens, compact(is_stated | never_billed))
    fixed, notes = _extras(trace, scenario, is_stated)
    prices = Prices(replace(rates, assumptions=[*rates.assumptions, *notes]), fixed)
    return _as_stated(trace, prices, is_stated) if is_stated.any() else prices


def _extras(trace: Trace, scenario: Scenario, is_stated: Bools) -> tuple[FixedCosts, list[str]]:
    """They are billed as the log shows them, and are not replayed."""
    rows = trace.requests
    requests = np.flatnonzero((rows.extras != UNKNOWN) & (rows.refusal == 0)).tolist()
    if not requests:
        return NO_FIXED_COSTS, []
    cost, uncached, unlisted, catalog = np.zeros(len(rows)), np.zeros(len(rows)), dict[str, None](), scenario.catalog()
    for request in requests:
        extras, own = Extras.of_label(trace.names[rows.extras[request]]), trace.model_of(request)
        for one in extras.passes:
            model = catalog.named(one.model) if one.model else own
            tariff = tariff_of(model, scenario, terms_of(trace, request, one.input_tokens + one.read + one.written))
            if tariff:
                cost[request] += _cost_of(one, tariff)
                uncached[request] += _cost_of(one.uncached(), tariff)
            elif not is_stated[request]:
                raise no_price_error([model])
        tariff = tariff_of(own, scenario, terms_of(trace, request, 0))
        for tool, uses in (("web_search", extras.web_searches), ("file_search", extras.file_searches)):
            if tariff and tool in tariff.per_token:
                cost[request] += uses * tariff.per_token[tool]
                uncached[request] += uses * tariff.per_token[tool]
            elif uses and not is_stated[request]:
                unlisted[f"No {tool} fee is listed for {own.canonical}, so none is billed."] = None
    said = (
        f"{counted(len(requests), 'request')} had search fees, or passes such as a compaction that their counters "
        "leave out. Those are billed as logged, and not replayed."
    )
    return FixedCosts(cost, uncached), [said, *unlisted]


def _cost_of(one: Pass, tariff: Tariff) -> float:
    tokens = {
        "input": one.input_tokens,
        "read": one.read,
        "write": one.written - one.written_long,
        "write_long": one.written_long,
        "output": one.output_tokens,
    }
    return sum(count * tariff.per_token[kind] for kind, count in tokens.items())


def _as_stated(trace: Trace, prices: Prices, is_stated: Bools) -> Prices:
    """Scaled so that the recorded counters cost what is stated. Where they cannot be, that cost is fixed."""
    rows, rates = trace.requests, prices.rates
    read, written, long = rows.recorded_read.clip(0), rows.recorded_written, rows.recorded_written_long
    listed = (
        (rows.recorded_prompt.clip(0) - read - written) * rates.input
        + read * rates.read
        + (written - long) * rates.write
        + long * rates.write_long
        + rows.recorded_output.clip(0) * rates.output
        + prices.fixed.cost
    )
    stated = rows.stated_nanodollars / NANOS
    is_fixed = is_stated & ((listed == 0) | (rows.recorded_read == UNKNOWN))
    scale = np.divide(stated, listed, out=np.ones(len(rows)), where=is_stated & ~is_fixed) * ~is_fixed
    fixed = FixedCosts(*(np.where(is_fixed, stated, dollars * scale) for dollars in prices.fixed))

    notes = [
        f"The log itself shows what {counted(int(is_stated.sum()), 'request')} cost, and list prices give way to that."
    ]
    if names := [trace.models[index].canonical for index in distinct(rows.model[is_fixed & (stated > 0)])]:
        notes.append(
            f"With no list price or no cache counters, what caching saves on {some(names, 10)} is not known: "
            "each call costs what is stated, whatever is tried."
        )
    return Prices(replace(rates, scale=scale, assumptions=[*rates.assumptions, *notes]), fixed)
