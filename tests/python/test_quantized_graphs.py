"""Graphs that torchao or PT2E quantized: they give PyTorch's results, and their weights stay integers."""

import functools

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch import nn
from torchao import quantization as ao
from torchao.quantization.pt2e import quantize_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import pumice
from support import (
    DEVICES,
    OLDER_TORCH,
    Function,
    assert_close,
    assert_matches_eager,
    export_to_bytes,
    needs_newer_torch,
    saved,
    to_pum,
)

OPS = torch.ops.quantized_decomposed
ASYMMETRIC = ao.MappingType.ASYMMETRIC
# With the bits of a stored code, and the weights that share a scale.
TORCHAO = {
    "8da4w": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)), 4, 32),
    "8da4w with zero points": (
        ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(16), ASYMMETRIC),
        4,
        16,
    ),
    "3w with zero points": (ao.IntxWeightOnlyConfig(torch.int3, ao.PerGroup(8), ASYMMETRIC), 4, 8),
    "8w": (ao.IntxWeightOnlyConfig(torch.int8, ao.PerAxis(0)), 8, 64),
    "int8 tensors": (ao.Int8WeightOnlyConfig(), 8, 64),
    "int8 tensors and rows": (ao.Int8DynamicActivationInt8WeightConfig(), 8, 64),
}


def stored_codes(model):
    return {(value["bits"], value["group_size"]) for value in model.explain()["values"] if value["bits"]}


@functools.cache
def by_torchao(scheme):
    torch.manual_seed(0)
    layer, x = nn.Sequential(nn.Linear(64, 37)), torch.randn(2, 5, 64)
    ao.quantize_(layer, TORCHAO[scheme][0])
    program = torch.export.export(layer, (x,), dynamic_shapes=({1: torch.export.Dim.DYNAMIC},))
    return layer, saved(torch.export.save, program.run_decompositions({}))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("scheme", TORCHAO)
def test_torchao(scheme, device):
    layer, archive = by_torchao(scheme)
    model = pumice.load(archive if device == "reference" else to_pum(archive), device=device)
    # A GPU leaves the rows in float, which differs by the error of rounding them.
    tolerance = 1e-2 if (scheme, device) == ("8da4w", "vulkan") else 1e-5
    for rows in (2, 11):
        x = torch.randn(2, rows, 64, generator=torch.Generator().manual_seed(rows))
        assert_close(model(x), layer(x), tolerance)
    if device != "reference":
        assert stored_codes(model) == {TORCHAO[scheme][1:]}


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_sums_of_bytes_are_scaled_before_they_meet_half(device):
    layer, archive = by_torchao("int8 tensors and rows")
    weights = layer(torch.eye(64)) - layer[0].bias
    x = weights.detach().T[:10].sign().reshape(2, 5, 64)
    assert_close(pumice.load(archive, device=device, precision="fp16")(x), layer(x), 1e-3)


class ShiftedBytes(nn.Module):
    """The form that torchao exports only on a processor with VNNI, and near misses of it."""

    def __init__(self, shift=128, factor=128, summed=lambda weights: weights):
        super().__init__()
        self.shift, self.factor, self.summed = shift, factor, summed
        self.register_buffer("weights", torch.randint(-128, 128, (32, 32), dtype=torch.int8))

    def forward(self, x):
        weights = self.weights.t()
        correction = self.summed(weights).sum(0, keepdim=True, dtype=torch.int32) * self.factor
        return (torch._int_mm((x.int() + self.shift).to(torch.uint8), weights) - correction).float()


@needs_newer_torch("has no _int_mm of uint8")
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("change", [{}, {"shift": 127}, {"factor": 64}, {"summed": torch.t}])
def test_a_product_of_shifted_bytes(change, device):
    torch.manual_seed(0)
    module, x = ShiftedBytes(**change), torch.randint(-128, 128, (9, 32), dtype=torch.int8)
    x[0, :2] = torch.tensor([-128, 127])
    model = pumice.compile(module, (x,), device=device)
    assert torch.equal(model(x), module(x))
    assert stored_codes(model) == (set() if change else {(8, 32)})


def test_tensor_subclasses_compile_directly():
    layer, _ = by_torchao("8da4w")
    x = torch.randn(3, 64)
    assert_close(pumice.compile(layer, (x,), device="cpu")(x), layer(x))


@pytest.mark.parametrize("device", DEVICES)
def test_an_embedding_with_zero_points(device):
    torch.manual_seed(0)
    table, ids = nn.Sequential(nn.Embedding(50, 32)), torch.tensor([[0, 49, 7]])
    config = ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16), ASYMMETRIC)
    ao.quantize_(table, config, lambda module, _: isinstance(module, nn.Embedding))
    assert_close(pumice.compile(table, (ids,), device=device)(ids), table(ids))


@torch.library.custom_op("quantized_decomposed::embedding_4bit", mutates_args=())
def embedding_4bit(
    weight: torch.Tensor,
    weight_scales: torch.Tensor,
    weight_zero_points: torch.Tensor | None,
    weight_quant_min: int,
    weight_quant_max: int,
    indices: torch.Tensor,
) -> torch.Tensor:
    """ExecuTorch's op, without zero points."""
    codes = torch.stack([weight >> 4, weight & 15], -1).view(*weight_scales.shape, -1).float() - 8
    return (codes * weight_scales[..., None]).flatten(1)[indices]


