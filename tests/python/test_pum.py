""".pum files: what they keep, what they leave out, and the files of earlier versions."""

import json
import os
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice
from data.make_torch29 import Small
from data.make_version1 import ASSETS, Everything, Projection, wave
from data.make_version1_decoder import MESSAGES, Checks
from pumice import Status
from support import (
    DEVICES,
    ROOT,
    Call,
    Function,
    assert_calls_match,
    assert_close,
    export_to_bytes,
    export_to_file,
    packaged,
    run_command,
    to_pum,
)

GOLDEN = ROOT / "tests/data/version1.pum"
TWICE = {"pumice_golden.twice": lambda x: 2 * x}
CALLS = [
    Call(sign * wave(rows, 4) + sign / 8, torch.arange(rows) + start, total=torch.ones(4))
    for rows, start, sign in ((3, 0, 1), (2, 3, -1), (7, 1, 1))
]
LINEAR = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
X = torch.randn(2, 64)


def refusal(function, *arguments, **options):
    with pytest.raises(pumice.Error) as caught:
        function(*arguments, **options)
    return caught.value.status, str(caught.value)


@pytest.mark.parametrize("device", DEVICES)
def test_a_file_of_version_1_still_runs(device):
    model = pumice.load(GOLDEN, device=device, custom_ops=TWICE)
    assert_calls_match(model, Everything(), CALLS)
    # With a range of 255 steps of 1/8, rounding the rows to int8 changes nothing either.
    steps = torch.arange(128).reshape(2, 64) * 37 % 256
    steps[:, :2] = torch.tensor([0, 255])
    assert_close(model.project((steps - 128) / 8), Projection()((steps - 128) / 8))
    assert {name: model.asset(name) for name in model.assets} == ASSETS
    assert model.asset("tokenizer") is None
    with pytest.raises(pumice.InputError, match="break a condition"):
        model(wave(5, 4), torch.arange(5), total=torch.ones(4))
    with pytest.raises(pumice.InputError, match=r"index_put.*make_version1\.py:\d+.*index 9 is out of range"):
        model(wave(2, 4), torch.tensor([0, 9]), total=torch.ones(4))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_a_language_model_of_version_1_still_answers(device):
    model = pumice.load(GOLDEN.with_stem("version1_decoder"), device=device)
    # What transformers answered when the file was made.
    assert list(model.stream(MESSAGES, max_tokens=8).result().tokens) == [53, 114, 88, 92, 224, 6, 115, 235]


@pytest.mark.parametrize("device", DEVICES)
def test_checks_and_hidden_rows_of_version_1(device):
    model = pumice.load(GOLDEN.with_stem("version1_checks"), device=device)
    hidden = torch.ones(4, 4, dtype=torch.bool).triu()
    assert_calls_match(model, Checks(), [(wave(1, 4, 32), hidden)])
    with pytest.raises(pumice.InputError, match="x must be finite"):
        model(wave(1, 4, 32) / 0, hidden)


def test_an_archive_of_torch_2_9_runs_and_compiles():
    archive = (ROOT / "tests/data/torch29.pt2").read_bytes()
    for source in (archive, to_pum(archive)):
        assert_calls_match(pumice.load(source, device="cpu"), Small().eval(), [torch.randn(3, 2, 6, 6)])


def test_compiling_again_keeps_the_model_and_its_assets():
    again = to_pum(GOLDEN.read_bytes(), assets={"task": b"{}", "labels": b"a\0b"}, custom_ops=TWICE)
    model = pumice.load(again, device="cpu", custom_ops=TWICE)
    assert_calls_match(model, Everything(), CALLS)
    assert {name: model.asset(name) for name in model.assets} == {"empty": b"", "labels": b"a\0b", "task": b"{}"}


def test_custom_ops_are_named_when_compiling_and_supplied_when_loading():
    status, message = refusal(pumice.load, GOLDEN, device="cpu")
    assert (status, "custom op pumice_golden.twice.default" in message) == (Status.UNSUPPORTED, True)
    status, message = refusal(pumice.load, GOLDEN, device="cpu", custom_ops=TWICE | {"aten.sin": lambda self: self})
    assert (status, "aten.sin.default is already compiled" in message) == (Status.UNSUPPORTED, True)


def test_the_bytes_depend_on_neither_threads_nor_the_order_of_assets():
    archive = export_to_bytes(nn.Linear(512, 512), torch.randn(1, 512))
    for quantize in (None, "4w"):
        first = to_pum(archive, quantize=quantize, threads=1, assets={"a": b"1", "b": b"2"})
        assert first == to_pum(archive, quantize=quantize, threads=3, assets={"b": b"2", "a": b"1"})


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(wave(256, 64))
        self.copy = nn.Parameter(wave(256, 64))

    def forward(self, ids):
        return nn.functional.embedding(ids, self.table) @ self.table.T @ self.copy


def test_equal_weights_are_stored_once(tmp_path):
    calls = {"one": torch.tensor([3]), "many": torch.tensor([1, 200, 7])}
    programs = {name: torch.export.export(Tied(), (ids,)) for name, ids in calls.items()}
    (tmp_path / "tied.pt2").write_bytes(packaged(programs))
    pumice.convert(tmp_path / "tied.pt2", tmp_path / "tied.pum")
    assert (tmp_path / "tied.pum").stat().st_size < Tied().table.nbytes + 4096
    model = pumice.load(tmp_path / "tied.pum", device="cpu")
    for name, ids in calls.items():
        assert_close(model.method(name)(ids), Tied()(ids))


