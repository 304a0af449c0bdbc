"""Quantizing while compiling: the rounding, the products on it, what is stored, and what is left in float."""

import numpy as np
import pytest
import torch
import torchao
import transformers
from torch import nn
from torch.nn import functional
from torch.torch_version import TorchVersion
from torchao.quantization.quantize_.workflows.intx.intx_unpacked_to_int8_tensor import (
    _apply_int8_act_asym_per_token_quant_dequant as rounded_by_torchao,
)

import pumice
from support import DEVICES, assert_close, export_to_file, packaged, relative_error, run_command

ROWS, DEPTH = 200, 128
IDS = torch.arange(ROWS)


class Tied(nn.Module):
    """Its first result shows the weights that its second is computed with."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(ROWS, DEPTH)

    def forward(self, ids, x):
        return self.table(ids), functional.linear(x, self.table.weight)


class Parallel(nn.ModuleDict):
    def forward(self, x):
        return [layer(x) for layer in self.values()]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def compiled(tmp_path):
    def compile_module(module, call, scheme, **options):
        source = export_to_file(module, call, tmp_path / "model.pt2")
        pumice.convert(source, tmp_path / "model.pum", quantize=scheme, precision="fp32", **options)
        return tmp_path / "model.pum"

    return compile_module


def least_possible_error(groups, top):
    """Of 1,000 scales for each group, in either sign."""
    reaches = np.linspace(0.6 * top, 1.4 * top, 500)
    scales = np.abs(groups).max(1)[:, None, None] / np.concatenate([reaches, -reaches])[:, None]
    rounded = np.clip(np.round(groups[:, None] / scales), -top, top - 1) * scales
    return np.square(rounded - groups[:, None]).sum(2).min(1).sum()


@pytest.mark.parametrize(
    ("scheme", "group_size", "group", "bits"),
    [("4w", None, 32, 4), ("4w", 64, 64, 4), ("8w", None, DEPTH, 8), ("8w", 16, 16, 8)],
)
def test_tied_weights_are_rounded_well_and_stored_once(compiled, scheme, group_size, group, bits):
    module, x = Tied().requires_grad_(False), torch.randn(3, DEPTH)
    module.table.weight[-1] = 0
    path = compiled(module, (IDS, x), scheme, group_size=group_size)
    assert path.stat().st_size < ROWS * DEPTH * (bits / 8 + 2 / group) + 6000

    weights, _ = pumice.load(path, device="reference")(IDS, x)
    assert not weights[-1].any()
    exact, rounded = (w[:40].reshape(-1, group).numpy() for w in (module.table.weight, weights))
    assert max(len(np.unique(values)) for values in rounded) <= 2**bits
    # With more codes, a wider search finds more lucky scales.
    slack = 1.01 if bits == 4 else 1.6
    assert np.square(rounded - exact).sum() < slack * least_possible_error(exact, 2 ** (bits - 1))
    for device in DEVICES:
        assert_close(pumice.load(path, device=device)(IDS, x), (weights, x @ weights.T), what=device)


def test_8da4w_rounds_rows_as_torchao_does(compiled):
    x = torch.randn(4, DEPTH)
    x[1], x[2] = x[1].abs(), x[2] * 1e-7
    weights, product = pumice.load(compiled(Tied(), (IDS, x), "8da4w"), device="reference")(IDS, x)
    # Before 0.18, no scale is under 1.2e-7. A power of two lifts the small row above that, and changes no code.
    lift = 2**24 if TorchVersion(torchao.__version__) < "0.18" else 1
    for row, expected in zip(product, rounded_by_torchao(x * lift) / lift @ weights.T, strict=True):
        assert_close(row, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_groups_lie_along_the_depth_however_weights_are_stored(compiled, dtype):
    layers = {"linear": nn.Linear(DEPTH, ROWS, bias=False), "columns": transformers.Conv1D(ROWS, DEPTH)}
    layers["columns"].weight.data = layers["linear"].weight.T.contiguous()
    x = torch.eye(DEPTH, dtype=dtype)
    linear, columns = pumice.load(compiled(Parallel(layers).to(dtype), x, "4w"), device="cpu")(x)
    assert torch.equal(linear, columns)
    assert 0.05 < relative_error(linear, layers["linear"].weight.T) < 0.07


def test_methods_share_weights_and_threads_change_nothing(tmp_path):
    module = Tied()
    programs = {name: torch.export.export(module, (IDS, torch.randn(n, DEPTH))) for name, n in [("a", 1), ("b", 5)]}
    (tmp_path / "model.pt2").write_bytes(packaged(programs))
    for threads in "13":
        options = ["-o", tmp_path / f"{threads}.pum", "--quantize", "4w", "--threads", threads]
        done = run_command("compile", tmp_path / "model.pt2", *options)
        assert f"{ROWS * DEPTH} weights in 1 tensor are quantized to 4w" in done.stderr
    assert (tmp_path / "1.pum").read_bytes() == (tmp_path / "3.pum").read_bytes()
    assert (tmp_path / "1.pum").stat().st_size < ROWS * DEPTH


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(512, 64), nn.Embedding(32, 64)
        self.layers = Parallel({name: nn.Linear(64, 32) for name in ("infinite", "huge", "faint")})
        self.layers["infinite"].weight.data[3, 5] = torch.inf
        self.layers["huge"].weight.data *= 1e8
        self.layers["faint"].weight.data *= 1e-6
        self.layers["small"] = nn.Linear(64, 2)
        self.odd, self.convolution = nn.Linear(48, 32), nn.Conv1d(32, 32, 3)

    def forward(self, ids):
        x = self.positions(ids)
        return [self.tokens(ids), x, *self.layers(x), self.odd(x[:, :48]), self.convolution(x)]


def test_what_stays_in_float_is_exact_and_reported(tmp_path):
    module, ids = Awkward().requires_grad_(False), torch.arange(32)
    source = export_to_file(module, ids, tmp_path / "model.pt2")
    lines = run_command("compile", source, "-o", tmp_path / "model.pum", "--quantize", "4w").stderr.splitlines()
    for name, reason in [
        ("positions", "minor tables"),
        ("layers.infinite", "not finite"),
        ("layers.huge", "too large for float16"),
        ("layers.faint", "too small for float16"),
        ("layers.small", "too small to gain"),
        ("odd", "groups of 32 don't divide their depth of 48"),
        ("convolution", "convolutions"),
    ]:
        assert any(reason in line and line.endswith(f": {name}") for line in lines), lines
    assert_close(pumice.load(tmp_path / "model.pum", device="cpu")(ids)[1:], module(ids)[1:])


def test_bad_requests_are_refused(compiled, tmp_path):
    module, x = nn.Linear(DEPTH, ROWS), torch.randn(1, DEPTH)
    for scheme, group_size, message in [
        ("3w", None, "8da4w"),
        ("4w", 12, "multiple of 8"),
        ("4w", 48, r"nothing can be quantized to 4w:\s.*groups of 48"),
    ]:
        with pytest.raises(pumice.Error, match=message):
            compiled(module, x, scheme, group_size=group_size)
    assert not (tmp_path / "model.pum").exists()
    with pytest.raises(pumice.Error, match="quantized already"):
        pumice.convert(compiled(module, x, "8w"), tmp_path / "again.pum", quantize="4w")


def test_integer_tiles_round_less_than_rows_do(compiled, monkeypatch):
    """Without matrices, a GPU gives each 32 activations a scale. An outlier then coarsens only its own."""
    monkeypatch.setenv("PUMICE_VULKAN_DISABLE", "matrices")
    layer, x = torch.nn.Linear(256, 96).requires_grad_(False), torch.randn(40, 256)
    x[:, 5] *= 20
    x[7] = 0
    exact = pumice.load(compiled(layer, (x,), "4w"), device="reference")(x)
    path = compiled(layer, (x,), "8da4w")
    by_row = pumice.load(path, device="reference")(x)
    model = pumice.load(path, device="vulkan", precision="fp16")
    assert relative_error(model(x), exact) < relative_error(by_row, exact)
    assert model.verify(x)["ok"]
    x[3, 40], x[4, 255] = torch.nan, torch.inf
    assert model(x).isfinite().any(1).tolist() == [row not in (3, 4) for row in range(40)]


@pytest.mark.parametrize(("dtype", "precision"), [(torch.float32, "fp16"), (torch.float16, "fp32")])
def test_verify_allows_for_integer_tiles(compiled, monkeypatch, dtype, precision):
    """These rows lie on one side of zero, where the tiles round most coarsely."""
    monkeypatch.setenv("PUMICE_VULKAN_DISABLE", "matrices")
    layer, x = nn.Linear(256, 256).requires_grad_(False).to(dtype), torch.randn(64, 256).to(dtype)
    x[:, ::32] = 30
    assert pumice.load(compiled(layer, (x,), "8da4w"), device="vulkan", precision=precision).verify(x)["ok"]
