"""What a token costs: the list price at a date, the user's own figures, and multipliers."""

from datetime import datetime
from typing import NamedTuple

from msgspec import structs

from sim.errors import InputError, shown
from sim.hosted.price_list import Listing
from sim.rules import Model
from sim.rules.names import canonical
from sim.scenario import Price, Scenario
from sim.units import some


class Terms(NamedTuple):
    """All that a price depends on, besides the model."""

    date: datetime | None = None  # None asks for the latest prices
    prompt_tokens: int = 0  # of one request, for the price of a long context
    speed: str | None = None
    region: str | None = None
    batch: bool = False


class Tariff(NamedTuple):
    per_token: dict[str, float]  # dollars, by each field of `Price`, and by `web_search` and `file_search` if listed
    is_listed: bool  # it rests on the price list
    assumptions: list[str]


def tariff_of(model: Model, scenario: Scenario, terms: Terms) -> Tariff | None:
    """None if the model has no price."""
    listing, own, notes = Listing.of(model), own_price(model, scenario), []
    listed = listing.price(terms.date, terms.prompt_tokens) if listing else Price()
    per_million = _per_million(listed, own, model)
    if per_million is None:
        return None
    rules = model.rules
    multiples = dict.fromkeys(
        per_million, rules.region_multipliers.get((terms.region or model.region or "").lower(), 1.0)
    )
    by_rules = rules.speed_multipliers | ({"batch": rules.batch_multiplier} if rules.batch_multiplier != 1 else {})
    for tier in filter(None, ("batch" if terms.batch else None, terms.speed)):
        premiums = listing.premiums(tier, terms.date, terms.prompt_tokens) if listing else None
        if tier in by_rules:
            premiums = dict.fromkeys(per_million, by_rules[tier])
        if premiums:
            multiples = {kind: multiple * premiums[kind] for kind, multiple in multiples.items()}
        else:
            key = "batch_multiplier" if tier == "batch" else "speed_multipliers"
            notes.append(
                f"No {shown(tier)} price is known for {model.canonical}, so the standard one is used "
                f"(set {key} in a --rules file)."
            )
    if own != Price():
        notes.append(f"Prices of {model.canonical} are as set.")
    if own.read is None and _has_no_discount(listed, model):
        notes.append(f"{model.canonical} has no cached price, so its hits save nothing.")
    per_token = {kind: price * multiples[kind] / 1e6 for kind, price in per_million.items()}
    fees = listing.fees(terms.date) if listing else {}
    return Tariff(per_token | fees, own.input is None or own.output is None, notes)


def no_price_error(models: list[Model]) -> InputError:
    names = list(dict.fromkeys(model.name[:100] for model in models))
    name, which = names[0], "the model" if len(names) == 1 else f"{len(names):,} models:"
    return InputError(
        f"no price is known for {which} {some(list(map(shown, names)), 50)}. Give dollars per million tokens with "
        f"--set prices.{name}.input=3 --set prices.{name}.output=15, "
        f"or name the model behind it with --set aliases.{name}=claude-sonnet-4-6. "
        "If you serve it yourself, use --rules vllm"
    )


def own_price(model: Model, scenario: Scenario) -> Price:
    by_name = {canonical(name): price for name, price in scenario.prices.items()}
    return scenario.prices.get(model.name) or by_name.get(model.canonical) or Price()


def _has_no_discount(listed: Price, model: Model) -> bool:
    """Where caching is automatic, a model that is listed with no price for a read has none."""
    return model.rules.best_effort and bool(listed.input) and listed.read is None


def _per_million(listed: Price, own: Price, model: Model) -> dict[str, float] | None:
    """Dollars for a million tokens of each kind."""
    rules = model.rules
    bills_writes = rules.reports_writes or rules.is_assumed  # a log can count writes that guessed rules do not
    input = listed.input if own.input is None else own.input
    output = listed.output if own.output is None else own.output
    if input is None or output is None:
        return None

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
        "read": cache_price("read", 1 if _has_no_discount(listed, model) else rules.read_multiplier),
        "write": cache_price("write", rules.write_multiplier) if bills_writes else input,
        "write_long": cache_price("write_long", rules.long_write_multiplier) if bills_writes else input,
    }
