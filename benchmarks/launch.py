"""Runs a command, and writes its CPU seconds, wall seconds and peak MiB to the file descriptor named first.

A process begins with its parent's peak memory as its own. This parent is small, whatever a benchmark holds.
"""

import os
import sys
import time

descriptor, *command = sys.argv[1:]
began = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
wall_s = time.perf_counter() - began
peak_mib = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
os.write(int(descriptor), f"{usage.ru_utime + usage.ru_stime} {wall_s} {peak_mib}".encode())
sys.exit(os.waitstatus_to_exitcode(status))
