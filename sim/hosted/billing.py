"""Each request's price per token: genai-prices at the request's date, the user's own figures, and multipliers."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import genai_prices
import numpy as np
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint
from msgspec import structs
from numpy.typing import NDArray

from sim.errors import InputError, shown
from sim.figures import Floats, Ints
from sim.prompt.blocks import Refusal
from sim.rules import Model
from sim.rules.names import canonical
from sim.scenario import Price, Scenario
from sim.trace.io.times import as_date
from sim.trace.trace import UNKNOWN, Trace
from sim.units import MICROS, counted

_LATEST = datetime(2200, 1, 1, 12, tzinfo=UTC)
_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_long": "cache_write_1h_mtok",
}


@dataclass(frozen=True)
class Rates:
    """Dollars a token, for each request."""

    input: Floats
    output: Floats
    read: Floats
    write: Floats
    write_long: Floats
    assumptions: list[str]

    def of(self, requests: Ints) -> "Rates":
        return Rates(**{kind: getattr(self, kind)[requests] for kind in _KEYS}, assumptions=self.assumptions)


def rates_for(trace: Trace, scenario: Scenario, models: Ints, prompt_tokens: Ints) -> Rates:
    """The rates of the trace's requests if served by `models`. Raises InputError for a model with no price."""
    requests = trace.requests
    rates = {kind: np.zeros(len(trace)) for kind in _KEYS}
    assumptions: list[str] = []
    listed = False
    for rows in _groups(models.astype(np.int64) * (len(trace.names) + 1) + requests["speed"] + 1):
        model, speed = trace.models[models[rows[0]]], trace.name(requests["speed"][rows[0]])
        info, own = _listing(model), _own_price(model, scenario)
        if info is None and (own.input is None or own.output is None):
            if (requests["refusal"][rows] == Refusal.LOGGED_ERROR).all():
                continue  # a misspelt model, say, which was never billed
            raise _no_price(model)
        listed |= info is not None and (own.input is None or own.output is None)
        multiplier = _multipliers(trace, rows, model)
        for within, date in _periods(requests["time_us"][rows], requests["dated"][rows], info):
            tokens = prompt_tokens[rows[within]]
            standard = _per_million(info.get_prices(date) if info else None, own, model, tokens)
            premium = _speed_multiplier(speed, info, date, model, assumptions) if speed else 1.0
            for kind, rate in standard.items():
                rates[kind][rows[within]] = rate * multiplier[within] * premium / 1e6
        if own != Price():
            assumptions.append(f"Prices of {model.canonical} are as set.")
    if listed:
        when = "at each request's date" if requests["dated"].any() else "the latest, as the times are not dates"
        assumptions.insert(0, f"Prices are list prices from genai-prices {genai_prices.__version__}, {when}.")
    if shown_in_log := _describe_multipliers(trace, models):
        assumptions.append(f"Billed as the log shows: {shown_in_log}.")
    return Rates(**rates, assumptions=list(dict.fromkeys(assumptions)))


def _groups(keys: Ints) -> list[NDArray[np.intp]]:
    order = np.argsort(keys, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)


def _listing(model: Model) -> ModelInfo | None:
    """The model in its provider's price list, or else in the list that its name points to."""
    for price_list in (model.rules.price_list, None):
        for name in (model.listed_as, model.canonical):
            try:
                return get_snapshot().find_provider_model(name, None, price_list, None)[1]
            except LookupError:
                continue
    return None


def _own_price(model: Model, scenario: Scenario) -> Price:
    by_name = {canonical(name): price for name, price in scenario.prices.items()}
    return scenario.prices.get(model.name) or by_name.get(model.canonical) or Price()


def _no_price(model: Model) -> InputError:
    name = model.name[:100]
    return InputError(
        f"no price is known for the model {shown(name)}. Give its dollars per million tokens with "
        f"--set prices.{name}.input=3 --set prices.{name}.output=15, "
        f"or name the model behind it with --set aliases.{name}=claude-sonnet-4-6. "
        "If you serve it yourself, use --rules vllm"
    )


