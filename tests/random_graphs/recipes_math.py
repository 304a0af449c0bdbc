"""Arithmetic, reductions, layers and control flow."""

from random_graphs.draft import NUMBERS, WIDE_FLOATS, Draft, Recipe, at_least, replaced
from random_graphs.program import Kind, fixed, is_fixed
from random_graphs.rehearsal import Variable, require
from random_graphs.values import DTYPES, FLOATS, INTEGERS

_SMOOTH_FUNCTIONS = (
    *("{}.sigmoid()", "{}.tanh()", "{}.erf()", "{}.sin()", "{}.cos()", "{}.atan()", "{}.clamp(max=2).exp()"),
    *("F.gelu({})", "F.gelu({}, approximate='tanh')", "F.silu({})", "F.softplus({})", "F.elu({})", "F.hardswish({})"),
    *("F.leaky_relu({}, 0.1)", "({}.abs() + 1).log()", "({}.abs() + 1).rsqrt()", "({}.abs() + 1).sqrt()"),
    *("({}.abs() + 1).reciprocal()", "{} / 3", "{} * 0.3"),
)


def _partner(d: Draft, x: Variable) -> Variable:
    return d.broadcastable(x.shape, [x.dtype] if d.chance(0.6) else DTYPES)


def arithmetic(d: Draft) -> str:
    x = d.pick()
    first, second = d.rng.sample([x, _partner(d, x)], 2)
    forms = ("{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} * {}", "{}.maximum({})", "{}.minimum({})")
    return d.one_of(*forms, "{}.add({}, alpha=2)").format(first, second)


def with_number(d: Draft) -> str:
    x = d.pick()
    forms = ("{} + {}", "{} * {}", "{1} - {0}", "{}.clamp(min={})", "{}.clamp(-1, {})", "-{}", "{}.abs()", "{}.relu()")
    return d.one_of(*forms, "{}.square()").format(x, d.number(d.one_of(x.dtype, x.dtype, "f32", "i64")))


def with_size(d: Draft) -> str:
    x, other = d.pick(NUMBERS), d.pick(ranks=at_least(1))
    size = f"{other}.size({d.axis(other)})"
    d.kind = Kind.SMOOTH
    return d.one_of(f"{x} + {size}", f"{x} / {size}", f"{x} * ({size} // 2)", f"{x} * {size} ** -0.5")


def smooth_function(d: Draft) -> str:
    return d.one_of(*_SMOOTH_FUNCTIONS).format(d.pick(WIDE_FLOATS if d.chance(0.9) else NUMBERS))


def divide(d: Draft) -> str:
    x = d.pick(NUMBERS)
    return f"{x} / ({d.broadcastable(x.shape, WIDE_FLOATS)}.abs() + 1)"


def compare(d: Draft) -> str:
    x = d.pick()
    return f"{x} {d.one_of('<', '<=', '>', '>=', '==', '!=')} {_partner(d, x) if d.flag() else d.number(x.dtype)}"


def truncate(d: Draft) -> str:
    x = d.pick(NUMBERS)
    divisor = d.one_of(2, -2, 0.5) if x.dtype in FLOATS else d.one_of(2, 3, 7, 3 if x.dtype == "u8" else -3)
    forms = ("{}.floor()", "{}.ceil()", "{}.round()", "{}.sign()", "{} // {}", "{} % {}", "{}.fmod({})")
    return d.one_of(*forms, "{}.div({}, rounding_mode='trunc')").format(x, divisor)


def bitwise(d: Draft) -> str:
    x = d.pick([*INTEGERS, "b8"])
    other = d.broadcastable(x.shape, [*INTEGERS, "b8"])
    shifts = () if x.dtype == "b8" else ("{} << 2", "{} >> 1")
    return d.one_of("{} & {}", "{} | {}", "{} ^ {}", "~{}", "{}.logical_xor({})", *shifts).format(x, other)


def where(d: Draft) -> str:
    x = d.pick()
    branches = d.rng.sample([str(x), str(_partner(d, x) if d.chance(0.7) else d.number(x.dtype))], 2)
    return f"torch.where({d.broadcastable(x.shape, ['b8'])}, {', '.join(branches)})"


def cast(d: Draft) -> str:
    x, dtype = d.pick(), d.one_of(*DTYPES, "f32", "f32", "f32")
    if x.dtype in FLOATS and dtype not in FLOATS:
        d.kind = Kind.SHARP
        d.requirement = f"({x} >= 0).all()" if dtype == "u8" else None
    return f"{x}.to({dtype})"


