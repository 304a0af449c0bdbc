"""A sweep's records as text."""

import collections
import re
from collections.abc import Sequence
from typing import get_args

from conformance.samples import Verdict
from conformance.scope import reason_left_out
from conformance.sweep import Record, Sweep


def line_for(sweep: Sweep, record: Record) -> str:
    entry, (verdict, detail) = sweep.entries[record.entry], record.outcome
    where = f"{entry.name} {entry.dtype} sample {record.sample} on {record.device}"
    return f"{verdict}: {where}: {' '.join(detail.split())[:300]}"


def print_summary(sweep: Sweep, records: Sequence[Record]) -> None:
    print()
    _print_missing_ops(sweep, records)
    _print_faulty_entries(sweep, records)
    _print_coverage(sweep, records)
    _print_counts(sweep, records)


def _print_missing_ops(sweep: Sweep, records: Sequence[Record]) -> None:
    missing = {
        name
        for record in records
        if record.outcome.verdict == "refused" and not reason_left_out(sweep.entries[record.entry].info.name)
        for name in re.findall(r"aten\.(\w+\.\w+)", record.outcome.detail)
    }
    if missing:
        print("Ops named by refusals in scope:", *sorted(name.removesuffix(".default") for name in missing))


def _print_faulty_entries(sweep: Sweep, records: Sequence[Record]) -> None:
    for verdict in ("wrong", "crashed"):
        for device in sweep.devices:
            entries = [sweep.entries[r.entry] for r in records if (r.outcome.verdict, r.device) == (verdict, device)]
            if counts := collections.Counter(f"{entry.name}/{entry.dtype}" for entry in entries):
                print(f"{verdict.title()} on {device}:", *(f"{name}({n})" for name, n in sorted(counts.items())))


def _print_coverage(sweep: Sweep, records: Sequence[Record]) -> None:
    exported = [record for record in records if record.outcome.verdict != "unexported"]
    counted = {n for n, e in enumerate(sweep.entries) if e.dtype == "float32" and not reason_left_out(e.info.name)}
    counted &= {record.entry for record in exported}
    for device in sweep.devices if counted else ():
        short = counted & {r.entry for r in exported if r.device == device and r.outcome.verdict != "passed"}
        passed = len(counted) - len(short)
        print(
            f"{device}: {passed} of the {len(counted)} float32 entries that are in scope and export "
            f"({passed / len(counted):.1%}) pass every sample that ran"
        )
        if short:
            print("  The others:", *sorted(sweep.entries[number].name for number in short))


def _print_counts(sweep: Sweep, records: Sequence[Record]) -> None:
    print(f"{'device':12}{'dtype':10}" + "".join(f"{verdict:>11}" for verdict in get_args(Verdict)))
    counts = collections.Counter((r.device, sweep.entries[r.entry].dtype, r.outcome.verdict) for r in records)
    for device, dtype in sorted({key[:2] for key in counts}):
        row = "".join(f"{counts[device, dtype, verdict]:11}" for verdict in get_args(Verdict))
        print(f"{device:12}{dtype:10}{row}")
