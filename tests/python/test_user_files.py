"""Files as people really have them give the right result, or a message that names the cause."""

import codecs
import gzip
import io
import json
import lzma
import os
import pickle
import re
import shutil
import tarfile
import warnings
import zipfile

import numpy as np
import pytest
import safetensors.torch
import torch

import pumice
from support import ROOT, leave_room, run_command, saved, zipped

DATA, DEMO = ROOT / "tests/data", ROOT / "examples/demo"
TINY, DECODER = (DATA / "tiny.pt2").read_bytes(), DATA / "version1_decoder.pum"
X = np.linspace(-1, 1, 12, dtype=np.float32).reshape(3, 4)
LINEAR = torch.nn.Linear(4, 4)


def tarred(path):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.add(path, path.name)
    return file.getvalue()


def failure(*arguments, **options):
    return run_command(*arguments, status=1, **options).stderr


def result_of(path):
    return pumice.load(path, device="cpu")(X)


# ---- In place of any file ----

WRONG_DOWNLOADS = {
    "Git LFS pointer.*git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9338\n",
    "web page": b'\r\n<!doctype html>\n<html lang="en">',
    "XML": b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>',
    "gzip": gzip.compress(TINY),
    "xz": lzma.compress(TINY),
    "tar archive": tarred(DATA / "tiny.pt2"),
    "unfinished download": bytes(4096),
    "empty": b"",
}


@pytest.mark.parametrize("cause", WRONG_DOWNLOADS)
def test_a_wrong_download_is_named_by_every_reader(tmp_path, cause):
    path = tmp_path / "external.ptd"
    path.write_bytes(WRONG_DOWNLOADS[cause])
    for arguments in (
        ("run", path),
        ("run", shutil.copy(DATA / "pte/external.pte", tmp_path)),
        ("run", DATA / "tiny.pum", path),
        ("generate", DECODER, "--prompt=a", "--tokenizer", path),
        ("classify", DATA / "version1_classifier.pum", path),
        ("transcribe", DATA / "version1_transcriber.pum", path),
    ):
        assert re.search(f"external.ptd.*{cause}", failure(*arguments, "--device=cpu"))


# ---- In place of a model ----


def torchscript():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that it is deprecated
        return saved(torch.jit.save, torch.jit.trace(LINEAR, torch.ones(4)))


OTHER_MODELS = {
    "torch.save checkpoint": lambda: saved(torch.save, LINEAR.state_dict()),
    "pickle, such as torch.save": lambda: saved(torch.save, LINEAR, _use_new_zipfile_serialization=False),
    "is a pickle": lambda: pickle.dumps({"weight": X}),
    "TorchScript": torchscript,
    "safetensors": lambda: safetensors.torch.save(LINEAR.state_dict()),
    "ONNX": lambda: b"\x08\x0a\x12\x07pytorch\x1a\x052.9.0:\xc1\x01",
    "GGUF": lambda: b"GGUF\3\0\0\0" + bytes(16),
    "TensorFlow Lite": lambda: b"\x1c\0\0\0TFL3" + bytes(24),
    "NumPy array": lambda: (DEMO / "digit.npy").read_bytes(),
    "JSON": lambda: b'{"error": "Repository not found"}',
}


@pytest.mark.parametrize("kind", OTHER_MODELS)
def test_another_kind_of_model_is_named_with_the_cure(tmp_path, kind):
    (tmp_path / "model.pt").write_bytes(OTHER_MODELS[kind]())
    with pytest.raises(pumice.Error, match=rf"model\.pt: .*{kind}.*torch\.export\.save") as caught:
        pumice.load(tmp_path / "model.pt", device="cpu")
    assert caught.value.status == pumice.Status.FORMAT