class Cache(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("rows", torch.zeros(1 << 14, 512))

    def forward(self, x, at):
        self.rows[at] += x
        return self.rows[at]


def resident_bytes(kind):
    return int(Path("/proc/self/status").read_text().partition(f"Rss{kind}:")[2].split()[0]) << 10


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_zeroed_state_takes_no_room(device):
    module, x, at = Cache(), torch.randn(2, 512), torch.tensor([5, 16000])
    file = to_pum(export_to_bytes(module, (x, at)))
    assert len(file) < 4096
    before = resident_bytes("Anon")
    model = pumice.load(file, device=device)
    assert_close(model(x, at), x)
    assert_close(model(x, at), 2 * x)
    model.reset()
    assert_close(model(x, at), x)
    if device == "cpu":
        assert resident_bytes("Anon") - before < module.rows.nbytes / 4


def test_checksummed_weights_do_not_stay_resident(tmp_path):
    module, ids = nn.Embedding(1 << 13, 1024), torch.tensor([1])
    pumice.convert(export_to_file(module, ids, tmp_path / "table.pt2"), tmp_path / "table.pum")
    before = resident_bytes("File") + resident_bytes("Shmem")
    model = pumice.load(tmp_path / "table.pum", device="cpu")
    assert resident_bytes("File") + resident_bytes("Shmem") - before < module.weight.nbytes / 4
    assert_close(model(ids), module(ids))


def test_packed_weights_do_not_stay_resident_around_small_ones(tmp_path):
    module = nn.Sequential(*(layer for _ in range(16) for layer in (nn.Linear(512, 512), nn.LayerNorm(512))))
    x, path = torch.randn(1, 512), tmp_path / "layers.pum"
    pumice.convert(export_to_file(module, x, tmp_path / "layers.pt2"), path)
    model = pumice.load(path, device="cpu")
    assert_close(model(x), module(x))
    mapping = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    assert int(mapping.partition("Rss:")[2].split()[0]) << 10 < path.stat().st_size / 32


@pytest.mark.parametrize(
    ("compiled", "device", "asked", "used"),
    [
        ({}, "vulkan", None, "fp32"),
        ({"quantize": "8w"}, "vulkan", None, "fp16"),
        ({"quantize": "8w"}, "vulkan", "fp32", "fp32"),
        ({"quantize": "8w"}, "cpu", None, "fp32"),
        ({"quantize": "8w", "precision": "fp32"}, "vulkan", None, "fp32"),
        ({"precision": "fp16"}, "vulkan", None, "fp16"),
    ],
)
def test_the_default_precision(compiled, device, asked, used):
    file = to_pum(to_pum(export_to_bytes(LINEAR, X), **compiled))
    assert pumice.load(file, device=device, precision=asked).explain()["precision"] == used


def test_awkward_views_and_indices_pass_the_reader():
    def shuffle(x, grid):
        padded = nn.functional.pad(x, (2, 1, 1, 2), mode="reflect")
        resized = nn.functional.interpolate(x, scale_factor=1.5, mode="bilinear")
        sampled = nn.functional.grid_sample(x, grid, align_corners=False)
        pooled = nn.functional.max_pool2d(x, 3, 2, 1, return_indices=True)
        folded = x.transpose(1, 3).flatten()[3::5], x.unfold(3, 3, 2), x.roll(2, 3), x.topk(2, 3).values
        return padded, resized, sampled, pooled, folded, nn.functional.pixel_shuffle(x, 2)

    module = Function(shuffle)
    calls = [(torch.randn(1, 4, 5, width), torch.rand(1, 2, 3, 2) * 3 - 1.5) for width in (8, 7, 13)]
    file = to_pum(export_to_bytes(module, calls[0], dynamic=({3: Dim.DYNAMIC}, None)))
    assert_calls_match(pumice.load(file, device="cpu"), module, calls)


def test_a_failed_compile_leaves_the_old_file(tmp_path):
    source, out = export_to_file(LINEAR, X, tmp_path / "linear.pt2"), tmp_path / "out.pum"
    out.write_bytes(b"old")
    os.mkfifo(tmp_path / "pipe")
    for status, words, arguments, options in [
        (Status.FILE, "missing.pt2", (tmp_path / "missing.pt2", out), {}),
        (Status.FILE, "can't write", (source, tmp_path / "nowhere/out.pum"), {}),
        (Status.FILE, "not a regular file", (source, tmp_path / "pipe"), {}),
        (Status.ARGUMENT, "3w", (source, out, "3w"), {}),
        (Status.ARGUMENT, "group size", (source, out), {"group_size": 32}),
        (Status.ARGUMENT, "whole number", (source, out, "4w", 2**32 + 32), {}),
        (Status.ARGUMENT, "must be bytes", (source, out), {"assets": {"task": "text"}}),
        (Status.ARGUMENT, "lacks its name", (source, out), {"assets": {"": b"1"}}),
    ]:
        found, message = refusal(pumice.convert, *arguments, **options)
        assert (found, words in message) == (status, True), message
    assert out.read_bytes() == b"old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["linear.pt2", "out.pum", "pipe"]


def test_the_command_compiles_and_runs(tmp_path):
    source, out = ROOT / "examples/demo/digits.pt2", tmp_path / "digits.pum"
    report = json.loads(run_command("compile", source, "-o", out, "--json").stdout)
    assert (report["file"], report["bytes"]) == (str(out), out.stat().st_size)
    results = [
        json.loads(run_command("run", model, source.with_name("digit.npy"), "--device=cpu", "--json").stdout)["outputs"]
        for model in (source, out)
    ]
    assert results[0] == results[1]
    assert "-o OUT.pum" in run_command("compile", source, status=2).stderr
    assert "has no option --device" in run_command("compile", source, "-o", out, "--device=cpu", status=2).stderr
    out.write_bytes(out.read_bytes()[:-1])
    assert f"{out}: the file is cut short" in run_command("explain", out, "--device=cpu", status=1).stderr
