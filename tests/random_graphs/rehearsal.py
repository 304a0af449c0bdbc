"""Deciding whether a statement may join a program. Pumice has no part in that.

Each statement runs eagerly in each call, and again in a shadow that computes in float64 and adds noise wherever a
device may round. It is unfit if the noise grows, if it takes a sharp decision on a rounded value, or if PyTorch leaves
its result unspecified. So whatever disagreement a program shows is a fault.
"""

import dataclasses
import functools
import math
import zlib
from types import CodeType
from typing import Any

import torch

from random_graphs.program import CALLS, Kind, Leaf, Program, Shape, Statement, is_fixed
from random_graphs.values import DTYPES, FLOATS, NAMES, SMALLEST_SCALE, Tensor, relative_error

MAX_ELEMENTS = 12000
MAX_RANK = 6
_MAX_FLOAT = 120
_MAX_INTEGER_AMONG_FLOATS = 2048
# Twice the most that rounding to half changes a value, and how far a program may amplify that.
_NOISE = 1e-3
_MAX_ERROR = 4 * _NOISE
# In a narrow float, values must be multiples of 1 / this and at most 16, so that partial sums are exact too.
_NARROW_STEPS = {torch.float16: 16, torch.bfloat16: 4}
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Unfit(Exception):
    """The statement can't be part of the program."""


def require(condition: object) -> None:
    if not condition:
        raise Unfit


@dataclasses.dataclass(frozen=True)
class Variable:
    name: str
    dtype: str
    shape: Shape
    exact: bool = True
    counted: bool = False

    def __str__(self) -> str:
        return self.name

    @property
    def rank(self) -> int:
        return len(self.shape)


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _places(tensor: Tensor) -> Tensor:
    """Where each element lies in the storage."""
    everywhere = torch.arange(tensor.untyped_storage().nbytes() // tensor.element_size())
    return everywhere.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).contiguous()


def _distinct(tensor: Tensor) -> bool:
    return bool(tensor.unique().numel() == tensor.numel())


def _largest(tensor: Tensor) -> float:
    return float(tensor.double().abs().max().nan_to_num(math.inf)) if tensor.numel() else 0.0


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)


@functools.lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    return compile(source, "<statement>", "exec")


