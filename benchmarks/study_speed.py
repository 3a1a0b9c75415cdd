"""Speed of `sim advise` and `sim --help`, and the size of a report. Exits with 1 if a target is missed."""

import shutil
import sys
import tempfile
import time
from pathlib import Path

from harness import DATA, SIM, process
from inputs import repeated_mooncake


def opening_s(page: Path) -> float:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        began = time.perf_counter()
        tab.goto(page.as_uri())
        tab.wait_for_selector("figure:last-of-type svg")
        return time.perf_counter() - began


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
        sys.exit(not main(Path(scratch)))
