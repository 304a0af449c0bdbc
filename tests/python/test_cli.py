"""The pumice command and the embedding example, as their users run them."""

import json
import os
import re
import signal
import subprocess

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from support import BUILD, DEVICES, ROOT, Function, export_to_file, relative_error, run_command


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.table = torch.nn.Embedding(1, 4)
        self.linear = torch.nn.Linear(4, 5)

    def forward(self, x, ids):
        return self.linear(x + self.table(ids)).relu(), ids - 2**40


CLASSIFIER = Classifier()
X, IDS = torch.arange(12.0).reshape(3, 4), torch.zeros(3, dtype=torch.int64)
ROWS = Dim("rows", min=1, max=64)
SIGNATURE = "forward takes:\n  x: float32 [1 to 64, 4]\n  ids: int64 [1 to 64]"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    export_to_file(CLASSIFIER, (X[:2], IDS[:2]), "model.pt2", dynamic=({0: ROWS}, {0: ROWS}))
    np.save("x.npy", X.numpy().astype(">f4", order="F"))
    np.save("ids.npy", IDS.numpy())


def run_for_json(*arguments, **options):
    return json.loads(run_command(*arguments, "--json", **options).stdout)


def assert_outputs(folder):
    assert sorted(os.listdir(folder)) == ["0.npy", "1.npy"]
    for number, expected in enumerate(CLASSIFIER(X, IDS)):
        assert relative_error(np.load(f"{folder}/{number}.npy"), expected) < 1e-5


# ---- Usage ----


def test_version():
    assert run_command("--version").stdout == f"pumice {pumice.__version__}\n"
    assert run_for_json("--version") == {"version": pumice.__version__}


@pytest.mark.parametrize(
    "command", [[], ["run"], ["generate"], ["chat"], ["bench"], ["explain"], ["devices"], ["tune"]]
)
def test_help_names_only_documented_options(command):
    text = run_command(*command, "--help").stdout
    assert text.startswith(" ".join(["Usage: pumice", *command]))
    assert text == run_command("help", *command).stdout == run_command("-h", *command).stdout
    assert ("--precision" in text, "--runs" in text) == (command not in (["devices"], ["tune"]), command == ["bench"])
    manual = (ROOT / "docs" / "commands.md").read_text()
    assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "expected a command"),
        ("walk", "unknown command 'walk'"),
        ("run", "expected a model"),
        ("devices extra", "takes no arguments"),
        ("run model.pt2 --fast", "unknown option --fast"),
        ("run model.pt2 --runs 3", "run has no option --runs"),
        ("run model.pt2 --json=yes", "--json takes no value"),
        ("run model.pt2 -o", "--output needs a value"),
        ("run model.pt2 -o --json", "--output needs a value"),
        ("run model.pt2 --precision fp8", "fp32 or fp16, not 'fp8'"),
        ("run model.pt2 --storage random:", "random:SEED"),
        ("run model.pt2 --threads=-1", "--threads takes a whole number"),
        ("run model.pt2 --device tpu", "unknown device 'tpu'"),
        ("run model.pt2 --limits some", "'some'"),
        ("run model.pt2 --method decode", "'decode'"),
        ("run model.pt2 --disable everything", "'everything'"),
        ("run model.pt2 x=x.npy x=x.npy", "'x' is given twice"),
        ("bench model.pt2 --runs 0", "--runs takes a whole number from 1"),
    ],
)
def test_wrong_usage_exits_with_2(line, words):
    done = run_command(*line.split(), status=2)
    assert words in done.stderr and done.stdout == ""


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("none.pt2", "none.pt2: No such file"),
        ("x.npy", "x.npy"),
        ("model.pt2 x.npy", f"input 'ids' is missing: expected 2 inputs, got 1\n{SIGNATURE}"),
        ("model.pt2 x.npy ids.npy x.npy", f"expected 2 inputs, got 3\n{SIGNATURE}"),
        ("model.pt2 x.npy mask=ids.npy", f"no input named 'mask', and no file mask=ids.npy\n{SIGNATURE}"),
        ("model.pt2 x.npy none.npy", "input 'ids': can't open none.npy"),
        ("model.pt2 ids.npy x.npy", "input 'x': expected float32 ["),
        ("model.pt2 x.npy x.npy", "got float32 [3, 4]"),
        ("model.pt2 x.npy ids.npy -o x.npy/out", "can't make the folder x.npy/out"),
    ],
)
def test_failures_exit_with_1(line, words):
    done = run_command("run", *line.split(), status=1)
    assert words in done.stderr and done.stdout == ""


