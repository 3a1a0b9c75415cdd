"""Speed and memory of `sim run`. Exits with 1 if a target is missed."""

import sys
import tempfile
from pathlib import Path

from harness import DATA, SIM, measure, report
from inputs import agent_bodies, repeated_mooncake, usage_table


def main() -> bool:
    met = True
    cases = [
        ("Usage table", "rows", ".csv", usage_table, 1_000_000, 6, 400),
        ("Mooncake", "times", ".jsonl", repeated_mooncake, 50, 2, 300),
        ("Agent bodies", "MB", ".jsonl", agent_bodies, 200, 1.5, 150),
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, unit, suffix, make, size, yardsticks, peak_mib in cases:
            path = make(Path(folder, f"small{suffix}"), size // 10)
            small = measure([*SIM, "run", path], [path])
            path = make(Path(folder, f"large{suffix}"), size)
            large = measure([*SIM, "run", path], [path], repeats=5)
            report(f"{name}, {size // 10:,} {unit}", small)
            met &= report(f"{name}, {size:,} {unit}", large, yardsticks, peak_mib)
            growth = large.cpu_s / small.cpu_s
            print(f"Ten times the input takes {growth:.1f} times as long.")
            met &= growth <= 12
    files = sorted((DATA / "agent-traces").iterdir())
    agents = measure([*SIM, "run", *files], files)
    start_up_s = measure([*SIM, "run", files[0].with_name("trace_0460.json.gz")], files[:1]).cpu_s  # the smallest
    beyond = (agents.cpu_s - start_up_s) / agents.yardstick_s
    print(f"Agent traces: {agents.cpu_s:.2f} s, of which {start_up_s:.2f} start-up; {beyond:.2f} yardsticks, target 2")
    return met and beyond <= 2


if __name__ == "__main__":
    sys.exit(not main())
