"""The benchmark and the accuracy check. Nothing here depends on how long anything takes."""

import json
import sys
import threading

import pytest
import torch

from bench import (
    accuracy,
    chart,
    gpu_memory,
    language_speed,
    load_speed,
    peak,
    vision_language_models,
    vision_language_speed,
)
from bench.__main__ import main
from bench.language_models import CONFIGURATIONS
from bench.machine import Device
from bench.measure import Result, measure
from bench.models import MODELS, Workload, build_workload
from bench.remote import Remote
from bench.report import format_device
from bench.runtimes import Runtime, local_runner

CPU = Device("cpu", "a processor", "fp32", is_software=False)
EXPECTED = torch.tensor([[1.0, 2.0, 3.0]])


def answering(name, answer, calls):
    return Runtime(name, lambda _: [local_runner(lambda: calls.append(name), lambda: answer)])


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


def test_a_batch_has_different_items(small_model, tmp_path, capsys):
    assert main(["--models=small", "--devices=vulkan", "--runs=1", "--batch=3", "--repeats=3"]) == 0
    assert "| small-x3 " in capsys.readouterr().out
    assert len(build_workload("small", tmp_path, batch=3).expected.unique(dim=0)) == 3


def test_a_call_with_other_bits_is_a_failure(tmp_path):
    answers = iter([EXPECTED] * 4 + [EXPECTED.nextafter(EXPECTED + 1)])
    runtime = Runtime("Pumice", lambda _: [local_runner(None, lambda: next(answers))])
    (result,) = measure(Workload("model", None, None, EXPECTED, tmp_path), CPU, [runtime], runs=1, repeats=9)
    assert "call 4 gave other bits" in result.failure


def test_gpu_memory_has_a_peak_and_a_rest(monkeypatch):
    free, polled = [900], threading.Event()

    def count():
        seen = free[0]
        if seen == 100:
            polled.set()
        return seen, 1000

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", count)
    with gpu_memory.watch() as rise:
        free[0] = 100
        polled.wait()
        free[0] = 700
    assert (rise.peak, rise.kept) == (800, 200)


def test_an_image_to_its_first_token(monkeypatch, capsys):
    layer = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 2}
    text = CONFIGURATIONS["lfm2-350m"] | layer | {"vocab_size": 512, "num_key_value_heads": 1, "full_attn_idxs": [1]}
    tiny = {"text_config": text, "vision_config": layer | {"num_patches": 16, "patch_size": 16}}
    monkeypatch.setitem(vision_language_models.CONFIGURATIONS, "tiny", tiny)
    assert vision_language_speed.main(["--model=tiny", "--device=cpu", "--runs=2"]) == 0
    error, ours, theirs, ratio = map(float, capsys.readouterr().out.rpartition("| tiny")[2].split("|")[1:5])
    assert error < 1e-4
    assert ratio == pytest.approx(ours / theirs, abs=0.01)


def test_speed_ups_and_memory_are_summed_up():
    times = {("a", "Pumice"): 1, ("a", "Peer"): 8, ("b", "Pumice"): 4, ("b", "Peer"): 2}
    results = [Result(model, "cpu", name, 0, time, peak_bytes=time * 10**6) for (model, name), time in times.items()]
    table = format_device(CPU, [Runtime("Pumice", None), Runtime("Peer", None)], results, threads=1)
    assert "Speed-up over Peer: geometric mean 2.00 of 2, least 0.50 on b." in table
    assert "| b     | 4      | 2    |" in table


def test_a_runtime_in_its_own_process(tmp_path):
    layer, x = torch.nn.Linear(2048, 2048).requires_grad_(False), torch.randn(1, 2048)
    workload = Workload("layer", layer, x, layer(x), tmp_path)
    remote = Remote("pumice", workload.pt2(), x, threads=1)
    torch.testing.assert_close(remote.output, workload.expected, atol=1e-4, rtol=0)
    assert remote.peak_bytes > layer.weight.nbytes
    assert len(remote.time_calls(3)) == 3
    with pytest.raises(RuntimeError, match=r"absent\.pt2"):
        Remote("pumice", tmp_path / "absent.pt2", x, threads=1)


