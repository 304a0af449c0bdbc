"""ncnn on Vulkan. Its Python binding takes and gives host tensors, so beside it Pumice does too."""

from functools import partial

import torch

import pumice
from bench.common import TOLERANCES, relative_error
from bench.machine import Device
from bench.models import Workload
from bench.remote import Remote
from bench.runtimes import PUMICE, Runner, Runtime, local_runner, missing_packages


def _pumice(device: Device, workload: Workload) -> list[Runner]:
    call = partial(pumice.load(workload.pt2(), device=device.name, precision=device.precision), workload.input.numpy())
    return [local_runner(call, lambda: torch.from_numpy(call()))]


def _runner(loader: str, threads: int, workload: Workload) -> Runner:
    remote = Remote(loader, workload.ncnn(), workload.input, threads)
    return Runner(remote.time_calls, lambda: remote.output[None])


def _ncnn(threads: int, workload: Workload) -> list[Runner]:
    """Its default of sums in half counts only where it is accurate enough."""
    half, single = (_runner(loader, threads, workload) for loader in ("ncnn", "ncnn-fp32-sums"))
    right = [one for one in (half, single) if relative_error(one.result(), workload.expected) < TOLERANCES["fp16"]]
    return right or [single]


def runtimes_beside_ncnn(device: Device, threads: int) -> list[Runtime]:
    def alone(workload: Workload) -> Remote:
        return Remote("ncnn", workload.ncnn(), workload.input, threads)

    return [
        Runtime(PUMICE, partial(_pumice, device)),
        Runtime("ncnn", partial(_ncnn, threads), missing_packages("ncnn", "pnnx"), alone),
    ]
