"""Small programs for the faults that `make random-graphs` has found."""

import pytest
import torch
from torch.export import Dim

from support import DEVICES, Function, assert_matches_eager

every_device = pytest.mark.parametrize("device", DEVICES)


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