def test_a_model_of_the_hub_is_sent_to_export(tmp_path):
    (tmp_path / "saved").mkdir()
    (tmp_path / "saved/config.json").write_text("{}")
    for name, sent in [("Qwen/Qwen3-0.6B", True), ("saved", True), ("saved/none", False), ("out/none.pum", False)]:
        for command, option in [("explain", "--device=cpu"), ("compile", "-oout.pum")]:
            done = run_command(command, name, option, status=1, cwd=tmp_path)
            assert (f"pumice export {name} -o" in done.stderr) == sent


def test_a_full_disk_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BUILD / "pumice", "--help"], stdout=full, stderr=subprocess.PIPE, check=False)
    assert done.returncode == 1 and b"can't write to standard output" in done.stderr


# ---- run ----


@pytest.mark.parametrize("device", DEVICES)
def test_run_writes_and_shows_the_outputs(device):
    done = run_command("run", "model.pt2", "x.npy", "ids.npy", "-o", "deep/out", f"--device={device}")
    assert_outputs("deep/out")
    scores, ids = done.stdout.splitlines()[::2]
    assert scores.endswith(": float32 [3, 5] -> deep/out/0.npy") and ids.endswith(": int64 [3] -> deep/out/1.npy")
    assert f"{-(2**40)}, {-(2**40)}, {-(2**40)}\n" in done.stdout
    assert f"loaded on {device}" in done.stderr and " ms" not in done.stdout


@pytest.mark.parametrize(
    "inputs",
    [
        "ids=ids.npy x=x.npy",
        "ids.npy X=x.npy",
        "lr=0.1.npy ids.npy",
        "ids.npy x=lr=0.1.npy",
        "x=1.npy ids.npy",
        "-- -x ids.npy",
    ],
)
def test_inputs_go_by_position_or_name(inputs):
    for name in ["lr=0.1.npy", "x=1.npy", "-x"]:
        os.link("x.npy", name)
    run_command("run", "-oout", "model.pt2", *inputs.split())
    assert_outputs("out")


def test_previews_of_every_dtype():
    floats = torch.tensor([-1.5, 2.0**-24, 0.0, float("inf"), float("nan")])
    dtypes = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
    integers = [torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32]
    module = Function(lambda x, n: [x.to(d) for d in dtypes] + [n.to(d) for d in integers] + [x[:0], n[0]])
    export_to_file(module, (floats, torch.arange(-1, 9)), "casts.pt2")
    np.save("floats.npy", floats.numpy())
    np.save("n.npy", np.arange(-1, 9))
    outputs = run_for_json("run", "casts.pt2", "floats.npy", "n.npy")["outputs"]
    for output, expected in zip(outputs, module(floats, torch.arange(-1, 9)), strict=True):
        assert (f"torch.{output['dtype']}", output["shape"]) == (str(expected.dtype), list(expected.shape))
        shown = [float(element) for element in output["preview"]]
        np.testing.assert_allclose(shown, expected.flatten()[:8].double(), rtol=1e-5)


def test_float32_stands_in_for_bfloat16():
    x = torch.tensor([1 + 2**-8, 1 + 3 * 2**-8, 0.1, 3.4e38, float("nan")])
    export_to_file(Function(lambda x: -x), x.bfloat16(), "negate.pt2")
    np.save("floats.npy", x.numpy())
    done = run_command("run", "negate.pt2", "floats.npy", "-o", ".")
    assert "'x' was rounded from float32 to bfloat16" in done.stderr
    assert relative_error(np.load("0.npy"), (-x.bfloat16()).float()) == 0


@pytest.mark.parametrize(
    ("environment", "option", "folder"),
    [
        ({"HOME": "a"}, [], "a/.cache/pumice"),
        ({"HOME": "a", "XDG_CACHE_HOME": "b"}, [], "b/pumice"),
        ({"XDG_CACHE_HOME": "b", "PUMICE_CACHE_DIR": "c"}, [], "c"),
        ({"PUMICE_CACHE_DIR": "c"}, ["--cache-dir", "d"], "d"),
        ({"HOME": "a", "PUMICE_CACHE_DIR": ""}, [], None),
        ({"PUMICE_CACHE_DIR": "c"}, ["--cache-dir="], None),
    ],
)
def test_the_cache_folder(monkeypatch, tmp_path, environment, option, folder):
    for name in ["XDG_CACHE_HOME", "PUMICE_CACHE_DIR"]:
        monkeypatch.delenv(name, raising=False)
    for name, value in environment.items():
        monkeypatch.setenv(name, value and str(tmp_path / value))
    run_command("run", "model.pt2", "x.npy", "ids.npy", "--device", "vulkan", *option)
    used = [place for place in ["a/.cache/pumice", "b/pumice", "c", "d"] if os.path.isdir(place)]
    assert used == ([folder] if folder else [])
    if not option:
        assert pumice._device._default_cache_dir() == (str(tmp_path / folder) if folder else "")


