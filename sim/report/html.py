"""Lays out a Page and its charts as one HTML file that needs nothing else."""

from collections.abc import Sequence
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

import jinja2
import msgspec

from sim.files import replacing
from sim.report.chart import Chart
from sim.report.page import Item, Page, Table
from sim.report.sharing import Sharing
from sim.report.text import printable

_MOST_ROWS = 1000


def write_report(arguments: Sequence[str], page: Page, charts: Sequence[Chart], path: Path) -> None:
    """Write the report of `sim <arguments>`, without what is private. Raises InputError if it cannot."""
    sharing = Sharing(arguments)
    page, charts = sharing.redacted(page), sharing.redacted(list(charts))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("sim.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable_if_plain_text,
    )
    drawn = [chart for chart in charts if chart.series]
    text = environment.get_template("report.html").render(
        name=arguments[0],
        page=page,
        items=[section for section in page.sections if isinstance(section, Item)],
        tables=[section for section in page.sections if isinstance(section, Table) and (section.rows or section.notes)],
        charts=drawn,
        specs=msgspec.json.decode(msgspec.json.encode(drawn)),  # by way of JSON, which has null for NaN
        most_rows=_MOST_ROWS,
        command=sharing.command(),
        version=version("prefixsim"),
        plotly=files("plotly").joinpath("package_data/plotly.min.js").read_text(encoding="utf-8"),
    )
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _printable_if_plain_text(value: object) -> object:
    """Jinja's Markup, which holds the scripts, is a subclass of str and must pass untouched."""
    return printable(value) if type(value) is str else value
