"""Small models of the kinds that on-device runtimes are known to crash on or get wrong.

Each runs raw and decomposed, on the CPU, on Vulkan, and on Vulkan held to the limits that every device guarantees.
"""

import functools
from typing import Any, NamedTuple

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

from support import TARGETS, Function, assert_matches_eager, both_forms

CASES = {}


class Trial(NamedTuple):
    module: nn.Module
    calls: list[tuple]
    dynamic: Any = None
    tolerance: float = 1e-4
    wholly_on_the_gpu: bool = False


def case(make):
    """Each trial is made once, so that its exports serve every target."""

    @functools.cache
    def seeded():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return make()

    CASES[make.__name__] = seeded
    return make


class Buffers(nn.Module):
    def __init__(self, **buffers):
        super().__init__()
        for name, initial in buffers.items():
            self.register_buffer(name, initial)


def unit_rms(x):
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt()


# Writes by index and through views


@case
def every_update_of_a_repeated_row_counts():
    def add_rows(table, rows, updates):
        return torch.index_put(table - 1, [rows], updates, accumulate=True)

    call = (torch.randn(6, 5), torch.tensor([3, -1, 3, 5, 0, 3, -6]), torch.randn(7, 5))
    return Trial(Function(add_rows), [call], wholly_on_the_gpu=True)


@case
def histograms_are_exact_in_every_dtype():
    """Narrow bins share their words with their neighbours, and the int64 bins carry between their halves."""
    dtypes = [torch.bool, torch.int8, torch.uint8, torch.int16, torch.int32, torch.half, torch.bfloat16, torch.float]

    def histograms(bins, votes, amounts):
        columns = [amounts, *(votes.to(dtype) for dtype in dtypes)]
        return [torch.zeros(71, dtype=c.dtype).index_put([bins], c, accumulate=True) for c in columns]

    call = (torch.randint(70, (5000,)), torch.randint(2, (5000,)), torch.randint(-(1 << 41), 1 << 41, (5000,)))
    return Trial(Function(histograms), [call], tolerance=0, wholly_on_the_gpu=True)


@case
def folded_patches_add_up_where_they_overlap():
    window = {"kernel_size": 3, "stride": 2, "padding": 1}
    module = nn.Sequential(nn.Unfold(**window), nn.ReLU(), nn.Fold((11, 7), **window))
    return Trial(module, [(torch.randn(2, 3, 11, 7),)], wholly_on_the_gpu=True)


@case
def a_cache_write_shares_a_model_with_an_accumulation():
    class Cached(Buffers):
        def forward(self, keys, slots):
            self.keys[:, slots] = keys
            load = keys.new_zeros(3).index_put([slots % 3], keys.sum(dim=(0, 2)), accumulate=True)
            return load, self.keys.sum(dim=1)

    calls = [(torch.randn(2, 5, 12), torch.arange(first, first + 5)) for first in (0, 4, 43)]
    return Trial(Cached(keys=torch.randn(2, 48, 12)), calls, wholly_on_the_gpu=True)


@case
def a_target_that_is_read_later_keeps_its_values():
    def overwrite(x, rows):
        shifted = x - 2
        cleared = shifted.index_put([rows], torch.zeros(()))
        return cleared, shifted.T + 1, x.index_put([rows], x[:3])

    return Trial(Function(overwrite), [(torch.randn(5, 5), torch.tensor([2, 0, 4]))])


@case
def indices_are_broadcast_negative_and_apart():
    def pick(x, tall, wide):
        return x[:, tall, :, wide], x.transpose(0, 3)[wide, tall]

    return Trial(
        Function(pick), [(torch.randn(3, 6, 2, 9), torch.randint(-6, 6, (5, 1)), torch.randint(-9, 9, (1, 4)))]
    )


@case
def an_earlier_view_sees_a_later_write():
    def scale_columns(x):
        grid = x.clone()
        last = grid[-1]
        grid[:, 1::2] *= -4
        return last * 2, grid, grid.clone()

    return Trial(Function(scale_columns), [(torch.randn(3, 7),)])


# Shapes and state


@case
def rotary_angles_come_from_a_table():
    class Rotary(Buffers):
        def forward(self, heads, positions):
            front, back = heads[..., :24], heads[..., 24:]
            return heads * self.cosines[positions] + torch.cat((-back, front), dim=-1) * self.sines[positions]

    angles, length = torch.randn(5000, 48), Dim("length", min=1, max=50)
    calls = [(torch.randn(1, 3, n, 48), torch.randint(5000, (n,))) for n in (6, 50, 1, 2)]
    module = Rotary(cosines=angles.cos(), sines=angles.sin())
    return Trial(module, calls, ({2: length}, {0: length}), wholly_on_the_gpu=True)


