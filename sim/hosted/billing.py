"""Each request's price per token: the list price at the request's date, the user's own figures, and multipliers."""

from dataclasses import dataclass, replace

import numpy as np
from msgspec import structs

from sim.columns import UNKNOWN, Floats, Int32s, Ints, compact, distinct, group_rows, look_up, take
from sim.errors import InputError, shown
from sim.hosted.price_list import PRICE_LIST, Listing
from sim.prompt.blocks import Refusal
from sim.rules import Model
from sim.rules.names import canonical
from sim.scenario import Price, Scenario
from sim.trace.io.times import as_date
from sim.trace.trace import Trace
from sim.units import counted

_KINDS = Price.__struct_fields__


@dataclass(frozen=True)
class Rates:
    """Dollars a token. Many requests pay the same, so each has the number of a tariff."""

    tariffs: dict[str, Floats]  # by kind of token
    tariff: Int32s
    assumptions: list[str]

    @property
    def input(self) -> Floats:
        return look_up(self.tariffs["input"], self.tariff)

    @property
    def output(self) -> Floats:
        return look_up(self.tariffs["output"], self.tariff)

    @property
    def read(self) -> Floats:
        return look_up(self.tariffs["read"], self.tariff)

    @property
    def write(self) -> Floats:
        return look_up(self.tariffs["write"], self.tariff)

    @property
    def write_long(self) -> Floats:
        return look_up(self.tariffs["write_long"], self.tariff)

    def take(self, requests: Ints) -> "Rates":
        return replace(self, tariff=take(self.tariff, requests))


def rates_for(trace: Trace, scenario: Scenario, models: Ints, prompt_tokens: Ints) -> Rates:
    """The rates of the trace's requests if served by `models`. Raises InputError for a model with no price."""
    rows = trace.requests
    listings = {index: Listing.of(trace.models[index]) for index in distinct(models)}
    period, tier = _periods(trace, models, listings), _tiers(prompt_tokens, listings)
    failed = compact(rows.refusal == Refusal.LOGGED_ERROR)
    firsts, tariff = group_rows(models, rows.speed, rows.region, rows.batch, failed, period, tier)

    tariffs, notes, uses_list = {kind: np.zeros(len(firsts)) for kind in _KINDS}, list[str](), False
    for number, request in enumerate(firsts.tolist()):
        model, listing = trace.models[models[request]], listings[models[request]]
        own = _own_price(model, scenario)
        needs_list = own.input is None or own.output is None
        if needs_list and not listing and failed[request]:
            continue  # a misspelt model, say, which was never billed
        uses_list |= needs_list
        date = as_date(int(rows.time_us[request])) if rows.dated[request] else None
        listed = listing.price(date, int(prompt_tokens[request])) if listing else Price()
        per_million = _per_million(listed, own, model)

        multiplier = model.rules.region_multipliers.get((trace.name(rows.region[request]) or "").lower(), 1.0)
        if rows.batch[request]:
            multiplier *= model.rules.batch_multiplier
        if speed := trace.name(rows.speed[request]):
            premium = model.rules.speed_multipliers.get(speed, listing.premium(speed, date) if listing else None)
            if premium is None:
                notes.append(
                    f"No {shown(speed)} price is known for {model.canonical}, so the standard one is used "
                    "(set speed_multipliers in a --rules file)."
                )
            else:
                multiplier *= premium
        for kind in _KINDS:
            tariffs[kind][number] = per_million[kind] * multiplier / 1e6
        if own != Price():
            notes.append(f"Prices of {model.canonical} are as set.")

    if uses_list:
        when = "at each request's date" if rows.dated.any() else "the latest, as the times are not dates"
        notes.insert(0, f"Prices are list prices from {PRICE_LIST}, {when}.")
    if shown_in_log := _describe_multipliers(trace, models):
        notes.append(f"Billed as the log shows: {shown_in_log}.")
    return Rates(tariffs, tariff, list(dict.fromkeys(notes)))


def _periods(trace: Trace, models: Ints, listings: dict[int, Listing | None]) -> Ints:
    """Two requests to one model have the same list price if they are of one period."""
    steady_us = np.full(len(trace.models), np.iinfo(np.int64).max)
    for index, listing in listings.items():
        if listing and listing.steady_us and trace.requests.dated.any():
            steady_us[index] = listing.steady_us
    return compact(trace.requests.time_us // look_up(steady_us, models))


def _tiers(prompt_tokens: Ints, listings: dict[int, Listing | None]) -> Ints:
    """How many of the sizes past which any list price rises each prompt exceeds."""
    starts = sorted({start for listing in listings.values() if listing for start in listing.tier_starts()})
    return compact(np.searchsorted(np.array(starts, prompt_tokens.dtype), prompt_tokens).astype(np.int32))


def _own_price(model: Model, scenario: Scenario) -> Price:
    by_name = {canonical(name): price for name, price in scenario.prices.items()}
    return scenario.prices.get(model.name) or by_name.get(model.canonical) or Price()


def _per_million(listed: Price, own: Price, model: Model) -> dict[str, float]:
    """Dollars for a million tokens of each kind. Raises InputError."""
    rules = model.rules
    input = listed.input if own.input is None else own.input
    output = listed.output if own.output is None else own.output
    if input is None or output is None:
        raise _no_price(model)

    def cache_price(kind: str, multiple_by_rules: float) -> float:
        """It is a multiple of the input price, and so follows that when the user sets it."""
        own_price, list_price = structs.asdict(own)[kind], structs.asdict(listed)[kind]
        if own_price is not None:
            return float(own_price)
        if list_price is None or not listed.input:
            return input * multiple_by_rules
        return float(list_price if own.input is None else list_price / listed.input * input)

    return {
        "input": input,
        "output": output,
        "read": cache_price("read", rules.read_multiplier),
        "write": cache_price("write", rules.write_multiplier) if rules.reports_writes else input,
        "write_long": cache_price("write_long", rules.long_write_multiplier) if rules.reports_writes else input,
    }


def _no_price(model: Model) -> InputError:
    name = model.name[:100]
    return InputError(
        f"no price is known for the model {shown(name)}. Give its dollars per million tokens with "
        f"--set prices.{name}.input=3 --set prices.{name}.output=15, "
        f"or name the model behind it with --set aliases.{name}=claude-sonnet-4-6. "
        "If you serve it yourself, use --rules vllm"
    )


def _describe_multipliers(trace: Trace, models: Ints) -> str:
    rows = trace.requests
    dearer = {region for index in distinct(models) for region in trace.models[index].rules.region_multipliers}
    regions = [index for index in distinct(rows.region) if (trace.name(index) or "").lower() in dearer]
    counts = {
        "in batches (where hits are best effort)": np.count_nonzero(rows.batch),
        "at another speed than standard": np.count_nonzero(rows.speed != UNKNOWN),
        "pinned to a region": sum(np.count_nonzero(rows.region == region) for region in regions),
    }
    return ", ".join(f"{counted(int(count), 'request')} {how}" for how, count in counts.items() if count)
