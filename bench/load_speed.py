"""Times a process that loads a language model and gives one token, with cold caches and with warm ones."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.common import progress
from bench.language_files import Subject
from bench.tables import format_table

PROMPT_TOKENS = 32
WARM_RUNS = 3
# Pumice's own cache, and those of NVIDIA's and Mesa's drivers.
CACHE_VARIABLES = ["PUMICE_CACHE_DIR", "XDG_CACHE_HOME", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"]


@dataclass
class Load:
    """In seconds, from the start of the process to its end."""

    cold: float
    warm: float


def _drop_pages(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _time(command: Sequence[object], model: Path) -> Load:
    _drop_pages(model)
    seconds = []
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | dict.fromkeys(CACHE_VARIABLES, cache)
        for _ in range(1 + WARM_RUNS):
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), env=environment, capture_output=True, check=True)
            seconds.append(time.perf_counter() - start)
    return Load(seconds[0], statistics.median(seconds[1:]))


def compare_loads(subject: Subject, llama_bench: Path | None) -> dict[str, Load]:
    """By runtime, with Pumice first."""
    progress(f"loading {subject.name} on {subject.device.name}")
    loads = {"Pumice": _time([*subject.pumice_command(PROMPT_TOKENS, 0, 1), "--warmup", 0], subject.pum())}
    if llama_bench:
        command = subject.llama_command(llama_bench, PROMPT_TOKENS, 0, 1)
        loads["llama.cpp"] = _time([*command, "--no-warmup"], subject.gguf())
    return loads


def format_loads(name: str, loads: dict[str, Load]) -> str:
    rows = [[runtime, f"{load.cold:.3f}", f"{load.warm:.3f}"] for runtime, load in loads.items()]
    if peer := loads.get("llama.cpp"):
        ours = loads["Pumice"]
        rows.append(["Speed-up", f"{peer.cold / ours.cold:.2f}", f"{peer.warm / ours.warm:.2f}"])
    title = f"Seconds to load {name}, give the token after {PROMPT_TOKENS}, and exit"
    return "\n".join([title, "", format_table([["Runtime", "Cold", "Warm"], *rows])])
