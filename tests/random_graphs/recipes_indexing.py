"""Reads and writes by index."""

from random_graphs.draft import NUMBERS, Draft, Recipe, at_least, replaced, size_source
from random_graphs.program import Kind, Shape, Size, fixed, tuple_source
from random_graphs.rehearsal import Variable
from random_graphs.values import FLOATS


def _positions(d: Draft, shape: Shape, x: Variable, axis: int, negative: bool = False) -> str:
    """A leaf of indices, or indices that the program computes."""
    if d.chance(0.7):
        return str(d.positions(shape, x.shape[axis], negative))
    return f"({d.exactly(shape, 'i64')} % {min(x.shape[axis])}{' - 1' if negative else ''})"


def _advanced_subscript(d: Draft, x: Variable, distinct: bool) -> tuple[list[str], Shape]:
    """Index tensors that broadcast together, with ":" for the other axes, and the shape that they select."""
    axes = sorted(d.rng.sample(range(x.rank), d.between(1, min(x.rank, 3))))
    parts, common = [":"] * (axes[-1] + 1), d.shape((1, 1, 1, 2, 2, 3))
    whole = d.rng.choice(axes)
    if distinct:
        common = (d.one_of(x.shape[whole], fixed(d.between(1, min(x.shape[whole])))),)
    for axis in axes:
        if axis == whole and distinct:
            places = d.distinct_positions(common, 0, x.shape[axis])
            parts[axis] = d.one_of(f"{places}", f"{places}", f"-1 - {places}")
        else:
            shape = tuple(size if axis == whole or d.flag() else fixed(1) for size in common)
            parts[axis] = _positions(
                d, shape if axis == whole else shape[d.between(0, len(shape) - 1) :], x, axis, True
            )
    others = [size for axis, size in enumerate(x.shape) if axis not in axes]
    place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
    return parts, (*others[:place], *common, *others[place:])


