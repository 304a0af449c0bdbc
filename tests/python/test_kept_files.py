"""The files in tests/data that stand for those which users hold from earlier versions. They must keep working."""

import json
import re

import pytest
import torch

import pumice
from data.make_torch29 import Small
from data.make_version1 import ASSETS, Everything, Projection, wave
from data.make_version1_decoder import MESSAGES as DECODER_MESSAGES
from data.make_version1_decoder import Checks
from data.make_version1_tasks import MESSAGES, PICTURE, SOUND, TEXT
from support import ROOT, Call, assert_calls_match, assert_close, every_device, to_pum

DATA = ROOT / "tests/data"
ANSWERS = json.loads((DATA / "version1_tasks.json").read_text())
GOLDEN = DATA / "version1.pum"
TWICE = {"pumice_golden.twice": lambda x: 2 * x}
CALLS = [
    Call(sign * wave(rows, 4) + sign / 8, torch.arange(rows) + start, total=torch.ones(4))
    for rows, start, sign in ((3, 0, 1), (2, 3, -1), (7, 1, 1))
]


def version_of(path):
    return int.from_bytes(path.read_bytes()[8:16], "little")


def test_every_version_of_the_format_has_a_kept_file(tmp_path):
    pumice.convert(DATA / "hybrid.pum", tmp_path / "today.pum")
    kept = {version_of(path) for path in DATA.glob("version*.pum")}
    assert kept == set(range(1, version_of(tmp_path / "today.pum") + 1))


@every_device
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
    model = pumice.load(DATA / "version1_decoder.pum", device=device)
    # What transformers answered when the file was made.
    assert list(model.stream(DECODER_MESSAGES, max_tokens=8).result().tokens) == [53, 114, 88, 92, 224, 6, 115, 235]


@every_device
def test_checks_and_hidden_rows_of_version_1(device):
    model = pumice.load(DATA / "version1_checks.pum", device=device)
    hidden = torch.ones(4, 4, dtype=torch.bool).triu()
    assert_calls_match(model, Checks(), [(wave(1, 4, 32), hidden)])
    with pytest.raises(pumice.InputError, match="x must be finite"):
        model(wave(1, 4, 32) / 0, hidden)


def test_an_archive_of_torch_2_9_runs_and_compiles():
    archive = (DATA / "torch29.pt2").read_bytes()
    for source in (archive, to_pum(archive)):
        assert_calls_match(pumice.load(source, device="cpu"), Small().eval(), [torch.randn(3, 2, 6, 6)])


def test_compiling_again_keeps_the_model_and_its_assets():
    again = to_pum(GOLDEN.read_bytes(), assets={"task": b"{}", "labels": b"a\0b"}, custom_ops=TWICE)
    model = pumice.load(again, device="cpu", custom_ops=TWICE)
    assert_calls_match(model, Everything(), CALLS)
    assert {name: model.asset(name) for name in model.assets} == {"empty": b"", "labels": b"a\0b", "task": b"{}"}


def test_custom_ops_are_named_when_compiling_and_supplied_when_loading():
    for options, words in [
        ({}, "custom op pumice_golden.twice.default"),
        ({"custom_ops": TWICE | {"aten.sin": lambda self: self}}, "aten.sin.default is already compiled"),
    ]:
        with pytest.raises(pumice.Error, match=re.escape(words)) as caught:
            pumice.load(GOLDEN, device="cpu", **options)
        assert caught.value.status == pumice.Status.UNSUPPORTED


# ---- Tasks ----


def model_and_answer(task):
    return pumice.load(DATA / f"version1_{task}.pum", device="cpu"), ANSWERS[task]


def test_a_classifier_of_version_1():
    model, scores = model_and_answer("classifier")
    assert {label.label: label.score for label in model.classify(PICTURE)} == pytest.approx(scores, abs=1e-4)


def test_an_embedder_of_version_1():
    model, vector = model_and_answer("embedder")
    assert model.embed(TEXT, prompt_name="query").tolist() == pytest.approx(vector, abs=1e-5)


def test_a_transcriber_of_version_1():
    model, segments = model_and_answer("transcriber")
    found = model.transcribe(SOUND, decode_silence=True).segments
    assert [segment.tokens for segment in found] == [tokens for _, _, tokens in segments]
    assert [segment.end for segment in found] == pytest.approx([end for _, end, _ in segments])


def test_a_vision_language_model_of_version_1():
    model, answer = model_and_answer("vision_language")
    found = model.stream(MESSAGES, images=[PICTURE], max_tokens=8).result()
    assert {"prompt_tokens": found.prompt_tokens, "tokens": list(found.tokens)} == answer
