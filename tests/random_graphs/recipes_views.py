"""Views, copies that only move elements, and writes through views."""

import math

from random_graphs.draft import NUMBERS, Draft, Recipe, at_least, replaced, size_source
from random_graphs.program import Kind, Shape, Size, fixed, is_fixed, tuple_source
from random_graphs.rehearsal import Variable, require
from random_graphs.values import FLOATS, INTEGERS


def _slice(d: Draft, size: Size) -> tuple[slice, Size]:
    def bound() -> int:
        return d.between(-min(size) - 1, min(size) + 1)

    start, stop = d.one_of(None, 1, bound()), d.one_of(None, None, -1, bound())
    part = slice(start, stop, d.one_of(None, None, 2, 2, 3))
    kept = tuple(len(range(extent)[part]) for extent in size)
    return _slice(d, size) if min(kept) == 0 and d.chance(0.9) else (part, kept)


def _subscript(d: Draft, x: Variable) -> tuple[str, Shape]:
    """Slices, integers and None, with the shape that they leave."""
    parts, shape = [], []
    for size in x.shape:
        if d.chance(0.05):
            parts.append("None")
            shape.append(fixed(1))
        if d.chance(0.2):
            parts.append(str(d.between(-min(size), min(size) - 1)))
            continue
        part, kept = _slice(d, size) if d.flag() else (slice(None), size)
        bounds = [part.start, part.stop] + ([part.step] if part.step else [])
        parts.append(":".join("" if bound is None else str(bound) for bound in bounds))
        shape.append(kept)
    return ", ".join(parts) or "...", tuple(shape)


def subscript(d: Draft) -> str:
    x = d.pick()
    return f"{x}[{_subscript(d, x)[0]}]"


def slice_by_size(d: Draft) -> str:
    x, other = d.pick(ranks=at_least(1)), d.pick(ranks=at_least(1))
    axis, size = d.between(0, x.rank - 1), f"{other}.size({d.axis(other)})"
    part = d.one_of(f":{size}", f"{size} // 2:", f":{size} - 1", f"-{size}:", f"{size} - 1", f"1:{size}:2")
    return f"{x}[{':, ' * axis}{part}]"


def rearrange_by_size(d: Draft) -> str:
    x, other = d.pick(ranks=at_least(1)), d.pick(ranks=at_least(1))
    axis, size = d.axis(x), f"{other}.size({d.axis(other)})"
    size = d.one_of(size, f"{size} // 2", f"{size} - 2")
    forms = ("{x}.roll({size}, {axis})", "F.pad({x}, ({size}, 1))", "{x}.repeat({size}, {ones})", "{x}.tril({size})")
    others = ("{x}.narrow({axis}, 1, {size})", "{x}.unfold({axis}, {size}, 1)", "{x}.topk({size}, {axis})[0]")
    return d.one_of(*forms, *others).format(x=x, axis=axis, size=size, ones="1, " * x.rank)


