"""The command behind `make architectures`. It fails unless every model matches PyTorch, with no CPU node on Vulkan."""

import argparse
import collections
import fnmatch
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence

from architectures.catalog import ARCHITECTURES
from architectures.trial import Outcome, Trial
from workers import Died, prepare_torch, run_jobs

_FORMS = ["raw", "decomposed"]
_PATIENCE_SECONDS = 900


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="architectures", description=__doc__)
    parser.add_argument("names", nargs="*", default=["*"], help=f"may hold * and ?: {' '.join(ARCHITECTURES)}")
    parser.add_argument("--devices", nargs="+", default=["cpu", "vulkan"])
    parser.add_argument("--forms", nargs="+", choices=_FORMS, default=_FORMS)
    parser.add_argument("--jobs", type=int, default=1, help="how many worker processes to run")
    return parser.parse_args()


def try_model(forms: Sequence[str], devices: Sequence[str], name: str) -> Iterator[Outcome | Died]:
    try:
        trial = Trial(ARCHITECTURES[name])
        for form in forms:
            yield from trial.judge(form, devices)
    except Exception as error:
        yield Died(f"{type(error).__name__}: {error}")


def print_row(name: str, columns: Sequence[str], outcomes: Sequence[Outcome]) -> None:
    errors = "".join(f"{outcome.error:19.1e}" for outcome in outcomes)
    print(f"{name:25}{errors}{max(outcome.cpu_nodes for outcome in outcomes):11}", flush=True)
    first_columns = {outcome.fault: column for column, outcome in reversed(list(zip(columns, outcomes, strict=True)))}
    for fault, column in first_columns.items():
        if fault:
            print(f"    {column}: {' '.join(fault.split())[:300]}", flush=True)


def main() -> int:
    options = parse_options()
    names = [name for name in ARCHITECTURES if any(fnmatch.fnmatchcase(name, pattern) for pattern in options.names)]
    if not names:
        sys.exit("no architecture has such a name")
    prepare_torch()
    columns = [" ".join(pair) for pair in itertools.product(options.forms, options.devices)]
    print(f"{'relative error':25}" + "".join(f"{column:>19}" for column in columns) + "  cpu_nodes", flush=True)
    outcomes: dict[str, list[Outcome]] = {name: [] for name in names}
    work = functools.partial(try_model, options.forms, options.devices)
    for name, message in run_jobs(work, collections.deque(names), options.jobs, _PATIENCE_SECONDS):
        row = outcomes[name]
        row += [Outcome(fault=message.cause)] * (len(columns) - len(row)) if isinstance(message, Died) else [message]
        if len(row) == len(columns):
            print_row(name, columns, row)
    failed = [name for name, row in outcomes.items() if any(outcome.fault for outcome in row)]
    print(f"{len(names) - len(failed)} of {len(names)} pass.", *(["The others:", *failed] if failed else []))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
