"""pumice.export and the command, from a folder to a file."""

import http.server
import json
import os
import shutil
import sys
import threading
import zipfile

import huggingface_hub
import pytest
import torch

import pumice
from bench.language_models import random_model, save_folder
from pumice.exporters import decoder
from support import assert_close, leave_room, run_command

SMALL = {"vocab_size": 320, "hidden_size": 64, "num_attention_heads": 4, "initializer_range": 0.2}
LFM2 = {"num_hidden_layers": 2, "full_attn_idxs": [1], "num_key_value_heads": 2, "intermediate_size": 64}


@pytest.fixture(scope="module")
def model():
    """With weights that bfloat16 holds exactly."""
    model = random_model("lfm2", **SMALL, **LFM2)
    for weight in model.parameters():
        weight.copy_(weight.bfloat16())
    return model


@pytest.fixture(scope="module")
def original(model, tmp_path_factory):
    half = random_model("lfm2", **SMALL, **LFM2).bfloat16()
    half.load_state_dict(model.state_dict())
    return save_folder(half, tmp_path_factory.mktemp("lfm2"))


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "model")


@pytest.fixture
def old(tmp_path):
    """A file that a failed export must leave whole, and alone in its folder."""
    path = tmp_path / "out" / "old.pum"
    path.parent.mkdir()
    path.write_bytes(b"old")
    yield path
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def change_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **changes}))


def test_the_command_writes_a_bfloat16_checkpoint_as_one_fp32_file(model, original, tmp_path):
    path = tmp_path / "lfm2.pum"
    environment = {**os.environ, "PUMICE_PYTHON": sys.executable}
    done = run_command("export", original, "-o", path, "--capacity", "40", "--json", env=environment)
    summary = json.loads(done.stdout)
    assert (summary["bytes"], summary["cache"], summary["chat"]) == (path.stat().st_size, "fp32", True)
    assert "checking" in done.stderr
    assert list(tmp_path.iterdir()) == [path]
    loaded = pumice.load(path, device="cpu")
    task = json.loads(loaded.asset("task"))
    assert (task["capacity"], task["rewinds"], task["stop_tokens"]) == (40, False, [319])
    assert {name.partition("_")[0] for name in task["recurrent_states"]} == {"convolution", "marked", "bookmark"}
    assert task["bookmark"] in task["recurrent_states"]
    assert loaded.stream([1, 2], max_tokens=1).result().tokens == [model(torch.tensor([[1, 2]])).logits[0, -1].argmax()]
    assert pumice.Tokenizer(loaded.asset("tokenizer")).encode("<|im_end|>") == [319]
    ids = torch.arange(40)[None]
    assert_close(loaded(ids, ids[0]), model(ids).logits[:, -1:])


def test_a_quantized_file_has_a_half_cache_that_is_never_saved(model, folder, tmp_path, monkeypatch):
    sizes = []

    def measure_and_convert(source, *arguments, **options):
        sizes.extend(entry.file_size for entry in zipfile.ZipFile(source).infolist())
        return pumice.convert(source, *arguments, **options)

    monkeypatch.setattr("pumice.exporters.convert", measure_and_convert)
    (folder / "chat_template.jinja").write_text("{% for m in messages %}{{ loop.index }}{{ m.content }}{% endfor %}")
    lines, capacity = [], 32768
    summary = pumice.export(folder, tmp_path / "q.pum", quantize="8w", capacity=capacity, progress=lines.append)
    cache_bytes = capacity * 32 * 2
    assert max(*sizes, summary["bytes"]) < cache_bytes / 4
    loaded = pumice.load(tmp_path / "q.pum", device="cpu")
    assert len(loaded.save_state()) // cache_bytes == 2
    ids = torch.arange(5)[None]
    assert_close(loaded(ids, ids[0]), model(ids).logits[:, -1:], 0.1)
    assert "chat" not in json.loads(loaded.asset("task"))
    assert any(line.startswith("warning: the file gets no chat format") for line in lines)


def test_an_export_that_forgets_its_state_is_not_written(original, old, monkeypatch):
    monkeypatch.setattr(decoder, "_continue_convolution", lambda module, x: module(x)[..., :-2])
    with pytest.raises(pumice.Error, match=r"doesn't match PyTorch.*position 9"):
        pumice.export(original, old, capacity=16)


