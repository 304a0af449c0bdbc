"""Each family of ops against eager PyTorch. Exporting is slow, so a case is one module with many results."""

import math

import pytest
import torch
import torch.nn.functional as F

from support import DEVICES, Function, assert_matches_eager, both_forms, needs_newer_torch

CASES = {}
_seed = torch.Generator().manual_seed(0)


def floats(*shape):
    return torch.randn(shape, generator=_seed)


def integers(low, high, *shape):
    return torch.randint(low, high, shape, generator=_seed)


def case(*inputs, tolerance=1e-4):
    def register(function):
        CASES[function.__name__] = (Function(function), inputs, tolerance)

    return register


@case(floats(3, 5), floats(5), floats(3, 1))
def arithmetic(x, y, z):
    return [
        *(x + y, torch.add(x, z, alpha=2.5), x - 3, torch.sub(y, z, alpha=10), 2 - x, x * z, x / y, 3 / x),
        *(x**2, x**3, x**-2, x**0, x.abs() ** 0.5, x.abs() ** -0.5, x.abs() ** 1.7, 2**x, x.abs() ** y),
        *(x % y, x.fmod(0.7), x // y, torch.div(x, y, rounding_mode="trunc"), torch.atan2(x, y)),
        *(torch.minimum(x, y), torch.maximum(x, z), x.clamp(-0.5, 0.3), x.clamp(max=0.1), x.clamp(y, z)),
        *(x.addcmul(y, z, value=2), x.addcdiv(y, z), x.lerp(y, 0.3), torch.fmax(x.log(), y)),
        *(torch.where(x > y, x, z), torch.where(x <= 0, 1.0, x), x.masked_fill(y < 0, -math.inf)),
    ]


@case(integers(-20, 20, 4, 5), torch.tensor([-7, -2, 1, 3, 5]), floats(4, 5) > 0, floats(5) > 0)
def integer_arithmetic(a, b, p, q):
    return [
        *(a // b, a % b, a.fmod(b), torch.div(a, b, rounding_mode="trunc"), a / b, a**2, a ** b.abs(), a.sign()),
        *(a & b, a | 6, a ^ b, ~a, a << 3, a >> b.abs(), a * 2**40 + 1, a.clamp(-3, 4), a.floor(), -a.abs()),
        *(a == b, a != 3, a < b, a <= 0, a > 0.5, a >= b),
        *(p + q, p * q, p & q, p | q, p ^ q, ~p, p < q, p >= q, torch.maximum(p, q)),
        *(torch.logical_and(a, p), torch.logical_or(p, q), torch.logical_xor(a, b), torch.logical_not(a)),
    ]


@case(integers(0, 100, 6), floats(6), torch.tensor(3), torch.tensor(1.5))
def type_promotion(a, x, whole, real):
    byte, small, flag = a.to(torch.uint8), a.to(torch.int8), a > 50
    return [
        *(byte + small, byte * 3, small + whole, small * real, a.int() + a, flag + 1, flag * 2.5, flag + byte),
        *(a * 0.5, x + a, whole + real, whole * 2, a.sqrt(), a.clamp(max=20.5), torch.where(flag, small, 0.5)),
        *(small.sum(), flag.sum(), byte.any(), torch.cat([a, x]), (x * 9).long(), x.bool(), x.type_as(a)),
        *(x.double() + real, x + real.double(), x.half().float(), x.bfloat16().float()),
    ]


@case((floats(4, 48) * 300).half(), floats(48).half(), tolerance=3e-3)
def half_precision(x, w):
    return [
        *(x * 1e-6 * w, w * 1e-3 * 1e5, x / 1e5, x + w.bfloat16(), x * torch.tensor(0.5), F.gelu(w), F.silu(w)),
        *(F.layer_norm(x, (48,), w, w), F.rms_norm(x, (48,), w), F.group_norm(x.view(2, 4, 24), 2), x.std(1)),
        *((x.abs() * 20).mean(1), (x / 100).softmax(1), x.softmax(1, dtype=torch.float32), F.linear(x, w[None])),
    ]


@case(floats(4, 9), torch.tensor([0.5, 1.5, -2.5, math.inf, -math.inf, math.nan]))
def functions(x, special):
    unit, positive = x.tanh() * 0.99, x.abs() + 0.1
    return [
        *(f(x) for f in (torch.exp, torch.expm1, torch.exp2, torch.sigmoid, torch.erf, torch.sin, torch.cos)),
        *(f(x) for f in (torch.atan, torch.sinh, torch.cosh, torch.asinh, torch.reciprocal, torch.square, torch.frac)),
        *(f(unit) for f in (torch.tan, torch.asin, torch.acos, torch.atanh, torch.log1p)),
        *(f(positive) for f in (torch.log, torch.log2, torch.log10, torch.sqrt, torch.rsqrt)),
        *(f(special) for f in (torch.floor, torch.ceil, torch.trunc, torch.round, torch.sign, torch.relu)),
        *(f(special) for f in (torch.isnan, torch.isinf, torch.isfinite)),
        *(torch.acosh(positive + 1), torch.acosh(x * 1e30), torch.asinh(x * 1e30), torch.asinh(x * 1e-9)),
        special.nan_to_num(1.0, 2.0, -3.0),
    ]


@case(floats(2, 4, 6) * 4, floats(4))
def activations(x, slope):
    return [
        *(f(x) for f in (F.relu, F.relu6, F.hardtanh, F.hardsigmoid, F.hardswish, F.silu, F.gelu, F.leaky_relu)),
        *(f(x) for f in (F.elu, F.selu, F.softplus, F.mish, F.logsigmoid, F.glu)),
        *(F.gelu(x, approximate="tanh"), F.hardtanh(x, -2, 0.5), F.leaky_relu(x, 0.3), F.celu(x, 0.7)),
        *(F.softplus(x, 2, 3), F.threshold(x, 0.2, 7), F.prelu(x, slope), F.dropout(x, 0.5, training=False) + 1),
        *(f(x + 1, 0.5, training=False, inplace=True) for f in (F.dropout, F.dropout1d, F.alpha_dropout)),
        *torch.native_dropout(x, 0.5, False),
    ]


@case(floats(3, 4, 5), integers(0, 3, 4, 6))
def reductions(x, ties):
    return [
        *(x.sum(), x.sum((0, -1)), x.sum(1, keepdim=True), x.mean(), x.mean((1, 2)), x.prod(1), x[0, 0, 0].sum(0)),
        *(x.max(), x.amax((0, 2)), x.amin(1, True), *x.max(1), *ties.min(1, True), ties.argmax(), ties.argmin(0)),
        *(x.log().argmax(2), (x > 1).any(1), (x > -1).all((0, 2)), ties.all(), ties.sum(0, dtype=torch.int32)),
        *(x.var(), x.var(1, unbiased=False), x.std((0, 1), keepdim=True), *torch.var_mean(x, 2, correction=2)),
        *(x.logsumexp(1), x.norm(dim=1), x.norm(1, 0), x.norm(3, 2), x.norm(math.inf, 1), F.normalize(x)),
        *(x[:0].sum(0), x[:0].prod(0), F.cosine_similarity(x, x[:1] + 1)),
    ]


@case(floats(2, 6, 3, 4) * 3 + 1, floats(6), floats(6), floats(3, 4))
def norms(x, w, b, plane):
    return [
        *(x.softmax(1), x.softmax(-1), x.log_softmax(2), F.layer_norm(x, (4,))),
        *(F.layer_norm(x, (3, 4), plane, plane, eps=0.1), *torch.native_layer_norm(x, (3, 4), plane, None, 1e-5)),
        *(F.rms_norm(x, (3, 4), plane), F.group_norm(x, 3, w, b), F.group_norm(x[:, :, 0, 0], 2, eps=0.1)),
        *(F.batch_norm(x, b, w.abs(), w, b), F.batch_norm(x[:, :, 0, 0], b, w.abs(), eps=0.1)),
        *(F.batch_norm(x, None, None, w, b, training=True), F.instance_norm(x, weight=w, bias=b)),
        *(torch._weight_norm(x, w.view(1, 6, 1, 1), 1), torch._weight_norm(x, w[0], -1)),
    ]


@case(floats(2, 3, 4, 5), floats(6, 5), floats(6), floats(3, 5, 2))
def products(x, w, b, y):
    matrix, vector = x[0, 0], w[0]
    return [
        *(F.linear(x, w, b), F.linear(vector, w), F.linear(x, vector), x @ w.T, x @ y, matrix @ y, vector @ y),
        *(x @ vector, vector @ vector, x[:, :1] @ y, torch.bmm(x[0], y), matrix.mv(vector), b.outer(vector)),
        *(torch.addmm(b, matrix, w.T, beta=0.5, alpha=2), torch.addmm(b * math.nan, matrix, w.T, beta=0)),
        *(torch.baddbmm(b[:2], x[1], y, alpha=-1), matrix[:, :0] @ w.T[:0]),
        *(torch.addbmm(b[:2], x[1], y, beta=2), F.bilinear(x, x[..., :2], y, b[:3])),
    ]


@case(floats(2, 3, 4, 5), floats(3, 5, 4), floats(4, 4))
def einsum(x, y, square):
    return [
        *(torch.einsum("bhqd,hdk->bqhk", x, y), torch.einsum("...ij,...jk", x, y[:1]), torch.einsum("ii", square)),
        *(torch.einsum("abcd,bde,ec->da", x, y, square), torch.einsum("ij,hdj->hi", square, y)),
        *(torch.einsum("i,j->ji", square[0], y[0, :, 0]), torch.einsum("b...d->d...", x)),
    ]


@case(floats(2, 4, 7, 8), floats(6, 4, 3, 2), floats(6))
def convolutions(x, w, b):
    return [
        *(F.conv2d(x, w, b), F.conv2d(x, w, stride=(2, 3), padding=(1, 2), dilation=(2, 1)), F.conv2d(x[0], w, b)),
        *(F.conv2d(x, w, padding="same"), F.conv2d(x, w, padding="same", dilation=3), F.conv2d(x, w, padding="valid")),
        *(F.conv2d(x, w[:, :2], b, groups=2), F.conv2d(x, w[:4, :1], padding=1, groups=4)),
        *(F.conv1d(x[:, :, 0], w[..., 0], b, 2, 1), F.conv3d(x[None], w[:, :2, None], b, padding=(1, 0, 1))),
        F.conv_transpose2d(x, w[:4], b[:4], stride=(2, 3), padding=(3, 0), output_padding=1, dilation=(1, 2)),
        F.conv_transpose1d(x[:, :, 0], w[:4, :3, :, 0], b, stride=2, groups=2),
    ]


@case(floats(2, 4, 5, 8), floats(2, 4, 7, 8), floats(2, 4, 7, 6), floats(2, 1, 5, 7))
def attention(q, k, v, bias):
    attend = F.scaled_dot_product_attention
    hides_a_row = (bias > 0) & (torch.arange(5) != 2)[:, None]
    return [
        *(attend(q, k, v, scale=0.1), attend(q, k, v, is_causal=True), attend(q, k, v, bias)),
        *(attend(q, k, v, hides_a_row), attend(q, k[:, :2], v[:, :2], enable_gqa=True), attend(q[0], k[0, :1], v[0])),
    ]


@case(floats(2, 3, 7, 10))
def pooling(x):
    return [
        *(F.max_pool2d(x, 2), F.max_pool2d(x - 9, 3, 2, 1), F.max_pool2d(x, 2, 2, 1, ceil_mode=True)),
        *(*F.max_pool2d(x.round(), (2, 3), 2, 1, 2, True, True), F.max_pool1d(x[0], 3), F.max_pool3d(x, 2, 1)),
        *(F.avg_pool2d(x, 2), F.avg_pool2d(x, 3, 2, 1, ceil_mode=True), F.avg_pool2d(x, 3, 2, 1, True, False)),
        *(F.avg_pool2d(x[0], 3, divisor_override=2), F.avg_pool1d(x[0], 4, 3, 2), F.avg_pool3d(x, 2, padding=1)),
        *(F.adaptive_avg_pool2d(x, 1), F.adaptive_avg_pool2d(x, (3, 5)), F.adaptive_avg_pool2d(x, (9, 4))),
        *(F.adaptive_avg_pool1d(x[0].transpose(1, 2), 1), *F.adaptive_max_pool2d(x, (4, 3), True)),
        F.unfold(x, (2, 3), dilation=(2, 1), padding=1, stride=2),
    ]


@case(floats(1, 2, 7, 10))
def interpolation(x):
    def resize(*size, **options):
        return F.interpolate(x, size or None, **options)

    return [
        *(resize(scale_factor=2), resize(scale_factor=(1.7, 0.6)), resize(9, 4), resize(5, 23, mode="nearest-exact")),
        *(resize(scale_factor=1.5, mode="bilinear"), resize(4, 13, mode="bilinear", align_corners=True)),
        *(resize(3, 14, mode="bilinear", antialias=True), resize(scale_factor=0.4, mode="bicubic", antialias=True)),
        *(resize(11, 6, mode="bicubic"), F.interpolate(x[0], 4, mode="linear")),
    ]


@case(floats(2, 3, 5, 6), floats(2, 4, 7, 2) * 1.5, floats(1, 2, 3, 4, 3))
def grid_sampling(x, grid, volume_grid):
    return [
        F.grid_sample(x, grid, "bilinear", "zeros", align_corners=False),
        F.grid_sample(x, grid, "bilinear", "reflection", align_corners=True),
        F.grid_sample(x, grid, "nearest", "border", align_corners=False),
        F.grid_sample(x, grid, "bicubic", "reflection", align_corners=False),
        F.grid_sample(x[None], volume_grid, "bilinear", "border", align_corners=True),
    ]


@case(floats(2, 5, 3), floats(7, 3))
def distances(x, y):
    return [*(torch.cdist(x, y, p) for p in (0, 1, 2, 2.5, math.inf)), F.pdist(y), F.pdist(y[:2], 1), F.pdist(y[:1])]


@case(torch.linspace(-3, 9, 49), torch.tensor([-1, -0.999999, -0.6, -0.0, 0, 1e-6, 0.3, 0.99, 0.999, 1, 1.5]))
def error_functions(x, unit):
    """The logarithm and the quotient make errors in tiny values count."""
    return [x.erfc().log(), unit.erfinv(), unit[5].erfinv() / unit[5]]


@case(torch.tensor([0, -0.0, 1, -2, 0.3, -7e20, 3e-25, 3e38, math.inf, -math.inf, math.nan]), floats(11), tolerance=0)
def float_parts(x, y):
    """No result is a subnormal float32, which a GPU may flush to zero."""
    return [
        *(*x.frexp(), *y.half().frexp(), x.signbit(), y.long().signbit(), y.copysign(x), x.angle()),
        *(x[2:, None].nextafter(x), y.half().nextafter(-y.half()), y.bfloat16().nextafter(-y.bfloat16())),
    ]


@case(floats(4, 6), integers(0, 9, 3, 4), torch.tensor([0, 3e30, math.inf, math.nan]))
def counting(x, i, special):
    return [
        *(
            torch.isin(i, i[0, :2]),
            torch.isin(i, 3, invert=True),
            x.histc(5),
            x.histc(3, -1, 0.5),
            i.float().histc(7, 0, 7),
            torch.arange(-900, 900).div(128).half().histc(37, -3.3, 7.1),
        ),
        *(torch.nonzero_static(i > 4, size=3), torch.nonzero_static(x, size=30, fill_value=9)),
        *(x.hypot(x[0]), special.hypot(special[:, None])),
    ]


@case(floats(3, 4, 5), floats(4), floats(4).abs())
def running_statistics(x, mean, variance):
    """The comparison covers the arguments too."""
    return [
        F.batch_norm(x, mean, variance, training=True, momentum=0.3),
        F.instance_norm(x * 2, mean, variance),
    ]


@case(floats(2, 3, 4, 6))
def views(x):
    return [
        *(x.view(6, -1), x.transpose(1, 3).reshape(4, -1), x.flatten(1, 2), x.unflatten(3, (-1, 2)), x[0, 0].T),
        *(x.permute(2, 0, 3, 1), x.movedim((0, 1), (2, 0)), x.mT, x.unsqueeze(-2).squeeze((0, 3)), x[:1].squeeze()),
        *(x[:, 1:, -3:-1, ::4], x[..., 1:100:2], x[:, 5:], x[-1, :, 2], x.narrow(3, -4, 3), x.diagonal(-1, 3, 2)),
        *(*x.split(4, 3), *x.split([1, 2], 1), *x.chunk(3, 2), *x.unbind(0), x.unfold(3, 3, 2)),
        *(x[:, :1].expand(5, -1, 7, 4, 6), x[0, 0, 0].expand_as(x), *torch.broadcast_tensors(x[:, :1], x[0])),
        *(x.as_strided((3, 4), (5, 2), 7), x[1].as_strided((2, 2), (1, 6))),
        *(*x.tensor_split(4, 3), torch.permute_copy(x, (3, 2, 1, 0)).add_(1), *torch.unbind_copy(x), x.ravel()),
        *torch.meshgrid(x[0, 0, 0], x[0, 0, :, 0], indexing="xy"),
    ]


@case(floats(2, 4, 4, 6))
def rearranging(x):
    return [
        *(torch.cat([x, x[:, :1], x[:, :0]], 1), torch.cat([x.new_zeros(0), x], -1), torch.stack([x, -x], 2)),
        *(F.pad(x, (1, 2, -1, 3), value=7), *(F.pad(x, (2, 3, 1, 0), m) for m in ("reflect", "replicate", "circular"))),
        *(x.repeat(2, 1, 2, 1, 3), x.tile(2), x.repeat_interleave(3, 1), x.flip(0, 3), x.roll((1, -8), (1, 3))),
        *(x.roll(5), x.tril(), x.triu(2), F.pixel_shuffle(x, 2), F.pixel_unshuffle(x, 2)),
        *(x.slice_scatter(-x[..., :2], 3, 1, 6, 3), x.select_scatter(-x[0], 0, 1)),
        *(
            F.pad(x, (-1, 2, 1, -2), "circular"),
            x.as_strided_scatter(-x[0, 0], (4, 6), (1, 9), 3),
            x.clone().resize_(8, 24),
        ),
    ]


@case(floats(2, 3))
def creation(x):
    return [
        *(
            torch.zeros(2, 3),
            torch.ones(2, dtype=torch.int16),
            torch.full((2,), 7),
            torch.full((), True),
            torch.eye(2, 3),
        ),
        *(torch.zeros_like(x), torch.full_like(x, 2.5, dtype=torch.int32), x.new_ones(4), x.new_full((1, 2), -1)),
        *(torch.arange(5), torch.arange(9, -3, -4), torch.arange(0.5, 2, 0.4), torch.arange(3, dtype=torch.float32)),
        *(torch.linspace(-1, 2, 6), torch.linspace(3, 4, 1), torch.tensor([[1.0], [2.0]]) + x, x.clone()),
        torch.arange(1.5, 9, 2.5, dtype=torch.int32),
    ]


@case(floats(4, 5, 3, 6), integers(0, 3, 2, 4), integers(-5, 5, 3, 1, 1))
def indexing(x, i, j):
    table = x[0, :, 0]
    return [
        *(x[i], x[:, j], x[:, j, i], x[:, j, :, i], x[i, :, :, j], x[..., i[0, 0].view(1)], x.take(j)),
        *(F.embedding(i.int(), table, padding_idx=1), x.index_select(2, i[0]), x.index_select(-1, i[0, 0])),
        *(table.gather(1, i), table.gather(0, i), table[:2].take_along_dim(i[:1], 1)),
    ]


@case(floats(2, 3, 6, 6), floats(4, 3, 3, 3), floats(4, 4), tolerance=2e-2)
def autocast(x, kernel, w):
    with torch.autocast("cpu", torch.bfloat16):
        y = F.linear(F.conv2d(x, kernel).relu_(), w, w[0])
        with torch.autocast("cpu", enabled=False):
            exact = w @ w
        return [y, y + w, exact, F.scaled_dot_product_attention(y, y + w, y), y.prod(1), torch.cat([y[0, 0], w])]


@case(integers(0, 4, 2, 3))
def assertions(i):
    torch._assert_async((i >= 0).all(), "negative")
    return [F.one_hot(i, 4)]


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@both_forms
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_ops_match_eager(name, device, decomposed):
    module, inputs, tolerance = CASES[name]
    assert_matches_eager(module, [inputs], device=device, decomposed=decomposed, tolerance=tolerance)


@needs_newer_torch("truncates the step, and divides by zero")
@both_forms
@pytest.mark.parametrize("device", DEVICES)
def test_a_range_of_integers_with_a_step_under_one(device, decomposed):
    module = Function(lambda _: torch.arange(0.0, 4, 0.5, dtype=torch.int64))
    assert_matches_eager(module, [torch.zeros(1)], device=device, decomposed=decomposed)


@both_forms
@pytest.mark.parametrize("device", DEVICES)
def test_fold_and_one_hot(device, decomposed):
    def forward(x, i):
        return F.fold(x, (7, 6), (3, 2), dilation=(1, 2), padding=1, stride=(2, 1)), F.one_hot(i, 4)

    call = floats(2, 12, 24), integers(0, 4, 2, 3)
    assert_matches_eager(Function(forward), [call], device=device, decomposed=decomposed)


class Recurrent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(
            [
                torch.nn.LSTM(4, 6, num_layers=2, bidirectional=True, dropout=0.5),
                torch.nn.LSTM(4, 6, bias=False, proj_size=3),
                torch.nn.GRU(4, 5, num_layers=2, bidirectional=True),
                torch.nn.RNN(4, 3, nonlinearity="relu"),
                torch.nn.RReLU(),
            ]
        )
        self.started = torch.nn.RNN(4, 3, batch_first=True)

    def forward(self, x, start):
        return [layer(x) for layer in self.layers], self.started(x.transpose(0, 1), start)


RECURRENT = Recurrent().eval()


@pytest.mark.filterwarnings("ignore:The tensor attributes", "ignore:LSTM with projections")
@pytest.mark.parametrize("device", DEVICES)
def test_recurrent_layers(device):
    assert_matches_eager(RECURRENT, [(floats(3, 2, 4), floats(1, 2, 3))], device=device)


class ReadsLastStates(torch.nn.Module):
    """Older torch records all of these with the wrong shapes."""

    def __init__(self):
        super().__init__()
        self.lstm, self.head = torch.nn.LSTM(4, 6, num_layers=2, bidirectional=True), torch.nn.Linear(12, 3)

    def forward(self, x):
        _, (hidden, cell) = self.lstm(x)
        last = self.head(torch.cat([hidden[-2], hidden[-1]], -1)).double().softmax(1)
        with torch.enable_grad():
            joined = torch.cat([hidden[0], cell[0]], 1)
        return last, joined + 1, cell.transpose(0, 1).flatten(1), torch.cond(x.sum() > 0, torch.sin, torch.cos, (cell,))


@pytest.mark.filterwarnings("ignore:The tensor attributes")
def test_what_follows_from_an_lstms_last_states():
    assert_matches_eager(ReadsLastStates().eval(), [floats(3, 2, 4)], device="cpu")
