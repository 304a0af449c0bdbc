"""What a recipe uses to write one statement. A recipe may be careless, since the rehearsal rejects what is unfit."""

import dataclasses
import math
import random
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from random_graphs.program import CALLS, Kind, Leaf, Role, Shape, Size, Statement, fixed, is_fixed
from random_graphs.rehearsal import MAX_ELEMENTS, MAX_RANK, Rehearsal, Variable, require
from random_graphs.values import DTYPES, FLOATS, INTEGERS

Item = TypeVar("Item")

NUMBERS = (*FLOATS, *INTEGERS)
WIDE_FLOATS = ("f32", "f64")
_DTYPE_WEIGHTS = {"f32": 24, "f64": 1, "f16": 2, "bf16": 1, "i64": 5, "i32": 2, "i16": 1, "i8": 1, "u8": 2, "b8": 2}
_EXTENT_WEIGHTS = {0: 1, 1: 12, 2: 16, 3: 20, 4: 16, 5: 14, 6: 8, 7: 8, 8: 8, 9: 4, 12: 3, 16: 4, 17: 3, 33: 2, 64: 2}
_EXTENT_WEIGHTS |= {67: 1, 130: 1, 257: 1}


class Draft:
    def __init__(self, rng: random.Random, rehearsal: Rehearsal, symbols: Sequence[Size], kind: Kind) -> None:
        self.rng, self.rehearsal, self.symbols, self.kind = rng, rehearsal, symbols, kind
        self.leaves: list[Leaf] = []
        self.result_count = 1
        self.requirement: str | None = None
        self.counted = False
        self._target: str | None = None

    def statement(self, expression: str) -> Statement:
        results = [self._name("v", n) for n in range(0 if self._target else self.result_count)]
        return Statement(expression, self.kind, tuple(results), self._target, self.requirement, self.counted)

    # ---- Small choices ----

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def one_of(self, *items: Item) -> Item:
        return self.rng.choice(items)

    def between(self, low: int, high: int) -> int:
        """Both ends are included."""
        require(low <= high)
        return self.rng.randint(low, high)

    def flag(self) -> bool:
        return self.chance(0.5)

    def axis(self, x: Variable) -> int:
        """It counts from either end."""
        return self.between(-x.rank, x.rank - 1)

    def axes(self, x: Variable) -> list[int]:
        chosen = self.rng.sample(range(x.rank), self.between(1, min(x.rank, 3)))
        return [axis - self.one_of(0, x.rank) for axis in chosen]

    def dtype(self, among: Collection[str] = DTYPES) -> str:
        return self.rng.choices(list(among), [_DTYPE_WEIGHTS[name] for name in among])[0]

    def number(self, dtype: str) -> float:
        if dtype in FLOATS:
            return self.between(-8, 8) / 4
        return self.flag() if dtype == "b8" else self.between(0 if dtype == "u8" else -4, 5)

    def extent(self) -> Size:
        return fixed(self.rng.choices(list(_EXTENT_WEIGHTS), list(_EXTENT_WEIGHTS.values()))[0])

    def size(self) -> Size:
        return self.rng.choice(self.symbols) if self.symbols and self.chance(0.35) else self.extent()

    def shape(self, ranks: Sequence[int] = (0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5)) -> Shape:
        return tuple(self.size() for _ in range(self.rng.choice(ranks)))

    # ---- Operands ----

    def pick(self, dtypes: Collection[str] = DTYPES, ranks: Sequence[int] = range(MAX_RANK + 1)) -> Variable:
        """Most often a recent variable, so that programs are deep. A new leaf if there is none."""
        found = self._existing(lambda x: x.dtype in dtypes and x.rank in ranks)
        return found or self.leaf(self.shape(ranks[:4]), self.dtype(dtypes))

    def pick_counted(self) -> Variable:
        found = [x for x in self.rehearsal.variables.values() if x.counted]
        require(found)
        return self.rng.choice(found[-3:])

    def target(self, dtypes: Collection[str] = DTYPES, ranks: Sequence[int] = range(MAX_RANK + 1)) -> Variable:
        """A variable to write to. Buffers, and storage that has views, are likelier."""
        owners = {name: self.rehearsal.aliases(name) for name in self.rehearsal.variables}
        candidates = [x for x in self.rehearsal.variables.values() if x.dtype in dtypes and x.rank in ranks]
        candidates = [x for x in candidates if not x.counted and not owners[x.name][0].startswith("p")]
        require(candidates)
        weights = [len(owners[x.name]) ** 2 * (3 if owners[x.name][0].startswith("b") else 1) for x in candidates]
        chosen = self.rng.choices(candidates, weights)[0]
        self._target = chosen.name
        return chosen

    def updated(
        self, dtypes: Collection[str] = DTYPES, ranks: Sequence[int] = range(1, MAX_RANK + 1)
    ) -> tuple[Variable, str]:
        """The first operand of an op that has an in-place form, and the suffix of the form to use."""
        return (self.target(dtypes, ranks), "_") if self.chance(0.6) else (self.pick(dtypes, ranks), "")

    def exactly(self, shape: Shape, dtype: str) -> Variable:
        found = self._existing(lambda x: x.shape == shape and x.dtype == dtype and x.name != self._target)
        return found if found and self.chance(0.8) else self.leaf(shape, dtype)

    def broadcastable(self, shape: Shape, dtypes: Collection[str] = DTYPES) -> Variable:
        def fits(x: Variable) -> bool:
            sizes_fit = all(own in (size, fixed(1)) for own, size in zip(x.shape[::-1], shape[::-1], strict=False))
            return x.rank <= len(shape) and sizes_fit and x.dtype in dtypes and x.name != self._target

        if (found := self._existing(fits)) and self.chance(0.75):
            return found
        kept = shape[self.between(0, len(shape)) if self.chance(0.3) else 0 :]
        return self.leaf(tuple(size if self._is_plain(size) else fixed(1) for size in kept), self.dtype(dtypes))

    def leaf(self, shape: Shape, dtype: str, role: Role | None = None) -> Variable:
        low, high = {"b8": (0, 2), "u8": (0, 9)}.get(dtype, (-2, 2) if dtype in FLOATS else (-6, 7))
        if dtype in INTEGERS and self.chance(0.15):
            bits = min(8 * DTYPES[dtype].itemsize, 45)
            low, high = (0, 2**bits) if dtype == "u8" else (1 - 2 ** (bits - 1), 2 ** (bits - 1))
        return self._add_leaf("draw", shape, dtype, [(low, high)] * CALLS, role)

    def weight(self, shape: Shape, dtype: str) -> Variable:
        role: Role | None = "parameter" if dtype in FLOATS and self.chance(0.8) else None
        return self._add_leaf("draw", shape, dtype, [(0, 2) if dtype == "u8" else (-1, 1)] * CALLS, role)

    def positions(self, shape: Shape, extent: Size, negative: bool = False, dtype: str = "i64") -> Variable:
        """Indices into an axis, with duplicates."""
        require(min(extent) > 0)
        return self._add_leaf("draw", shape, dtype, [(-n if negative else 0, n) for n in extent])

    def distinct_positions(self, shape: Shape, axis: int, extent: Size) -> Variable:
        require(max(shape[axis]) <= min(extent) or shape[axis] == extent)
        return self._add_leaf("draw_distinct", shape, "i64", [(axis % len(shape), n) for n in extent])

    def _is_plain(self, size: Size) -> bool:
        return (is_fixed(size) or size in self.symbols) and self.chance(0.8)

    def _existing(self, fits: Callable[[Variable], bool]) -> Variable | None:
        found = [x for x in self.rehearsal.variables.values() if fits(x) and not x.counted]
        found = [x for x in found if x.exact or self.kind != Kind.SHARP]
        weights = [1.5**age * (2 if x.name.startswith("v") else 1) for age, x in enumerate(found)]
        return self.rng.choices(found, weights)[0] if found else None

    def _name(self, prefix: str, skipped: int = 0) -> str:
        return f"{prefix}_{len(self.rehearsal.variables) + len(self.leaves) + skipped}"

    def _add_leaf(
        self, function: str, shape: Shape, dtype: str, arguments: Sequence[tuple[int, int]], role: Role | None = None
    ) -> Variable:
        require(math.prod(max(*size, 1) for size in shape) <= MAX_ELEMENTS // 2)
        if not all(map(is_fixed, shape)):
            role = "input"
        role = role or self.one_of("input", "input", "buffer", "parameter" if dtype in FLOATS else "buffer")
        if role != "input":
            arguments = [min(arguments, key=lambda pair: pair[1])]
        seed = self.between(0, 999)
        sources = [
            f"{function}({seed + call}, {tuple(size[call] for size in shape)}, {dtype}, {first}, {second})"
            for call, (first, second) in enumerate(arguments)
        ]
        if len(shape) > 1 and self.chance(0.1):
            sources = [f"{source}.mT.contiguous().mT" for source in sources]
        name = self._name("x" if role == "input" else role[0])
        self.leaves.append(Leaf(name, role, shape, tuple(sources)))
        return Variable(name, dtype, shape)


@dataclasses.dataclass(frozen=True)
class Recipe:
    write: Callable[[Draft], str]
    weight: float
    kind: Kind = Kind.EXACT


def replaced(shape: Shape, axis: int, *sizes: Size) -> Shape:
    axis %= len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def size_source(x: Variable, axis: int) -> str:
    return str(x.shape[axis][0]) if is_fixed(x.shape[axis]) else f"{x}.size({axis})"


def at_least(rank: int) -> range:
    return range(rank, MAX_RANK + 1)
