"""Numbers as a table's cells spell them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from sim.columns import Int64s
from sim.errors import FieldError, shown
from sim.units import MAX_TOKENS

# A count is whole, so a separator before three digits groups thousands.
_WHOLE = re.compile(r"([1-9]\d{0,2}(?:[,.'\N{RIGHT SINGLE QUOTATION MARK}\s]\d{3})+|\d+)(?:[.,]0{1,2})?")
_PLAIN_COUNTS = re.compile(r"[0-9]{1,8}+(?:,[0-9]{1,8}+)*+")  # eight digits are below MAX_TOKENS


def as_count(cell: object, header: str, most: int = MAX_TOKENS) -> int:
    text = str(cell)[:100]
    if re.fullmatch(r"\d(\.\d+)?[eE]\+?\d\d?", text):  # R writes 100000 as 1e+05
        text = f"{(cell := float(text)):.0f}"
    whole = _WHOLE.fullmatch(text)
    if not whole or (isinstance(cell, float) and cell % 1) or (count := int(re.sub(r"\D", "", whole[1]))) > most:
        raise FieldError(header, f"expected a whole number of tokens up to {most:,}, got {shown(cell)}")
    return count


def without_grouping(text: str) -> str:
    """For a column of whole numbers, where `1.200` can only be 1200. Any other text is left as it is."""
    whole = not text.isdigit() and _WHOLE.fullmatch(text.strip()[:100])
    return re.sub(r"\D", "", whole[1]) if whole else text


def plain_counts(cells: Sequence[Any]) -> Int64s | None:
    """A whole column at once, if each cell is text of a few digits. Otherwise None, and `as_count` takes each."""
    try:
        text = ",".join(cells)
    except TypeError:
        return None
    if not _PLAIN_COUNTS.fullmatch(text):
        return None
    counts = np.fromstring(text, np.int64, sep=",")
    return counts if len(counts) == len(cells) else None  # a cell may have a comma of its own


def as_seconds(text: str, header: str) -> float:
    spelled = re.fullmatch(r"\d{0,7}[.,]?\d{1,30}([eE][-+]?\d{1,2})?", text)
    if not spelled or (seconds := float(text.replace(",", "."))) > 1e7:
        raise FieldError(header, f"expected seconds, got {shown(text)}")
    return seconds


def as_dollars(text: str, header: str) -> float:
    amount = text[:100].replace("$", "").strip()
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", amount):
        raise FieldError(header, f"the comma of {shown(text)} could mark thousands or decimals; write it with a point")
    if re.fullmatch(r"\d{1,3}(,\d{3})+\.\d*", amount):
        amount = amount.replace(",", "")
    if not re.fullmatch(r"\d*[.,]?\d+([eE][-+]?\d{1,2})?", amount) or float(amount.replace(",", ".")) > 1e9:
        raise FieldError(header, f"expected dollars, got {shown(text)}")
    return float(amount.replace(",", "."))
