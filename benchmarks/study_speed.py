"""Speed of `sim advise` and `sim --help`, and the size of a report. Exits with 1 if a target is missed."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness import DATA, SIM, measure, process, report
from inputs import agent_bodies, repeated_mooncake, usage_table


def opening_s(page: Path) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("figure:last-of-type svg")
        return time.perf_counter() - began


def advice(folder: Path) -> bool:
    """With a clock, the bodies are read again to learn their structure and for each edit that is tried."""
    table, bodies = usage_table(folder / "usage.csv", 1_000_000), agent_bodies(folder / "bodies.jsonl", 200)
    drifting = agent_bodies(folder / "clock.jsonl", 200, has_clock=True)
    targets = {
        "advice, a million usage rows": (table, 40),
        "advice, 200 MB of bodies": (bodies, 30),
        "advice, the same with a clock": (drifting, 30),
    }
    met = [
        report(name, measure([*SIM, "advise", path], [path], repeats=1), yardsticks, 1000)
        for name, (path, yardsticks) in targets.items()
    ]
    return all(met)


def main(folder: Path) -> bool:
    trace, page = repeated_mooncake(folder / "large.jsonl", 84), folder / "page.html"
    process([*SIM, "run", trace, "--report", page])
    figures = {
        "sim advise on the transcripts, seconds": (process([*SIM, "advise", DATA / "logs/claude-code-usage"])[1], 20),
        "sim --help, seconds": (min(process([*SIM, "--help"])[1] for _ in range(5)), 0.3),
        "the report of 1,010,604 requests, MB": (page.stat().st_size / 1e6, 10),
        "opening it, seconds": (opening_s(page), 5),
    }
    for what, (value, target) in figures.items():
        print(f"{what}: {value:.2f}, target {target}")
    return all(value <= target for value, target in figures.values())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not all([advice(Path(scratch)), main(Path(scratch))]))
