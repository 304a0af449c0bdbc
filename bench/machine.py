"""The hardware and software that a benchmark runs on."""

import importlib.metadata
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

import pumice
from bench.common import progress

_GPU_KINDS = ["discrete", "integrated", "virtual", "other", "software"]  # best first


@dataclass(frozen=True)
class Device:
    name: str
    description: str
    precision: str
    is_software: bool


def processor() -> str:
    with suppress(OSError):
        if match := re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return match[1]
    return platform.processor() or platform.machine()


def versions() -> dict[str, str]:
    found = {"pumice": pumice.__version__, "python": platform.python_version()}
    for package in ("torch", "transformers", "timm", "onnxruntime"):
        with suppress(importlib.metadata.PackageNotFoundError):
            found[package] = importlib.metadata.version(package)
    if torch.cuda.is_available():
        found["cuda"] = f"{torch.version.cuda} on {torch.cuda.get_device_name()}"
    return found


def _device(entry: dict[str, Any]) -> Device:
    if entry["name"] == "cpu":
        return Device("cpu", entry["description"], "fp32", is_software=False)
    description = f"{entry['description']} ({entry['driver']})"
    return Device(entry["name"], description, "fp16", is_software=entry["kind"] == "software")


def choose_devices(names: Sequence[str] | None) -> list[Device]:
    """The named devices. With no names, the CPU and the best Vulkan device, if there is one."""
    report = pumice.devices()
    entries = {entry["name"]: entry for entry in report["devices"] if entry["kind"] in ["cpu", *_GPU_KINDS]}
    if gpus := [entry for entry in entries.values() if entry["kind"] != "cpu"]:
        entries["vulkan"] = min(gpus, key=lambda entry: _GPU_KINDS.index(entry["kind"]))
    else:
        progress(f"There is no Vulkan device: {report['vulkan_unavailable']}")
    names = names or [name for name in ("cpu", "vulkan") if name in entries]
    if unknown := [name for name in names if name not in entries]:
        raise ValueError(f"there is no device {unknown[0]!r} to time; choose from {', '.join(entries)}")
    return [_device(entries[name]) for name in names]