def index(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    return f"{x}[{', '.join(_advanced_subscript(d, x, False)[0])}]"


def index_assign(d: Draft) -> str:
    x, distinct = d.target(ranks=at_least(1)), d.chance(0.8)
    parts, shape = _advanced_subscript(d, x, distinct)
    if not distinct:
        return f"{x}[{', '.join(parts)}] = {d.number(x.dtype)}"
    d.requirement = f"distinct(places({x})[{', '.join(parts)}])"
    return f"{x}[{', '.join(parts)}] {d.one_of('=', '=', '+=')} {d.broadcastable(shape, [x.dtype])}"


def index_accumulate(d: Draft) -> str:
    x, suffix = d.updated()
    parts, shape = _advanced_subscript(d, x, False)
    indices, values = ", ".join(parts).replace(":", "None"), d.broadcastable(shape, [x.dtype])
    return f"torch.ops.aten.index_put{suffix}({x}, [{indices}], {values}, True)"


def mask_assign(d: Draft) -> str:
    x = d.target(ranks=at_least(1))
    first = d.between(0, x.rank - 1)
    last = d.between(first + 1, x.rank)
    mask = d.exactly(x.shape[first:last], "b8")
    value = d.broadcastable(x.shape[last:], [x.dtype]) if d.flag() else d.number(x.dtype)
    return f"{x}[{':, ' * first}{mask}] = {value}"


def masked_fill(d: Draft) -> str:
    x, suffix = d.updated()
    value = d.exactly((), x.dtype) if d.chance(0.2) else d.number(x.dtype)
    return f"{x}.masked_fill{suffix}({d.broadcastable(x.shape, ['b8'])}, {value})"


def masked_scatter(d: Draft) -> str:
    x, suffix = d.updated()
    return f"{x}.masked_scatter{suffix}({d.broadcastable(x.shape, ['b8'])}, {d.exactly(x.shape, x.dtype)})"


def index_select(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.axis(x)
    return f"{x}.index_select({axis}, {d.positions((d.size(),), x.shape[axis], dtype=d.one_of('i64', 'i32'))})"


def embedding(d: Draft) -> str:
    table = d.pick(ranks=(2,)) if d.flag() else d.weight((d.extent(), d.extent()), d.dtype(FLOATS))
    ids = d.pick(["i64", "i32"], range(4))
    return f"F.embedding({ids} % {size_source(table, 0)}, {table})"


def _smaller(d: Draft, size: Size) -> Size:
    return size if d.chance(0.7) else fixed(d.between(1, min(size)))


def gather(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.axis(x)
    shape = replaced(tuple(_smaller(d, size) for size in x.shape), axis, d.size())
    return f"{x}.gather({axis}, {_positions(d, shape, x, axis)})"


def gather_in_order(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis, keys = d.axis(x), d.exactly(x.shape, d.dtype(NUMBERS))
    order = d.one_of(f"argsort(dim={axis}, stable=True)", f"argmax({axis}, keepdim=True)")
    return f"{x}.take_along_dim({keys}.{order}, {axis})"


def take(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    return f"{x}.take({d.positions(d.shape((0, 1, 2)), x.shape[d.axis(x)], True)})"


def scatter(d: Draft) -> str:
    x, suffix = d.updated()
    axis, shape = d.axis(x), tuple(_smaller(d, size) for size in x.shape)
    if d.chance(0.3):
        return f"{x}.scatter{suffix}({axis}, {_positions(d, shape, x, axis)}, {d.number(x.dtype)})"
    places = d.distinct_positions(shape, axis, x.shape[axis])
    d.requirement = f"distinct(places({x}).gather({axis}, {places}))"
    return f"{x}.scatter{suffix}({axis}, {places}, {d.exactly(d.one_of(shape, x.shape), x.dtype)})"


def scatter_reduce(d: Draft) -> str:
    x, suffix = d.updated()
    axis = d.axis(x)
    shape = replaced(tuple(_smaller(d, size) for size in x.shape), axis, d.size())
    arguments = f"{axis}, {_positions(d, shape, x, axis)}, {d.exactly(shape, x.dtype)}"
    if d.flag():
        return f"{x}.scatter_add{suffix}({arguments})"
    reduction = d.one_of("sum", "amax", "amin", "prod", "mean")
    if reduction in ("prod", "mean"):
        d.kind = Kind.SMOOTH
    return f"{x}.scatter_reduce{suffix}({arguments}, {reduction!r}, include_self={d.flag()})"


def index_add(d: Draft) -> str:
    x, suffix = d.updated(NUMBERS)
    axis, count = d.axis(x), d.size()
    places, source = _positions(d, (count,), x, axis), d.exactly(replaced(x.shape, axis, count), x.dtype)
    return f"{x}.index_add{suffix}({axis}, {places}, {source}{d.one_of('', '', ', alpha=2')})"


def index_copy(d: Draft) -> str:
    x, suffix = d.updated()
    axis = d.axis(x)
    if d.chance(0.3):
        return f"{x}.index_fill{suffix}({axis}, {_positions(d, (d.size(),), x, axis, True)}, {d.number(x.dtype)})"
    count = d.one_of(fixed(d.between(1, min(x.shape[axis]))), d.size())
    places = d.distinct_positions((count,), 0, x.shape[axis])
    d.requirement = f"distinct({places})"
    return f"{x}.index_copy{suffix}({axis}, {places}, {d.exactly(replaced(x.shape, axis, count), x.dtype)})"


def index_by_list(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    axis = d.between(0, x.rank - 1)
    places = [d.between(-min(x.shape[axis]), min(x.shape[axis]) - 1) for _ in range(d.between(1, 4))]
    return f"{x}[{':, ' * axis}{list(places)}]" if d.flag() else f"{x}[..., {tuple_source(places)}]"


RECIPES = [
    Recipe(index, 4),
    Recipe(index_assign, 3),
    Recipe(index_accumulate, 3),
    Recipe(mask_assign, 1.5),
    Recipe(masked_fill, 1),
    Recipe(masked_scatter, 0.7),
    Recipe(index_select, 1),
    Recipe(embedding, 1),
    Recipe(gather, 1.5),
    Recipe(gather_in_order, 0.7, Kind.SHARP),
    Recipe(take, 0.5),
    Recipe(scatter, 1.5),
    Recipe(scatter_reduce, 2.5),
    Recipe(index_add, 1.5),
    Recipe(index_copy, 2),
    Recipe(index_by_list, 0.5),
]