@embedding_4bit.register_fake
def _(weight, weight_scales, weight_zero_points, weight_quant_min, weight_quant_max, indices):
    return weight_scales.new_empty(*indices.shape, 2 * weight.shape[1])


class PackedTables(nn.Module):
    def __init__(self, written=None):
        super().__init__()
        self.written = written
        self.register_buffer("codes", torch.randint(0, 255, (4, 16), dtype=torch.uint8))
        self.register_buffer("scales", torch.rand(4, 4))

    def forward(self, ids):
        rows = [embedding_4bit(self.codes, scales, None, -8, 7, ids) for scales in (self.scales, self.scales.T)]
        if self.written:
            getattr(self, self.written).add_(1)
        return rows


@pytest.mark.parametrize("device", DEVICES)
def test_packed_codes_take_each_view_of_their_scales(device):
    assert_matches_eager(PackedTables(), [torch.tensor([3, 0, 2])], device=device)


@pytest.mark.parametrize("written", ["codes", "scales"])
def test_a_write_to_packed_weights_is_refused(written):
    archive = export_to_bytes(PackedTables(written), torch.tensor([3, 0, 2]))
    with pytest.raises(pumice.Error, match=f"writes to '{written}', which it also reads as packed 4-bit weights"):
        pumice.load(archive, device="cpu")


@functools.cache
def by_pt2e(dynamic):
    torch.manual_seed(0)
    convolutions = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, groups=16)]
    module, x = nn.Sequential(*convolutions, nn.Flatten(), nn.Linear(256, 10)).eval(), torch.randn(2, 3, 6, 6)
    quantizer = x86.X86InductorQuantizer()
    quantizer.set_global(x86.get_default_x86_inductor_quantization_config(is_dynamic=dynamic))
    # With older torch, the quantizer finds layers only in a strict export.
    observed = quantize_pt2e.prepare_pt2e(torch.export.export(module, (x,), strict=OLDER_TORCH).module(), quantizer)
    observed(x)
    converted = quantize_pt2e.convert_pt2e(observed)
    return saved(torch.export.save, torch.export.export(converted, (x,))), x, converted(x)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_pt2e(dynamic, device):
    archive, x, expected = by_pt2e(dynamic)
    model = pumice.load(archive if device == "reference" else to_pum(archive), device=device)
    assert_close(model(x), expected)
    if device != "reference":
        assert not model.explain()["cpu_nodes"]
        assert stored_codes(model) >= ({(8, 256)} if dynamic else {(8, 27), (8, 256)})


class GroupedLinear(nn.Module):
    """8da4w in the ops of PT2E."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.register_buffer("codes", torch.randint(-8, 8, (24, 64), dtype=torch.int8))
        self.register_buffer("scales", torch.rand(24, 2) + 0.1)

    def forward(self, x):
        scale, zero = OPS.choose_qparams_per_token_asymmetric(x, torch.int8)
        x = OPS.quantize_per_token(x, scale, zero, -128, 127, torch.int8)
        x = OPS.dequantize_per_token(x, scale, zero, -128, 127, torch.int8, torch.float32)
        zeros = torch.zeros_like(self.scales)
        return x @ OPS.dequantize_per_channel_group(self.codes, self.scales, zeros, -8, 7, torch.int8, 32, x.dtype).T


@pytest.mark.parametrize("device", DEVICES)
def test_rows_and_groups_of_pt2e(device):
    tolerance = 1e-2 if device == "vulkan" else 1e-5
    model = assert_matches_eager(GroupedLinear(), [torch.randn(3, 64)], device=device, tolerance=tolerance)
    assert device == "reference" or stored_codes(model) == {(4, 32)}


def round_trips(x):
    scale, zero = OPS.choose_qparams.tensor(x, 0, 255, 1e-8, torch.uint8)
    even_scale, even_zero = OPS.choose_qparams_symmetric.tensor(x, -127, 127, 1e-8, torch.int8)
    codes = OPS.quantize_per_tensor.tensor(x, scale, zero, 0, 255, torch.uint8)
    scales, zeros = torch.tensor([0.5, 0.25, 0.125]), torch.tensor([3, 0, -2])
    channels = OPS.quantize_per_channel(x, scales, zeros, 0, -8, 7, torch.int8)
    groups = OPS.quantize_per_channel_group(x, x[:, :2].abs() + 0.25, torch.ones(3, 2), -8, 7, torch.int8, 4)
    return (
        (scale, zero, even_scale, even_zero, codes, channels, groups),
        OPS.dequantize_per_tensor.tensor(codes, scale, zero, 0, 255, torch.uint8),
        OPS.dequantize_per_channel(channels, scales, zeros, 0, -8, 7, torch.int8),
        OPS.quantize_per_tensor(x, 0.25, 1, -4, 4, torch.int8),
    )


@pytest.mark.parametrize("device", DEVICES)
def test_activations_round_where_pytorch_does(device):
    x = torch.arange(-11, 13).reshape(3, 8) / 7.9
    assert_matches_eager(Function(round_trips), [x, torch.zeros(3, 8)], device=device)
