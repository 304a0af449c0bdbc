"""The forms that the CPU runs by a shorter way, at sizes large enough to take it."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from support import Function, assert_matches_eager


def joins(a, b, axis):
    parts = torch.cat([a, b.sin(), a.narrow(axis, 1, 1), a.flip(axis)], axis)
    nested = torch.cat([parts.narrow(axis, 2, 9), b], axis)
    padded = F.pad(parts, (1, 2, 3, 0), value=0.5)
    return (
        parts.relu() + parts.flip(axis),
        nested * 2,
        padded,
        torch.stack([a, b], axis),
        torch.cat([a > 0, b < 0], axis),
    )


@pytest.mark.parametrize("axis", [1, 2, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_maps_over_concatenations(axis, dtype):
    calls = [tuple(torch.randn(2, batch, 17, 9, 33).to(dtype)) for batch in (3, 2, 7)]
    module, batch = Function(lambda a, b: joins(a, b, axis)), {0: Dim("batch")}
    assert_matches_eager(module, calls, dynamic=(batch, batch), device="cpu", tolerance=torch.finfo(dtype).eps * 4)


@pytest.mark.parametrize("count", [24, 48, 49])
def test_a_concatenation_of_many_parts(count):
    module = Function(lambda x: torch.cat([x[:, i : 2 * i + 1] for i in range(count)], 1).exp())
    assert_matches_eager(module, [(torch.randn(150, 100),)], device="cpu")


def test_each_part_of_a_concatenation_checks_its_indices():
    module = Function(lambda table, first, second: torch.cat([table[first], table[second]]) + 1)
    call = torch.randn(5, 300), torch.tensor([0, 4, 2, -1]), torch.tensor([3, 1, 1, 0, -5])
    model = assert_matches_eager(module, [call], device="cpu")
    for first, second in [(call[1] + 1, call[2]), (call[1], call[2] + 2)]:
        with pytest.raises(pumice.InputError, match="index 5 is out of range"):
            model(call[0], first, second)


POOLS = {
    "max": nn.MaxPool2d(3, 2, 1),
    "max past the edge": nn.MaxPool2d((2, 3), (3, 2), (0, 1), ceil_mode=True),
    "dilated max": nn.MaxPool2d(3, 1, 1, dilation=2),
    "mean": nn.AvgPool2d(3, 1, 1),
    "mean of the inside": nn.AvgPool2d(5, 2, 2, ceil_mode=True, count_include_pad=False),
    "max over zeros": nn.Sequential(nn.ZeroPad2d((2, 0, 0, 1)), nn.MaxPool2d(3, 1)),
    "mean over ones": nn.Sequential(nn.ConstantPad2d((1, -1, 1, 2), 1.0), nn.AvgPool2d(3, 1)),
    "max in three axes": nn.MaxPool3d(3, 1, 1),
}


@pytest.mark.parametrize("channels_last", [False, True])
@pytest.mark.parametrize("name", POOLS)
def test_pooling(name, channels_last):
    module = nn.Sequential(*[nn.Conv2d(19, 19, 1)] * channels_last, POOLS[name])
    calls = [(torch.randn(2, 19, height, 41) - 1,) for height in (20, 14, 38)]
    calls[1][0][0, 3, 4, 40] = math.nan
    assert_matches_eager(module, calls, dynamic=({2: Dim.AUTO},), device="cpu")


def test_hardswish_and_its_gate():
    module = Function(lambda x, y: (F.hardswish(x), y * F.hardsigmoid(x)))
    x = torch.cat([torch.linspace(-4, 4, 321), torch.tensor([-math.inf, math.inf, math.nan, -1e30])])
    assert_matches_eager(module, [(x, torch.randn_like(x))], device="cpu", tolerance=2e-7)


@pytest.mark.parametrize(("groups", "inputs", "outputs"), [(32, 4, 4), (17, 3, 5), (6, 8, 24), (12, 1, 2), (9, 5, 1)])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_narrow_groups_share_tasks(groups, inputs, outputs, precision):
    module = nn.Sequential(nn.Conv2d(groups * inputs, groups * outputs, 3, padding=1, groups=groups), nn.SiLU())
    call = (torch.randn(2, groups * inputs, 19, 15),)
    assert_matches_eager(
        module, [call], device="cpu", precision=precision, tolerance=1e-3 if precision == "fp16" else 1e-5
    )