def narrow(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.axis(x)
    start = d.between(0, min(x.shape[axis]) - 1)
    return f"{x}.narrow({axis}, {start}, {d.between(1, min(x.shape[axis]) - start)})"


def permute(d: Draft) -> str:
    x = d.pick(ranks=at_least(2))
    order = d.rng.sample(range(x.rank), x.rank)
    return f"{x}." + d.one_of(f"permute({order})", f"transpose{tuple(order[:2])}", f"movedim{tuple(order[:2])}", "mT")


def _factors(d: Draft, count: int, parts: int) -> list[int]:
    if parts == 1:
        return [count]
    factor = d.rng.choice([n for n in range(1, max(count, 3) + 1) if count % n == 0])
    return [factor, *_factors(d, count // factor, parts - 1)]


def reshape(d: Draft) -> str:
    x = d.pick()
    sizes = [str(n) for n in _factors(d, math.prod(size[0] for size in x.shape if is_fixed(size)), d.between(1, 4))]
    sizes += [size_source(x, axis) for axis in range(x.rank) if not is_fixed(x.shape[axis])]
    d.rng.shuffle(sizes)
    if d.flag():
        sizes[d.between(0, len(sizes) - 1)] = "-1"
    return f"{x}.{d.one_of('reshape', 'reshape', 'view')}({', '.join(sizes)})"


def regroup(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.between(0, x.rank - 1)
    parts = [-1, _factors(d, math.gcd(*x.shape[axis]), 2)[0]]
    d.rng.shuffle(parts)
    forms = [f"flatten({axis}, {d.between(axis, x.rank - 1)})", f"unflatten({axis}, {parts})", "flatten()"]
    return f"{x}." + d.one_of(*forms, f"unsqueeze({d.axis(x)})", f"squeeze({axis})", "squeeze()")


def expand(d: Draft) -> str:
    x = d.pick(ranks=range(5))
    axis, other = d.between(0, x.rank), d.pick(ranks=at_least(1))
    sizes = ["-1"] * x.rank
    sizes.insert(axis, d.one_of("1", "2", "3", size_source(other, d.axis(other))))
    return f"{x}.unsqueeze({axis}).expand({', '.join(sizes)})"


def unfold(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.axis(x)
    return f"{x}.unfold({axis}, {d.between(1, min(*x.shape[axis], 4))}, {d.between(1, 4)})"


def diagonal(d: Draft) -> str:
    x = d.pick(ranks=at_least(2))
    first, second = d.rng.sample(range(x.rank), 2)
    return f"{x}.diagonal({d.one_of(0, 0, 1, -1, 2)}, {first}, {second})"


def split(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis, d.result_count = d.axis(x), d.one_of(2, 2, 3)
    first = [d.between(1, max(min(x.shape[axis]) // d.result_count, 1)) for _ in range(d.result_count - 1)]
    sizes = tuple_source([*first, f"{size_source(x, axis)} - {sum(first)}"])
    forms = [f"split({sizes}, {axis})", f"chunk({d.result_count}, {axis})", f"tensor_split({d.result_count}, {axis})"]
    if x.shape[axis] == fixed(d.result_count):
        forms += [f"unbind({axis})", f"split(1, {axis})"]
    return f"{x}.{d.one_of(*forms)}"


def as_strided(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    # An export may give a result another layout than eager PyTorch does, unless that is the plain one.
    require(x.name in d.rehearsal.variables and fixed(0) not in x.shape)
    owner = d.rehearsal.aliases(x.name)[0]
    is_specified = not owner.startswith("v") or d.rehearsal.example(owner).is_contiguous()
    base = x.name if is_specified else f"{x}.clone(memory_format=torch.contiguous_format)"
    sizes = [d.between(1, 4) for _ in range(d.between(1, 3))]
    return f"{base}.as_strided({sizes}, {[d.between(0, 7) for _ in sizes]}{d.one_of('', ', 0', ', 1', ', 3')})"


def alias_or_copy(d: Draft) -> str:
    return f"{d.pick()}.{d.one_of('clone()', 'clone()', 'contiguous()', 'contiguous()', 'detach()')}"


def rearrange(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    return f"{x}." + d.one_of(
        f"flip({d.axes(x)})",
        f"roll({d.between(-3, 3)}, {d.axis(x)})",
        f"repeat({[d.one_of(1, 1, 2, 3) for _ in range(x.rank + d.between(0, 1))]})",
        f"repeat_interleave({d.between(1, 3)}, {d.axis(x)})",
        f"{d.one_of('tril', 'triu')}({d.between(-2, 2)})",
    )


def concatenate(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis, stacks = d.axis(x), d.chance(0.3)
    parts = [x]
    for _ in range(d.one_of(1, 1, 2, 5)):
        shape = x.shape if stacks or d.flag() else replaced(x.shape, axis, d.size())
        parts.append(d.exactly(shape, x.dtype if d.chance(0.85) else d.dtype()))
    d.rng.shuffle(parts)
    return f"torch.{'stack' if stacks else 'cat'}({tuple_source(parts)}, {axis})"


def pad(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    if x.rank > 1 and d.chance(0.4):
        widths = [d.between(0, 2) for _ in range(2 * d.between(max(x.rank - 2, 1), x.rank - 1))]
        return f"F.pad({x}, {widths}, {d.one_of('reflect', 'replicate', 'circular')!r})"
    return f"F.pad({x}, {[d.between(-1, 3) for _ in range(2 * d.between(1, x.rank))]}, value={d.number(x.dtype)})"


def part_scatter(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    d.requirement = f"distinct(places({x}))"  # PyTorch's copy keeps the overlap of an unfold, so the writes collide
    axis = d.axis(x)
    if d.flag():
        position = d.between(-min(x.shape[axis]), min(x.shape[axis]) - 1)
        return f"{x}.select_scatter({d.exactly(replaced(x.shape, axis), x.dtype)}, {axis}, {position})"
    part, size = _slice(d, x.shape[axis])
    source = d.exactly(replaced(x.shape, axis, size), x.dtype)
    return f"{x}.slice_scatter({source}, {axis}, {part.start}, {part.stop}, {part.step or 1})"


def create(d: Draft) -> str:
    x, dtype = d.pick(ranks=at_least(1)), d.dtype()
    size = size_source(x, d.axis(x))
    return d.one_of(
        f"torch.zeros_like({x})",
        f"torch.full_like({x}, {d.number(dtype)}, dtype={dtype})",
        f"{x}.new_ones({size}, {d.between(1, 4)})",
        f"torch.arange({size}, dtype={dtype})",
        f"torch.arange(1, 2 * {size}, 2)",
        f"torch.eye({size}, dtype={dtype})",
        f"torch.tensor({[d.number(dtype) for _ in range(3)]}, dtype={dtype})",
    )


def _storable_in(x: Variable) -> list[str]:
    """The dtypes whose every value has a defined conversion to that of x."""
    return [*NUMBERS, "b8"] if x.dtype in FLOATS else [*INTEGERS, "b8"]


def assign(d: Draft) -> str:
    x = d.target()
    where, shape = _subscript(d, x)
    value = d.broadcastable(shape, [x.dtype] if d.chance(0.7) else _storable_in(x))
    return f"{x}[{where}] {d.one_of('=', '=', '+=', '*=')} {d.number(x.dtype) if d.chance(0.2) else value}"


def shift(d: Draft) -> str:
    """A ring buffer's step, in which a write in place would overwrite what it has yet to read."""
    x = d.target(ranks=at_least(1))
    lead, (to, source) = ":, " * d.between(0, x.rank - 1), d.rng.sample(["1:", ":-1"], 2)
    return d.one_of(f"{x}[{lead}{to}] = {x}[{lead}{source}].clone()", f"{x}.copy_({x}.flip({d.axis(x)}))")


def update(d: Draft) -> str:
    x = d.target()
    other = d.broadcastable(x.shape, [x.dtype] if d.chance(0.7) else _storable_in(x))
    return f"{x}.{d.one_of('add_', 'add_', 'sub_', 'mul_', 'copy_', 'copy_')}({other})"


def update_alone(d: Draft) -> str:
    x = d.target()
    number = d.number(x.dtype)
    forms = [f"{name}({number})" for name in ("add_", "mul_", "fill_", "clamp_min_")]
    return f"{x}.{d.one_of(*forms, 'zero_()', 'neg_()', 'relu_()', 'tril_()', f'cumsum_({d.between(-1, 0)})')}"


def update_smoothly(d: Draft) -> str:
    return f"{d.target(FLOATS)}.{d.one_of('sigmoid_()', 'tanh_()', 'div_(3)', 'mul_(0.9)')}"


RECIPES = [
    Recipe(subscript, 8),
    Recipe(slice_by_size, 1),
    Recipe(rearrange_by_size, 1),
    Recipe(narrow, 1),
    Recipe(permute, 5),
    Recipe(reshape, 4),
    Recipe(regroup, 3),
    Recipe(expand, 1.5),
    Recipe(unfold, 1.5),
    Recipe(diagonal, 1.5),
    Recipe(split, 2),
    Recipe(as_strided, 1.5),
    Recipe(alias_or_copy, 2),
    Recipe(rearrange, 3),
    Recipe(concatenate, 3),
    Recipe(pad, 2),
    Recipe(part_scatter, 1),
    Recipe(create, 1.5),
    Recipe(assign, 5),
    Recipe(shift, 1),
    Recipe(update, 4),
    Recipe(update_alone, 3),
    Recipe(update_smoothly, 1, Kind.SMOOTH),
]
