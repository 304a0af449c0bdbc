"""The benchmark's results, as tables."""

import statistics
from collections.abc import Sequence

from bench.machine import Device
from bench.measure import Result
from bench.runtimes import PUMICE, Runtime
from bench.tables import format_megabytes, format_table


def _time_cell(result: Result) -> str:
    if result.failure:
        return "FAILED"
    return "not timed" if result.milliseconds is None else f"{result.milliseconds:.3f}"


def _row(ours: Result, *peers: Result) -> list[str]:
    row = [ours.model, "-" if ours.error is None else f"{ours.error:.1e}", _time_cell(ours)]
    for peer in peers:
        ratio = f"{ours.milliseconds / peer.milliseconds:.2f}" if ours.milliseconds and peer.milliseconds else "-"
        row += [_time_cell(peer), ratio]
    return row


def _speed_up_note(peer: str, results: Sequence[Result]) -> list[str]:
    times = {(result.model, result.runtime): result.milliseconds for result in results}
    gains = {
        model: theirs / ours
        for (model, runtime), theirs in times.items()
        if runtime == peer and theirs and (ours := times[model, PUMICE])
    }
    if len(gains) < 2:
        return []
    least = min(gains, key=gains.__getitem__)
    mean = statistics.geometric_mean(gains.values())
    return [f"Speed-up over {peer}: geometric mean {mean:.2f} of {len(gains)}, least {gains[least]:.2f} on {least}."]


def _memory_table(results: Sequence[Result]) -> list[str]:
    peaks = {(result.model, result.runtime): result.peak_bytes for result in results if result.peak_bytes is not None}
    if not peaks:
        return []
    models, runtimes = (dict.fromkeys(names) for names in zip(*peaks, strict=True))
    rows = [[model, *(format_megabytes(peaks.get((model, runtime))) for runtime in runtimes)] for model in models]
    title = "Peak resident MB of loading and running, in a process of its own, beyond that of the imports:"
    if results[0].device != "cpu":
        title = "MB of the GPU's memory that a loaded model keeps:"
    return ["", title, "", format_table([["Model", *runtimes], *rows])]


def format_scaling(threads: int, gains: dict[str, dict[str, float]]) -> str:
    """`gains` is by work, and then by runtime."""
    rows = [[work, runtime, f"{gain:.2f}"] for work in gains for runtime, gain in gains[work].items()]
    return format_table([["Work", "Runtime", f"Speed-up of {threads} threads over one"], *rows])


def format_device(device: Device, runtimes: Sequence[Runtime], results: Sequence[Result], threads: int) -> str:
    """One device's table, with what was missing or failed below it."""
    results = [result for result in results if result.device == device.name]
    heading = ["Model", "Error", "Pumice"]
    for peer in runtimes[1:]:
        if not peer.missing:
            heading += [peer.name, "Ratio"]
    models = dict.fromkeys(result.model for result in results)
    rows = [_row(*(result for result in results if result.model == model)) for model in models]

    title = f"{device.name}: {device.description}, {device.precision}"
    if device.name == "cpu":
        title += f", threads: {threads}"
    notes = ["This is a software driver, so it is checked but not timed."] if device.is_software else []
    notes += [note for peer in runtimes[1:] for note in _speed_up_note(peer.name, results)]
    notes += [f"{runtime.name} is missing ({runtime.missing})." for runtime in runtimes if runtime.missing]
    notes += [f"{result.runtime} FAILED on {result.model}: {result.failure}" for result in results if result.failure]
    return "\n".join(
        [title, "", format_table([heading, *rows]), *([""] if notes else []), *notes, *_memory_table(results)]
    )
