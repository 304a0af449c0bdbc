"""Runs models on tensors that outgrow a binding or 32 bits, and compares them with PyTorch, exactly."""

import argparse
import copy
import sys
import time
from typing import Any, NamedTuple

import torch

import pumice
from large.cases import CASES, FLOAT_CASES, Case


class Size(NamedTuple):
    elements: int
    dtype: Any


SIZES = {
    "200MB": Size(50_000_003, torch.float32),
    "2^31": Size((1 << 31) + 5_000_003, torch.uint8),
    "2^32": Size((1 << 32) + 5_000_003, torch.uint8),
}
DEVICES: dict[str, dict[str, Any]] = {
    "cpu": {"device": "cpu"},
    "vulkan": {"device": "vulkan"},
    "minimum": {"device": "vulkan", "limits": "minimum"},
    "reference": {"device": "reference"},
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make test-large ARGS=", description=__doc__)
    parser.add_argument("--devices", nargs="+", choices=DEVICES, default=["cpu", "vulkan", "minimum"])
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES), help="of the largest tensor")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    return parser.parse_args()


def as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


def may_use_cpu(name: str, device: str, largest_bytes: int) -> bool:
    """Whether the device's limits leave no way to run the case."""
    if device == "minimum":
        return largest_bytes > 1 << 30 or name == "dynamic"
    if device != "vulkan":
        return True
    gpus = [gpu for gpu in pumice.devices()["devices"] if "limits" in gpu]
    return any(
        largest_bytes > gpu["limits"]["allocation_bytes"] or (name == "dynamic" and "addresses" not in gpu["features"])
        for gpu in gpus
    )


def find_fault(model: pumice.Model, case: Case, expected: list[Any]) -> str | None:
    for number, (inputs, wanted) in enumerate(zip(case.calls, expected, strict=True)):
        for output, (ours, theirs) in enumerate(zip(as_tuple(model(*inputs)), as_tuple(wanted), strict=True)):
            if ours.dtype != theirs.dtype or not torch.equal(ours, theirs):
                return f"output {output} of call {number} differs"
    for inputs, index in case.bad_calls:
        try:
            model(*inputs)
        except pumice.InputError as error:
            if f"index {index} " not in str(error):
                return f"index {index} gave: {error}"
        else:
            return f"index {index} was taken"
    return None


def run_on(device: str, program: Any, case: Case, expected: list[Any], require_gpu: bool) -> str:
    try:
        with pumice.compile(program, require_gpu=require_gpu, **DEVICES[device]) as model:
            fault = find_fault(model, case, expected)
    except pumice.Error as error:
        fault = str(error)
    if fault:
        return f"FAILED: {fault}"
    return "passed, all on the GPU" if require_gpu else "passed"


def run_case(name: str, size_name: str, devices: list[str]) -> int:
    """Returns the number of failures."""
    size = SIZES[size_name]
    dtype = torch.float32 if name in FLOAT_CASES else size.dtype
    case = CASES[name](size.elements, dtype)
    program = torch.export.export(copy.deepcopy(case.module), case.calls[0], dynamic_shapes=case.dynamic_shapes)
    expected = [case.module(*inputs) for inputs in case.calls]
    failures = 0
    for device in devices:
        start = time.perf_counter()
        require_gpu = not may_use_cpu(name, device, size.elements * dtype.itemsize)
        outcome = run_on(device, program, case, expected, require_gpu)
        print(f"{size_name:6} {name:12} {device:10} {time.perf_counter() - start:6.1f} s  {outcome}", flush=True)
        failures += outcome.startswith("FAILED")
    return failures


def main() -> int:
    arguments = parse_arguments()
    failures = sum(run_case(name, size, arguments.devices) for size in arguments.sizes for name in arguments.cases)
    print(f"{failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
