"""Times 4-bit language models beside llama.cpp, in tokens a second: a prefill of 512, and decoding 128.

The models have their published shapes and random weights. Pumice's logits are first checked against eager PyTorch.
llama.cpp gets other random weights, in Q4_0, and is not checked, since llama-bench gives no outputs.
"""

import argparse
import json
import os
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pumice
from bench import gpu_memory, machine
from bench.arguments import devices_or_exit, name_list, positive, program
from bench.common import describe, progress
from bench.exports import exports_folder
from bench.language_files import CAPACITY, Subject
from bench.language_models import CONFIGURATIONS
from bench.load_speed import compare_loads, format_loads
from bench.measure import require_equal_bits
from bench.tables import format_megabytes, format_table
from bench.usage import run_measured

DEFAULT_MODELS = ["qwen3-0.6b", "lfm2-350m"]
RUNS = 3
TOKENS = {"prefill": 512, "decode": 128}
NO_MATRICES = {"PUMICE_VULKAN_DISABLE": "matrices", "GGML_VK_DISABLE_COOPMAT": "1", "GGML_VK_DISABLE_COOPMAT2": "1"}


@dataclass
class Settings:
    device: machine.Device
    threads: int
    runs: int
    folder: Path
    llama_bench: Path | None
    tokens: dict[str, int] = field(default_factory=TOKENS.copy)
    position: int = 0
    repeats: int = 0
    turns: int = 1

    def subject(self, name: str) -> Subject:
        capacity = max(CAPACITY, self.position + max(self.tokens.values()) + 1)
        return Subject(name, self.device, self.threads, self.folder, capacity)


@dataclass
class Speed:
    """Of one runtime on one model."""

    rates: dict[str, float] = field(default_factory=dict)  # by the names of TOKENS
    peak_bytes: int | None = None  # of the whole process: on the GPU, if it runs there
    error: float | None = None
    build: str = ""
    failure: str = ""


def _run(command: Sequence[object]) -> tuple[Any, int]:
    """The JSON that the command prints, and its peak memory."""
    usage = run_measured(command)
    return json.loads(usage.printed), usage.peak_bytes


def _gpu_peak(command: Sequence[object]) -> int | None:
    with gpu_memory.watch() as rise:
        _run(command)
    return rise.peak


def _repeat(model: pumice.Model, settings: Settings) -> None:
    """A prompt and the token after it, again and again. Recurrent state is put back each time."""
    start, length = settings.position, settings.tokens["prefill"]

    def run(first: int, end: int) -> torch.Tensor:
        positions = torch.arange(first, end)
        return model(positions[None] % 256, positions)

    for first in range(0, start, length):
        run(first, min(first + length, start))
    saved = model.save_state() if start and not json.loads(model.asset("task") or "")["rewinds"] else None

    def prompt_and_token() -> torch.Tensor:
        if saved:
            model.restore_state(saved)
        return torch.cat([run(start, start + length), run(start + length, start + length + 1)])

    require_equal_bits(prompt_and_token, settings.repeats)


def _check_pumice(name: str, settings: Settings) -> float:
    subject = settings.subject(name)
    with subject.load() as model:
        error = subject.checked_error(model)
        if settings.repeats:
            _repeat(model, settings)
    return error


def _time_pumice(name: str, settings: Settings) -> Speed:
    command = settings.subject(name).pumice_command(
        settings.tokens["prefill"], settings.tokens["decode"], settings.runs, settings.position
    )
    result, peak = _run(command)
    rates = {trial: result[trial]["tokens_per_second"] for trial in TOKENS if result.get(trial)}
    return Speed(rates, peak if settings.device.name == "cpu" else _gpu_peak(command))


def _time_llama(name: str, settings: Settings, flash: bool) -> Speed:
    assert settings.llama_bench
    on_cpu, tokens = settings.device.name == "cpu", settings.tokens
    command = settings.subject(name).llama_command(
        settings.llama_bench, tokens["prefill"], tokens["decode"], settings.runs, settings.position
    )
    command = [*command, "-fa", int(flash)]
    entries, peak = _run(command)
    speed = Speed(peak_bytes=peak if on_cpu else _gpu_peak(command) if flash else None)
    for entry in entries:
        if not on_cpu and not entry["gpu_info"]:
            raise RuntimeError("this llama-bench finds no GPU")
        speed.rates["prefill" if entry["n_prompt"] else "decode"] = statistics.mean(entry["samples_ts"])
        speed.build = f"build {entry['build_commit']} on {entry['cpu_info' if on_cpu else 'gpu_info']}"
    return speed


def _joined(speeds: Sequence[Speed], rate: Callable[[list[float]], float]) -> Speed:
    rates = {trial: rate([speed.rates[trial] for speed in speeds]) for trial in speeds[0].rates}
    peak = min((speed.peak_bytes for speed in speeds if speed.peak_bytes), default=None)
    return Speed(rates, peak, build=speeds[0].build)


def _best_form(turns: Sequence[Sequence[Speed]]) -> Speed:
    by_form = [_joined(form, statistics.median) for form in zip(*turns, strict=True)]
    return _joined(by_form, max) if by_form else Speed()


