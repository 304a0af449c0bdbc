"""The ops that are said in terms of others, from raw exports. Decomposing would replace most of them."""

import importlib
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from support import DEVICES, Function, assert_matches_eager, needs_newer_torch
from test_ops import floats, integers

aten = torch.ops.aten
CASES = {}


def case(*inputs, tolerance=1e-4):
    return lambda function: CASES.setdefault(function.__name__, (Function(function), inputs, tolerance))


ODD = torch.tensor([0, -0.0, 1, -2, math.inf, -math.inf, math.nan])


@case(floats(3, 4), floats(4), ODD)
def pointwise(x, y, odd):
    column = odd[:, None]
    return [
        *(x.deg2rad(), x.rad2deg(), odd.isposinf(), odd.isneginf(), x.isreal(), odd[:4].heaviside(y), odd[:4].sinc()),
        *(odd.isclose(column), odd.expand(7, 7).isclose(column, 0.5, 0.6, True)),
        *(F.hardshrink(odd, 1), F.softshrink(odd)),
        *(x.logit(0.1), x.logit(), odd.logaddexp(column), odd.logaddexp2(column), odd.xlogy(column), x.xlogy(2)),
        *(torch.special.xlog1py(odd, column), torch.special.ndtr(x), torch.special.entr(odd), x.ldexp(y.long())),
        *(x.float_power(2), x.round(decimals=2), (x * 99).round(decimals=-1), aten.log_sigmoid_forward(x)[0]),
        torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        torch.fake_quantize_per_channel_affine(x, y.abs(), torch.arange(4, dtype=torch.int32), 1, -8, 7),
    ]


