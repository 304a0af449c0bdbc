"""pumice.compile on models that call ops which the table lacks."""

import copy
import io

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import pumice
from pumice._decompose import decompose_unsupported
from support import DEVICES, Function, assert_close

HIDDEN = {"_unsafe_masked_index", "aminmax", "atleast_1d", "atleast_2d", "conj_physical", "diff", "fliplr", "gru_cell"}
HIDDEN |= {"hstack", "huber_loss", "logaddexp", "logit", "lstm_cell", "nansum", "xlogy", "xlogy_"}


@pytest.fixture(autouse=True)
def with_a_smaller_table(monkeypatch):
    """The ops that the table really lacks are too few and too odd to try every kind of decomposition."""
    kept = frozenset(op for op in pumice.ops(derived=True) if op.split(".")[1] not in HIDDEN)
    monkeypatch.setattr("pumice._decompose._supported", lambda: kept)


def calls_in(program):
    return [str(node.target) for node in program.graph.nodes if node.op == "call_function"]


def assert_compiles(module, calls, device="cpu", dynamic=None):
    program = torch.export.export(copy.deepcopy(module), copy.deepcopy(calls[0]), dynamic_shapes=dynamic)
    assert decompose_unsupported(program) is not program
    model = pumice.compile(program, device=device)
    for call in calls:
        ours, theirs = copy.deepcopy(call), copy.deepcopy(call)
        with torch.no_grad():
            assert_close((model(*ours), ours), (module(*theirs), theirs))


def test_a_supported_model_stays_raw():
    program = torch.export.export(nn.Sequential(nn.Linear(3, 4), nn.ReLU(inplace=True)), (torch.randn(2, 3),))
    assert decompose_unsupported(program) is program


def test_only_the_missing_calls_change_and_only_in_a_copy():
    program = torch.export.export(Function(lambda x: F.linear(x, x).relu_().fliplr()), (torch.randn(2, 3),))
    kept = ["aten.linear.default", "aten.relu_.default"]
    assert calls_in(decompose_unsupported(program)) == [*kept, "aten.flip.default"]
    assert calls_in(program) == [*kept, "aten.fliplr.default"]
    torch.export.save(program, io.BytesIO())


@pytest.mark.parametrize("device", DEVICES)
def test_decompositions_with_dynamic_sizes(device):
    def forward(input, y):
        low, high = input.aminmax(dim=1)
        branch = torch.cond(y.sum() > 0, lambda x: torch.logaddexp(x, -x), lambda x: x.logit(0.1), (input,))
        return low, high, branch, torch.hstack([input, y]), F.huber_loss(input, y), torch.atleast_1d(y), y.diff(dim=1)

    rows = {0: torch.export.Dim("rows", min=2, max=50)}
    calls = [(torch.randn(n, 4), torch.randn(n, 4) + shift) for n, shift in ((3, 5), (7, -5))]
    assert_compiles(Function(forward), calls, device, (rows, rows))


def test_writes_reach_the_same_tensors_as_in_eager():
    def forward(x, y):
        x[1:].xlogy_(y[1:].abs())
        x.fliplr().add_(1)
        torch.atleast_2d(y).mul_(2)
        y.conj_physical().sub_(1)
        return y.nansum(0).add_(1), x + y, torch.ops.aten._unsafe_masked_index(x, x > 0, [torch.tensor([2, 9, 0])], 7)

    assert_compiles(Function(forward), [(torch.randn(3, 4), torch.randn(3, 4))])


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell])
def test_a_module_with_weights(kind):
    assert_compiles(kind(4, 5), [(torch.randn(2, 4),)])


def test_a_fourier_transform_is_refused_by_name():
    with pytest.raises(pumice.Error, match=r"aten\.fft_rfft\.default") as caught:
        pumice.compile(Function(lambda x: torch.fft.rfft(x).abs()), (torch.rand(8),), device="cpu")
    assert caught.value.status == pumice.Status.UNSUPPORTED


def test_an_error_names_the_op_that_the_model_called():
    with pytest.raises(pumice.Error, match=r"1 unsupported op:\s+aten\.mvlgamma\.default") as caught:
        pumice.compile(Function(lambda x: x.fliplr().mvlgamma(2)), (torch.rand(2, 3) + 2,), device="cpu")
    assert caught.value.status == pumice.Status.UNSUPPORTED
