"""Worker processes for long sweeps. One that crashes or hangs is reported and replaced."""

import collections
import gc
import logging
import multiprocessing
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

Work = Callable[[Any], Iterable[Any]]


def prepare_torch() -> None:
    """Makes PyTorch quiet, and safe to fork."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


class Died(NamedTuple):
    """The last message of a job that killed its worker, or that said nothing for too long."""

    cause: str


class _Worker:
    def __init__(self, work: Work, patience: float) -> None:
        # A forked worker starts at once, with PyTorch loaded. The parent must not have opened a device.
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self._process = context.Process(target=self._serve, args=(work, theirs), daemon=True)
        self._process.start()
        theirs.close()
        self._patience = patience
        self._deadline = 0.0
        self.job: Any = None

    def _serve(self, work: Work, pipe: Connection) -> None:
        self.pipe.close()
        while True:
            for message in work(pipe.recv()):
                pipe.send(message)
            pipe.send(None)

    def start(self, job: Any) -> None:
        self.job, self._deadline = job, time.monotonic() + self._patience
        self.pipe.send(job)

    def has_news(self) -> bool:
        return self.job is not None and (self.pipe.poll() or time.monotonic() > self._deadline)

    def receive(self) -> Any:
        """The job's next message, or None at its end."""
        if not self.pipe.poll():
            return Died(f"the worker hung for {self._patience:.0f} s")
        self._deadline = time.monotonic() + self._patience
        try:
            return self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            return Died(f"the worker ended with status {self._process.exitcode}")

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.pipe.close()


def run_jobs(work: Work, jobs: collections.deque[Any], count: int, patience: float) -> Iterator[tuple[Any, Any]]:
    """Each job with each message that `work(job)` yields, from `count` workers. The caller may add jobs meanwhile."""
    gc.freeze()  # or each worker's collections would walk, and so copy, all of PyTorch's objects
    workers: list[_Worker] = []
    try:
        while jobs or any(worker.job is not None for worker in workers):
            idle = [worker for worker in workers if worker.job is None]
            if jobs and idle:
                idle[0].start(jobs.popleft())
            elif jobs and len(workers) < count:
                workers.append(_Worker(work, patience))
            else:
                wait([worker.pipe for worker in workers if worker.job is not None], timeout=1)
                yield from _collect(workers)
    finally:
        for worker in workers:
            worker.stop()


def _collect(workers: list[_Worker]) -> Iterator[tuple[Any, Any]]:
    for worker in [worker for worker in workers if worker.has_news()]:
        message = worker.receive()
        if message is None:
            worker.job = None
            continue
        if isinstance(message, Died):
            worker.stop()
            workers.remove(worker)
        yield worker.job, message
