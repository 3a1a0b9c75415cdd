import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sim


def synth(
    workload: Annotated[Path, Argument(metavar="WORKLOAD.toml", help="Prefixes, turns and arrivals.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write; .gz and .zst compress. Default: standard output.")
    ] = None,
    seed: Annotated[int | None, Option(help="Replace the workload's seed.")] = None,
) -> None:
    """Make a native trace from a workload file.

    \b
    Examples:
      sim synth traces/support-bot.toml --out bot.jsonl
      sim synth traces/cron-job.toml | sim run -
    """
    from sim.cli.paths import check_outputs
    from sim.files import write_lines

    check_outputs(out=out, settings=[workload])
    lines = sim.synthesize(workload, seed)
    if out:
        write_lines(lines, out)
    else:
        sys.stdout.buffer.writelines(lines)
