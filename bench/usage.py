"""What a command costs in processor time and memory."""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process has to be the parent.
_SMALL_PARENT = """import resource, subprocess, sys
status = subprocess.run(sys.argv[1:]).returncode
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)
sys.exit(status)"""


class Usage(NamedTuple):
    printed: str
    seconds: float
    peak_bytes: int


def run_measured(command: Sequence[object], folder: Path | None = None) -> Usage:
    """It raises the last line of the command's errors if that fails."""
    wrapped = [sys.executable, "-Sc", _SMALL_PARENT, *map(str, command)]
    done = subprocess.run(wrapped, capture_output=True, text=True, cwd=folder)
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"{command[0]} failed")
    printed, _, last = done.stdout.strip().rpartition("\n")
    seconds, peak = last.split()
    return Usage(printed, float(seconds), int(peak))
