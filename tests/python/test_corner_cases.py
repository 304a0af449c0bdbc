"""Small programs for the faults that `make random-graphs` has found."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from support import Function, assert_matches_eager, every_device


@Function
def writes_through_overlapping_views(x, i):
    y = x.clone()
    windows = y.unfold(1, 3, 1)
    before = windows + 0
    windows[:, 1].mul_(2)
    windows[i, 2, 1] = 9.0
    y.unfold(1, 2, 2).mT[:, 0].add_(1)
    y[1].expand(3, -1)[2, 1:].neg_()
    y[0, :1].expand(4).fill_(5)
    x.as_strided((2, 2), (3, 2), 1).sub_(y[:2, :2])
    zeros = torch.zeros(4)
    zeros.unfold(0, 2, 2).neg_()
    return before, windows + 0, y, 1 / zeros


@every_device
def test_writes_through_unfold_expand_and_as_strided(device):
    calls = [(torch.randn(3, n), torch.tensor([2, 0])) for n in (6, 10)]
    assert_matches_eager(writes_through_overlapping_views, calls, dynamic=({1: Dim.AUTO}, None), device=device)


@Function
def strides_from_a_dynamic_offset(x):
    return x[1:, -2:].as_strided((2, 2), (1, 2)), (x.t() * 2)[1:, 1].as_strided((3,), (2,))


@every_device
def test_as_strided_starts_at_a_views_dynamic_offset(device):
    calls = [torch.randn(3, n) for n in (6, 9)]
    assert_matches_eager(strides_from_a_dynamic_offset, calls, dynamic=({1: Dim.DYNAMIC},), device=device)


attends_to_itself = Function(lambda x: F.scaled_dot_product_attention(x, x, x))


@every_device
def test_attention_with_a_dynamic_head_size(device):
    calls = [torch.randn(2, 3, n) for n in (6, 9)]
    assert_matches_eager(attends_to_itself, calls, dynamic=({2: Dim.DYNAMIC},), device=device)


joins_a_lone_element = Function(lambda x, y: (torch.cat([x, y]), y.long().slice_scatter(x.long(), 0, 1, None, 2)))


@every_device
def test_a_guarded_load_from_before_the_start(device):
    assert_matches_eager(joins_a_lone_element, [(torch.randn(1) * 9, torch.randn(2) * 9)], device=device)


cancels_itself = Function(lambda x: (x * 0, x - x))


@every_device
def test_float64_that_cancels_keeps_nan(device):
    x = torch.tensor([1.5, torch.inf, torch.nan, -1e300], dtype=torch.float64)
    assert_matches_eager(cancels_itself, [x], device=device)


@every_device
def test_halves_are_rounded_between_products(device):
    """1 + 2^-11 rounds to 1, so the second product is 0."""
    a, b = torch.tensor([[1, 2**-11], [1, 0]]).half(), torch.ones(2, 2).half()
    assert_matches_eager(
        Function(lambda a, b, c: c @ (a @ b)), [(a, b, torch.tensor([[4096, -4096]]).half())], device=device
    )


@every_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_narrow_product_is_rounded_after_its_bias(device, dtype):
    """The sums are 1 + 2^-12, which would round to 1 and so cancel against the bias."""
    x, weights, bias = torch.tensor([[1, 2**-12]] * 4).to(dtype), torch.ones(4, 2).to(dtype), -torch.ones(4).to(dtype)

    def products(x, weights, bias):
        scaled = torch.baddbmm(bias, x[None], weights.T[None], alpha=2, beta=2)
        return F.linear(x, weights, bias), F.conv1d(x.T[None], weights[..., None], bias), scaled

    assert all(result.all() for result in products(x, weights, bias))
    assert_matches_eager(Function(products), [(x, weights, bias)], device=device)


@every_device
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_floats_are_rounded_between_fused_ops(device, dtype):
    """Each sum is 1 + 2^-12, which rounds to 1."""
    one, tiny = torch.ones(4, 4, dtype=dtype), torch.full((4, 4), 2**-12, dtype=dtype)
    rows, signs = torch.tensor([[1, 2**-12, 0, 0]] * 4).to(dtype), torch.tensor([[1, -1, 0, 0]] * 4).to(dtype).T

    def chains(one, tiny, rows, signs):
        uneven = one + tiny * signs.T.relu()
        added = torch.addmm(tiny, one, torch.eye(4, dtype=dtype))
        return one + tiny - one, rows @ one - one, (added.float() - 1).to(dtype), uneven @ signs, one + tiny > one

    assert not any(result.any() for result in chains(one, tiny, rows, signs))
    assert_matches_eager(Function(chains), [(one, tiny, rows, signs)], device=device)


@every_device
def test_truncated_quotients_of_halves_round_where_pytorch_does(device):
    divide = Function(lambda a, b: [a.div(by, rounding_mode="trunc") for by in (b, b[1], 0.3)])
    assert_matches_eager(
        divide, [(torch.arange(1, 2000).div(64).half(), torch.full((1999,), 0.3).half())], device=device
    )
