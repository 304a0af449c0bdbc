"""Sizes that depend on values. torch.export can't branch on such a size, so only these recipes read what has one."""

from random_graphs.draft import NUMBERS, WIDE_FLOATS, Draft, Recipe, at_least
from random_graphs.program import Kind, fixed, is_fixed
from random_graphs.rehearsal import require
from random_graphs.values import INTEGERS


def select_by_mask(d: Draft) -> str:
    x, d.counted = d.pick(ranks=at_least(1)), True
    if d.chance(0.2):
        return f"{x}.masked_select({d.broadcastable(x.shape, ['b8'])})"
    return f"{x}[{d.exactly(x.shape[: d.between(1, x.rank)], 'b8')}]"


def select_by_value(d: Draft) -> str:
    x, d.counted = d.pick(ranks=at_least(1)), True
    test = f"{x} > {d.number(x.dtype)}"
    return d.one_of(f"{x}.nonzero()", f"({test}).nonzero()", f"{x}[{test}]", f"torch.where({test})[-1]")


def select_by_count(d: Draft) -> str:
    x, d.counted = d.pick(ranks=at_least(1)), True
    count = f"{d.positions((), x.shape[0])}.item()"
    repeats = d.positions(x.shape[:1], fixed(3))
    return d.one_of(
        f"{x}[:{count}]", f"{x}[{count}:]", f"torch.arange({count})", f"{x}.repeat_interleave({repeats}, 0)"
    )


def use_item(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    if d.flag():
        return f"{x} {d.one_of('+', '*')} {d.pick([*INTEGERS, 'b8'])}.sum().item()"
    return f"{x}.select(0, {d.positions((), x.shape[0], True)}.item())"


def update_by_mask(d: Draft) -> str:
    x = d.target(NUMBERS, at_least(1))
    first = d.between(0, x.rank - 1)
    where = f"{x}[{':, ' * first}{d.exactly(x.shape[first : d.between(first + 1, x.rank)], 'b8')}]"
    return d.one_of(f"{where} += {d.number(x.dtype)}", f"{where} = {where}.flip({first})")


def transform_counted(d: Draft) -> str:
    x, other, d.counted = d.pick_counted(), d.pick(ranks=at_least(1)), True
    forms = ["{x} * 2 - 1", "{x} * {x}", "{x}.cumsum(0)", "{x}.flip(0)", "{x}.sort(0)[0]", "torch.cat(({x}, {x}))"]
    forms += ["{x}.unsqueeze(1)", "{x}.flatten()", "F.pad({x}, (1, 2))", "torch.arange({x}.size(0))", "{x}[::2]"]
    if x.dtype == "i64":
        forms += [f"{other}[{x} % {min(other.shape[0])}]"] * 4
    if x.rank > 1 and is_fixed(x.shape[-1]) and d.flag():
        return f"{x} @ {d.weight((x.shape[-1], d.extent()), x.dtype)}"
    return d.one_of(*forms).format(x=x)


def smooth_counted(d: Draft) -> str:
    x, d.counted = d.pick_counted(), True
    require(x.dtype in WIDE_FLOATS)
    return d.one_of(f"{x}.softmax({d.axis(x)})", f"{x}.tanh()", f"{x} / ({x}.size(0) + 1)")


def reduce_counted(d: Draft) -> str:
    x = d.pick_counted()
    return d.one_of(f"{x}.sum()", f"{x}.flatten().sum(0, True)", f"{d.pick(NUMBERS)} + {x}.size(0)")


def scatter_counted(d: Draft) -> str:
    places = d.pick_counted()
    require(places.dtype == "i64")
    x, suffix = d.updated(NUMBERS)
    indices, value = f"[{places} % {min(x.shape[0])}]", d.exactly((), x.dtype)
    return f"{x}.index_put{suffix}({indices}, {value}, True)"


RECIPES = [
    Recipe(select_by_mask, 3),
    Recipe(select_by_value, 3, Kind.SHARP),
    Recipe(select_by_count, 2),
    Recipe(use_item, 2),
    Recipe(update_by_mask, 2),
    Recipe(transform_counted, 10),
    Recipe(smooth_counted, 3, Kind.SMOOTH),
    Recipe(reduce_counted, 4),
    Recipe(scatter_counted, 4),
]
