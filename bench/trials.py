"""Loading a model on each device at each precision, for the rows of bench.accuracy's table."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pumice
from bench.common import describe, progress

# Takes the loaded model and its precision, and gives the table's cells for the error and the answers, and a verdict.
Comparison = Callable[[pumice.Model, str], tuple[str, str, bool]]

EXPORT, RANDOM_EXPORT = "export", "export, random weights"


def try_everywhere(
    name: str, form: str, path: Path, compare: Comparison, devices: Sequence[str], precisions: Sequence[str]
) -> Iterator[list[str]]:
    """On a GPU, a node on the CPU is a failure."""
    for device, precision in itertools.product(devices, precisions):
        try:
            with pumice.load(path, device=device, precision=precision, require_gpu="vulkan" in device) as model:
                error, answers, passed = compare(model, precision)
            cells = [error, answers, "ok" if passed else "FAILED"]
        except pumice.Error as failure:
            cells = ["-", "-", f"FAILED ({describe(failure)})"]
        row = [name, form, device, precision, *cells]
        progress(" ".join(row))
        yield row
