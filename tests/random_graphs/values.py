"""The names that a program's source may use, and how its results are compared."""

import math
from typing import Any

import torch

Tensor = Any

FLOATS = {"f32": torch.float32, "f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}
INTEGERS = {"i64": torch.int64, "i32": torch.int32, "i16": torch.int16, "i8": torch.int8, "u8": torch.uint8}
DTYPES = FLOATS | INTEGERS | {"b8": torch.bool}

# Values are near 1, so a result that is smaller than this came from cancellation, and has its operands' error.
SMALLEST_SCALE = 0.25


def draw(seed: int, shape: tuple[int, ...], dtype: Any, low: int, high: int) -> Tensor:
    """Integers from low up to high, or quarters in that range, whose sums and products are exact."""
    steps = 4 if dtype.is_floating_point else 1
    numbers = torch.randint(low * steps, high * steps, shape, generator=torch.Generator().manual_seed(seed))
    return (numbers / steps if steps > 1 else numbers).to(dtype)


def draw_distinct(seed: int, shape: tuple[int, ...], dtype: Any, axis: int, extent: int) -> Tensor:
    """Positions below `extent` that don't repeat along the axis."""
    keys = torch.rand((*shape[:axis], extent, *shape[axis + 1 :]), generator=torch.Generator().manual_seed(seed))
    return keys.argsort(axis).narrow(axis, 0, shape[axis]).to(dtype).clone(memory_format=torch.contiguous_format)


def eager_cond(predicate: Any, if_true: Any, if_false: Any, operands: tuple[Tensor, ...]) -> Any:
    """What torch.cond means. Outside an export, that one takes a second to compile its branches."""
    return (if_true if predicate else if_false)(*operands)


NAMES = DTYPES | {
    "torch": torch,
    "F": torch.nn.functional,
    "cond": eager_cond,
    "draw": draw,
    "draw_distinct": draw_distinct,
}


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The norm of the difference, over the norm of `expected` or of a tensor filled with SMALLEST_SCALE."""
    if expected.numel() == 0:
        return 0.0
    scale = max(expected.double().norm().item(), SMALLEST_SCALE * math.sqrt(expected.numel()))
    return float((actual.double() - expected.double()).norm().nan_to_num(math.inf).item() / scale)
