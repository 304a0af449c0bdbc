"""A program as data, and as the Python source that is run, exported and printed."""

import dataclasses
import enum
import functools
import re
from collections.abc import Iterable
from typing import Literal

CALLS = 3

Size = tuple[int, ...]
"""The extent of an axis in each call."""
Shape = tuple[Size, ...]


def fixed(extent: int) -> Size:
    return (extent,) * CALLS


def is_fixed(size: Size) -> bool:
    return len(set(size)) == 1


class Kind(enum.Enum):
    """How a statement treats floats."""

    EXACT = enum.auto()  # moves, adds or multiplies them, so every device agrees while the result fits a half
    SMOOTH = enum.auto()  # rounds in a way that depends on the device
    SHARP = enum.auto()  # compares or truncates them, so they must be exact


Role = Literal["input", "parameter", "buffer"]


@dataclasses.dataclass(frozen=True)
class Leaf:
    name: str
    role: Role
    shape: Shape
    sources: tuple[str, ...]
    """An expression for its value in each call. Parameters and buffers have only one."""


@dataclasses.dataclass(frozen=True)
class Statement:
    expression: str
    kind: Kind
    results: tuple[str, ...] = ()
    target: str | None = None
    """The variable that it writes to."""
    requirement: str | None = None
    """An expression that must be true beforehand, for the result to be specified."""
    counted: bool = False
    """Whether its results have a size that depends on values."""

    def __str__(self) -> str:
        return f"{', '.join(self.results)} = {self.expression}" if self.results else self.expression

    @functools.cached_property
    def operands(self) -> list[str]:
        return re.findall(r"\b[xpbv]_\d+\b", self.expression)


@dataclasses.dataclass(frozen=True)
class Program:
    leaves: tuple[Leaf, ...] = ()
    statements: tuple[Statement, ...] = ()
    outputs: tuple[str, ...] = ()

    @property
    def inputs(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves if leaf.role == "input"]

    def without_unused_leaves(self) -> "Program":
        used = {name for statement in self.statements for name in statement.operands} | set(self.outputs)
        return dataclasses.replace(self, leaves=tuple(leaf for leaf in self.leaves if leaf.name in used))

    def source(self) -> str:
        """Defines `Model`, and `calls` with the arguments of each call. It needs the names of values.NAMES."""
        held = [leaf for leaf in self.leaves if leaf.role != "input"]
        lines = ["class Model(torch.nn.Module):", "    def __init__(self):", "        super().__init__()"]
        for leaf in held:
            wrapper = "Parameter" if leaf.role == "parameter" else "Buffer"
            lines.append(f"        self.{leaf.name} = torch.nn.{wrapper}({leaf.sources[0]})")
        lines += ["", f"    def forward({', '.join(['self', *(leaf.name for leaf in self.inputs)])}):"]
        lines += [f"        {leaf.name} = self.{leaf.name}" for leaf in held]
        lines += [f"        {statement}" for statement in self.statements]
        lines += [f"        return {tuple_source(self.outputs)}", "", "calls = ["]
        lines += [f"    {tuple_source(leaf.sources[call] for leaf in self.inputs)}," for call in range(CALLS)]
        return "\n".join([*lines, "]"])


def tuple_source(items: Iterable[object]) -> str:
    parts = [str(item) for item in items]
    return f"({parts[0]},)" if len(parts) == 1 else f"({', '.join(parts)})"
