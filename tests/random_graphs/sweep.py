"""Running seeds in worker processes, each of which is replaced when a seed kills it or hangs."""

import collections
import dataclasses
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pumice._device import open_device
from random_graphs.generate import generate
from random_graphs.shrink import shrink
from random_graphs.trial import TARGETS, Form, Trial, Unexportable
from workers import Died, run_jobs

_PATIENCE_SECONDS = 300
_THREADS = 2
EXPORT = "export"


class Record(NamedTuple):
    seed: int
    target: str
    """A key of TARGETS, or EXPORT."""
    verdict: str
    detail: str = ""
    source: str = ""


@dataclasses.dataclass(frozen=True)
class Settings:
    targets: Sequence[str]
    precision: str
    storage: str
    shrink_seconds: float


def _describe(trial: Trial, options: dict[str, Any]) -> str:
    return f"# {trial.form}\n# {options}\n{trial.program.source()}"


def _try_seed(seed: int, settings: Settings) -> Iterator[Record]:
    """Before each step comes a "crashed" record, which stands if no other follows it."""
    for attempt in itertools.count():
        yield Record(seed, EXPORT, "crashed")
        rng = random.Random(f"{seed}.{attempt}")
        program = generate(rng)
        try:
            trial = Trial(program, Form(decomposed=rng.random() < 0.4, named_sizes=rng.random() < 0.3))
            break
        except Unexportable as error:
            yield Record(seed, EXPORT, "replaced", str(error), program.source())
    shrink_seconds = settings.shrink_seconds
    for target in settings.targets:
        options: dict[str, Any] = TARGETS[target] | {"precision": settings.precision, "storage": settings.storage}
        options |= {"threads": _THREADS, "cache_dir": ""}
        if options["device"] == "vulkan":
            options["cpu_ops"] = trial.draw_cpu_ops(random.Random(f"{seed}.{target}"))
        yield Record(seed, target, "crashed", source=_describe(trial, options))
        if failure := trial.run(options):
            smallest, failure = shrink(trial, failure, options, shrink_seconds)
            shrink_seconds = 0
            yield Record(seed, target, failure.verdict, failure.detail, _describe(smallest, options))
        else:
            yield Record(seed, target, "passed", source=_describe(trial, options))


def sweep(seeds: Sequence[int], settings: Settings, jobs: int, seconds: float) -> Iterator[Record]:
    """No seed is started after `seconds`."""
    held_open: list[Any] = []

    def work(seed: int) -> Iterator[Record]:
        targets = [TARGETS[name] for name in settings.targets]
        held_open[:] = [open_device(target["device"], target["limits"], "", _THREADS) for target in targets]
        return _try_seed(seed, settings)

    last_words: dict[int, Record] = {}
    waiting, deadline = collections.deque(seeds), time.monotonic() + seconds
    for seed, message in run_jobs(work, waiting, jobs, _PATIENCE_SECONDS):
        if time.monotonic() > deadline:
            waiting.clear()
        if isinstance(message, Died):
            yield last_words.get(seed, Record(seed, EXPORT, "crashed"))._replace(detail=message.cause)
        elif message.verdict == "crashed":
            last_words[seed] = message
        else:
            yield message
