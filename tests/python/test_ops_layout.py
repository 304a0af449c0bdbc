"""Ops that see strides and storage, and the out= forms."""

import pytest
import torch
from torch.export import Dim

import pumice
from support import Function, assert_matches_eager, every_device

aten = torch.ops.aten


@Function
def reads_its_layout(x):
    part, columns = x[2:, 1::2], x.permute(2, 0, 1)[:, None]
    numbers = [aten.sym_stride.int(view, axis) for view in (x, part, columns[:, 0]) for axis in range(3)]
    numbers += [aten.sym_storage_offset(part), aten.sym_storage_offset(x), aten.sym_stride.int(x[:, None], 1)]
    return [torch.full((1,), number) for number in numbers], x.as_strided((2, 2), part.stride()[:2], numbers[-3])


@every_device
def test_strides_and_offsets_follow_dynamic_sizes(device):
    calls = [torch.randn(4, 6, 3), torch.randn(7, 9, 5)]
    assert_matches_eager(reads_its_layout, calls, dynamic=(dict.fromkeys(range(3), Dim.AUTO),), device=device)


@Function
def resizes(x):
    shrunk, grown, whole = x.clone().resize_(2, 2), x.clone().resize_(4, 5), x + 1
    whole[1:].resize_(5).neg_()
    return shrunk, grown.view(-1)[:12], whole, x[1].as_strided((2,), (2,))


@every_device
def test_resizing_keeps_the_elements_in_their_order(device):
    assert_matches_eager(resizes, [torch.randn(20)[5:17].view(3, 4)], device=device)


def test_a_tensor_with_views_cannot_grow():
    def forward(x):
        whole = x + 1
        row = whole[0]
        whole.resize_(20).zero_()
        return row

    with pytest.raises(pumice.Error, match="growing a tensor that has views"):
        pumice.compile(Function(forward), (torch.randn(3, 4),), device="cpu")


@Function
def writes_to_out(x, i):
    table = torch.zeros(4, 3, 4)
    torch.atan2(x, x[0], out=table[0])
    torch.add(i, 2, alpha=3, out=table[1])
    torch.pow(x, 2, out=table[2])
    torch.sum(x, 0, out=table[3, 1])
    torch.gt(x, 0, out=i)
    return table, torch.mm(x, x.T, out=torch.empty(0)).add_(1), torch.arange(4, out=torch.empty(4))


@every_device
def test_out_forms(device):
    assert_matches_eager(writes_to_out, [(torch.randn(3, 4), torch.randint(9, (3, 4)))], device=device)