class _Call:
    """The variables of one call, and their shadows."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.real: dict[str, Any] = NAMES | {"places": _places, "distinct": _distinct}
        self.shadow: dict[str, Any] = NAMES | dict.fromkeys(FLOATS, torch.float64)
        self.names: list[str] = []
        self.rounded: set[int] = set()
        self.noise = torch.Generator()

    def is_exact(self, name: str) -> bool:
        return _storage(self.real[name]) not in self.rounded

    def aliases(self, name: str) -> list[str]:
        return [other for other in self.names if _storage(self.real[other]) == _storage(self.real[name])]

    def add_leaf(self, leaf: Leaf, previous: "_Call | None" = None) -> None:
        if previous and leaf.role == "buffer":
            real, shadow = previous.real[leaf.name].clone(), previous.shadow[leaf.name].clone()
            if not previous.is_exact(leaf.name):
                self.rounded.add(_storage(real))
        else:
            real = eval(leaf.sources[self.number if leaf.role == "input" else 0], self.real)
            shadow = _widened(real)
        self.real[leaf.name], self.shadow[leaf.name] = real, shadow
        self.names.append(leaf.name)

    def run(self, statement: Statement) -> None:
        exact = all(map(self.is_exact, statement.operands))
        require(exact or statement.kind != Kind.SHARP)
        if statement.target:
            self._check_overlap(statement.target, statement.operands)
        try:
            require(statement.requirement is None or eval(statement.requirement, self.real))
            exec(_compiled(str(statement)), self.real)
            exec(_compiled(str(statement)), self.shadow)
        except (RuntimeError, IndexError, TypeError, ValueError, AssertionError, ZeroDivisionError) as error:
            raise Unfit from error
        self._check_integers([*statement.operands, *statement.results])
        exact = exact and statement.kind != Kind.SMOOTH
        self.noise.manual_seed(zlib.crc32(str(statement).encode(), self.number))
        for name in statement.results:
            require(self.real[name].numel() <= MAX_ELEMENTS and self.real[name].dim() <= MAX_RANK)
            if not self.aliases(name):
                self.shadow[name] = _widened(self.shadow[name])
                self._settle(name, exact)
            self._check_error(name)
        if statement.target:
            self._settle(statement.target, exact)
            for name in self.aliases(statement.target):
                self._check_error(name)

    def _check_overlap(self, target: str, operands: list[str]) -> None:
        written = _places(self.real[target])
        require(_distinct(written))
        for name in set(self.aliases(target)).intersection(operands) - {target}:
            require(not torch.isin(_places(self.real[name]), written).any())

    def _check_integers(self, names: list[str]) -> None:
        """A large integer would be rounded on its way into a float."""
        tensors = [self.real[name] for name in names]
        if any(tensor.is_floating_point() for tensor in tensors):
            require(all(_largest(t) <= _MAX_INTEGER_AMONG_FLOATS for t in tensors if not t.is_floating_point()))

    def _settle(self, name: str, exact: bool) -> None:
        """Notes whether new contents are exact, and adds noise to their shadow if not."""
        real, shadow = self.real[name], self.shadow[name]
        self.rounded.discard(_storage(real) if name not in self.names else 0)  # addresses are reused
        if not real.is_floating_point():
            return
        require(_largest(real) <= _MAX_FLOAT)
        exact = exact and torch.equal(real.double(), shadow) and torch.equal(real.half().double(), shadow)
        steps = _NARROW_STEPS.get(real.dtype, 256)
        exact = exact and not (shadow * steps).frac().any()
        if real.dtype in _NARROW_STEPS:
            require(exact and _largest(real) <= 16)
        if not exact:
            self.rounded.add(_storage(real))
            signs = torch.randint(2, shadow.shape, generator=self.noise) * 2 - 1
            shadow += signs * _NOISE * shadow.abs().clamp(min=SMALLEST_SCALE)

    def _check_error(self, name: str) -> None:
        real, shadow = self.real[name], self.shadow[name]
        require(real.shape == shadow.shape)
        if self.is_exact(name):
            require(torch.equal(real.to(shadow.dtype), shadow))
        else:
            require(relative_error(shadow, real) <= _MAX_ERROR)


class Rehearsal:
    """A program that has been run in every call. Raises Unfit if one of its statements is."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._calls: list[_Call] = []
        for number in range(CALLS):
            call = _Call(number)
            for leaf in program.leaves:
                call.add_leaf(leaf, self._calls[-1] if self._calls else None)
            for statement in program.statements:
                call.run(statement)
                call.names += statement.results
            self._calls.append(call)
        self.variables = {name: self._describe(name, program) for name in self._calls[0].names}

    def extended(self, leaves: list[Leaf], statement: Statement | None = None) -> "Rehearsal":
        """The rehearsal of the longer program. This one stays usable only if that raises Unfit."""
        statements = self.program.statements + ((statement,) if statement else ())
        program = Program(self.program.leaves + tuple(leaves), statements)
        if statement and statement.target:
            # A write to a buffer changes what earlier statements read in later calls.
            return Rehearsal(program)
        names = [leaf.name for leaf in leaves] + list(statement.results if statement else ())
        counts = [len(call.names) for call in self._calls]
        try:
            for call in self._calls:
                for leaf in leaves:
                    call.add_leaf(leaf)
                    call.rounded.discard(_storage(call.real[leaf.name]))
                if statement:
                    call.run(statement)
                    call.names += statement.results
            self.variables |= {name: self._describe(name, program) for name in names}
        except Unfit:
            for call, count in zip(self._calls, counts, strict=True):
                del call.names[count:]
            raise
        self.program = program
        return self

    def aliases(self, name: str) -> list[str]:
        """The variables that share its storage, the owner first."""
        return self._calls[0].aliases(name)

    def example(self, name: str) -> Tensor:
        return self._calls[0].real[name]

    def _describe(self, name: str, program: Program) -> Variable:
        counted = any(statement.counted and name in statement.results for statement in program.statements)
        tensors = [call.real[name] for call in self._calls]
        require(len({tensor.dim() for tensor in tensors}) == 1)
        shape = tuple(zip(*(tensor.shape for tensor in tensors), strict=True))
        # torch.export assumes that a dynamic size is at least 2, and that a view is one at every size.
        require(counted or all(is_fixed(size) or min(size) >= 2 for size in shape))
        require(len({call.aliases(name)[0] for call in self._calls}) == 1)
        exact = all(call.is_exact(name) for call in self._calls)
        return Variable(name, _DTYPE_NAMES[tensors[0].dtype], shape, exact, counted)
