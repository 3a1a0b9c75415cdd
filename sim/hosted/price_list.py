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


@dataclass(frozen=True)
class Listing:
    """One model's prices. A date of None asks for the latest."""

    _info: ModelInfo

    @classmethod
    def of(cls, model: Model) -> "Listing | None":
        """From its provider's list, or else from the list that its name points to."""
        for price_list in (model.rules.price_list, None):
            for name in (model.listed_as, model.canonical):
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
        prices = self._info.get_prices(date or _LATEST)
        return Price(**{kind: _at_length(getattr(prices, key, None), prompt_tokens) for kind, key in _KEYS.items()})

    def premium(self, speed: str, date: datetime | None) -> float | None:
        """The multiple of the standard price that this speed or service tier costs, if the list has one."""
        standard = _at_length(self._info.get_prices(date or _LATEST).input_mtok, 0)
        prices = self._info.get_prices(date or _LATEST, {"speed": speed, "service_tier": speed})
        special = _at_length(prices.input_mtok, 0)
        return special / standard if standard and special is not None and special != standard else None


def _at_length(price: Any, prompt_tokens: int) -> float | None:
    """Past a tier's start, every token of the request pays that tier."""
    if not isinstance(price, TieredPrices):
        return None if price is None else float(price)
    passed = [tier.price for tier in price.tiers if prompt_tokens > tier.start]
    return float(passed[-1] if passed else price.base)
