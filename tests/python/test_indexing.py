"""Writes by index, scans, sorts and searches against eager PyTorch. A case is one module with many results."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import pumice
from support import Function, assert_matches_eager, both_forms, every_device, export_to_bytes, needs_newer_torch

pytestmark = pytest.mark.filterwarnings("ignore:.*(is in beta|reduce argument|is deprecated)")

DTYPES = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES += [torch.float16, torch.bfloat16, torch.float32, torch.float64]
SIZE = Dim("size", min=1, max=70)
CASES = {}
_seed = torch.Generator().manual_seed(0)


def floats(*shape):
    return torch.randn(shape, generator=_seed)


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=_seed)


def distinct(high, *shape):
    """No value repeats along the last axis, since PyTorch leaves open which of two plain writes wins."""
    return floats(*shape[:-1], high).argsort()[..., : shape[-1]].contiguous()


def with_nans(x):
    return x.masked_fill(floats(*x.shape) > 0.9, math.nan)


def case(*calls, dynamic=None):
    def register(function):
        CASES[function.__name__] = (Function(function), calls, dynamic)

    return register


@case((floats(4, 5, 6), torch.tensor([[-1], [0], [2]]), torch.tensor([4, -6], dtype=torch.int32), floats(3, 2, 5)))
def index_put(x, i, j, values):
    put = torch.ops.aten.index_put
    return [
        *(put(x, [i], x[0]), put(x, [None, i, j], values[..., 0]), put(x, [i, None, j], values)),
        *(put(x, [i // 3, None, j % 2], values, True), put(x, [None, None, j * 0], values[0, 0, 0], True)),
        *(
            put(x, [i[0, 0]], x[1]),
            put(x, [i, i, j], values[:, :1, 0]),
            torch.ops.aten._unsafe_index_put(x, [i], x[1]),
        ),
        *(x.put(i * 39, values[:, 0, 0]), x.permute(2, 0, 1).put(j.long() * 0 - 7, values[0, :, 0], accumulate=True)),
    ]


@case((floats(3, 4, 2), floats(3, 4) > 0, torch.tensor([True, False, True, True]), floats(3, 2), floats(30)))
def masks(x, grid, three, rows, source):
    put = torch.ops.aten.index_put
    return [
        *(put(x, [grid], rows[0, 0]), put(x, [grid], rows[0], True), put(x, [None, three], rows[:, None])),
        *(put(x, [x > 0], rows[:1, 0]), put(x, [None, three], rows), put(x, [None, three], rows, True)),
        put(x, [three[:3, None] & (torch.arange(4) == 2)], rows[:2]),
        put(x, [None, three, torch.tensor([1, 0, -1])], rows[0, 0]),
        put(x, [~three[:3], torch.tensor([3, 0])], rows[:2]),
        *(x.masked_scatter(x > 0, source), x.masked_scatter(three[:, None], source.view(5, 6).t())),
        *(rows[0].masked_scatter(grid[:, :2], source), x.masked_scatter(x > 100, source[:0])),
    ]


@case((floats(3, 6, 2), distinct(6, 4), torch.tensor([5, 1, 5, 5]), floats(3, 4, 2)))
def slices(x, once, repeated, source):
    return [
        *(x.index_copy(1, once, source), x.index_fill(1, -once - 1, 2.5), x.index_fill(-2, repeated, source[0, 0, 0])),
        *(x.index_add(1, repeated, source), x.index_add(1, repeated.int(), source, alpha=-3)),
        *(x.index_reduce(1, repeated, source, how, include_self=how == "prod") for how in ("prod", "mean", "amin")),
    ]


@case((floats(4, 6), distinct(6, 3, 4), integers(0, 3, 7, 5), floats(8, 6), integers(-9, 9, 8, 6)))
def scatters(x, once, repeated, source, whole):
    return [
        *(x.scatter(1, once, source), x.scatter(-1, once, 7), x.scatter_add(0, repeated, source)),
        *(x.scatter(0, repeated, source, reduce="multiply"), x.scatter(0, repeated, 0.5, reduce="add")),
        *(
            target.scatter_reduce(0, repeated, values, how, include_self=include_self)
            for target, values in ((x, source), (whole[:4], whole))
            for how in ("sum", "prod", "mean", "amax", "amin")
            for include_self in (False, True)
        ),
        x.scatter_reduce(0, repeated, source.log(), "amax"),
    ]


@case((integers(0, 3, 13), distinct(13, 5), integers(0, 11, 40), integers(0, 3, 40)))
def every_dtype(start, once, repeated, updates):
    results = []
    for dtype in DTYPES:
        x, values = start.to(dtype), updates.to(dtype)
        results += [x.index_put((once,), values[:5]), x.index_put((repeated,), values, accumulate=True)]
        results += [x.scatter_reduce(0, repeated, values, "amin"), x.cumsum(0), *x.sort(stable=True)]
    return results


@case((floats(), torch.tensor(0), floats(0, 3), integers(0, 1, 0), floats(4, 3)))
def no_axes_and_no_elements(lone, zero, empty, nowhere, x):
    return [
        *(lone.scatter(0, zero, lone * 2), lone.index_add(0, zero, lone), lone.index_fill(0, zero, 3)),
        *(lone.put(zero, lone + 1), lone.masked_scatter(zero == 0, x), x.index_put((zero == 0,), lone)),
        *(lone.cumsum(0), *lone.cummax(0), lone.logcumsumexp(0), *lone.sort(), *lone.topk(1), *lone.median(0)),
        *(x.index_put((nowhere,), empty), x.index_add(0, nowhere, empty), x.scatter_add(0, empty.long(), empty)),
        *(x.index_put((zero + 9, nowhere), lone), empty.index_fill(1, zero, 1), empty.cumsum(0), *empty.sort(0)),
        *(*x.topk(0), torch.searchsorted(empty[:, 0], x), torch.bucketize(empty, x[0, :1])),
    ]


@case(
    *((floats(n, 3), integers(-n, n, 2 * n), floats(2 * n, 3)) for n in (5, 1, 70, 33)),
    dynamic=({0: SIZE}, {0: 2 * SIZE}, {0: 2 * SIZE}),
)
def dynamic_sizes(x, index, values):
    ordered, order = x.sort(0)
    return [
        *(x.index_put((index,), values, accumulate=True), x.masked_scatter(x > 0, values), ordered, order),
        x.scatter_reduce(0, (index % x.shape[0])[:, None].expand(-1, 3), values, "mean", include_self=False),
        *(x.cumsum(0), x.logcumsumexp(0), *x.cummin(0), *values.topk(x.shape[0], 0), *values.median(0)),
        torch.bucketize(values, ordered[:, 0].contiguous()),
    ]


@case((floats(4, 6), distinct(3, 2), floats(2, 4)))
def writes_through_views(x, index, values):
    y = x * 2
    column = y[:, 2]
    y.t()[::2][index] = values
    y[1:].index_add_(0, index, values[:, :1].expand(2, 6))
    y.view(-1).scatter_(0, index * 7, 9.0)
    y[y < -1] = 0.5
    y[2].cumsum_(0)
    x[:, 3:].index_copy_(1, index, values.t())
    return y, column + 1


@case((floats(9, 3), integers(0, 9, 8), torch.tensor([0, 3, 3, 8]), floats(8), floats(2, 2, 4, 6)))
def bags_and_unpooling(table, index, offsets, weights, image):
    return [
        *(F.embedding_bag(index, table, offsets, mode=mode) for mode in ("sum", "mean", "max")),
        F.embedding_bag(index, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True),
        *(F.embedding_bag(index.view(4, 2) % 3, table, mode=mode, padding_idx=-8) for mode in ("mean", "max")),
        F.embedding(index, table.clone(), max_norm=1.2),
        F.max_unpool2d(*F.max_pool2d(image, 2, return_indices=True), 2),
        F.max_unpool3d(*F.max_pool3d(image, 2, return_indices=True), 2),
    ]


@case((floats(3, 37), with_nans(integers(0, 4, 5, 9).float()), integers(-(2**40), 2**40, 6), floats(9) > 0))
def scans(x, tied, wide, truths):
    extremes = torch.tensor([-math.inf, -math.inf, -900, -899, 0, 900, math.inf, math.inf, math.nan, 0])
    return [
        *(x.cumsum(1), x.cumsum(0), x.cumprod(-1), wide.cumsum(0), wide.cumprod(0), truths.cumsum(0)),
        *((x * 90).cumsum(1, dtype=torch.int8), *tied.cummax(1), *tied.cummin(0), *truths.cummax(0), *wide.cummin(0)),
        *(x.logcumsumexp(1), (x * 200).logcumsumexp(1), (extremes + x[0, 0]).logcumsumexp(0)),
    ]


UNORDERED = floats(4, 7, 3), with_nans(integers(-2, 3, 6, 8).float())


@case((*UNORDERED, integers(0, 4, 5, 11)))
def orders(x, tied, small):
    return [
        *(*x.sort(1), x.argsort(0, descending=True), x.msort(), *tied.sort(stable=True, descending=True)),
        *(tied.argsort(dim=0, stable=True), *x.topk(3, 1), *x.topk(2, largest=False), tied.topk(4).values),
        *(*x.kthvalue(2, 1), *x.kthvalue(4, 0, keepdim=True), x.median(), *x.median(0), *small.median(1, keepdim=True)),
        *(*tied.median(1), *tied.nanmedian(1), tied.median(), tied.nanmedian(), *small.mode(), *small.mode(0, True)),
    ]


@Function
def quantiles(x, tied, q):
    return [
        *(x.quantile(q, 1), x.quantile(0.4), tied.quantile(q, 0, keepdim=True), tied.nanquantile(q, 1)),
        *(x.quantile(0.6, 0, interpolation=method) for method in ("lower", "higher", "nearest", "midpoint")),
    ]


@case((integers(0, 9, 3, 8), with_nans(integers(-2, 20, 3, 5) / 2)))
def searches(unsorted, x):
    rows, order = unsorted.sort()
    return [
        *(torch.searchsorted(rows, x), torch.searchsorted(rows, x, side="right"), torch.searchsorted(rows[0], 4)),
        *(torch.searchsorted(unsorted, x, sorter=order), torch.bucketize(x, rows[1, :7], right=True, out_int32=True)),
    ]


@every_device
@both_forms
@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, decomposed, device):
    module, calls, dynamic = CASES[name]
    assert_matches_eager(module, calls, dynamic=dynamic, device=device, decomposed=decomposed)


@needs_newer_torch("can't export quantile")
@every_device
@both_forms
def test_quantiles(decomposed, device):
    assert_matches_eager(quantiles, [(*UNORDERED, torch.tensor([0, 0.3, 1]))], device=device, decomposed=decomposed)


class Ledger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", floats(2, 8, 3))
        self.register_buffer("visits", torch.zeros(8, dtype=torch.int64))
        self.register_buffer("peaks", floats(8))

    def forward(self, index, values):
        self.rows[1].index_copy_(0, index, values)
        self.rows[0, index] += values
        self.visits.index_put_((index // 2,), index, accumulate=True)
        self.peaks.scatter_reduce_(0, index // 3, values[:, 0], "amax")
        return self.rows + 0, self.visits + 0, self.peaks + 0


LEDGER = Ledger()


@every_device
@both_forms
def test_writes_to_buffers_last_from_call_to_call(decomposed, device):
    calls = [(distinct(8, 4), floats(4, 3)) for _ in range(3)]
    assert_matches_eager(LEDGER, calls, device=device, decomposed=decomposed)


# Each op on a target of 5 elements, and whether it counts a negative index from the end.
CHECKED = {
    "index": (Function(lambda x, i: x[i]), True),
    "index_put": (Function(lambda x, i: x.index_put((i,), x[:2], accumulate=True)), True),
    "index_fill": (Function(lambda x, i: x.index_fill(0, i, 1)), True),
    "put": (Function(lambda x, i: x.put(i, x[:2])), True),
    "gather": (Function(lambda x, i: x.gather(0, i)), False),
    "index_copy": (Function(lambda x, i: x.index_copy(0, i, x[:2])), False),
    "index_add": (Function(lambda x, i: x.index_add(0, i, x[:2])), False),
    "scatter": (Function(lambda x, i: x.scatter(0, i, 1.0)), False),
    "scatter_reduce": (Function(lambda x, i: x.scatter_reduce(0, i, x, "amax")), False),
}


@every_device
@pytest.mark.parametrize("op", CHECKED)
def test_an_index_out_of_range_names_the_op_the_index_and_the_size(op, device):
    module, wraps = CHECKED[op]
    x, good = floats(5), torch.tensor([-5 if wraps else 0, 4])
    model = assert_matches_eager(module, [(x, good)], device=device)
    before = model(x, good)
    for bad in (5, -6 if wraps else -1, 2**32 + 1):
        index = torch.tensor([2, bad])
        with pytest.raises((IndexError, RuntimeError)):
            module(x, index)
        with pytest.raises(pumice.InputError, match=rf"aten\.{op}\..* index {bad} is out of range for size 5"):
            model(x, index)
    assert torch.equal(model(x, good), before)


def read_views(x, i, j):
    return (
        x[1][i],
        x[:, 1::2][:, j],
        x.transpose(0, 2)[i, :, j],
        x.view(-1, 2, 3)[i, j],
        x.flatten()[7:].view(-1)[i],
        x.flatten()[:60].view(5, 3, 4)[i, j],
        x.diagonal(0, 1, 2)[j, i],
        x.flip(1).gather(1, i.abs().view(1, 3, 1)),
        x.unfold(1, 2, 1)[:, i, :, j],
    )


VIEWS = Function(read_views)


@every_device
def test_reads_through_views(device):
    call = (floats(3, 5, 6), torch.tensor([3, -1, 0]), torch.tensor([1, 0, -2]))
    model = assert_matches_eager(VIEWS, [call], device=device)
    with pytest.raises(pumice.InputError, match="index 2 is out of range for size 2"):
        model(*call[:2], torch.tensor([1, 2, 0]))


def leave_indices_unread(x, unused, cut, overwritten):
    _ = x[unused]
    return x.index_select(0, cut)[:1], x.index_fill(0, overwritten, 1).zero_()


UNREAD = Function(leave_indices_unread)


@every_device
def test_an_index_is_checked_even_if_its_result_is_unread(device):
    good = [floats(5, 3), *(torch.tensor([2, 4]) for _ in range(3))]
    model = assert_matches_eager(UNREAD, [good], device=device)
    for place, op in enumerate(["index", "index_select", "index_fill"], start=1):
        with pytest.raises(pumice.InputError, match=rf"aten\.{op}\..* index 7 is out of range for size 5"):
            model(*good[:place], torch.tensor([2, 7]), *good[place + 1 :])


def test_indices_that_are_all_read_need_no_check_of_their_own():
    module = Function(lambda table, index: table[index].transpose(0, 1)[..., :2].exp())
    model = assert_matches_eager(module, [(floats(5, 6), torch.tensor([[2, 4, 0], [1, 1, 3]]))], device="cpu")
    assert model.explain()["dispatches"] == 1


@every_device
@pytest.mark.parametrize("positions", [1, 2, 4, 5])
def test_a_gather_from_few_computed_positions(device, positions):
    module = Function(lambda x, index: x.sin()[:, index])
    x, index = floats(7, positions), torch.arange(-positions, positions)
    x[0, 0] = float("nan")
    model = assert_matches_eager(module, [(x, index)], device=device)
    with pytest.raises(pumice.InputError, match=f"index {positions} is out of range"):
        model(x, index + 1)


DROPPED_READS = {
    "broadcast beneath a map": lambda x, index: (x[:, :1].expand(7, 3) + 1)[:, index],
    "broadcast map": lambda x, index: x[:, :1].sin().expand(7, 3)[:, index],
    "equal choices": lambda x, index: torch.where(x[:, index] > 0, x, x),
    "never chosen": lambda x, index: torch.where(torch.ones(7, 3, dtype=torch.bool), x, x[:, index]),
    "and false": lambda x, index: (x[:, index] > 0) & torch.zeros(7, 3, dtype=torch.bool),
}


@every_device
@pytest.mark.parametrize("name", DROPPED_READS)
def test_an_index_is_checked_even_if_the_result_ignores_it(device, name):
    x = floats(7, 3)
    model = assert_matches_eager(Function(DROPPED_READS[name]), [(x, torch.tensor([2, 0, 1]))], device=device)
    with pytest.raises(pumice.InputError, match="index 99 is out of range"):
        model(x, torch.tensor([0, 1, 99]))


def test_a_gather_from_few_computed_positions_stores_none():
    module = Function(lambda x, index: (x + 1).gather(1, index))
    model = assert_matches_eager(module, [(floats(5, 3), torch.randint(3, (5, 2)))], device="cpu")
    assert model.explain()["dispatches"] == 1


PUT_THREE = Function(lambda x, mask, values: x.index_put((mask,), values))
SCATTER_THREE = Function(lambda x, mask, values: x.masked_scatter(mask, values))


@every_device
@pytest.mark.parametrize(("module", "count"), [(PUT_THREE, 2), (PUT_THREE, 4), (SCATTER_THREE, 4)])
def test_a_mask_that_does_not_fit_its_values_fails_the_call(module, count, device):
    x, values = floats(6), floats(3)
    model = assert_matches_eager(module, [(x, torch.arange(6) < 3, values)], device=device)
    with pytest.raises(pumice.InputError, match="out of range"):
        model(x, torch.arange(6) < count, values)


@every_device
def test_masks_whose_count_nothing_settles_are_counted(device):
    module = Function(lambda x, rows, columns: x.index_put((rows, columns), x[0, 0]))
    masks = torch.tensor([[1, 0, 1], [0, 1, 1], [0, 0, 0]], dtype=torch.bool)
    assert_matches_eager(
        module, [(floats(3, 3), masks[0], masks[1]), (floats(3, 3), masks[2], masks[2])], device=device
    )


def test_results_that_serve_only_gradients_are_refused():
    module = Function(lambda table, index: torch.embedding_bag(table, index, index[:1], mode=1))
    archive = export_to_bytes(module, (floats(3, 2), torch.arange(3)))
    with pytest.raises(pumice.Error, match="serves only gradients"):
        pumice.load(archive, device="reference")


ADD_ONES = Function(lambda x, index: x.index_add(0, index, torch.ones(1)))


@every_device
def test_no_index_fits_a_target_that_is_empty_in_this_call(device):
    index = torch.tensor([0])
    model = assert_matches_eager(ADD_ONES, [(floats(3), index)], dynamic=({0: Dim("size")}, None), device=device)
    with pytest.raises(pumice.InputError, match="index 0 is out of range for size 0"):
        model(floats(0), index)
