"""Running samples in a worker process, which is replaced when one of them kills it or hangs."""

import dataclasses
import multiprocessing
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from conformance.samples import Case, Entry, Outcome
from pumice._device import open_device

_PATIENCE_SECONDS = 300


class Record(NamedTuple):
    entry: int
    sample: int
    device: str
    outcome: Outcome


class _Started(NamedTuple):
    entry: int
    sample: int


@dataclasses.dataclass(frozen=True)
class Sweep:
    entries: Sequence[Entry]
    devices: Sequence[str]
    cap: int
    seed: int

    def run(self) -> Iterator[Record]:
        """A record for each device and each sample that PyTorch can run and export."""
        last = _Started(0, -1)
        while True:
            # A forked worker starts at once, with PyTorch and its OpInfo table loaded.
            context = multiprocessing.get_context("fork")
            reader, writer = context.Pipe(duplex=False)
            worker = context.Process(target=self._work, args=(writer, last), daemon=True)
            worker.start()
            writer.close()
            waiting: list[str] = []
            for message in _messages(reader):
                if isinstance(message, _Started):
                    last, waiting = message, list(self.devices)
                elif message is None:
                    worker.join()
                    return
                else:
                    yield Record(*last, waiting.pop(0), message)
            worker.kill()
            worker.join()
            if not waiting:
                raise RuntimeError(f"the worker ended between samples, with status {worker.exitcode}")
            for device in waiting:
                yield Record(*last, device, Outcome("crashed", f"the worker ended with status {worker.exitcode}"))

    def _work(self, writer: Connection, after: _Started) -> None:
        held_open = [open_device(device, "native", "", 1) for device in self.devices]
        for number in range(after.entry, len(self.entries)):
            entry = self.entries[number]
            for sample_number, sample in entry.draw(self.cap, self.seed):
                if (number, sample_number) <= after:
                    continue
                writer.send(_Started(number, sample_number))
                try:
                    case = Case(entry, sample)
                except Exception:
                    continue
                for outcome in case.judge(self.devices):
                    writer.send(outcome)
        held_open.clear()
        writer.send(None)


def _messages(reader: Connection) -> Iterator[_Started | Outcome | None]:
    with reader:
        try:
            while reader.poll(_PATIENCE_SECONDS):
                yield reader.recv()
        except EOFError:
            return
