"""Lays out a Page in the terminal."""

from collections.abc import Iterable

from rich import table
from rich.console import Console
from rich.text import Text

from sim.report.page import Item, Page, Table
from sim.report.text import printable


def print_page(page: Page, console: Console) -> None:
    for index, sentence in enumerate(page.answer):
        console.print(Text(printable(sentence), "" if index else "bold"))
    for section in page.sections:
        if isinstance(section, Item):
            console.print()
            console.print(Text(printable(section.title), "bold"))
            console.print(_labelled((f"   {label}", text) for label, text in section.lines))
        elif section.rows or section.notes:
            console.print()
            _print_table(section, console)
    if page.assumptions:
        console.print()
        console.print(Text("Assumptions", "bold"))
        console.print(_labelled(("-", sentence) for sentence in page.assumptions))


def _print_table(section: Table, console: Console) -> None:
    laid_out = table.Table(box=None, pad_edge=False)
    for index, title in enumerate(section.header):
        is_text = index in section.text_columns
        laid_out.add_column(
            Text(printable(title)), justify="left" if is_text else "right", overflow="fold", no_wrap=not is_text
        )
    for row in section.rows[: section.most_rows]:
        laid_out.add_row(*(Text(printable(cell)) for cell in row))
    if section.rows:
        console.print(laid_out)
    if len(section.rows) > section.most_rows:
        console.print(Text(f"{len(section.rows) - section.most_rows:,} more in --json or --report.", "dim"))
    for note in section.notes:
        console.print(Text(printable(note)))


def _labelled(lines: Iterable[tuple[str, str]]) -> table.Table:
    grid = table.Table.grid(padding=(0, 1))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, text in lines:
        grid.add_row(Text(printable(label)), Text(printable(text)))
    return grid
