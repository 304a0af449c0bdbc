"""Building one architecture, and judging Pumice on it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils import _pytree as pytree

import pumice
from architectures.catalog import Architecture
from pumice._export import saved

TOLERANCE = 1e-4


class Outcome(NamedTuple):
    """`fault` is empty if the model passed."""

    error: float = math.nan
    cpu_nodes: int = 0
    fault: str = ""


class _TensorResults(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Any]) -> list[Any]:
        return [leaf for leaf in pytree.tree_leaves(self.model(**inputs)) if isinstance(leaf, torch.Tensor)]


def _fit_statistics(norm: Any, inputs: Sequence[Any]) -> None:
    """Keeps activations near 1 through any depth."""
    size = inputs[0].square().mean().sqrt().item()
    norm.running_mean.normal_(0, 0.1 * size)
    norm.running_var.uniform_(0.7 * size**2, 1.4 * size**2)


def _randomise(model: Any, inputs: dict[str, Any]) -> None:
    """Fresh models have zero biases, idle norms and near-uniform attention, all of which would hide faults."""
    for name, parameter in model.named_parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        elif name.endswith("weight"):
            parameter.uniform_(0.7, 1.3)
        else:
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    norms = [layer for layer in model.modules() if getattr(layer, "running_var", None) is not None]
    hooks = [norm.register_forward_pre_hook(_fit_statistics) for norm in norms]
    model(inputs)
    for hook in hooks:
        hook.remove()


def _distance(actual: Sequence[Any], expected: Sequence[Any]) -> float:
    """The worst of the results' errors, each as the norm of the difference over the norm of the expected result."""
    if [(x.dtype, x.shape) for x in actual] != [(x.dtype, x.shape) for x in expected]:
        return math.inf
    pairs = [(a.double(), b.double()) for a, b in zip(actual, expected, strict=True) if not a.equal(b)]
    return max((((a - b).norm() / b.norm()).nan_to_num(math.inf).item() for a, b in pairs), default=0.0)


def _dynamic_shapes(calls: Sequence[dict[str, Any]]) -> Any:
    def changing_axes(name: str) -> dict[int, Any]:
        extents = zip(*(call[name].shape for call in calls), strict=True)
        return {axis: torch.export.Dim.DYNAMIC for axis, values in enumerate(extents) if len(set(values)) > 1}

    return ({name: changing_axes(name) for name in calls[0]},)


class Trial:
    """A model with its eager results and its export. Making one raises if PyTorch can't do either."""

    def __init__(self, architecture: Architecture) -> None:
        torch.manual_seed(0)
        model = _TensorResults(architecture.build()).eval()
        self._calls = [architecture.inputs(size) for size in (architecture.sizes[0], *architecture.sizes)]
        with torch.no_grad():
            _randomise(model, self._calls[0])
            self._expected = [model(call) for call in self._calls]
        if not 10 * TOLERANCE < _distance(self._expected[0], self._expected[1]) < math.inf:
            raise ValueError("the results hardly depend on the inputs, or are not finite, so they would prove nothing")
        self._program = torch.export.export(model, (self._calls[0],), dynamic_shapes=_dynamic_shapes(self._calls))

    def judge(self, form: str, devices: Sequence[str]) -> Iterator[Outcome]:
        """One outcome for each device. The archive is a plain one, with no help from pumice.compile."""
        archive = saved(self._program.run_decompositions() if form == "decomposed" else self._program)
        for device in devices:
            try:
                yield self._judge_on(archive, device)
            except pumice.Error as error:
                yield Outcome(fault=f"{error.status.name.lower()}: {error}")

    def _judge_on(self, archive: bytes, device: str) -> Outcome:
        with pumice.load(archive, device=device, threads=1, cache_dir="") as model:
            error = max(map(_distance, map(model, self._calls), self._expected))
            cpu_nodes = model.explain()["cpu_nodes"] if device.startswith("vulkan") else []
        if error > TOLERANCE:
            return Outcome(error, len(cpu_nodes), "wrong")
        return Outcome(error, len(cpu_nodes), f"on the CPU: {cpu_nodes[0]}" if cpu_nodes else "")