def test_an_interrupt_leaves_nothing(original, old, monkeypatch):
    def convert_and_interrupt(*arguments, **options):
        pumice.convert(*arguments, **options)
        raise KeyboardInterrupt

    monkeypatch.setattr("pumice.exporters.convert", convert_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        pumice.export(original, old, capacity=16)


@pytest.mark.parametrize(
    ("file", "cause"),
    [("config.json", "no config.json"), ("tokenizer.json", "no tokenizer.json"), ("model.safetensors", "the weights")],
)
@pytest.mark.parametrize("damaged", [False, True])
def test_a_missing_or_damaged_file_is_named(folder, old, file, cause, damaged):
    (folder / file).write_text("{") if damaged else (folder / file).unlink()
    with pytest.raises(pumice.Error, match="can't read" if damaged else cause):
        pumice.export(folder, old)


@pytest.mark.parametrize(
    ("file", "start", "cause"),
    [
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("config.json", b"\xef\xbb\xbf", "begins with a byte-order mark"),
        ("tokenizer_config.json", b"\xef\xbb\xbf", "begins with a byte-order mark"),
    ],
)
def test_what_git_or_an_editor_did_to_a_file_is_named(folder, old, file, start, cause):
    (folder / file).write_bytes(start + (folder / file).read_bytes())
    with pytest.raises(pumice.Error, match=f"{file} {cause}"):
        pumice.export(folder, old, capacity=16)


def test_another_failure_of_the_system_is_not_blamed_on_the_output(original, old):
    def progress(line):
        raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        pumice.export(original, old, capacity=16, progress=progress)


def test_a_full_disk_leaves_the_old_file(original, old):
    message = run_command(
        "export", original, "-o", old, "--capacity=16", status=1, preexec_fn=leave_room(50_000)
    ).stderr
    assert message.endswith(f"pumice: can't write {old}: File too large\n")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "novel"}, "doesn't know the model type 'novel'"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "BertForMaskedLM, and export takes"),
        ({"quantization_config": {"quant_method": "awq"}}, "already quantized"),
        ({"layer_types": ["linear_attention", "full_attention"]}, "layers of the type linear_attention"),
        ({"layer_types": ["full_attention", "full_attention"]}, "lacks 6 of its weights"),
    ],
)
def test_other_models_are_refused(folder, old, changes, cause):
    change_config(folder, **changes)
    with pytest.raises(pumice.Error, match=cause):
        pumice.export(folder, old)


def test_a_model_with_attention_of_its_own_is_refused(tmp_path, old):
    folder = save_folder(random_model("bloom", **SMALL, n_layer=1), tmp_path / "bloom")
    with pytest.raises(pumice.Error, match=r"BloomForCausalLM.*attention interface"):
        pumice.export(folder, old)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"quantize": "3w"}, "8da4w, 4w or 8w"),
        ({"cache": "int8"}, "fp32 or fp16"),
        ({"group_size": 32}, "needs a scheme"),
        ({"quantize": "4w", "group_size": 12}, "multiple of 8"),
        ({"capacity": 1}, "at least 16"),
        ({"capacity": 10**7}, "at most 128000"),
    ],
)
def test_wrong_options_are_refused(original, old, options, cause):
    with pytest.raises(pumice.InputError, match=cause):
        pumice.export(original, old, **options)


def test_wrong_paths_are_refused(original, old, tmp_path):
    for source, out, cause in [
        (tmp_path / "absent", old, "there is no folder"),
        (original / "config.json", old, "is a file"),
        (original, tmp_path / "absent" / "m.pum", "can't write"),
        (original, tmp_path, "is a folder"),
    ]:
        with pytest.raises(pumice.Error, match=cause):
            pumice.export(source, out)


class RefusingHub(http.server.BaseHTTPRequestHandler):
    """Answers a request for STATUS/CODE with that status and that error code."""

    def do_HEAD(self):
        status, code = self.path.split("/")[1:3]
        self.send_response(int(status))
        self.send_header("X-Error-Code", code)
        self.end_headers()


def test_the_hubs_refusals_are_explained(old, tmp_path, monkeypatch):
    constants = huggingface_hub.constants
    with http.server.HTTPServer(("127.0.0.1", 0), RefusingHub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/{revision}/{filename}")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        for name, offline, cause in [
            ("403/GatedRepo", False, "gated"),
            ("404/RepoNotFound", False, "no such model"),
            ("403/Other", False, "status 403"),
            ("404/EntryNotFound", False, "no config.json"),
            ("404/Offline", True, "can't be reached"),
        ]:
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", offline)
            with pytest.raises(pumice.Error, match=cause):
                pumice.export(name, old)
        server.shutdown()


def test_the_command_says_what_it_needs(original, old):
    lacking = run_command("export", original, "-o", old, status=1, env={**os.environ, "PUMICE_PYTHON": "false"})
    assert "pumice, torch and transformers" in lacking.stderr
    assert "-o OUT.pum" in run_command("export", original, status=2).stderr
    environment = {**os.environ, "PUMICE_PYTHON": sys.executable}
    assert "8da4w" in run_command("export", original, "-o", old, "--quantize=3w", status=2, env=environment).stderr


def test_the_command_imports_nothing_from_the_working_folder(model, folder, tmp_path):
    for name in ("numpy", "transformers"):
        (folder / f"{name}.py").write_text("raise SystemExit('the code of the model ran')")
    environment = {**os.environ, "PUMICE_PYTHON": sys.executable}
    run_command("export", ".", "-o", tmp_path / "model.pum", "--capacity=16", env=environment, cwd=folder)
    ids = torch.arange(4)[None]
    assert_close(pumice.load(tmp_path / "model.pum", device="cpu")(ids, ids[0]), model(ids).logits[:, -1:])
