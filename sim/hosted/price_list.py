"""List prices, from the genai-prices package."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import genai_prices
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices, TimeOfDateConstraint

from sim.rules import Model
from sim.scenario import Price
from sim.units import MICROS

PRICE_LIST = f"genai-prices {genai_prices.__version__}"

_LATEST = datetime(2200, 1, 1, 12, tzinfo=UTC)
_KEYS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "read": "cache_read_mtok",
    "write": "cache_write_mtok",
    "write_long": "cache_write_1h_mtok",
}
_FEES = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}


@dataclass(frozen=True)
class Listing:
    """One model's prices. A date of None asks for the latest."""

    _info: ModelInfo

    @classmethod
    def of(cls, model: Model) -> "Listing | None":
        """From its provider's list, or else from the list that its name points to."""
        for price_list in (model.rules.price_list, None):
            for name in (model.priced_as, model.canonical):
                try:
                    return cls(get_snapshot().find_provider_model(name, None, price_list, None)[1])
                except LookupError:
                    continue
        return None

    @property
    def steady_us(self) -> int | None:
        """Its prices change only at multiples of this, or never."""
        prices = self._info.prices
        if isinstance(prices, ModelPrice):
            return 86_400 * MICROS if self._info.price_variants else None
        by_the_hour = any(isinstance(price.constraint, TimeOfDateConstraint) for price in prices)
        return (900 if by_the_hour else 86_400) * MICROS

    def tier_starts(self) -> set[int]:
        """The sizes of prompt past which a price has risen, at any date."""
        prices = self._info.prices
        dated = [prices] if isinstance(prices, ModelPrice) else [conditional.prices for conditional in prices]
        figures = [getattr(price, key, None) for price in dated for key in _KEYS.values()]
        return {tier.start for figure in figures if isinstance(figure, TieredPrices) for tier in figure.tiers}

    def price(self, date: datetime | None, prompt_tokens: int) -> Price:
        return Price(**_figures(self._info.get_prices(date or _LATEST), prompt_tokens))

    def premiums(self, tier: str, date: datetime | None, prompt_tokens: int) -> dict[str, float] | None:
        """For each kind of token, the multiple of the standard price at this speed or service tier, or in a batch.

        The list dates a tier from when it was added to the list, so an earlier call gets the latest multiples.
        """
        context = {"processing": tier} if tier == "batch" else {"speed": tier, "service_tier": tier}
        for when in (date or _LATEST, _LATEST):
            # A tier can lack a price for long prompts, which then keep its premium over the standard price.
            for size in (prompt_tokens, 0):
                standard, special = (_figures(self._info.get_prices(when, given), size) for given in (None, context))
                multiples = {kind: special[kind] / price for kind, price in standard.items() if price}
                is_flat = not isinstance(self._info.get_prices(when, context).input_mtok, TieredPrices)
                if multiples.get("input", 1) != 1 and not (size and is_flat):
                    return {kind: multiples.get(kind, multiples["input"]) for kind in _KEYS}
        return None

    def fees(self, date: datetime | None) -> dict[str, float]:
        """Dollars for each use of a server tool."""
        prices = self._info.get_prices(date or _LATEST)
        per_thousand = {tool: _at_length(getattr(prices, key, None), 0) for tool, key in _FEES.items()}
        return {tool: price / 1000 for tool, price in per_thousand.items() if price is not None}


def _figures(prices: ModelPrice, prompt_tokens: int) -> dict[str, float]:
    figures = {kind: _at_length(getattr(prices, key, None), prompt_tokens) for kind, key in _KEYS.items()}
    return {kind: figure for kind, figure in figures.items() if figure is not None}


def _at_length(price: Any, prompt_tokens: int) -> float | None:
    """Past a tier's start, every token of the request pays that tier."""
    if not isinstance(price, TieredPrices):
        return None if price is None else float(price)
    passed = [tier.price for tier in price.tiers if prompt_tokens > tier.start]
    return float(passed[-1] if passed else price.base)
