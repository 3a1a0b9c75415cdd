"""The `sim` command: options in, one library call, a report out."""

import gc
import os
import sys
from typing import Annotated

import typer

from sim.cli.advise import advise
from sim.cli.calibrate import calibrate
from sim.cli.convert import convert
from sim.cli.curve import curve
from sim.cli.explain import explain
from sim.cli.plan import plan
from sim.cli.run import run
from sim.cli.synth import synth
from sim.errors import InputError
from sim.report.text import printable

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in (run, explain, advise, curve, plan, calibrate, convert, synth):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"prefixsim {version('prefixsim')}")
        raise typer.Exit


@app.callback()
def _sim(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Replay LLM traffic through a modelled prompt cache."""


def main() -> None:
    # OpenBLAS's idle threads spin while NumPy loads, and only one command multiplies matrices.
    if sys.argv[1:2] != ["calibrate"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # importing and reading make many objects and few cycles
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="sim")
    except InputError as error:
        print(f"sim: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        gc.freeze()  # so that exiting does not wait for a last collection
