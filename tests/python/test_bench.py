"""The benchmark and the accuracy check. Nothing here depends on how long anything takes."""

import json

import pytest
import torch

from bench import accuracy
from bench.__main__ import main
from bench.machine import Device
from bench.measure import measure
from bench.models import MODELS, Workload
from bench.report import format_device
from bench.runtimes import Runner, Runtime

CPU = Device("cpu", "a processor", "fp32", is_software=False)
EXPECTED = torch.tensor([[1.0, 2.0, 3.0]])


def answering(name, answer, calls):
    return Runtime(name, lambda _: [Runner(lambda: calls.append(name), lambda: answer)])


@pytest.mark.parametrize("wrong", [EXPECTED * 1.0002, EXPECTED * torch.nan, EXPECTED[0]], ids=["off", "nan", "shape"])
def test_a_wrong_answer_is_reported_and_not_timed(wrong, tmp_path):
    calls = []
    runtimes = [answering("Pumice", wrong, calls), answering("Peer", EXPECTED, calls), Runtime("Other", None, "why")]
    results = measure(Workload("model", None, None, EXPECTED, tmp_path), CPU, runtimes, runs=1)
    assert set(calls) == {"Peer"}
    assert [bool(result.failure) for result in results] == [True, False]
    table = format_device(CPU, runtimes, results, threads=1)
    assert "Pumice FAILED on model" in table
    assert "Other is missing (why)" in table


@pytest.fixture
def small_model(monkeypatch):
    def build():
        layers = [torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU()]
        return torch.nn.Sequential(*layers), torch.randn(1, 3, 8, 8)

    monkeypatch.setitem(MODELS, "small", build)


def test_a_whole_run(small_model, tmp_path, capsys):
    report, exports = tmp_path / "results.json", tmp_path / "exports"
    arguments = ["--models=small", "--devices=cpu,vulkan", "--runs=1", f"--json={report}", f"--exports={exports}"]
    assert main(arguments) == 0
    document = json.loads(report.read_text())
    on_cpu = {result["runtime"]: result for result in document["results"] if result["device"] == "cpu"}
    assert {*on_cpu, *document["devices"][0]["missing"]} == {"Pumice", "PyTorch eager", "ONNX Runtime"}
    assert (
        f"| {on_cpu['Pumice']['milliseconds'] / on_cpu['PyTorch eager']['milliseconds']:.2f} "
        in capsys.readouterr().out
    )
    on_vulkan = next(result for result in document["results"] if result["device"] != "cpu")
    assert (on_vulkan["milliseconds"] is None) == document["devices"][1]["is_software"]

    # A kept export is reused, and checked like any other.
    (kept,) = exports.glob("*.pt2")
    module, example = MODELS["small"]()
    torch.export.save(torch.export.export(module.eval(), (example,)), kept)
    assert main(arguments) == 1
    assert "Pumice FAILED on small: the relative error" in capsys.readouterr().out


@pytest.mark.parametrize("argument", ["--models=nothing", "--devices=reference", "--runs=0", "--json=no/such/file"])
def test_wrong_usage(argument):
    with pytest.raises(SystemExit, match="2"):
        main([argument])


def test_accuracy_needs_a_small_error_and_the_same_top_answer():
    def outcome(actual):
        return accuracy.compare(lambda: torch.tensor([actual]), [accuracy.Call(())], [torch.tensor([[1.0, 1.002]])])

    assert outcome([1.0, 1.002]).passes("fp32")
    assert not outcome([1.0, 1.003]).passes("fp32")
    assert outcome([1.0, 1.003]).passes("fp16")
    assert not outcome([1.002, 1.0]).passes("fp16")
