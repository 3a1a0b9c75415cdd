"""The `sim` command: options in, one library call, a report out."""

import gc
import os
import sys

from sim.cli.exits import exit_status_of, unwind_on_signals
from sim.cli.streams import guard_standard_streams


def main() -> None:
    guard_standard_streams()
    unwind_on_signals()
    # OpenBLAS's idle threads spin while NumPy loads, and only one command multiplies matrices.
    if sys.argv[1:2] != ["calibrate"]:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(200_000)  # importing and reading make many objects and few cycles
    status = exit_status_of(_run_command)
    gc.freeze()  # so that exiting does not wait for a last collection
    sys.exit(status)


def _run_command() -> None:
    from sim.cli.app import app  # here, so that a fault while it loads ends like any other

    try:
        app(prog_name="sim")
    finally:
        sys.stdout.flush()  # left to the interpreter's exit, a failure would be too late to report
