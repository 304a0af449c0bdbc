"""What takes more than one op: writes and aliasing, state, dynamic sizes and control flow."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from support import Function, assert_matches_eager, both_forms, every_device, pooled_sizes


@Function
def writes_through_views(x):
    y = x.clone()
    row, flat = y[1], y.view(-1)
    before = row + 0
    y[:, 1::2].mul_(3)
    y.t()[2:4, 0] = 7
    y.view(2, 2, 6).permute(2, 0, 1)[-1].add_(x[:2, :2])
    left, right = y.chunk(2, 1)
    left.copy_(right.relu_())
    y.diagonal(1).neg_()
    y[2:].diagonal(-1).zero_()
    whole = x.long()
    whole[0] = x[1] * 9
    whole &= 6
    return before, row + 0, flat + 0, y, whole


@Function
def aliases_and_copies(x):
    y = x + 1
    y.t().reshape(-1).add_(1)
    y.t().contiguous().add_(2)
    y.to(torch.float64).add_(4)
    y.to(torch.float32, copy=True).add_(8)
    y.reshape(-1).add_(16)
    y.t().reshape(3, 2, 4).add_(32)
    y.to(torch.float32).add_(64)
    y.detach()[:, :2].flatten().add_(128)
    y.unsqueeze_(0).transpose_(1, 2)[0, 0].sub_(256)
    return y


@Function
def writes_to_inputs(x, y):
    old = x * y
    x[1:3].add_(y[0])
    y.mul_(2)
    return old, x.sum()


@both_forms
@every_device
def test_writes_and_aliases(device, decomposed):
    x = torch.randn(4, 6)
    assert_matches_eager(writes_through_views, [x], device=device, decomposed=decomposed)
    assert_matches_eager(aliases_and_copies, [x], device=device, decomposed=decomposed)
    assert_matches_eager(writes_to_inputs, [(x, x + 1), (-x, x)], device=device, decomposed=decomposed)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("window", torch.randn(3, 2))
        self.register_buffer("calls", torch.tensor(5), persistent=False)
        self.register_buffer("transposed", torch.randn(2, 3).t())

    def forward(self, x):
        joined = torch.cat([self.window, x], 1)
        self.window.copy_(joined[:, -2:])
        self.calls = self.calls + 1
        self.transposed[:, 0] += x.sum(1)
        return joined * self.calls, self.transposed * 2


stateful = Stateful()


@both_forms
@every_device
def test_mutated_buffers_are_state(device, decomposed):
    calls = [torch.randn(3, n) for n in (4, 1, 7)]
    assert_matches_eager(stateful, calls, dynamic=({1: Dim("n", min=1, max=8)},), device=device, decomposed=decomposed)


@Function
def uses_its_sizes(x):
    n = x.shape[1]
    image = x[None, None]
    return [
        *(x.reshape(-1), x.t().reshape(n, 2, 2), x[:, 1:], x[:, -3:], x[:, ::2], x[:, : n // 2], x[:, -1], x.flip(1)),
        *(torch.arange(n) * n, x / n, x / math.sqrt(4) * (n / 3), x.mean(1), x.new_ones(n, n).triu(1), x.roll(1, 1)),
        *(F.pad(x, (0, 32 - n)), torch.cat([x, x], 1).view(-1, 2), x[:, : math.trunc(n * 0.75)], n * 2 + 1),
        *(F.avg_pool2d(image, 3, 2, 1), F.max_pool2d(image, 2, ceil_mode=True), F.adaptive_avg_pool2d(image, 1)),
        *(F.interpolate(image, scale_factor=2), F.interpolate(image, (3, 2 * n), mode="bilinear")),
    ]


@both_forms
@every_device
def test_dynamic_sizes(device, decomposed):
    for sizes in pooled_sizes(10, 7, 16, 29):
        calls = [torch.randn(4, n) for n in sizes]
        assert_matches_eager(uses_its_sizes, calls, dynamic=({1: Dim.DYNAMIC},), device=device, decomposed=decomposed)


@every_device
def test_derived_sizes(device):
    n = Dim("n", min=1, max=20)
    module = Function(lambda x, y: x[1:].view(-1, 2) @ y.view(2, -1))
    calls = [(torch.randn(2 * k + 1), torch.randn(4 * k)) for k in (3, 2, 20)]
    model = assert_matches_eager(module, calls, dynamic=({0: 2 * n + 1}, {0: 4 * n}), device=device)
    with pytest.raises(pumice.Error):
        model(torch.randn(6), torch.randn(12))


def test_a_dynamic_size_may_be_one():
    module = Function(lambda x: x.softmax(0) + x.shape[0])
    assert_matches_eager(module, [torch.randn(3, 2), torch.randn(1, 2)], dynamic=({0: Dim.AUTO},), device="reference")


def test_a_broken_guard_is_an_error():
    module = Function(lambda x, named: x.view(2, -1).sum(0) if named["a"][0].shape[0] > 4 else x)
    dynamic = ({0: Dim.AUTO}, {"a": [{0: Dim.AUTO}]})
    calls = [(torch.randn(n), {"a": [torch.randn(m)]}) for n, m in ((8, 6), (12, 5), (9, 6), (8, 4))]
    model = assert_matches_eager(module, calls[:2], dynamic=dynamic, device="reference")
    with pytest.raises(pumice.Error, match=r"% 2"):
        model(*calls[2])
    with pytest.raises(pumice.Error, match="named_a_0"):
        model(*calls[3])


def test_numbers_known_only_at_run_time():
    module = Function(lambda x, n: (x * (n + 1) // 2, x + x.max().item(), n // 2))
    calls = [(torch.randn(3), 7), (torch.randn(3), 20)]
    assert_matches_eager(module, calls, dynamic=(None, Dim.DYNAMIC), device="reference")


@Function
def branches(x, y):
    with torch.no_grad():
        y = y.cos()
    with torch.autocast("cpu", enabled=False):
        y = y * 2
    a, b = torch.cond(x.sum() > 0, lambda x, y: (x + y, x.sum(0)), lambda x, y: (x * x.shape[0], y.exp()), (x, y))
    return a, torch.cond(x.shape[0] > 3, torch.sin, torch.neg, (b,))


@both_forms
@every_device
def test_cond_and_wrappers(device, decomposed):
    calls = [(sign * torch.rand(n, 4), torch.randn(4)) for sign, n in ((1, 5), (-1, 2), (-1, 6))]
    assert_matches_eager(branches, calls, dynamic=({0: Dim("n", max=9)}, None), device=device, decomposed=decomposed)
