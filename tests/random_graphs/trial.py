"""Exporting a program once, and comparing Pumice with eager PyTorch on each target."""

import copy
import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

import pumice
from pumice._export import archive_of
from random_graphs.program import Program, is_fixed
from random_graphs.rehearsal import Rehearsal
from random_graphs.values import NAMES, Tensor, relative_error

TARGETS = {
    "reference": {"device": "reference", "limits": "native"},
    "cpu": {"device": "cpu", "limits": "native"},
    "vulkan": {"device": "vulkan", "limits": "native"},
    "minimum": {"device": "vulkan", "limits": "minimum"},
}
_TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


class Unexportable(Exception):
    """PyTorch can't export the program, or its export doesn't do what the program does."""


@dataclasses.dataclass(frozen=True)
class Form:
    """How a program is exported."""

    decomposed: bool
    named_sizes: bool
    """Whether dynamic sizes have names and bounds. Otherwise they are Dim.AUTO."""


@dataclasses.dataclass(frozen=True)
class Failure:
    verdict: str
    detail: str
    variable: str | None = None


def _dynamic_shapes(program: Program, named: bool) -> Any:
    def dimension(size: tuple[int, ...]) -> Any:
        if not named:
            return torch.export.Dim.AUTO
        return torch.export.Dim("n" + "_".join(map(str, size)), min=min(size), max=max(size))

    shapes = [{axis: dimension(s) for axis, s in enumerate(x.shape) if not is_fixed(s)} for x in program.inputs]
    return tuple(shapes) if any(shapes) else None


def _run_calls(model: Callable[..., Any], calls: Sequence[tuple[Tensor, ...]]) -> list[list[Tensor]]:
    """Each call's results, followed by its arguments as it left them."""
    observed = []
    for call in calls:
        arguments = [tensor.clone() for tensor in call]
        with torch.no_grad():
            observed.append([tensor.detach().clone() for tensor in (*model(*arguments), *arguments)])
    return observed


class Trial:
    def __init__(self, program: Program, form: Form) -> None:
        self.program, self.form = program, form
        self.variables = Rehearsal(program).variables
        names: dict[str, Any] = dict(NAMES, __name__=__name__)
        exec(program.source(), names)
        self._calls = names["calls"]
        self._expected = _run_calls(names["Model"](), self._calls)
        names["cond"] = torch.cond
        try:
            exported = self._export(names["Model"])
            self._archive = archive_of(exported)
            self._check_result_types(exported)
            failure = self._compare(_run_calls(exported.module(), self._calls), _TOLERANCES["fp32"])
        except Exception as error:  # PyTorch has no one type for these
            raise Unexportable(f"{type(error).__name__}: {error}") from error
        if failure:
            raise Unexportable(f"the exported program is wrong: {failure.detail}")
        self.ops = sorted({str(node.target) for node in exported.graph.nodes} & set(pumice.ops(derived=True)))

    def draw_cpu_ops(self, rng: random.Random) -> list[str]:
        """None for half of the runs."""
        share = rng.choice((0, 0, 0.15, 0.4))
        return [op for op in self.ops if rng.random() < share and op.startswith("aten.")]

    def run(self, options: dict[str, Any]) -> Failure | None:
        try:
            with pumice.load(self._archive, **options) as model:
                observed = _run_calls(model, self._calls)
        except pumice.Error as error:
            return Failure("refused", str(error))
        return self._compare(observed, _TOLERANCES[options["precision"]])

    def _export(self, module_class: Any) -> Any:
        def export(named: bool) -> Any:
            shapes = _dynamic_shapes(self.program, named)
            with torch.no_grad():
                return torch.export.export(module_class(), copy.deepcopy(self._calls[0]), dynamic_shapes=shapes)

        try:
            exported = export(self.form.named_sizes)
        except torch._dynamo.exc.UserError:  # PyTorch could not prove a guard for the whole range
            exported = export(False)
        return exported.run_decompositions() if self.form.decomposed else exported

    def _check_result_types(self, exported: Any) -> None:
        """Decomposing can put x in the place of buffer.copy_(x), and exported.module() hides that."""
        results = exported.graph.output_node().args[0][-len(self.program.outputs) :]
        for node, expected in zip(results, self._expected[0], strict=False):
            value = node.meta["val"]
            differs = any(isinstance(n, int) and n != m for n, m in zip(value.shape, expected.shape, strict=False))
            if differs or (value.dtype, value.dim()) != (expected.dtype, expected.dim()):
                raise TypeError(f"the graph's result {node} has another type than the program's")

    def _compare(self, observed: list[list[Tensor]], tolerance: float) -> Failure | None:
        names = [*self.program.outputs, *(leaf.name for leaf in self.program.inputs)]
        for call, pair in enumerate(zip(observed, self._expected, strict=True)):
            for name, actual, expected in zip(names, *pair, strict=True):
                if problem := _difference(actual, expected, 0 if self.variables[name].exact else tolerance):
                    return Failure("wrong", f"in call {call}, {name} {problem}", name)
        return None


def _difference(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"is {actual.dtype} {list(actual.shape)}, not {expected.dtype} {list(expected.shape)}"
    error = relative_error(actual, expected)
    if torch.equal(actual, expected) or (tolerance and error <= tolerance):
        return None
    worst = int((actual.double() - expected.double()).abs().nan_to_num(torch.inf).argmax())
    values = f"{actual.flatten()[worst].item()}, not {expected.flatten()[worst].item()}"
    return f"has relative error {error:.3g}; element {worst} of {list(actual.shape)} is {values}"