def test_the_peak_and_scaling(small_model, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(peak, "SIZE", 64)
    monkeypatch.setattr(peak, "ROUNDS", 1000)
    monkeypatch.setattr("bench.runtimes.missing_packages", lambda *_: "left out")
    report = tmp_path / "results.json"
    arguments = ["--models=small", "--devices=cpu", "--runs=1", "--peak", "--scaling", "--memory", f"--json={report}"]
    assert main(arguments) == 0
    document = json.loads(report.read_text())
    share = document["peak"]["product_gflops"] / document["peak"]["peak_gflops"]
    assert f"{share:.0%} of the measured FMA peak" in capsys.readouterr().out
    assert set(document["scaling"]["small"]) == {"Pumice", "PyTorch eager"}
    assert document["results"][0]["peak_bytes"] > 0


# Its rates depend on -fa, so that each way wins once, and drift from call to call.
FAKE_LLAMA_BENCH = """
import json, sys
options = dict(zip(sys.argv[1::2], sys.argv[2::2]))
assert open(options["-m"], "rb").read(4) == b"GGUF"
flash, common = int(options.get("-fa", 0)), {"build_commit": "abc", "cpu_info": "a processor", "gpu_info": ""}
with open(f"{sys.argv[0]}.{flash}.calls", "a") as calls:
    drift = [30, 0, -2, 0][min(calls.tell(), 3)]
    calls.write(".")
rates = {8: 10 + flash + drift, 0: 5 - flash + drift}
print(json.dumps([{"n_prompt": tokens, "samples_ts": [rate], **common} for tokens, rate in rates.items()]))
"""


def test_language_models_are_checked_and_then_timed(monkeypatch, tmp_path):
    sizes = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "head_dim": 16}
    monkeypatch.setitem(CONFIGURATIONS, "tiny", CONFIGURATIONS["qwen3-0.6b"] | sizes)
    fake = tmp_path / "llama-bench"
    fake.write_text(f"#!{sys.executable}{FAKE_LLAMA_BENCH}")
    fake.chmod(0o755)
    settings = language_speed.Settings(
        CPU, 1, 1, tmp_path, fake, {"prefill": 8, "decode": 2}, position=11, repeats=3, turns=3
    )
    speeds = language_speed.compare("tiny", settings)
    assert speeds["llama.cpp"].rates == {"prefill": 11, "decode": 5}
    assert (tmp_path / "llama-bench.1.calls").read_text() == "..."
    assert f"| {speeds['Pumice'].rates['decode'] / 5:.2f} " in language_speed.format_speeds(settings, {"tiny": speeds})
    assert speeds["Pumice"].peak_bytes < 100e6  # this process is far larger

    loads = load_speed.compare_loads(settings.subject("tiny"), fake)
    assert f"| Speed-up  | {loads['llama.cpp'].cold / loads['Pumice'].cold:.2f} " in load_speed.format_loads(
        "tiny", loads
    )

    (kept,) = tmp_path.glob("*.logits")
    ids, logits, rounding_error = torch.load(kept)
    torch.save((ids, logits * 1.1, rounding_error), kept)
    wrong = language_speed.compare("tiny", settings)["Pumice"]
    assert "relative error" in wrong.failure
    assert not wrong.rates


@pytest.mark.parametrize(
    "argument",
    ["--llama-bench=no/such/file", "--models=nothing", "--devices=reference", "--runs=0", "--json=no/such/file"],
)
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


def test_the_chart_shows_the_tables():
    page = """## On a GPU
| Small | Pumice | One | Speed-up | Two | Speed-up |
|---|---|---|---|---|---|
| a | 1 | 2 | 2.00 | 0.5 | 0.50 |
| b | 1 | 4 | 4.00 | | |

## On the CPU
| Other | Three | Speed-up |
|---|---|---|
| c | 1 | 3 |
"""
    assert chart.read_groups(page) == [("Small, beside One", [("a", 2), ("b", 4)]), ("Small, beside Two", [("a", 0.5)])]
    drawn = chart.draw(chart.read_groups(chart.PAGE.read_text()))
    assert chart.CHART.read_text() == drawn, "run python -m bench.chart"
