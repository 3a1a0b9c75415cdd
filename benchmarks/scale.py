"""A month of traffic: ten million rows, transcripts, a cluster and long conversations. Exits with 1 on a miss."""

import os
import sys
import tempfile
from pathlib import Path

from harness import SIM, measure, process, report
from inputs import one_conversation, transcripts, usage_table

MOST_MIB, MOST_GROWTH = 3 * 1024, 12


def ten_million_rows(folder: Path) -> bool:
    small, large = usage_table(folder / "small.csv", 1_000_000), usage_table(folder / "large.csv", 10_000_000)
    met = True
    for command in ("run", "explain", "curve"):
        small_s, _, small_mib = sorted(process([*SIM, command, small]) for _ in range(3))[1]
        large_s, _, large_mib = process([*SIM, command, large])
        print(
            f"sim {command}: a million rows {small_s:.1f} s and {small_mib:,.0f} MiB; ten million {large_s:.1f} s"
            f" ({large_s / small_s:.1f} times) and {large_mib:,.0f} MiB, target {MOST_MIB:,}"
        )
        met &= large_mib <= MOST_MIB and large_s <= MOST_GROWTH * small_s
    return met


def claude_code(folder: Path) -> bool:
    """Here, and with the files read by two workers. The workers' CPU time is not the command's."""
    from distributed import LocalCluster

    files = transcripts(folder / "transcripts", 300_000)
    command = [*SIM, "run", folder / "transcripts", "--json"]
    report("300,000 Claude Code calls", measure(command, files, repeats=1))
    results = []
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster:
        for name, options in {"here": [], "on two workers": ["--scheduler", cluster.scheduler_address]}.items():
            with tempfile.TemporaryFile() as output:
                cpu_s, wall_s, peak_mib = process([*command, *options], output)
                output.seek(0)
                results.append(output.read())
            print(f"  {name}: {wall_s:.1f} s on the clock; the command itself {cpu_s:.1f} s and {peak_mib:.0f} MiB")
    print(f"  The results {'are the same' if results[0] == results[1] else 'DIFFER'}.")
    return results[0] == results[1]


def conversion(folder: Path) -> bool:
    sizes = []
    for calls in (4_000, 40_000):
        table, copy = one_conversation(folder / "conversation.csv", calls), folder / "copy.jsonl"
        process([*SIM, "convert", table, "--out", copy])
        sizes.append(copy.stat().st_size)
        print(f"sim convert, {calls:,} calls: {table.stat().st_size / 1e6:.2f} MB to {sizes[-1] / 1e6:.2f} MB")
    return sizes[1] <= MOST_GROWTH * sizes[0]


def advice_on_one_process(folder: Path) -> bool:
    """A pool is charged for its largest process alone, so one process may have a tenth more."""
    table, peaks_mib = usage_table(folder / "usage.csv", 100_000), []
    for processes in (1, 2):
        os.environ["LOKY_MAX_CPU_COUNT"] = str(processes)
        peaks_mib.append(process([*SIM, "advise", table])[2])
    print(f"sim advise on 100,000 rows: {peaks_mib[0]:.0f} MiB on one process, {peaks_mib[1]:.0f} in a pool's largest")
    return peaks_mib[0] <= 1.1 * peaks_mib[1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        parts = (ten_million_rows, claude_code, conversion, advice_on_one_process)
        results = [part(Path(scratch)) for part in parts]
    sys.exit(not all(results))
