"""Times `sim` as a whole process against the yardstick: Python's own parser on the same input, in the same run."""

import compileall
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xopen import xopen

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SIM = (sys.executable, "-m", "sim")

# An install does this. A checkout under PYTHONDONTWRITEBYTECODE would compile its source in every run.
compileall.compile_dir(Path(__file__).resolve().parents[1] / "sim", quiet=1)


@dataclass(frozen=True)
class Measurement:
    cpu_s: float
    wall_s: float
    peak_mib: float
    yardstick_s: float

    @property
    def yardsticks(self) -> float:
        return self.cpu_s / self.yardstick_s


def yardstick_s(files: Sequence[Path]) -> float:
    return sum(_csv_pass_s(path) if path.suffix == ".csv" else _json_pass_s(path) for path in files)


def _csv_pass_s(path: Path) -> float:
    began = time.process_time()
    with path.open(newline="") as file:
        for _ in csv.DictReader(file):
            pass
    return time.process_time() - began


def _json_pass_s(path: Path) -> float:
    """CPU time of parsing every line. Reading the lines is not counted."""
    total = 0.0
    with xopen(path, "rt", threads=0) as file:
        while lines := file.readlines(1 << 22):
            began = time.process_time()
            for line in lines:
                json.loads(line)
            total += time.process_time() - began
    return total


def process(command: Sequence[str | Path], output: IO[bytes] | None = None) -> tuple[float, float, float]:
    """A command's CPU seconds (its children's too), wall seconds, and the peak MiB of its largest process."""
    with tempfile.TemporaryFile() as figures:
        launcher = [sys.executable, Path(__file__).with_name("launch.py"), str(figures.fileno())]
        done = subprocess.run([*launcher, *command], stdout=output or subprocess.DEVNULL, pass_fds=[figures.fileno()])
        if done.returncode:
            raise SystemExit(f"{' '.join(map(str, command))} exited with {done.returncode}")
        figures.seek(0)
        cpu_s, wall_s, peak_mib = map(float, figures.read().split())
    return cpu_s, wall_s, peak_mib


def measure(command: Sequence[str | Path], files: Sequence[Path], repeats: int = 3) -> Measurement:
    """Medians of runs that alternate with the yardstick."""
    runs = [(*process(command), yardstick_s(files)) for _ in range(repeats)]
    return Measurement(*map(statistics.median, zip(*runs, strict=True)))


def report(name: str, found: Measurement, yardsticks: float | None = None, peak_mib: float | None = None) -> bool:
    """Print a line, and return whether the targets hold."""
    met = found.yardsticks <= (yardsticks or found.yardsticks) and found.peak_mib <= (peak_mib or found.peak_mib)
    target = f"  target {yardsticks} and {peak_mib} MiB: {'met' if met else 'MISSED'}" if yardsticks else ""
    print(f"{name:32}{found.cpu_s:7.2f} s{found.yardsticks:7.2f} yardsticks{found.peak_mib:6.0f} MiB{target}")
    return met
