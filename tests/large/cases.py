"""The models, and inputs in which an offset that wraps would show."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

# No power of two is a multiple of it, so an element read from 2^31 or 2^32 places away differs.
PERIOD = 251
COLUMNS = 1024


class Case(NamedTuple):
    """Calls to one model. The first is also the example."""

    module: Any
    calls: list[tuple[Any, ...]]
    dynamic_shapes: Any = None
    bad_calls: tuple[tuple[tuple[Any, ...], int], ...] = ()  # with the index that each must name


class Formula(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class Counters(torch.nn.Module):
    """State that each call adds to, and then reads."""

    def __init__(self, count: int, dtype: Any) -> None:
        super().__init__()
        self.register_buffer("counts", torch.zeros(count, dtype=dtype))

    def forward(self, places: Any, amounts: Any) -> Any:
        self.counts.index_add_(0, places, amounts)
        return self.counts[places], self.counts[-5:] + 1


def pattern(count: int, dtype: Any) -> Any:
    """Small whole numbers, with a marker at the very end."""
    values = torch.arange(PERIOD).to(dtype).repeat(count // PERIOD + 1)[:count]
    values[-1] = 255
    return values


def matrix(count: int, dtype: Any) -> Any:
    return pattern(count // COLUMNS * COLUMNS, dtype).view(-1, COLUMNS)


def places_in(count: int) -> Any:
    """Both ends, both sides of every power of two, and many anywhere. Each is there twice."""
    edges = [edge + step for edge in (1 << bit for bit in range(20, 40)) for step in (-1, 0, 1) if edge + 1 < count]
    anywhere = torch.randint(count, (1000,), generator=torch.Generator().manual_seed(0))
    return torch.cat([torch.tensor([0, count - 2, count - 1, *edges]), anywhere]).repeat(2)


def with_last(places: Any, index: int) -> Any:
    return torch.cat([places[:-1], torch.tensor([index])])


def map_case(count: int, dtype: Any) -> Case:
    return Case(Formula(lambda x: torch.where(x > 100, x - 7, x)), [(pattern(count, dtype),)])


def views_case(count: int, dtype: Any) -> Case:
    return Case(Formula(lambda x: torch.cat([x[-3:, :512], x[:, 1::2]])), [(matrix(count, dtype),)])


def reduction_case(count: int, dtype: Any) -> Case:
    def reduce(x: Any) -> Any:
        return x.amax(), x.amax(0), x.sum(1, dtype=dtype)

    return Case(Formula(reduce), [(matrix(count, dtype),)])


def gather_case(count: int, dtype: Any) -> Case:
    x, places = pattern(count, dtype), places_in(count)
    bad = tuple(((x, with_last(places, index)), index) for index in (count, -count - 1, (1 << 40) + 1))
    return Case(Formula(lambda x, i: x[i]), [(x, places), (x, places - count)], bad_calls=bad)


def scatter_case(count: int, dtype: Any) -> Case:
    x, places = pattern(count, dtype), places_in(count)
    amounts = pattern(len(places), dtype)
    bad = tuple(((x, with_last(places, index), amounts), index) for index in (count, (1 << 40) + 1))
    return Case(Formula(lambda x, i, y: x.scatter_add(0, i, y)), [(x, places, amounts)], bad_calls=bad)


def state_case(count: int, dtype: Any) -> Case:
    places = places_in(count)
    amounts = pattern(len(places), dtype)
    bad = (((with_last(places, count), amounts), count),)
    return Case(Counters(count, dtype), [(places, amounts)] * 2, bad_calls=bad)


def dynamic_case(count: int, dtype: Any) -> Case:
    """Exported small, with no bound on the rows."""
    large = matrix(count, dtype)
    small = large[:8].clone()
    module = Formula(lambda x, i: (x.amax(1), x[i, -4:]))
    rows = places_in(len(large))
    shapes = (({0: torch.export.Dim.DYNAMIC}, None),)
    return Case(module, [(small, rows % 8), (large, rows), (small, rows % 8)], dynamic_shapes=shapes)


def product_case(count: int, dtype: Any) -> Case:
    """The result is large. Small whole numbers keep it exact."""
    left, right = pattern(count // COLUMNS * 4, dtype) % 8, pattern(4 * COLUMNS, dtype) % 8
    return Case(Formula(torch.matmul), [(left.view(-1, 4), right.view(4, COLUMNS))])


def convolution_case(count: int, dtype: Any) -> Case:
    image, weights = pattern(count // COLUMNS // 8 * COLUMNS * 2, dtype) % 8, pattern(8 * 2 * 9, dtype) % 4
    module = Formula(lambda x, w: torch.nn.functional.conv2d(x, w, padding=1))
    return Case(module, [(image.view(1, 2, -1, COLUMNS), weights.view(8, 2, 3, 3))])


CASES: dict[str, Callable[[int, Any], Case]] = {
    "map": map_case,
    "views": views_case,
    "reduction": reduction_case,
    "gather": gather_case,
    "scatter": scatter_case,
    "state": state_case,
    "dynamic": dynamic_case,
    "product": product_case,
    "convolution": convolution_case,
}
FLOAT_CASES = ("product", "convolution")