def reduce(d: Draft) -> str:
    x, name = d.pick(), d.one_of("sum", "sum", "amax", "amin")
    return f"{x}.{name}()" if x.rank == 0 or d.chance(0.1) else f"{x}.{name}({d.axes(x)}, keepdim={d.flag()})"


def statistic(d: Draft) -> str:
    x = d.pick(WIDE_FLOATS, at_least(1))
    if d.chance(0.1):
        return f"{x}.prod({d.axis(x)})"
    forms = ("{}.mean({})", "{}.mean({})", "{}.var({}, correction=0)", "{}.var({})", "{}.logsumexp({})")
    return d.one_of(*forms, "torch.linalg.vector_norm({}, 2, {})").format(x, f"{d.axes(x)}, keepdim={d.flag()}")


def search(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    name = d.one_of("argmax", "argmin", "any", "all", "max", "min")
    d.result_count = 2 if name in ("max", "min") else 1
    return f"{x}.{name}({d.axis(x)}, keepdim={d.flag()})"


def scan(d: Draft) -> str:
    x = d.pick(ranks=at_least(1))
    form = d.one_of("cumsum({})", "cumsum({})", "cummax({})[0]", "cummin({})[0]", "cumprod({})", "logcumsumexp({})")
    if form in ("cumprod({})", "logcumsumexp({})"):
        d.kind = Kind.SMOOTH
    return f"{x}.{form.format(d.axis(x))}"


def sort(d: Draft) -> str:
    x, d.result_count = d.pick(ranks=at_least(1)), 2
    return f"{x}.sort(dim={d.axis(x)}, descending={d.flag()}, stable=True)"


def order_statistic(d: Draft) -> str:
    """Only the values, since the indices of ties are unspecified."""
    x = d.pick(NUMBERS, at_least(1))
    axis = d.axis(x)
    count = d.between(1, min(x.shape[axis]))
    forms = (f"topk({count}, {axis}, {d.flag()})", f"kthvalue({count}, {axis})", f"median({axis})", f"sort({axis})")
    return f"{x}.{d.one_of(*forms)}[0]"


def softmax(d: Draft) -> str:
    x = d.pick(WIDE_FLOATS, at_least(1))
    return f"{x}.{d.one_of('softmax', 'softmax', 'log_softmax')}({d.one_of(-1, d.axis(x))})"


def norm(d: Draft) -> str:
    """The large eps keeps a row of equal values from amplifying its rounding."""
    x = d.pick(WIDE_FLOATS, at_least(1))
    name = d.one_of("layer", "layer", "rms", "group", "batch") if x.rank > 1 else "layer"
    shape = x.shape[-d.between(1, min(x.rank, 2)) :] if name in ("layer", "rms") else x.shape[1:2]
    require(all(is_fixed(size) and size[0] > 0 for size in shape))
    sizes = [size[0] for size in shape]
    weight, bias = (d.weight(shape, x.dtype) if d.chance(0.7) else None for _ in range(2))
    if name == "batch":
        mean, variance = d.weight(shape, x.dtype), d.positions(shape, fixed(3), dtype=x.dtype)
        return f"F.batch_norm({x}, {mean}.detach(), {variance}.detach(), {weight}, {bias}, eps=0.5)"
    if name == "group":
        return f"F.group_norm({x}, {d.one_of(1, 2, sizes[0])}, {weight}, {bias}, 0.1)"
    return f"F.{name}_norm({x}, {sizes}, {weight}, {f'{bias}, ' if name == 'layer' else ''}0.1)"


def matmul(d: Draft) -> str:
    x = d.pick(NUMBERS if d.chance(0.2) else FLOATS, at_least(1))
    if x.rank > 1 and d.chance(0.3):
        return f"{x} @ {d.exactly(x.shape, x.dtype)}.mT"
    batch = tuple(d.one_of(size, fixed(1)) for size in x.shape[:-2]) if d.flag() else ()
    return f"{x} @ {d.weight(d.one_of((*batch, x.shape[-1], d.size()), (x.shape[-1],)), x.dtype)}"


def linear(d: Draft) -> str:
    """Some have siblings on the same input, which become one kernel."""
    x, d.result_count = d.pick(FLOATS, at_least(1)), d.one_of(1, 1, 1, 2, 3)
    require(is_fixed(x.shape[-1]))
    layers = []
    for width in (d.extent() for _ in range(d.result_count)):
        bias = d.weight((width,), x.dtype) if d.flag() else None
        layers.append(f"F.linear({x}, {d.weight((width, x.shape[-1]), x.dtype)}, {bias})")
    return ", ".join(layers)


def convolution(d: Draft) -> str:
    x = d.pick(WIDE_FLOATS, (3, 4, 4, 4, 5))
    require(is_fixed(x.shape[1]) and min(min(size) for size in x.shape[1:]) > 0)
    channels, rank, transposed = x.shape[1][0], x.rank - 2, d.chance(0.2)
    groups = d.one_of(1, 1, channels, 2 - channels % 2)
    outputs = groups * d.one_of(1, 1, 2, 3, 8)
    kernel = [fixed(d.one_of(1, 2, 3, 3)) for _ in range(rank)] if d.flag() else [fixed(d.one_of(1, 3))] * rank
    first, second = (channels, outputs) if transposed else (outputs, channels)
    weight = d.weight((fixed(first), fixed(second // groups), *kernel), x.dtype)
    bias = d.weight((fixed(outputs),), x.dtype) if d.flag() else None
    stride, dilation = ([d.one_of(1, 1, 1, 2) for _ in range(rank)] for _ in range(2))
    options = f"{stride}, {[d.between(0, 1) for _ in range(rank)]}, groups={groups}, dilation={dilation}"
    return f"F.conv{'_transpose' * transposed}{rank}d({x}, {weight}, {bias}, {options})"


def pool(d: Draft) -> str:
    x = d.pick(WIDE_FLOATS, (3, 4, 4, 5))
    rank, size = x.rank - 2, d.between(1, 3)
    window = f"{size}, {d.between(1, 3)}, {d.between(0, size // 2)}, ceil_mode={d.flag()}"
    mode = d.one_of("nearest", ("linear", "bilinear", "trilinear")[rank - 1])
    return d.one_of(
        f"F.max_pool{rank}d({x}, {window})",
        f"F.avg_pool{rank}d({x}, {window}, count_include_pad={d.flag()})",
        f"F.adaptive_{d.one_of('avg', 'max')}_pool{rank}d({x}, {size})",
        f"F.interpolate({x}, scale_factor=2, mode={mode!r})",
    )


def attention(d: Draft) -> str:
    query = d.pick(WIDE_FLOATS, (3, 4, 4))
    require(min(min(size) for size in query.shape) > 0)
    key = d.exactly(d.one_of(query.shape, replaced(query.shape, -2, d.size())), query.dtype)
    value = d.exactly(d.one_of(key.shape, replaced(key.shape, -1, d.extent())), query.dtype)
    if d.chance(0.25):
        return f"({query} @ {key}.mT * 0.25).softmax(-1) @ {value}"
    option = d.one_of("", ", is_causal=True", ", scale=0.25", None)
    if option is None:
        option = f", attn_mask={d.exactly((query.shape[-2], key.shape[-2]), d.one_of('b8', query.dtype))}"
    return f"F.scaled_dot_product_attention({query}, {key}, {value}{option})"


def cond(d: Draft) -> str:
    x = d.pick(NUMBERS, at_least(1))
    other, test = d.leaf(x.shape, x.dtype), d.pick([*INTEGERS, "b8"])
    predicate = d.one_of(f"{test}.sum() % 2 == 0", f"{test}.sum() > 0", f"{x}.size({d.axis(x)}) > 6")
    axis = d.axis(x)
    forms = ("a + b", "a * b", "a.clone()", f"a.flip({axis}) - b", f"b - a.amax({axis}, True)", "a.clone().add_(b)")
    branches = ", ".join(f"lambda a, b: ({form}).contiguous()" for form in d.rng.sample(forms, 2))
    return f"cond({predicate}, {branches}, ({x}, {other}))"


RECIPES = [
    Recipe(arithmetic, 9),
    Recipe(with_number, 4),
    Recipe(with_size, 0.7),
    Recipe(smooth_function, 4, Kind.SMOOTH),
    Recipe(divide, 1, Kind.SMOOTH),
    Recipe(compare, 2.5, Kind.SHARP),
    Recipe(truncate, 1.5, Kind.SHARP),
    Recipe(bitwise, 1.5),
    Recipe(where, 2),
    Recipe(cast, 4),
    Recipe(reduce, 4),
    Recipe(statistic, 2.5, Kind.SMOOTH),
    Recipe(search, 2, Kind.SHARP),
    Recipe(scan, 2),
    Recipe(sort, 1, Kind.SHARP),
    Recipe(order_statistic, 1),
    Recipe(softmax, 2, Kind.SMOOTH),
    Recipe(norm, 3, Kind.SMOOTH),
    Recipe(matmul, 3.5),
    Recipe(linear, 3),
    Recipe(convolution, 4, Kind.SMOOTH),
    Recipe(pool, 2.5, Kind.SMOOTH),
    Recipe(attention, 2.5, Kind.SMOOTH),
    Recipe(cond, 0.5),
]
