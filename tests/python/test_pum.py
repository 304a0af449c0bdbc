""".pum files: what they keep and what they leave out. test_kept_files.py runs those of earlier versions."""

import json
import os
import re
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.export import Dim

import pumice
from data.make_version1 import wave
from pumice import Status
from support import (
    ROOT,
    Function,
    assert_calls_match,
    assert_close,
    export_to_bytes,
    export_to_file,
    packaged,
    pooled_sizes,
    run_command,
    to_pum,
)

LINEAR = nn.Sequential(nn.Linear(64, 64), nn.ReLU())
X = torch.randn(2, 64)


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
    for widths in pooled_sizes(8, 7, 13):
        calls = [(torch.randn(1, 4, 5, width), torch.rand(1, 2, 3, 2) * 3 - 1.5) for width in widths]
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
        with pytest.raises(pumice.Error, match=re.escape(words)) as caught:
            pumice.convert(*arguments, **options)
        assert caught.value.status == status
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
