"""The benchmark's results, as tables."""

from collections.abc import Sequence

from bench.common import format_table
from bench.machine import Device
from bench.measure import Result
from bench.runtimes import Runtime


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
    notes += [f"{runtime.name} is missing ({runtime.missing})." for runtime in runtimes if runtime.missing]
    notes += [f"{result.runtime} FAILED on {result.model}: {result.failure}" for result in results if result.failure]
    return "\n".join([title, "", format_table([heading, *rows]), *([""] if notes else []), *notes])