@case
def ten_streaming_convolutions_keep_their_history():
    class Streaming(Buffers):
        def forward(self, x):
            extended = torch.cat((self.history, x), dim=-1)
            self.history.copy_(extended[..., -3:])
            return x + torch.tanh(F.conv1d(extended, self.taps, groups=5))

    layers = [Streaming(history=torch.randn(1, 5, 3), taps=torch.randn(5, 1, 4) / 4) for _ in range(10)]
    calls = [(torch.randn(1, 5, n),) for n in (5, 1, 2, 1, 12)]
    return Trial(nn.Sequential(*layers), calls, ({2: Dim("length", min=1, max=12)},), wholly_on_the_gpu=True)


@case
def results_have_the_size_of_the_call():
    class Padded(Buffers):
        def forward(self, tokens):
            rows = self.table[tokens]
            return rows * 2, F.pad(rows, (0, 0, 0, 24 - tokens.size(1)))

    calls = [(torch.randint(60, (1, n)),) for n in (7, 2, 22)]
    return Trial(Padded(table=torch.randn(60, 5)), calls, ({1: Dim("length", min=2, max=22)},))


@case
def an_input_may_have_other_strides_than_at_export():
    image = torch.randn(2, 3, 6, 5)
    return Trial(nn.Conv2d(3, 7, 1), [(image,), (image.contiguous(memory_format=torch.channels_last),)])


# Storage and layout


@case
def softmax_runs_along_any_axis_of_a_packed_tensor():
    class Scores(Buffers):
        def forward(self, image):
            features = F.conv2d(image, self.filters)
            scores = features @ features.mT + self.offsets[self.distances]
            return [(x.softmax(axis), x.log_softmax(axis)) for axis in range(1, 4) for x in (features, scores)]

    module = Scores(filters=torch.randn(7, 3, 1, 1), offsets=torch.randn(9), distances=torch.randint(9, (5, 5)))
    return Trial(module, [(torch.randn(2, 3, 5, 5),)])


@case
def a_vocabulary_is_longer_than_any_texture():
    class Block(Buffers):
        def forward(self, tokens):
            hidden = F.embedding(tokens, self.vocabulary)
            return F.linear(unit_rms(hidden), self.mixer) + hidden

    tokens = torch.tensor([[152_063, 4095, 4096, 16_383, 16_384, 65_536, 0]])
    return Trial(Block(vocabulary=torch.randn(152_064, 24), mixer=torch.randn(24, 24)), [(tokens,)])


@case
def a_volume_is_padded_by_reflection():
    return Trial(Function(lambda x: F.pad(x, [2] * 6, mode="reflect")), [(torch.randn(2, 2, 3, 6, 5),)])


# Numbers and arguments


@case
def activations_hold_far_from_zero():
    def activations(x):
        return x.tanh(), F.gelu(x, approximate="tanh"), F.gelu(x), F.softplus(x), x.pow(3), torch.sin(256 * x)

    return Trial(Function(activations), [(torch.arange(-480, 481) / 4,)], tolerance=1e-3)


@case
def half_precision_norms_survive_squares_that_overflow():
    def norms(x):
        return F.layer_norm(x, x.shape[1:]), F.group_norm(x.unflatten(1, (10, 64)), 5)

    return Trial(Function(norms), [(torch.randn(3, 640).mul(400).half(),)], tolerance=3e-3)


@case
def a_norm_takes_a_weight_that_is_computed():
    return Trial(Function(lambda x, gain: (gain + 1) * unit_rms(x)), [(torch.randn(2, 5, 70), torch.randn(70))])


@case
def comparisons_combine_after_a_product():
    def compare(x, weight):
        y = F.linear(x, weight)
        return [(y < 0) & (y != 0), (y > 0) | (y == 0), y // 2, y % 3]

    whole_numbers = [torch.randint(-2, 3, shape).half() for shape in [(40, 32), (48, 32)]]
    return Trial(Function(compare), [tuple(whole_numbers)])


@case
def rare_arguments_are_honoured():
    def rarities(a, b, divisors):
        return [
            F.conv2d(a[None, None], b[None, None, :2, :3], padding="valid"),
            a.sub(b, alpha=7),
            a.floor_divide(divisors),
            a.where((divisors - 3).bool(), b),
        ]

    return Trial(Function(rarities), [(40 * torch.randn(9, 8), torch.randn(9, 8), torch.randint(1, 5, (9, 8)))])


@pytest.mark.parametrize("target", TARGETS)
@both_forms
@pytest.mark.parametrize("name", CASES)
def test_matches_eager(name, decomposed, target):
    module, calls, dynamic, tolerance, wholly_on_the_gpu = CASES[name]()
    options = {"dynamic": dynamic, "decomposed": decomposed, "tolerance": tolerance, **TARGETS[target]}
    model = assert_matches_eager(module, calls, **options)
    if wholly_on_the_gpu and target != "cpu":
        assert model.explain()["cpu_nodes"] == []