@pytest.mark.parametrize("name", ["tiny.pt2", "tiny.pum", "pte/control.pte", "pte/int8_xnnpack.pte"])
def test_a_model_that_is_cut_off_says_so(tmp_path, name):
    whole = (DATA / name).read_bytes()
    for length in (16, 100, len(whole) // 2, len(whole) * 9 // 10):
        (tmp_path / "model").write_bytes(whole[:length])
        with pytest.raises(pumice.Error, match=r"truncated|cut short"):
            pumice.load(tmp_path / "model", device="cpu")


def test_a_folder_or_a_zip_around_the_model(tmp_path):
    assert "Is a directory" in failure("run", tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert "pumice export" in failure("run", tmp_path)
    (tmp_path / "model.zip").write_bytes(zipped({"__MACOSX/._tiny.pt2": "", "tiny.pt2": TINY}, zipfile.ZIP_DEFLATED))
    assert "with the model tiny.pt2 inside. Unzip it" in failure("run", tmp_path / "model.zip")


METADATA = b"\0\5\x16\7\0\2\0\0Mac OS X"


def as_finder_does(name, data):
    folder, _, file = name.rpartition("/")
    return {f"{folder}/": b"", f"__MACOSX/{folder}/._{file}": METADATA, name: data, f"{folder}/.DS_Store": b"Bud1"}


REZIPPINGS = {
    "under other folders": lambda name, data: {f"Téléchargements/my model (1)/{name}": data},
    "without a folder": lambda name, data: {name.partition("/")[2]: data},
    "by the Finder": as_finder_does,
    "from a Mac's USB stick": lambda name, data: {"/._".join(name.rsplit("/", 1)): METADATA, name: data},
    "by PowerShell": lambda name, data: {name.replace("/", "\\"): data},
}


@pytest.mark.parametrize("how", REZIPPINGS)
def test_an_archive_zipped_again(tmp_path, how):
    with zipfile.ZipFile(io.BytesIO(TINY)) as archive:
        parts = [REZIPPINGS[how](name, archive.read(name)) for name in sorted(archive.namelist())]
    entries = {name: data for part in parts for name, data in part.items()}
    (tmp_path / "again.zip").write_bytes(zipped(entries, zipfile.ZIP_DEFLATED))
    np.testing.assert_array_equal(result_of(tmp_path / "again.zip"), result_of(DATA / "tiny.pt2"))


# ---- Paths and inputs ----


@pytest.mark.parametrize("name", ["Zoë's modèles (2) 100%s", "模型", os.fsdecode(b"caf\xe9")])
def test_paths_with_spaces_and_accents(tmp_path, name):
    folder = tmp_path / name
    folder.mkdir()
    model, x, options = folder / f"{name}.pum", folder / f"{name}.npy", {"errors": "replace"}
    np.save(x, X)
    run_command("compile", shutil.copy(DATA / "tiny.pt2", folder), "-o", model, **options)
    run_command("run", model, x, "-o", folder / name, "--device=vulkan", "--cache-dir", folder / "ça", **options)
    np.testing.assert_allclose(np.load(folder / name / "0.npy"), result_of(model), rtol=1e-5)
    assert list((folder / "ça").glob("*.spirv"))
    shutil.copy(DATA / "pte/external.ptd", folder / f"{name}.ptd")
    assert pumice.load(shutil.copy(DATA / "pte/external.pte", folder / f"{name}.pte"))(X[:2]).shape == (2, 3)


def test_arrays_in_any_order_run_and_other_dtypes_are_named(tmp_path):
    command = ("run", DATA / "tiny.pum", tmp_path / "x.npy", "-o", tmp_path, "--device=cpu")
    for array in (np.asfortranarray(X), X.astype(">f4"), np.asfortranarray(X.astype(">f4"))):
        np.save(tmp_path / "x.npy", array)
        run_command(*command)
        np.testing.assert_array_equal(np.load(tmp_path / "0.npy"), result_of(DATA / "tiny.pum"))
    np.save(tmp_path / "x.npy", X.astype(float))
    assert re.search(r"input 'x': expected float32 .*, got float64", failure(*command))
    torch.save(torch.from_numpy(X), tmp_path / "x.npy")
    assert "what torch.save writes" in failure(*command)


# ---- Text ----


def answer(*options):
    result = json.loads(run_command("generate", DECODER, "--device=cpu", "--max-tokens=4", "--json", *options).stdout)
    return result["prompt_tokens"], result["tokens"]


def test_a_prompt_file_from_windows(tmp_path):
    prompt, path = "Café\nau lait\n", tmp_path / "prompt.txt"
    path.write_text(prompt, encoding="utf-8-sig", newline="\r\n")
    assert (
        answer("--prompt-file", path) == answer("--prompt", prompt) != answer("--prompt", prompt.replace("\n", "\r\n"))
    )
    for data in (codecs.BOM_UTF16_LE + prompt.encode("utf-16-le"), codecs.BOM_UTF16_BE + "浮石".encode("utf-16-be")):
        path.write_bytes(data)
        assert "prompt.txt is in UTF-16. Save it as UTF-8" in failure("generate", DECODER, "--prompt-file", path)


def test_a_tokenizer_and_its_config_from_windows(tmp_path):
    model, tokenizer, config = tmp_path / "m.pum", tmp_path / "tokenizer.json", tmp_path / "generation_config.json"
    pumice.convert(DATA / "pte/qwen3_xnnpack.pte", model)
    vocabulary = {chr(ord("0") + id): id for id in range(64)}
    text = json.dumps({"model": {"type": "BPE", "vocab": vocabulary, "merges": []}}, indent=2)
    tokenizer.write_text(text, encoding="utf-8-sig", newline="\r\n")
    command = ("generate", model, "--prompt=AB", "--tokenizer", tokenizer, "--device=cpu", "--max-tokens=3", "--json")
    first = json.loads(run_command(*command).stdout)["tokens"][0]
    config.write_text(json.dumps({"eos_token_id": first}, indent=2), encoding="utf-8-sig", newline="\r\n")
    assert json.loads(run_command(*command).stdout)["stop_reason"] == "stop_token"
    for path in (config, tokenizer):
        path.write_text(path.read_text(encoding="utf-8-sig"), encoding="utf-16")
        assert re.search(f"{path.name}.*but text in UTF-16", failure(*command))


# ---- A full disk ----


@pytest.mark.parametrize("name", ["model.pum", "0.npy", "page.html"])
def test_a_write_that_fails_midway_leaves_the_old_file(tmp_path, name):
    path, model = tmp_path / name, DEMO / "digits.pt2"
    path.write_bytes(b"old")
    arguments = {
        "model.pum": ("compile", model, "-o", path),
        "0.npy": ("run", model, DEMO / "digit.npy", "--device=cpu", "-o", tmp_path),
        "page.html": ("explain", model, "--device=cpu", "--html", path),
    }[name]
    assert f"can't write {path}: File too large" in failure(*arguments, preexec_fn=leave_room(140))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
