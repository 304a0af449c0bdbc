"""Runs each target in turn, and fails if any has a finding."""

import argparse
import os
import re
import resource
import subprocess
import sys
from pathlib import Path

from fuzz import seeds

FUZZER = Path("build-fuzz/fuzzer")
HERE = Path(__file__).parent


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _last(pattern: str, log: str) -> str:
    return str((re.findall(pattern, log) or ["?"])[-1])


def _coverage(log: str, sources: str) -> str:
    """How many functions were entered, in the files that match `sources`."""
    functions = re.findall(rf"(?m)^(?:UN)?COVERED_FUNC: hits: \d+ edges: (\d+)/(\d+) \S+ \S*src/(?:{sources})", log)
    entered = sum(int(covered) > 0 for covered, _ in functions)
    return f"{entered} of the parser's {len(functions)} functions"


def fuzz(name: str, folder: Path, seconds: int) -> bool:
    target = seeds.TARGETS[name]
    corpus, findings, log_path = folder / "corpus" / name, folder / "findings" / name, folder / f"{name}.log"
    for made in (corpus, findings):
        made.mkdir(parents=True, exist_ok=True)
    options = [f"-max_total_time={seconds}", f"-max_len={target.most_bytes}", f"-artifact_prefix={findings}/"]
    options += ["-timeout=30", "-rss_limit_mb=3072", "-print_final_stats=1", "-print_coverage=1", "-print_funcs=0"]
    options += ["-entropic=0", "-mutate_depth=2"]
    options += [f"-dict={words}" for words in HERE.glob(f"{name}.dict")]
    command: list[str | Path] = [FUZZER, *options, corpus, seeds.written(name, folder / "seeds" / name)]
    environment = {"ASAN_OPTIONS": "malloc_context_size=0:quarantine_size_mb=32", **os.environ}
    start = _processor_seconds()
    with log_path.open("w") as output:
        status = subprocess.call(command, stderr=output, env=environment | {"PUMICE_FUZZ_TARGET": name})
    log = log_path.read_text(errors="replace")
    if status:
        summary, saved = _last(r"SUMMARY: (.*)", log), _last(r"Test unit written to (.*)", log)
        print(f"{name}: {summary}\n  The input is {saved}, and the log {log_path}", flush=True)
        return False
    runs, accepted = _last(r"executed_units: (\d+)", log), _last(r"stat::accepted: (\d+)", log)
    edges, minutes = _last(r"cov: (\d+)", log), (_processor_seconds() - start) / 60
    print(f"{name}: no finding in {runs} inputs and {minutes:.1f} minutes of processor time; {accepted} were accepted.")
    print(f"  They reached {edges} edges, and {_coverage(log, target.sources)}.", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"some of {', '.join(seeds.TARGETS)}; all by default")
    parser.add_argument("--seconds", type=int, default=900, help="for each target")
    parser.add_argument("--folder", type=Path, default=FUZZER.parent, help="for seeds, corpora, logs and findings")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(seeds.TARGETS):
        parser.error(f"there is no target named {min(unknown)}")
    passed = [fuzz(name, arguments.folder, arguments.seconds) for name in arguments.targets or seeds.TARGETS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