def _periods(times_us: Ints, dated: NDArray[np.bool_], info: ModelInfo | None) -> list[tuple[Any, datetime]]:
    """Requests that share a price, with a date for each such group."""
    if info is None or (isinstance(info.prices, ModelPrice) and not info.price_variants):
        return [(slice(None), _LATEST)]
    conditions = [] if isinstance(info.prices, ModelPrice) else info.prices
    by_the_hour = any(isinstance(price.constraint, TimeOfDateConstraint) for price in conditions)
    step_us = (900 if by_the_hour else 86_400) * MICROS
    periods = np.where(dated, times_us // step_us, -1)
    return [
        (rows, as_date(int(periods[rows[0]]) * step_us) if dated[rows[0]] else _LATEST) for rows in _groups(periods)
    ]


def _per_million(prices: ModelPrice | None, own: Price, model: Model, prompt_tokens: Ints) -> dict[str, Any]:
    rules = model.rules
    rates = {kind: _at_length(getattr(prices, key, None), prompt_tokens) for kind, key in _KEYS.items()}
    if rates["input"] is None and own.input is None:
        raise _no_price(model)
    multiples = {
        "read": rules.read_multiplier,
        "write": rules.write_multiplier,
        "write_long": rules.long_write_multiplier,
    }
    input = rates["input"] if own.input is None else own.input
    for kind, multiple in multiples.items():
        # Cache rates are multiples of the input rate, so they follow it when the user sets that.
        if rates[kind] is None or not np.all(rates["input"]):
            rates[kind] = input * multiple
        elif own.input is not None:
            rates[kind] = rates[kind] / rates["input"] * input
    rates |= {kind: rate for kind, rate in structs.asdict(own).items() if rate is not None}
    if rates["output"] is None:
        raise _no_price(model)
    return rates if rules.reports_writes else rates | {"write": rates["input"], "write_long": rates["input"]}


def _at_length(price: Any, prompt_tokens: Ints) -> Any:
    """A listed price. Past a tier's start, every token of the request pays that tier."""
    if not isinstance(price, TieredPrices):
        return None if price is None else float(price)
    by_tier = np.array([price.base, *(tier.price for tier in price.tiers)], float)
    return by_tier[np.searchsorted([tier.start for tier in price.tiers], prompt_tokens)]


def _speed_multiplier(
    speed: str, info: ModelInfo | None, date: datetime, model: Model, assumptions: list[str]
) -> float:
    if speed in model.rules.speed_multipliers:
        return model.rules.speed_multipliers[speed]
    if info:
        contexts = ({"speed": speed, "service_tier": speed}, None)
        special, standard = (_at_length(info.get_prices(date, c).input_mtok, np.array(0)) for c in contexts)
        if special != standard and standard:
            return float(special / standard)
    assumptions.append(
        f"No {shown(speed)} price is known for {model.canonical}, so the standard one is used "
        "(set speed_multipliers in a --rules file)."
    )
    return 1.0


def _multipliers(trace: Trace, rows: NDArray[np.intp], model: Model) -> Floats:
    """Batch and region, which genai-prices leaves out or knows only for some models and dates."""
    regions, which = np.unique(trace.requests["region"][rows], return_inverse=True)
    by_region = [model.rules.region_multipliers.get((trace.name(region) or "").lower(), 1.0) for region in regions]
    batch = np.where(trace.requests["batch"][rows], model.rules.batch_multiplier, 1.0)
    return np.asarray(batch * np.array(by_region)[which])


def _describe_multipliers(trace: Trace, models: Ints) -> str:
    requests = trace.requests
    dearer = {region for index in np.unique(models) for region in trace.models[index].rules.region_multipliers}
    regions = [index for index in np.unique(requests["region"]) if (trace.name(index) or "").lower() in dearer]
    counts = {
        "in batches (where hits are best effort)": requests["batch"].sum(),
        "at another speed than standard": (requests["speed"] != UNKNOWN).sum(),
        "pinned to a region": np.isin(requests["region"], regions).sum(),
    }
    return ", ".join(f"{counted(int(count), 'request')} {how}" for how, count in counts.items() if count)