@contextmanager
def _noting_failure(failures: dict[str, str], runtime: str) -> Iterator[None]:
    try:
        yield
    except (pumice.Error, RuntimeError) as raised:
        failures[runtime] = describe(raised)


def compare(name: str, settings: Settings) -> dict[str, Speed]:
    """By runtime, with Pumice first. Each rate is the median of the turns, in the runtime's better form."""
    forms: dict[str, list[Callable[[], Speed]]] = {"Pumice": [partial(_time_pumice, name, settings)]}
    if settings.llama_bench and not settings.device.is_software:
        forms["llama.cpp"] = [partial(_time_llama, name, settings, flash) for flash in (False, True)]
    failures: dict[str, str] = {}
    error = None
    with _noting_failure(failures, "Pumice"):
        error = _check_pumice(name, settings)
    turns: dict[str, list[list[Speed]]] = {runtime: [] for runtime in forms}
    for runtime in [*forms] * (0 if settings.device.is_software else settings.turns):
        if runtime not in failures:
            progress(f"{name} on {settings.device.name} with {runtime}")
            with _noting_failure(failures, runtime):
                turns[runtime].append([timer() for timer in forms[runtime]])
    speeds = {runtime: _best_form(turns[runtime]) for runtime in forms}
    speeds |= {runtime: Speed(failure=failure) for runtime, failure in failures.items()}
    speeds["Pumice"].error = error
    return speeds


def _row(name: str, ours: Speed, peer: Speed) -> list[str]:
    row = [name, "-" if ours.error is None else f"{ours.error:.1e}"]
    for trial in TOKENS:
        rates = [speed.rates.get(trial, 0) for speed in (ours, peer)]
        row += [f"{rate:.1f}" if rate else "-" for rate in rates]
        row.append(f"{rates[0] / rates[1]:.2f}" if all(rates) else "-")
    return row + [format_megabytes(speed.peak_bytes) for speed in (ours, peer)]


def format_speeds(settings: Settings, results: dict[str, dict[str, Speed]]) -> str:
    heading = ["Model", "Error"]
    for trial, tokens in settings.tokens.items():
        heading += [f"{trial.capitalize()} {tokens}", "llama.cpp", "Speed-up"]
    rows = [_row(name, speeds["Pumice"], speeds.get("llama.cpp", Speed())) for name, speeds in results.items()]
    notes = []
    for name, speeds in results.items():
        notes += [f"{runtime} is {speed.build}." for runtime, speed in speeds.items() if speed.build]
        notes += [f"{runtime} FAILED on {name}: {speed.failure}" for runtime, speed in speeds.items() if speed.failure]
    title = f"Tokens a second in 4 bits on {settings.device.description}, threads: {settings.threads}"
    title += f", from position {settings.position}" if settings.position else ""
    memory = "Peak host MB" if settings.device.name == "cpu" else "Peak GPU MB"
    table = format_table([[*heading, memory, "llama.cpp"], *rows])
    return "\n".join([title, "", table, "", *dict.fromkeys(notes)]).rstrip()


def any_failed(results: dict[str, dict[str, Speed]]) -> bool:
    return any(speed.failure for speeds in results.values() for speed in speeds.values())


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.language_speed", description=__doc__)
    add = parser.add_argument
    add("--models", type=name_list(list(CONFIGURATIONS)), default=DEFAULT_MODELS, help=", ".join(CONFIGURATIONS))
    add("--device", default="cpu", help="cpu, vulkan or vulkan:N; llama.cpp chooses its own GPU")
    add("--llama-bench", type=program, metavar="PATH", help="without it, only Pumice is timed")
    add("--threads", type=positive, default=torch.get_num_threads(), help="for both runtimes; default: %(default)s")
    add("--runs", type=positive, default=RUNS, help="timed runs of each kind; default: %(default)s")
    add("--turns", type=positive, default=1, help="times that the runtimes alternate; default: %(default)s")
    add("--position", type=positive, default=0, help="tokens in the cache before each test")
    add("--no-matrices", action="store_true", help="turn cooperative matrices off in both runtimes")
    add("--repeats", type=positive, default=0, metavar="N", help="first require equal bits from N prompts and tokens")
    add("--load", action="store_true", help="add the first model's time from a cold and a warm start to a token")
    add("--export-only", action="store_true", help="only fill the folder of --exports")
    add("--exports", type=Path, metavar="FOLDER", help="keep the exported models here, and reuse them")
    options = parser.parse_args(arguments)
    if options.no_matrices:
        os.environ.update(NO_MATRICES)
    (device,) = devices_or_exit(parser, [options.device])
    with exports_folder(options.exports) as folder:
        settings = Settings(device, options.threads, options.runs, folder, options.llama_bench)
        settings.position, settings.repeats, settings.turns = options.position, options.repeats, options.turns
        if options.export_only:
            for subject in map(settings.subject, options.models):
                print(subject.pum(), subject.gguf(), sep="\n")
            return 0
        results = {name: compare(name, settings) for name in options.models}
        print(format_speeds(settings, results))
        if options.load and not any_failed(results) and not device.is_software:
            name = options.models[0]
            print(f"\n{format_loads(name, compare_loads(settings.subject(name), options.llama_bench))}")
    return int(any_failed(results))


if __name__ == "__main__":
    sys.exit(main())
