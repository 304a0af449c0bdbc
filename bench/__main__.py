"""Times Pumice beside its peers: in fp32 on the CPU, and in fp16 on a GPU. It needs no network.

Every output is first checked against eager PyTorch in fp32. Times are medians in milliseconds, from the call to its
completion, with inputs and outputs on the device. A ratio is Pumice's time over the peer's, so under 1 is faster.
"""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path
from typing import Any

import torch

from bench import language_speed, machine
from bench.arguments import devices_or_exit, name_list, positive, program
from bench.common import progress
from bench.exports import exports_folder
from bench.measure import Result, measure
from bench.models import MODELS, USUAL_MODELS, build_workload
from bench.ncnn_peer import runtimes_beside_ncnn
from bench.peak import format_peak, measure_peak
from bench.report import format_device, format_scaling
from bench.runtimes import PUMICE, Runtime, runtimes_for

CPU_RUNS = 20
GPU_RUNS = 200


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add(
        "--models",
        type=name_list(list(MODELS)),
        default=USUAL_MODELS,
        help=f"{', '.join(MODELS)}; default: the first {len(USUAL_MODELS)}",
    )
    add("--devices", type=name_list(), help="cpu, vulkan or vulkan:N, between commas; default: cpu,vulkan")
    add("--threads", type=positive, default=torch.get_num_threads(), help="for every runtime; default: %(default)s")
    add("--runs", type=positive, help=f"timed calls; default: {CPU_RUNS} on the CPU and {GPU_RUNS} on a GPU")
    add("--batch", type=positive, default=1, help="inputs in a call; default: %(default)s")
    add("--repeats", type=positive, default=0, metavar="N", help="first require equal bits from N of Pumice's calls")
    add("--ncnn", action="store_true", help="add ncnn on the GPU, with the packages ncnn and pnnx")
    add("--compile", action="store_true", help="add torch.compile on the GPU, which takes minutes")
    add("--storages", action="store_true", help="add Pumice with each forced storage on the GPU")
    add("--executorch", type=program, metavar="PYTHON", help="add ExecuTorch with XNNPACK, which this Python has")
    add("--llama-bench", type=program, metavar="PATH", help="add 4-bit language models, beside llama.cpp")
    add("--memory", action="store_true", help="add each runtime's memory; on a GPU that needs CUDA")
    add("--peak", action="store_true", help="add a large product on the CPU, against the FMA peak")
    add("--scaling", action="store_true", help="add the speed-up over one thread, for ResNet-50 and a prefill")
    add("--exports", type=Path, metavar="FOLDER", help="keep the exported models here, and reuse them")
    add("--export-only", action="store_true", help="only fill that folder with the .pt2 files, and ncnn's")
    add("--json", type=Path, metavar="FILE", help="write the results here too")
    return parser


@dataclasses.dataclass
class Findings:
    """What a run prints, and what it writes as JSON."""

    sections: list[str]
    document: dict[str, Any]
    failed: bool = False


def _describe_machine(threads: int) -> Findings:
    load, versions = os.getloadavg()[0], machine.versions()
    lines = [
        f"Processor: {machine.processor()}, with {os.cpu_count()} logical cores",
        f"Load average before the run: {load:.1f}. Other work slows PyTorch's thread pool most of all.",
        ", ".join(f"{package} {version}" for package, version in versions.items()),
        "Median milliseconds. A ratio is Pumice's time over the peer's, so under 1 is faster.",
    ]
    document = {"processor": machine.processor(), "load_average": load, "versions": versions, "threads": threads}
    return Findings(["\n".join(lines)], document)


def _runtimes(options: argparse.Namespace, device: machine.Device, threads: int) -> list[Runtime]:
    return runtimes_for(
        device, threads, compiled=options.compile, storages=options.storages, executorch=options.executorch
    )


def _runs(options: argparse.Namespace, device: machine.Device) -> int:
    return options.runs or (CPU_RUNS if device.name == "cpu" else GPU_RUNS)


def time_models(options: argparse.Namespace, devices: list[machine.Device], found: Findings) -> list[Result]:
    runtimes = {device: _runtimes(options, device, options.threads) for device in devices}
    results: list[Result] = []
    for name in dict.fromkeys(options.models):
        workload = build_workload(name, options.exports, options.batch)
        for device in runtimes:
            progress(f"{name} on {device.name}")
            results += measure(
                workload, device, runtimes[device], _runs(options, device), options.memory, options.repeats
            )
    found.sections += [format_device(device, runtimes[device], results, options.threads) for device in runtimes]
    found.document["devices"] = [
        {**dataclasses.asdict(device), "missing": {peer.name: peer.missing for peer in peers if peer.missing}}
        for device, peers in runtimes.items()
    ]
    found.document["results"] = results
    found.failed |= any(result.failure for result in results)
    return results