# ---- bench, explain and devices ----


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("extra", [[], ["--host-io", "x.npy", "ids.npy"]])
def test_bench(device, extra):
    result = run_for_json("bench", "model.pt2", "--device", device, "--runs", 5, "--warmup=1", *extra)
    assert (result["runs"], result["warmup"], result["host_io"]) == (5, 1, bool(extra))
    assert result["device"].startswith(device) and result["load_ms"] > 0
    assert 0 < result["min_ms"] <= result["median_ms"] <= result["p90_ms"]


def test_bench_starts_each_call_afresh():
    class Walker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(3, 2)
            self.register_buffer("position", torch.zeros(1, dtype=torch.int64))

        def forward(self, ids, mask, half):
            return self.table(self.position.add_(1) + ids.add_(1)) * mask * half

    export_to_file(Walker(), (IDS[:1], IDS[:1] + 1, torch.ones(2).half()), "walker.pt2")
    done = run_command("bench", "walker.pt2")
    assert re.search(r"median +\d+\.\d+ ms", done.stdout)
    assert re.findall(r"made up of (.*)", done.stderr) == ["zeros", "ones", "random floats"]


def test_ctrl_c_cancels():
    command = [BUILD / "pumice", "bench", "model.pt2", "--device=reference", "--warmup=100000000"]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        try:
            assert process.stderr.readline().startswith("loaded")
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 1
            assert process.stderr.read().endswith("pumice: cancelled\n")
        finally:
            process.kill()


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_explain_is_what_python_gets(device):
    model = pumice.load("model.pt2", device=device)
    at_example = run_for_json("explain", "model.pt2", "--device", device)
    assert at_example == model.explain()
    model(X, IDS)
    at_inputs = run_for_json("explain", "model.pt2", "x.npy", "ids.npy", "--device", device)
    assert at_inputs == model.explain()
    assert [2, 5] in [value["shape"] for value in at_example["values"]]
    assert [3, 5] in [value["shape"] for value in at_inputs["values"]]


def test_explain_says_what_is_off_the_gpu():
    arguments = ["explain", "model.pt2", "--device=vulkan", "--cpu-ops", "aten.relu", "--cpu-ops=aten.embedding"]
    plan, text = run_for_json(*arguments), run_command(*arguments).stdout
    assert {node["op"] for node in plan["cpu_nodes"]} == {"aten.relu.default", "aten.embedding.default"}
    assert all(f"{node['name']} ({node['op']}): {node['reason']}" in text for node in plan["cpu_nodes"])
    assert re.search(rf"dispatches +{plan['dispatches']}\n", text) and "float32 [2, 5] in a " in text


def test_devices():
    report, text = run_for_json("devices"), run_command("devices").stdout
    assert report == pumice.devices() and report["vulkan_unavailable"] is None
    assert {"cpu", "vulkan:0", "reference", report["default"]} <= {device["name"] for device in report["devices"]}
    assert text.count("(default)") == 1
    for device in report["devices"]:
        assert device["description"] in text


def test_devices_says_why_a_feature_is_off(monkeypatch):
    monkeypatch.setenv("PUMICE_VULKAN_DISABLE", "matrices")
    features = [off for device in run_for_json("devices")["devices"] for off in device.get("off", [])]
    text = run_command("devices").stdout
    assert features and all(f"{off['feature']}: {off['reason']}" in text for off in features)


def test_without_a_vulkan_driver(monkeypatch):
    for name in ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"]:
        monkeypatch.setenv(name, "none.json")
    assert "Vulkan is unavailable: " in run_command("devices").stdout
    assert run_for_json("run", "model.pt2", "x.npy", "ids.npy")["device"] == "cpu"
    assert "Vulkan" in run_command("run", "model.pt2", "x.npy", "ids.npy", "--device=vulkan", status=1).stderr


# ---- examples/embed.c ----


def test_the_embedding_example():
    export_to_file(CLASSIFIER.linear, X, "linear.pt2")
    text = run_command("linear.pt2", "x.npy", program="embed_example").stdout
    assert re.fullmatch(rf"device: .+\nclass: +{CLASSIFIER.linear(X).argmax()}\nlatency: [\d.]+ ms\n", text)
    assert "expected float32" in run_command("linear.pt2", "ids.npy", program="embed_example", status=1).stderr
    assert len((ROOT / "examples" / "embed.c").read_text().splitlines()) < 50
