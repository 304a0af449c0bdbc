"""Checking runtimes against eager PyTorch, and then timing them in turns."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from bench import gpu_memory
from bench.common import TOLERANCES, describe, relative_error
from bench.machine import Device
from bench.models import Workload
from bench.runtimes import PUMICE, Runner, Runtime

TURNS = 5


@dataclass
class Result:
    model: str
    device: str
    runtime: str
    error: float | None = None
    milliseconds: float | None = None  # the median
    failure: str = ""
    peak_bytes: int | None = None  # on the CPU, the rise in a process of its own; on a GPU, what it keeps there

    def judge(self, error: float, tolerance: float) -> None:
        self.error = error if math.isfinite(error) else None
        if error >= tolerance:
            self.failure = f"the relative error is {error:.1e}, and must be under {tolerance:.0e}"


def require_equal_bits(call: Callable[[], torch.Tensor], repeats: int) -> None:
    first = call().numpy().tobytes()
    for number in range(1, repeats):
        if call().numpy().tobytes() != first:
            raise RuntimeError(f"call {number + 1} gave other bits than the first")


def _wait_until_idle() -> None:
    """Thread pools spin for a while after their work, on cores that the next runtime needs."""
    window = 0.02
    for _ in range(100):
        before = time.process_time()
        time.sleep(window)
        if time.process_time() - before < window / 10:
            return


def _time_turn(runner: Runner, runs: int) -> list[float]:
    _wait_until_idle()
    return runner.time_calls(runs)


def time_in_turns(entries: Sequence[tuple[Result, Runner]], runs: int) -> None:
    """Taking turns spreads any drift in the machine's speed over all the runtimes."""
    samples: list[list[float]] = [[] for _ in entries]
    turns = min(TURNS, runs)
    for turn in range(turns):
        for (_, runner), times in zip(entries, samples, strict=True):
            times += _time_turn(runner, len(range(turn, runs, turns)))
    for (result, _), times in zip(entries, samples, strict=True):
        result.milliseconds = min(statistics.median(times), result.milliseconds or math.inf)


def _prepare(runtime: Runtime, workload: Workload, device: Device, result: Result, memory: bool) -> list[Runner]:
    if memory and device.name != "cpu":
        with gpu_memory.watch() as rise:
            runners = runtime.prepare(workload)
            runners[0].result()
        result.peak_bytes = rise.kept
        if runtime.alone:
            with gpu_memory.watch() as rise:
                held = runtime.alone(workload)
            result.peak_bytes = rise.kept
            del held
        return runners
    runners = runtime.prepare(workload)
    if memory:
        result.peak_bytes = (runtime.alone(workload) if runtime.alone else runners[0]).peak_bytes
    return runners


def _check(
    runtime: Runtime, workload: Workload, device: Device, result: Result, memory: bool, repeats: int
) -> list[Runner]:
    """The runtime's runners if they all give the right answer, or else none."""
    try:
        runners = _prepare(runtime, workload, device, result, memory)
        error = max(relative_error(runner.result(), workload.expected) for runner in runners)
        if repeats and runtime.name == PUMICE:
            require_equal_bits(runners[0].result, repeats)
    except Exception as raised:  # Each runtime has its own kinds, and the rest of the table is still wanted.
        result.failure = describe(raised)
        return []
    result.judge(error, TOLERANCES[device.precision])
    return [] if result.failure else runners


def measure(
    workload: Workload, device: Device, runtimes: Sequence[Runtime], runs: int, memory: bool = False, repeats: int = 0
) -> list[Result]:
    """A result for each runtime that is not missing. Wrong answers and software drivers are not timed."""
    results, entries = [], []
    for runtime in runtimes:
        if not runtime.missing:
            result = Result(workload.name, device.name, runtime.name)
            results.append(result)
            runners = _check(runtime, workload, device, result, memory, repeats)
            entries += [(result, runner) for runner in runners]
    if not device.is_software:
        time_in_turns(entries, runs)
    return results
