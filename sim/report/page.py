"""What a result says, as text that the terminal and the HTML report both lay out."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass
class Table:
    """It is left out if it has neither rows nor notes."""

    header: Sequence[str]  # its first cell names the table
    rows: Sequence[Sequence[str]]
    text_columns: Sequence[int] = (0,)  # aligned to the left, and the rest to the right
    notes: Sequence[str] = ()
    most_rows: int = 1000  # in the terminal


@dataclass
class Item:
    """One of a ranked list, with labelled lines below it."""

    title: str
    lines: Sequence[tuple[str, str]]


@dataclass
class Page:
    answer: Sequence[str]  # a sentence or two
    sections: Sequence[Table | Item]
    assumptions: Sequence[str]
    figures: Sequence[tuple[str, str]] = field(default_factory=list)  # the few behind the answer, for the report
