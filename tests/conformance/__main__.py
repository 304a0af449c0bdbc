"""The command behind `make conformance`. It fails if any sample is wrong or crashes."""

import argparse
import fnmatch
import math
import os
import random
import sys
import time
from pathlib import Path
from typing import get_args

import torch
from torch.testing._internal.common_methods_invocations import op_db

from conformance.report import line_for, print_summary
from conformance.samples import Entry, Form
from conformance.scope import reason_left_out
from conformance.sweep import Record, Sweep
from workers import prepare_torch

FAULTS = ("wrong", "crashed")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="conformance", description=__doc__)
    parser.add_argument("--devices", nargs="+", default=["reference", "cpu", "vulkan"])
    parser.add_argument("--dtypes", nargs="+", default=["float32", "float16", "int64", "bool"])
    parser.add_argument("--ops", nargs="+", default=["*"], help="OpInfo names, which may hold * and ?")
    parser.add_argument("--in-scope", action="store_true", help="leave out the entries that Pumice does not aim to run")
    parser.add_argument("--entries", type=int, default=0, help="draw this many pairs of entry and dtype; 0 is all")
    parser.add_argument("--samples", type=int, default=0, help="draw at most this many samples of each; 0 is all")
    parser.add_argument("--seed", type=int, default=0, help="sets the draws and the samples' values")
    parser.add_argument("--refusals", action="store_true", help="print refused samples too")
    parser.add_argument("--records", default=os.devnull, help="a file for every sample that does not pass")
    parser.add_argument("--exports", type=Path, metavar="FOLDER", help="keep the exported samples here, and reuse them")
    parser.add_argument("--jobs", type=int, default=1, help="how many worker processes to run")
    parser.add_argument("--seconds", type=float, default=math.inf, help="stop after this long, sum up, and fail")
    parser.add_argument(
        "--form",
        choices=get_args(Form),
        default="compiled",
        help="what pumice.compile loads, the plain export, or the export after run_decompositions",
    )
    return parser.parse_args()


def choose_entries(options: argparse.Namespace) -> list[Entry]:
    entries = [
        Entry(info, dtype)
        for dtype in options.dtypes
        for info in op_db
        if info.supports_dtype(getattr(torch, dtype), "cpu")
        and any(fnmatch.fnmatchcase(info.full_name, pattern) for pattern in options.ops)
        and not (options.in_scope and reason_left_out(info.name))
    ]
    if 0 < options.entries < len(entries):
        return random.Random(options.seed).sample(entries, options.entries)
    return entries


def collect(sweep: Sweep, options: argparse.Namespace) -> tuple[list[Record], bool]:
    """The records, and whether the sweep ran to its end."""
    records = []
    deadline = time.monotonic() + options.seconds
    with open(options.records, "w", buffering=1) as file:
        for record in sweep.run(options.jobs):
            records.append(record)
            verdict = record.outcome.verdict
            if verdict != "passed":
                print(line_for(sweep, record), file=file)
            if verdict in (*FAULTS, "closer") or (verdict == "refused" and options.refusals):
                print(line_for(sweep, record), flush=True)
            if time.monotonic() > deadline:
                return records, False
    return records, True


def main() -> int:
    options = parse_options()
    prepare_torch()
    if options.exports:
        options.exports.mkdir(parents=True, exist_ok=True)
    sweep = Sweep(
        choose_entries(options), options.devices, options.form, options.samples, options.seed, options.exports
    )
    records, finished = collect(sweep, options)
    if all(record.outcome.verdict == "unexported" for record in records):
        sys.exit("no sample matches the options and exports")
    print_summary(sweep, records)
    if not finished:
        print(f"Out of time, in entry {max(record.entry for record in records) + 1} of {len(sweep.entries)}")
    return int(not finished or any(record.outcome.verdict in FAULTS for record in records))


if __name__ == "__main__":
    sys.exit(main())
