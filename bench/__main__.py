"""Times Pumice beside its peers at batch 1: in fp32 on the CPU, and in fp16 on a GPU. It needs no network.

Every output is first checked against eager PyTorch in fp32. Times are medians in milliseconds, from the call to its
completion, with inputs and outputs on the device. A ratio is Pumice's time over the peer's, so under 1 is faster.
"""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

import torch

import pumice
from bench import machine
from bench.common import name_list, positive, progress
from bench.measure import Result, measure
from bench.models import MODELS, build_workload
from bench.report import format_device
from bench.runtimes import runtimes_for

CPU_RUNS = 20
GPU_RUNS = 200


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--models", type=name_list(list(MODELS)), default=list(MODELS), help=f"default: {','.join(MODELS)}")
    add("--devices", type=name_list(), help="cpu, vulkan or vulkan:N, between commas; default: cpu,vulkan")
    add("--threads", type=positive, default=torch.get_num_threads(), help="for every runtime; default: %(default)s")
    add("--runs", type=positive, help=f"timed calls; default: {CPU_RUNS} on the CPU and {GPU_RUNS} on a GPU")
    add("--compile", action="store_true", help="add torch.compile on the GPU, which takes minutes")
    add("--storages", action="store_true", help="add Pumice with each forced storage on the GPU")
    add("--exports", type=Path, metavar="FOLDER", help="keep the exported models here, and reuse them")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser


def run(options: argparse.Namespace, devices: list[machine.Device], folder: Path) -> list[Result]:
    runtimes = {
        device: runtimes_for(device, options.threads, compiled=options.compile, storages=options.storages)
        for device in devices
    }
    load = os.getloadavg()[0]
    results: list[Result] = []
    for name in dict.fromkeys(options.models):
        workload = build_workload(name, folder)
        for device in runtimes:
            progress(f"{name} on {device.name}")
            runs = options.runs or (CPU_RUNS if device.name == "cpu" else GPU_RUNS)
            results += measure(workload, device, runtimes[device], runs)

    versions = machine.versions()
    print(f"\nProcessor: {machine.processor()}, with {os.cpu_count()} logical cores")
    print(f"Load average before the run: {load:.1f}. Other work slows PyTorch's thread pool most of all.")
    print(", ".join(f"{package} {version}" for package, version in versions.items()))
    print("Median milliseconds at batch 1. A ratio is Pumice's time over the peer's, so under 1 is faster.")
    for device in runtimes:
        print("\n" + format_device(device, runtimes[device], results, options.threads))
    if options.json:
        document = {
            "processor": machine.processor(),
            "load_average": load,
            "versions": versions,
            "threads": options.threads,
            "devices": [
                {**dataclasses.asdict(device), "missing": {peer.name: peer.missing for peer in peers if peer.missing}}
                for device, peers in runtimes.items()
            ],
            "results": [dataclasses.asdict(result) for result in results],
        }
        options.json.write_text(json.dumps(document, indent=2) + "\n")
    return results


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    try:
        devices = machine.choose_devices(options.devices)
    except (pumice.Error, ValueError) as error:
        parser.error(str(error))
    torch.set_num_threads(options.threads)
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.exports or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        results = run(options, devices, folder)
    return int(any(result.failure for result in results))


if __name__ == "__main__":
    sys.exit(main())
