"""The command behind `make conformance`. It fails if any sample is wrong or crashes."""

import argparse
import collections
import fnmatch
import logging
import random
import sys
import warnings
from collections.abc import Sequence
from typing import get_args

import torch
from torch.testing._internal.common_methods_invocations import op_db

from conformance.samples import Entry, Verdict
from conformance.scope import reason_left_out
from conformance.sweep import Record, Sweep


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


def print_summary(sweep: Sweep, records: Sequence[Record]) -> None:
    print(f"\n{'device':12}{'dtype':10}" + "".join(f"{verdict:>9}" for verdict in get_args(Verdict)))
    counts = collections.Counter((r.device, sweep.entries[r.entry].dtype, r.outcome.verdict) for r in records)
    for device, dtype in sorted({key[:2] for key in counts}):
        print(
            f"{device:12}{dtype:10}" + "".join(f"{counts[device, dtype, verdict]:9}" for verdict in get_args(Verdict))
        )
    counted = {n for n, e in enumerate(sweep.entries) if e.dtype == "float32" and not reason_left_out(e.info.name)}
    counted &= {record.entry for record in records}
    for device in sweep.devices if counted else ():
        short = counted & {r.entry for r in records if r.device == device and r.outcome.verdict != "passed"}
        passed = len(counted) - len(short)
        print(
            f"\n{device}: {passed} of the {len(counted)} float32 entries that are in scope and export "
            f"({passed / len(counted):.1%}) pass every sample that ran"
        )
        if short:
            print("The others:", *sorted(sweep.entries[number].name for number in short))


def main() -> int:
    options = parse_options()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    sweep = Sweep(choose_entries(options), options.devices, options.samples, options.seed)
    records = []
    for record in sweep.run():
        records.append(record)
        entry, (verdict, detail) = sweep.entries[record.entry], record.outcome
        if verdict != "passed" and (options.refusals or verdict != "refused"):
            where = f"{entry.name} {entry.dtype} sample {record.sample} on {record.device}"
            print(f"{verdict}: {where}: {' '.join(detail.split())[:300]}", flush=True)
    if not records:
        sys.exit("no sample matches the options and exports")
    print_summary(sweep, records)
    return int(any(record.outcome.verdict in ("wrong", "crashed") for record in records))


if __name__ == "__main__":
    sys.exit(main())
