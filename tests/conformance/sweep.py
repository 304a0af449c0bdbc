"""Dealing the samples out to workers, and going on after one that kills its worker."""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from conformance.samples import Case, Entry, Form, Outcome, described
from pumice._device import open_device
from workers import Died, run_jobs

_PATIENCE_SECONDS = 120
_SAMPLES_IN_A_JOB = 64


class Record(NamedTuple):
    entry: int
    sample: int
    device: str
    outcome: Outcome


class _Job(NamedTuple):
    """Some of an entry's drawn samples, by their places in the draw."""

    entry: int
    first: int
    end: int


class _Drawn(NamedTuple):
    total: int


class _Started(NamedTuple):
    place: int
    sample: int


# A worker keeps its devices open, since opening one costs more than a sample does.
_hold_open = functools.cache(open_device)


@dataclasses.dataclass(frozen=True)
class Sweep:
    entries: Sequence[Entry]
    devices: Sequence[str]
    form: Form
    cap: int
    seed: int
    exports: Path | None = None

    def run(self, workers: int) -> Iterator[Record]:
        """A record for each device and each sample."""
        jobs = collections.deque(_Job(number, 0, _SAMPLES_IN_A_JOB) for number in range(len(self.entries)))
        progress: dict[_Job, tuple[_Started, list[str]]] = {}
        for job, message in run_jobs(self._work, jobs, workers, _PATIENCE_SECONDS):
            if isinstance(message, _Drawn):
                rest = range(job.end, message.total, _SAMPLES_IN_A_JOB)
                jobs.extendleft(_Job(job.entry, first, first + _SAMPLES_IN_A_JOB) for first in rest)
            elif isinstance(message, _Started):
                progress[job] = message, list(self.devices)
            elif isinstance(message, Died):
                started, waiting = progress.get(job, (_Started(job.end, -1), []))
                for device in waiting or self.devices:
                    yield Record(job.entry, started.sample, device, Outcome("crashed", message.cause))
                if started.place + 1 < job.end:
                    jobs.appendleft(job._replace(first=started.place + 1))
            else:
                started, waiting = progress[job]
                yield Record(job.entry, started.sample, waiting.pop(0), message)

    def _work(self, job: _Job) -> Iterator[_Drawn | _Started | Outcome]:
        for device in self.devices:
            _hold_open(device, "native", "", 1)
        entry = self.entries[job.entry]
        samples = entry.draw(self.cap, self.seed)
        if job.first == 0:
            yield _Drawn(len(samples))
        for place, (number, sample) in enumerate(samples[job.first : job.end], job.first):
            yield _Started(place, number)
            try:
                case = Case(entry, sample, self.form, self.exports)
            except Exception as error:
                yield from [Outcome("unexported", described(error))] * len(self.devices)
            else:
                yield from case.judge(self.devices)
