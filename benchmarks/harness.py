"""Times `sim` as a whole process against the yardstick: `json.loads` of the same input, in the same run."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xopen import xopen

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
SIM = (sys.executable, "-m", "sim")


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
    """CPU time of parsing every line. Reading the lines is not counted."""
    total = 0.0
    for path in files:
        with xopen(path, "rt", threads=0) as file:
            while lines := file.readlines(1 << 22):
                began = time.process_time()
                for line in lines:
                    json.loads(line)
                total += time.process_time() - began
    return total


def process(command: Sequence[str | Path]) -> tuple[float, float, float]:
    """A command's CPU seconds (its children's too), wall seconds and peak MiB."""
    began = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    if child.returncode:
        raise SystemExit(f"{' '.join(map(str, command))} exited with {child.returncode}")
    peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return usage.ru_utime + usage.ru_stime, time.perf_counter() - began, peak_mib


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