@case(torch.tensor([0, 1, -12, 127, 89, 55], dtype=torch.int8), torch.tensor([1836311903, 1134903170, -6, 0]).int())
def divisors(small, large):
    return [small.gcd(small[:, None]), large.gcd(large[:, None]), small[:3].lcm(small[:3, None] // 3)]


@case(floats(3, 4, 5), floats(5))
def reductions(x, y):
    holes = x.log()
    return [
        *(holes.nansum(), holes.nansum(1, True), holes.nanmean((0, 2)), x.relu().count_nonzero(1), *x.aminmax(dim=2)),
        *(x[0].trace(), x.dist(y, 3), F.pairwise_distance(x, y), x.renorm(2, 1, 3.5), torch.linalg.norm(x)),
        *(torch.linalg.norm(x, 1, (2, 0)), torch.linalg.norm(x[0], -math.inf), torch.linalg.matrix_norm(x)),
        *(torch.linalg.norm(x[0, :0], math.inf), x.diff(2, 1, x[:, :1]), (x > 0).diff(), x.sum_to_size(4, 1)),
        *(torch.trapezoid(x, y), torch.trapezoid(x, dx=2, dim=1), torch.cumulative_trapezoid(x, x[0], dim=1)),
    ]


@case(floats(2, 3, 4), floats(4, 3), floats(4))
def algebra(x, m, v):
    return [
        *(torch.tensordot(x, m, ([2, 1], [0, 1])), torch.tensordot(x, m[:1], ([2], [0])), x.inner(v), v.vdot(v)),
        *(torch.linalg.vecdot(x, v), m.addr(v, m[0], beta=2, alpha=-1), x.kron(m), x.cross(x.flip(0), dim=1)),
        *(torch.linalg.multi_dot([v, m, x[0]]), m[:3].matrix_power(5), m[:3].matrix_power(0)),
    ]


@case(floats(2, 4, 6), floats(3))
def assembling(x, v):
    return [
        *(*torch.atleast_3d(v, x[0], v[0]), torch.hstack([v, v[0]]), torch.hstack([x, x]), torch.vstack([v, v])),
        *(torch.dstack([v, v]), torch.column_stack([v, x[0, :3]]), torch.block_diag(x[0], v, v[0])),
        *(torch.cartesian_prod(v, x[0, 0]), *x.hsplit(2), *x.vsplit([1]), *x.dsplit([4, 2, -1]), x.mH, x.fliplr()),
        *(x.flipud(), *(x.rot90(k, (2, 0)) for k in range(-1, 3)), F.channel_shuffle(x, 2), v.diag(-1), x[0].diag(1)),
        *(x.diag_embed(1, 3, 0), x[0, :2].diagflat(), x[0, :, :2].T.repeat(4, 1).fill_diagonal_(7, wrap=True)),
        nn.utils.rnn.pad_sequence([x[0], x[1, :1]], True, -1),
        *(torch.tril_indices(4, 3, -1), torch.triu_indices(2, 5, 1, dtype=torch.int32), torch.logspace(-1, 2, 5)),
        *(torch.hann_window(7), torch.hamming_window(6, False), torch.blackman_window(5), torch.bartlett_window(6)),
        *(torch.hann_window(1, False), torch.linspace(v[0], 2, 4)),
        F.affine_grid(x[:, :2, :3], (2, 1, 3, 4), align_corners=False),
        F.affine_grid(x[:, :3, :4], (2, 1, 2, 3, 4), align_corners=True),
    ]


@case(floats(5, 4), floats(5, 4), torch.tensor([3, 1, 0, 2, 1]), floats(4).abs())
def losses(x, y, classes, weight):
    p, q, sign = x.sigmoid(), y.sigmoid(), y.sign()
    return [
        *(F.mse_loss(x, y), F.l1_loss(x, y, reduction="sum"), F.smooth_l1_loss(x, y, beta=0.5, reduction="none")),
        *(F.huber_loss(x, y), F.binary_cross_entropy(p, q, weight), F.kl_div(x, q, reduction="sum")),
        *(F.binary_cross_entropy_with_logits(x, q, pos_weight=weight), F.soft_margin_loss(x, sign)),
        *(F.poisson_nll_loss(x, q * 3, full=True), F.hinge_embedding_loss(x, sign), F.margin_ranking_loss(x, p, sign)),
        *(F.cosine_embedding_loss(x, y, sign[:, 0]), F.triplet_margin_loss(x, y, p, swap=True)),
        *(F.multi_margin_loss(x, classes, 2, weight=weight), F.nll_loss(x, classes, weight, ignore_index=1)),
        F.multilabel_margin_loss(x, (classes[:, None] - torch.arange(4)).clamp(min=-1)),
        *(F.cross_entropy(x, classes, weight, ignore_index=3, label_smoothing=0.2), F.cross_entropy(x[0], classes[0])),
        *(F.cross_entropy(x, q, label_smoothing=0.1), F.cross_entropy(x.T[None], classes[None], reduction="none")),
    ]


@case(floats(40, 50).half() * 30, integers(0, 50, 40), tolerance=2e-3)
def halves_are_summed_in_fp32(x, classes):
    return [F.mse_loss(x, x.flip(0)), F.cross_entropy(x, classes), x.dist(-x), x.logaddexp(x.flip(1))]


@case(floats(9, 2), floats(9).abs(), torch.tensor([-1, 0, 0.3, 2]), torch.tensor([2, 0, 4, 3]))
def binning(x, weight, edges, lengths):
    offsets = lengths.cumsum(0) - 1
    return [
        *(*x.histogram(4), *x[:, 0].histogram(edges, weight=weight, density=True), *x.histogram(3, range=(-1, 0.5))),
        *(*x[:1, 0].histogram(3), torch.histogramdd(x, [2, 3], weight=weight).hist),
        *(torch.segment_reduce(x, kind, lengths=lengths, unsafe=True) for kind in ("sum", "mean", "max", "prod")),
        torch.segment_reduce(x, "mean", offsets=offsets, unsafe=True, initial=2),
    ]


@case(torch.tensor([1, -2, math.inf, -math.inf, math.nan]))
def nothing_cancels_a_nan(x):
    return [x * 0, x.new_zeros(5) * x + 1, x - x, x.addr(x[:1], x, beta=0, alpha=0), x / x, 0 / x, x + -x]


@case(floats(1, 2, 9, 150).half(), (floats(1, 6, 7, 2) * 1.5).half(), tolerance=2e-3)
def halves_sample_where_pytorch_does(x, grid):
    return [F.grid_sample(x, grid, mode, "reflection", False) for mode in ("nearest", "bilinear", "bicubic")]


@case(floats(2, 4), floats(2, 3), floats(12, 4), floats(12, 3), floats(12))
def cells(x, h, w, u, b):
    return [
        *(*torch.lstm_cell(x, (h, -h), w, u, b, -b), torch.gru_cell(x, h, w[:9], u[:9], b[:9], b[3:])),
        *(torch.rnn_tanh_cell(x, h, w[:3], u[:3]), torch.rnn_relu_cell(x, h, w[:3], u[:3], b[:3], b[:3])),
    ]


@case(floats(2, 5, 8), floats(24, 8) / 3, floats(24), torch.arange(5) > torch.tensor([[4], [2]]))
def fused_attention(x, w, b, padding):
    projections, heads = (8, 2, w, b, w[:8], b[:8]), x.view(2, 4, 5, 2)
    rest = (1e-5, *b.chunk(3), b[:8], w, b, w.T, b[8:16])
    return [
        *aten._native_multi_head_attention(x, -x, x.flip(1), *projections, padding, True, True, 1),
        aten._native_multi_head_attention(x, x, x, *projections, None, False)[0],
        aten._transformer_encoder_layer_fwd(x, *projections, True, True, *rest, padding, 1),
        aten._transformer_encoder_layer_fwd(x, *projections, False, False, *rest),
        *aten._scaled_dot_product_flash_attention_for_cpu(heads, heads[:, :2], heads[:, 2:], is_causal=True),
    ]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_composite_ops_match_eager(name, device):
    module, inputs, tolerance = CASES[name]
    assert_matches_eager(module, [inputs], device=device, tolerance=tolerance)


@needs_newer_torch("can't broadcast the first operand when NaNs are equal")
@pytest.mark.parametrize("device", DEVICES)
def test_isclose_broadcasts_with_equal_nans(device):
    assert_matches_eager(Function(lambda x: x.isclose(x[:, None], 0.5, 0.6, True)), [ODD], device=device)


@needs_newer_torch("can't export pad_sequence with a side")
@pytest.mark.parametrize("device", DEVICES)
def test_sequences_padded_on_the_left(device):
    module = Function(lambda x: nn.utils.rnn.pad_sequence([x[0], x[1, :1]], True, -1, "left"))
    assert_matches_eager(module, [torch.randn(2, 4, 6)], device=device)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_grouped_product_never_copies_a_matrix_for_each_row(device):
    importlib.import_module("transformers.integrations.moe")  # It registers the op.
    module = Function(lambda x, w, ends: torch.ops.transformers.grouped_mm_fallback(x, w.mT, ends))
    inputs = floats(30, 40), floats(4, 24, 40), torch.tensor([3, 3, 20, 28], dtype=torch.int32)
    model = assert_matches_eager(module, [inputs], device=device)
    assert model.explain()["activation_bytes"] < 30 * inputs[1][0].nbytes / 2


@pytest.mark.parametrize("device", DEVICES)
def test_formulas_take_dynamic_sizes(device):
    def forward(x, classes):
        return [
            F.cross_entropy(x, classes, label_smoothing=0.1),
            x.diff(dim=0),
            x[:, 0].diag(1),
            torch.block_diag(x, x),
        ]

    rows = {0: torch.export.Dim.DYNAMIC}
    calls = [(floats(count, 4), integers(0, 4, count)) for count in (5, 9)]
    assert_matches_eager(Function(forward), calls, dynamic=(rows, rows), device=device)
