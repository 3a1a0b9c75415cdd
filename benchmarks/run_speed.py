"""Speed and memory of `sim run`. Exits with 1 if a target is missed."""

import sys
import tempfile
from pathlib import Path

from harness import DATA, SIM, measure, report
from inputs import agent_bodies, repeated_mooncake


def main() -> bool:
    met = True
    cases = [("Mooncake", "times", repeated_mooncake, 50, 600), ("Agent bodies", "MB", agent_bodies, 200, 300)]
    with tempfile.TemporaryDirectory() as folder:
        for name, unit, make, size, peak_mib in cases:
            path = make(Path(folder, "small.jsonl"), size // 10)
            small = measure([*SIM, "run", path], [path])
            path = make(Path(folder, "large.jsonl"), size)
            large = measure([*SIM, "run", path], [path])
            report(f"{name}, {size // 10} {unit}", small)
            met &= report(f"{name}, {size} {unit}", large, 3, peak_mib)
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
