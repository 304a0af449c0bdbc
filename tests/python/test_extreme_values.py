"""Values at which formulas that are equal on paper differ in floats."""

import pytest
import torch
import torch.nn.functional as F

from support import Function, assert_matches_eager, every_device

interpolates = Function(lambda a, b, weight: (a.lerp(b, 1.0), b.lerp(a, 0.0), a.lerp(b, weight)))


@every_device
def test_lerp_is_exact_at_both_ends(device):
    call = torch.tensor([1e10, 1, 4, -1e9]), torch.tensor([1, 1e10, 2, 3]), torch.tensor([1, 0, -0.75, 1])
    assert_matches_eager(interpolates, [call, (call[0], torch.ones(4), torch.ones(4))], device=device)


attends = Function(lambda x, mask: F.scaled_dot_product_attention(x, x, x, mask))


@every_device
def test_half_attention_keeps_its_float32_mask(device):
    call = torch.randn(1, 2, 2, 8).half(), torch.tensor([[0, -1e9], [-1e9, -1e9]])
    assert_matches_eager(attends, [call], device=device, tolerance=2e-3)


class ScaledProduct(torch.nn.Module):
    def __init__(self, op, scales):
        super().__init__()
        self.op = op
        self.linear = torch.nn.Linear(32, len(scales), bias=False, dtype=scales.dtype)
        self.register_buffer("scales", scales)

    def forward(self, x):
        return self.op(self.linear(x), self.scales)


@every_device
@pytest.mark.parametrize(("op", "extreme"), [(torch.div, 0), (torch.mul, torch.inf)])
def test_a_scale_that_makes_a_product_infinite(device, op, extreme):
    assert_matches_eager(ScaledProduct(op, torch.tensor([extreme, 1.0, 2.0])), [torch.randn(2, 32)], device=device)


@every_device
def test_a_small_scale_after_a_half_product(device):
    module = ScaledProduct(torch.mul, torch.tensor([1e-6, 2e-7, 5e-7]).half())
    assert_matches_eager(module, [(torch.randn(4, 32) * 5000).half()], device=device, tolerance=2e-3)


def test_equal_scores_weigh_the_same_however_large():
    q, k, v = torch.zeros(1, 16, 330, 32), torch.zeros(1, 16, 330, 32), torch.randn(1, 16, 330, 32).half().float()
    q[..., 0], k[..., 0] = torch.logspace(0, 4, 330).half(), 3000
    module = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v))
    assert_matches_eager(module, [(q, k, v)], device="vulkan", precision="fp16", tolerance=1e-3)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_follows_scores_that_jump_between_blocks_of_keys(causal):
    """There are enough queries for a GPU's tall tiles, which weigh a block by an earlier peak where they can."""
    q, k, v = (torch.randn(1, 16, 330, 16).half().float() for _ in range(3))
    q[..., 0] = 4
    steps = torch.arange(330) // 64
    for head, levels in enumerate([steps * 3, steps * 5, steps * 30, steps * -30, (steps == 0) * -500, steps % 2 * 12]):
        k[0, head, :, 0] = levels
    k[0, 6, 200, 0], k[0, 7, 200, 0] = 100, -torch.inf
    k[0, 8, 200, 0] = 0 if causal else torch.nan
    module = Function(lambda q, k, v: F.scaled_dot_product_attention(q, k, v, is_causal=causal))
    assert_matches_eager(module, [(q, k, v)], device="vulkan", precision="fp16", tolerance=2e-3)