def time_ncnn(options: argparse.Namespace, device: machine.Device, found: Findings) -> None:
    """A model that pnnx or ncnn gets wrong is listed, and is no failure of the run."""
    runtimes, results = runtimes_beside_ncnn(device, options.threads), []
    for name in dict.fromkeys(options.models):
        progress(f"{name} on {device.name}, beside ncnn")
        workload = build_workload(name, options.exports)
        results += measure(workload, device, runtimes, _runs(options, device), options.memory)
    found.sections.append(f"From host tensors to host tensors, on {format_device(device, runtimes, results, 1)}")
    found.document.setdefault("ncnn", []).extend(results)
    found.failed |= any(result.failure for result in results if result.runtime == PUMICE)


def export_models(options: argparse.Namespace) -> None:
    for name in options.models:
        workload = build_workload(name, options.exports, options.batch)
        print(workload.pt2())
        if options.ncnn:
            print(workload.ncnn())


def _language_settings(options: argparse.Namespace, device: machine.Device, threads: int) -> language_speed.Settings:
    return language_speed.Settings(device, threads, language_speed.RUNS, options.exports, options.llama_bench)


def time_language_models(options: argparse.Namespace, device: machine.Device, found: Findings) -> None:
    settings = _language_settings(options, device, options.threads)
    speeds = {name: language_speed.compare(name, settings) for name in language_speed.DEFAULT_MODELS}
    found.sections.append(language_speed.format_speeds(settings, speeds))
    found.document.setdefault("language_models", {})[device.name] = speeds
    found.failed |= language_speed.any_failed(speeds)


def time_one_thread(options: argparse.Namespace, cpu: machine.Device, results: list[Result], found: Findings) -> None:
    """For ResNet-50, or else the first model, and for the first language model's prefill."""
    name = "resnet50" if "resnet50" in options.models else options.models[0]
    progress(f"{name} on one thread")
    torch.set_num_threads(1)
    alone = measure(build_workload(name, options.exports), cpu, _runtimes(options, cpu, 1), _runs(options, cpu))
    together = [result for result in results if (result.model, result.device) == (name, cpu.name)]
    pairs = zip(alone, together, strict=True)
    gains = {name: {a.runtime: a.milliseconds / b.milliseconds for a, b in pairs if a.milliseconds and b.milliseconds}}
    found.failed |= any(result.failure for result in alone)
    if options.llama_bench:
        name, speeds = next(iter(found.document["language_models"][cpu.name].items()))
        settings = _language_settings(options, cpu, 1)
        settings.runs, settings.tokens["decode"] = 1, 0
        slow = language_speed.compare(name, settings)
        gains[f"{name} prefill"] = {
            runtime: speeds[runtime].rates["prefill"] / speed.rates["prefill"]
            for runtime, speed in slow.items()
            if speed.rates and speeds[runtime].rates
        }
        found.failed |= language_speed.any_failed({name: slow})
    found.sections.append(format_scaling(options.threads, gains))
    found.document["scaling"] = gains


def run(options: argparse.Namespace, devices: list[machine.Device]) -> Findings:
    found = _describe_machine(options.threads)
    results = time_models(options, devices, found)
    for device in devices:
        if options.ncnn and device.name != "cpu":
            time_ncnn(options, device, found)
        if options.llama_bench:
            time_language_models(options, device, found)
        if options.peak and device.name == "cpu":
            peak = found.document["peak"] = measure_peak(
                device, options.threads, _runs(options, device), options.exports
            )
            found.sections.append(format_peak(peak))
            found.failed |= bool(peak.product.failure)
        if options.scaling and device.name == "cpu":
            time_one_thread(options, device, results, found)
    return found


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if options.json and not options.json.parent.is_dir():
        parser.error(f"there is no folder {options.json.parent}")
    if options.batch > 1 and (options.ncnn or options.scaling):
        parser.error("--ncnn and --scaling need a batch of 1")
    devices = devices_or_exit(parser, options.devices)
    torch.set_num_threads(options.threads)
    with exports_folder(options.exports) as options.exports:
        if options.export_only:
            export_models(options)
            return 0
        found = run(options, devices)
    print("", *found.sections, sep="\n\n")
    if options.json:
        options.json.write_text(json.dumps(found.document, indent=2, default=dataclasses.asdict) + "\n")
    return int(found.failed)


if __name__ == "__main__":
    sys.exit(main())
