"""Pumice and its peers, each made ready to run one workload."""

import copy
import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

import pumice
from bench.machine import Device
from bench.models import Workload

PUMICE = "Pumice"


@dataclass
class Runner:
    call: Callable[[], object]  # returns when the result is complete
    result: Callable[[], torch.Tensor]  # makes a call, and fetches what it gave


@dataclass
class Runtime:
    name: str
    # There is a runner for each way to use the runtime, and the fastest counts.
    prepare: Callable[[Workload], list[Runner]]
    missing: str = ""  # why it can't run on this machine


def _pumice(device: Device, threads: int, workload: Workload, storage: str = "auto") -> list[Runner]:
    model = pumice.load(
        workload.pt2(), device=device.name, precision=device.precision, threads=threads, storage=storage
    )
    output = model.zeros(workload.expected.shape)
    call = partial(model.run, [model.to_device(workload.input)], outputs=[output])
    return [Runner(call, lambda: call()[0].torch())]


def _channels_last(workload: Workload) -> tuple[torch.nn.Module, torch.Tensor]:
    """A copy of the model and its input, with channels last where that applies."""
    module = copy.deepcopy(workload.module)
    if not workload.is_convolutional:
        return module, workload.input
    return module.to(memory_format=torch.channels_last), workload.input.to(memory_format=torch.channels_last)


def _torch_cpu(workload: Workload) -> list[Runner]:
    forms = [(workload.module, workload.input)]
    if workload.is_convolutional:
        forms.append(_channels_last(workload))
    calls = [partial(torch.inference_mode()(module.__call__), x) for module, x in forms]
    return [Runner(call, call) for call in calls]


def _onnx_runtime(threads: int, workload: Workload) -> list[Runner]:
    onnxruntime = importlib.import_module("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(workload.onnx(), options, providers=["CPUExecutionProvider"])
    call = partial(session.run, None, {session.get_inputs()[0].name: workload.input.numpy()})
    return [Runner(call, lambda: torch.from_numpy(call()[0]))]


def _captured(forward: Callable[[], torch.Tensor]) -> Callable[[], torch.Tensor]:
    """`forward` as the replay of a CUDA graph."""
    torch.cuda.synchronize()
    # Tuning and compiling happen in the first calls, which a capture can't hold.
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            forward()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = forward()

    # The graph holds only the addresses of the weights and the input, so this keeps their owner alive.
    def replay(_owner: object = forward) -> torch.Tensor:
        graph.replay()
        return output

    return replay


def _torch_cuda(workload: Workload, *, graph: bool = False, compiled: bool = False) -> list[Runner]:
    torch.backends.cudnn.benchmark = True
    module, x = _channels_last(workload)
    module, x = module.half().cuda(), (x.half() if x.is_floating_point() else x).cuda()
    if compiled:
        torch.compiler.reset()
        module = torch.compile(module)
    forward: Callable[[], torch.Tensor] = partial(torch.no_grad()(module.__call__), x)
    if graph:
        forward = _captured(forward)

    def call() -> torch.Tensor:
        output = forward()
        torch.cuda.synchronize()
        return output

    return [Runner(call, call)]


def _missing_packages(*names: str) -> str:
    absent = [name for name in names if importlib.util.find_spec(name) is None]
    return f"not installed: {', '.join(absent)}" if absent else ""


def _missing_cuda(device: Device) -> str:
    if not torch.cuda.is_available():
        return "PyTorch sees no CUDA device"
    name = torch.cuda.get_device_name()
    # The two APIs may word a name differently, so only the makers are compared. The report prints both names.
    return "" if name.split()[0] in device.description else f"PyTorch's CUDA device is another GPU, {name}"


def runtimes_for(device: Device, threads: int, *, compiled: bool, storages: bool = False) -> list[Runtime]:
    """Pumice comes first."""
    runtimes = [Runtime(PUMICE, partial(_pumice, device, threads))]
    if device.name == "cpu":
        missing = _missing_packages("onnxruntime", "onnx", "onnxscript")
        runtimes.append(Runtime("PyTorch eager", _torch_cpu))
        runtimes.append(Runtime("ONNX Runtime", partial(_onnx_runtime, threads), missing))
    elif not device.is_software:
        missing = _missing_cuda(device)
        runtimes.append(Runtime("PyTorch eager", _torch_cuda, missing))
        runtimes.append(Runtime("CUDA graph", partial(_torch_cuda, graph=True), missing))
        if compiled:
            runtimes.append(Runtime("Compiled CUDA graph", partial(_torch_cuda, graph=True, compiled=True), missing))
        for storage in ("buffer", "texture") if storages else ():
            runtimes.append(Runtime(f"--storage {storage}", partial(_pumice, device, threads, storage=storage)))
    return runtimes
