"""Speech to text against transformers, with tiny random Whispers whose windows are two seconds long."""

import json
import re
import shutil
import struct
import subprocess
import types

import numpy as np
import pytest
import torch
import transformers

import pumice
from bench.speech_models import RATE, expected_segments, features_of, save_random_whisper
from sound_files import write_sound
from support import BUILD, packaged, relative_error, run_command

SECONDS = 2
# Large weights make every token depend on the sound, and on all tokens before it.
SIZES = {"d_model": 32, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32, "max_target_positions": 24, "init_std": 0.4}
SIZES |= {"encoder_layers": 1, "encoder_attention_heads": 2, "decoder_attention_heads": 2, "tie_word_embeddings": False}


def sound(seconds, rate=RATE, seed=0):
    """Tones below 7 kHz that swell and fade. At any rate it is the same sound."""
    time = np.arange(round(seconds * rate))[:, None] / rate
    pitch, swell, phase = np.random.default_rng(seed).uniform([60, 0.3, 0], [7000, 3, 6], (40, 3)).T
    return (np.sin(2 * np.pi * pitch * time + phase) * np.sin(swell * time + phase) ** 8).mean(1).astype(np.float32)


def exported(folder, **shape):
    eager = save_random_whisper(folder, seconds=SECONDS, **shape, **SIZES)
    summary = pumice.export(folder, folder / "model.pum", progress=None)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(folder)
    model = pumice.load(folder / "model.pum", device="cpu", threads=1)
    return types.SimpleNamespace(
        path=folder / "model.pum", eager=eager, extractor=extractor, model=model, summary=summary
    )


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("whisper"), mels=128, languages=100, decoder_layers=2)


@pytest.fixture(scope="module")
def english(tmp_path_factory):
    return exported(tmp_path_factory.mktemp("english"), mels=80, languages=0, decoder_layers=1)


def assert_transcribes(subject, samples, model=None, **options):
    transcript = (model or subject.model).transcribe(samples, decode_silence=True, **options)
    expected = expected_segments(subject.eager, subject.extractor, samples, **options)
    assert [segment.tokens for segment in transcript.segments] == [tokens for _, _, tokens in expected]
    if options.get("timestamps") or len(samples) > SECONDS * RATE:
        times = [(segment.start, segment.end) for segment in transcript.segments]
        np.testing.assert_allclose(times, [(start, end) for start, end, _ in expected], atol=1e-9)
    return transcript


# ---- Tokens ----


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("seconds", "options"),
    [
        (1.3, {}),
        (1.3, {"timestamps": True, "language": "fr"}),
        (2, {"language": "German", "translate": True}),
        (4.507, {}),
    ],
)
def test_tokens_and_times_are_those_of_transformers(whisper, seconds, options, seed):
    assert_transcribes(whisper, sound(seconds, seed=seed), **options)


@pytest.mark.parametrize("seconds", [0.9, 4.2])
def test_a_model_for_english_alone(english, seconds):
    transcript = assert_transcribes(english, sound(seconds), language="en")
    assert (transcript.language, transcript.language_probability) == ("en", None)
    assert english.summary["languages"] == ["en"]


def test_all_of_it_runs_on_vulkan(whisper):
    with pumice.load(whisper.path, device="vulkan", require_gpu=True) as model:
        assert_transcribes(whisper, sound(3.1), model)
        assert model.method("encode").outputs == ()
        assert model.explain("decode")["copied_writes"] == []


def test_language_detection(whisper):
    samples, config = sound(1, seed=5), whisper.eager.generation_config
    start = torch.tensor([[config.decoder_start_token_id]])
    logits = whisper.eager(features_of(whisper.extractor, samples), decoder_input_ids=start).logits[0, 0]
    chance, best = logits[list(config.lang_to_id.values())].softmax(0).max(0)
    transcript = whisper.model.transcribe(samples)
    assert f"<|{transcript.language}|>" == list(config.lang_to_id)[best]
    assert transcript.language_probability == pytest.approx(float(chance), rel=1e-3)


def test_the_text_is_that_of_the_tokens(whisper):
    transcript = whisper.model.transcribe(sound(7))
    tokenizer = transformers.AutoTokenizer.from_pretrained(whisper.path.parent).backend_tokenizer
    texts = [tokenizer.decode(segment.tokens).replace("\0", "") for segment in transcript.segments]
    spaces = " \t\n\v\f\r"
    assert [segment.text for segment in transcript.segments] == [text.strip(spaces) for text in texts]
    assert str(transcript) == "".join(texts).strip(spaces) != ""


def test_quantized_logits_are_near(whisper, tmp_path):
    pumice.convert(whisper.path, tmp_path / "8w.pum", "8w")
    features, ids = features_of(whisper.extractor, sound(1)), torch.tensor([[7]])
    with pumice.load(tmp_path / "8w.pum", device="cpu") as model:
        model.encode(features)
        logits = model.decode(ids, torch.tensor([0]))
        assert 1e-4 < relative_error(logits, whisper.eager(features, decoder_input_ids=ids).logits) < 0.1
        assert model.transcribe(sound(3)).text


# ---- Features ----


class Probe(torch.nn.Module):
    """Stands in for a Whisper that says nothing, and keeps the features of its last window."""

    def __init__(self, method, config):
        super().__init__()
        self.register_buffer("seen", torch.zeros(1, config.num_mel_bins, 100 * SECONDS))
        self.register_buffer("logits", 100.0 * (torch.arange(config.vocab_size) == config.eos_token_id))
        self.forward = getattr(self, method)

    def encode(self, features):
        self.seen.copy_(features)

    def decode(self, ids, position):
        return self.logits + ids + position

    def recall(self):
        return self.seen + 0


@pytest.fixture(scope="module")
def heard(whisper):
    examples = {"decode": (torch.tensor([[0]]), torch.tensor([0])), "recall": ()}
    examples["encode"] = (torch.zeros(1, 128, 100 * SECONDS),)
    archive, path = whisper.path.with_name("probe.pt2"), whisper.path.with_name("probe.pum")
    programs = {name: torch.export.export(Probe(name, whisper.eager.config), args) for name, args in examples.items()}
    archive.write_bytes(packaged(programs))
    pumice.convert(archive, path, assets={name: whisper.model.asset(name) for name in whisper.model.assets})
    model = pumice.load(path, device="cpu", threads=1)

    def features(audio, **options):
        model.transcribe(audio, decode_silence=True, **options)
        return model.recall()[0]

    return features


@pytest.mark.parametrize("count", [0, 1, 150, 20000, 31990, 32000, 32100, 32160, 48000, 48039, 64159])
def test_features_are_those_of_the_processor(whisper, heard, count):
    samples = sound(count / RATE) + np.random.default_rng(0).normal(0, 1e-3, count).astype(np.float32)
    last_window = features_of(whisper.extractor, samples)[0].split(100 * SECONDS, dim=1)[-1]
    expected = torch.nn.functional.pad(last_window, (0, 100 * SECONDS - last_window.shape[1]))
    torch.testing.assert_close(heard(samples), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "rate", "tolerance"),
    [
        ("float.wav", 22050, 1e-4),
        ("wav", 44100, 0.01),
        ("flac", 96000, 0.01),
        ("ogg", 32000, 0.1),
        ("opus", 48000, 0.1),
        ("mp3", 44100, 0.1),
    ],
)
def test_stereo_files_at_other_rates(whisper, heard, tmp_path, name, rate, tolerance):
    def faded(at_rate, seed):
        return sound(1, at_rate, seed) * np.sin(np.pi * np.arange(at_rate) / at_rate) ** 2

    path = write_sound(tmp_path / f"sound.{name}", np.stack([faded(rate, 1), faded(rate, 2)], axis=1), rate)
    expected = features_of(whisper.extractor, (faded(RATE, 1) + faded(RATE, 2)) / 2)[0]
    assert relative_error(10 ** (2 * heard(path)), 10 ** (2 * expected)) < tolerance  # as amplitudes


def test_no_part_of_a_file_is_left_out(whisper, tmp_path):
    def duration(data):
        (tmp_path / "joined").write_bytes(data)
        return whisper.model.transcribe(tmp_path / "joined").duration

    loud_then_quiet = np.concatenate([np.random.default_rng(0).normal(0, 0.2, RATE // 2), np.zeros(5 * RATE // 2)])
    ogg, mp3 = (write_sound(tmp_path / name, loud_then_quiet).read_bytes() for name in ("a.ogg", "a.mp3"))
    assert duration(ogg + ogg) == 6
    assert duration(2 * (b"ID3\3\0\0\0\0\1\0" + bytes(128) + mp3 + b"TAG" + bytes(125)) + b"APETAGEX" + bytes(99)) == 6
    # Without the frame that gives the length, that is guessed from the first, dense frame of sound.
    assert duration(mp3[mp3.index(mp3[:2], 100) :]) == pytest.approx(3, abs=0.25)


def test_a_file_in_memory(whisper, tmp_path):
    path = write_sound(tmp_path / "sound.flac", sound(1))
    assert whisper.model.transcribe(path.read_bytes()) == whisper.model.transcribe(path)
    for contents, words in [(b"", "is empty"), (b"no sound" * 9, "is not WAV")]:
        with pytest.raises(pumice.Error, match=f"the recording {words}"):
            whisper.model.transcribe(contents)


def test_arrays_of_every_kind(heard):
    whole = (sound(0.5, 8000) * 500).astype(np.int8)
    mono = whole / np.float32(128)
    expected = heard(mono, sample_rate=8000)
    stereo = np.stack([2 * mono, 0 * mono])
    arrays = [whole, whole.astype(">i2") << 8, whole.view(np.uint8) ^ 128, mono.astype(float), stereo, stereo.T]
    for array in [*arrays, torch.from_numpy(stereo).bfloat16(), torch.from_numpy(mono)[None].requires_grad_()]:
        assert torch.equal(heard(array, sample_rate=8000), expected)


# ---- Silence, and bad input ----


def test_silence_gives_no_words(whisper, tmp_path):
    dither = np.random.default_rng(0).integers(-1, 2, 5 * RATE, dtype=np.int16)
    for audio, duration in ((np.zeros(0), 0), (write_sound(tmp_path / "none.wav", np.zeros(0)), 0), (dither, 5)):
        assert whisper.model.transcribe(audio) == pumice.Transcript("", None, None, duration, [])
    late = whisper.model.transcribe(np.concatenate([np.zeros(5 * RATE), sound(1)]))
    assert late.language
    assert late.segments[0].start >= 2 * SECONDS


def overwritten(data):
    middle = len(data) // 2
    return data[:middle] + bytes(range(256)) * 4 + data[middle + 1024 :]


@pytest.mark.parametrize(
    ("name", "spoil", "words"),
    [
        ("wav", lambda _: b"", "is empty"),
        ("wav", lambda _: b"no sound at all, but some words", "is not WAV, FLAC, Ogg, MP3"),
        ("wav", lambda data: data[:30], "is damaged"),
        ("wav", lambda data: data[:24] + (5).to_bytes(4, "little") + data[28:], "sample rate of 5 Hz"),
        ("float.wav", lambda data: data[:-4] + np.float32("nan").tobytes(), "is NaN"),
        ("flac", lambda data: data[: len(data) // 2], "is damaged after"),
        ("flac", overwritten, "is damaged after"),
        ("ogg", overwritten, "is damaged"),
    ],
)
def test_damaged_files(whisper, tmp_path, name, spoil, words):
    path = write_sound(tmp_path / f"sound.{name}", sound(5))
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(pumice.Error, match=f"sound.{name} .*{words}") as caught:
        whisper.model.transcribe(path)
    assert caught.value.status == pumice.Status.FORMAT


def in_wav(mp3):
    layout = struct.pack("<HHIIHHHHIHHH", 0x55, 1, RATE, 4000, 1, 0, 12, 1, 2, 144, 1, 0)
    chunks = b"".join(name + struct.pack("<I", len(data)) + data for name, data in ((b"fmt ", layout), (b"data", mp3)))
    return b"RIFF" + struct.pack("<I", len(chunks) + 4) + b"WAVE" + chunks


@pytest.mark.parametrize("name", ["mp3", "wav", "flac", "ogg"])
def test_no_damage_makes_the_library_print(english, tmp_path, capfd, name):
    path = write_sound(tmp_path / f"sound.{name}", sound(1.5))
    whole, random = path.read_bytes(), np.random.default_rng(0)
    forms = [whole, in_wav(whole), b"ID3\3\0\0\0\0\0\2ab" + whole] if name == "mp3" else [whole]
    for form in forms:
        path.write_bytes(form)
        assert english.model.transcribe(path).duration == 1.5
        for at in random.integers(0, len(form), 6):
            for damaged in (form[:at], form[:at] + random.bytes(300) + form[at + 200 :], form[:at] + bytes(3000)):
                path.write_bytes(damaged)
                try:
                    english.model.transcribe(path)
                except pumice.Error as error:
                    assert error.status == pumice.Status.FORMAT
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("audio", "options", "words"),
    [
        ("missing.wav", {}, "can't open missing.wav"),
        ("missing.wav", {"sample_rate": 8000}, "a file gives its own"),
        ([0.0], {}, "not list"),
        (np.zeros(9, np.int64), {}, "not int64"),
        (np.zeros((80, 3000)), {}, "not the shape"),
        (np.array([0, np.inf]), {}, "infinite"),
        (np.zeros(9), {"sample_rate": 16}, "from 1000 to"),
        (np.zeros(9), {"language": "fr"}, "no language 'fr'; it has en$"),
        (np.zeros(9), {"translate": True}, "knows only english"),
    ],
)
def test_bad_requests(english, audio, options, words):
    with pytest.raises(pumice.Error, match=words):
        english.model.transcribe(audio, **options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"task": "text-generation"}, "the model is for 'text-generation'"),
        ({"suppressed": [10**6]}, "'suppressed' must be a number from 0"),
        ({"hop_length": 0}, "'hop_length' must be"),
        ({"frame_length": 512}, "80 by 257 floats"),
        ({"languages": []}, "'languages' is empty"),
    ],
)
def test_bad_settings(english, tmp_path, change, words):
    task = json.loads(english.model.asset("task")) | change
    pumice.convert(english.path, tmp_path / "bad.pum", assets={"task": json.dumps(task).encode()})
    with pytest.raises(pumice.Error, match=words):
        pumice.load(tmp_path / "bad.pum", device="cpu").transcribe(sound(1))


def test_segments_come_one_by_one_and_can_end_the_work(whisper):
    seen = []
    assert whisper.model.transcribe(sound(5), on_segment=seen.append).segments == seen
    with pumice.load(whisper.path, device="cpu") as model, pytest.raises(pumice.InputError, match="closed"):
        model.transcribe(sound(5), on_segment=lambda _: model.close())


# ---- Exporting ----


def test_a_fine_tuned_model_with_an_old_config_and_a_cache_in_half(whisper, tmp_path):
    folder = shutil.copytree(whisper.path.parent, tmp_path / "tuned")
    config = whisper.eager.generation_config
    old = {key: getattr(config, key) for key in ("suppress_tokens", "begin_suppress_tokens")}
    forced = [[1, config.lang_to_id["<|de|>"]], [2, config.task_to_id["translate"]]]
    settings = {**old, "is_multilingual": True, "forced_decoder_ids": forced, "num_beams": 5}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    (folder / "preprocessor_config.json").write_text(json.dumps({"feature_size": 128, "chunk_length": 30}))
    with pytest.raises(pumice.Error, match=r"gives \(128, 3000\) mels and frames, and the model takes \(128, 200\)"):
        pumice.export(folder, folder / "model.pum", progress=None)
    whisper.extractor.save_pretrained(folder)
    summary = pumice.export(folder, folder / "model.pum", cache="fp16", capacity=16, progress=None)
    assert summary["warnings"] == ["decoding is greedy, and leaves out the generation config's num_beams"]
    [(_, _, expected), *_] = expected_segments(whisper.eager, whisper.extractor, sound(1), "de", translate=True)
    transcript = pumice.load(folder / "model.pum", device="cpu").transcribe(sound(1))
    assert transcript.language == "de"
    assert transcript.segments[0].tokens == expected[: 16 - 4]


# ---- The command ----


def test_the_command(whisper, tmp_path):
    path = write_sound(tmp_path / "sound.flac", sound(4.5))
    expected = whisper.model.transcribe(path, language="fr", translate=True)
    command = [BUILD / "pumice", "transcribe", whisper.path, "-", "--device=cpu", "--language=fr", "--translate"]

    def printed(*options):
        return subprocess.run(
            [*command, *options], input=path.read_bytes(), capture_output=True, check=True
        ).stdout.decode()

    assert printed() == "".join(f"{segment.text}\n" for segment in expected.segments if segment.text)
    assert printed("--srt") == expected.srt
    result = json.loads(printed("--json"))
    assert [result[key] for key in ("text", "tokens", "language", "duration")] == [
        expected.text,
        expected.tokens,
        "fr",
        4.5,
    ]
    assert result["segments"][-1] == {
        key: getattr(expected.segments[-1], key) for key in ("start", "end", "text", "tokens")
    }
    assert "expected a model and one recording" in run_command("transcribe", whisper.path, status=2).stderr
    assert "is not WAV" in run_command("transcribe", whisper.path, whisper.path, "--device=cpu", status=1).stderr


def test_each_method_can_be_verified(whisper):
    command = ("verify", whisper.path, "--device=cpu", "--json")
    report = json.loads(run_command(*command, "--method=encode").stdout)
    assert report["ok"] and report["kernels_checked"] > 5 and report["least_exact"]["method"] == "encode"
    assert [drift["role"] for drift in report["drift"]] == ["state"] * 4  # the keys and values of two layers
    assert all(0 < drift["error"] < 1e-3 for drift in report["drift"])
    fault = json.loads(run_command(*command, "--method=encode", "--tolerance=1e-12", status=1).stdout)["fault"]
    assert fault["method"] == "encode" and "encoder" in fault["module"]
    done = run_command(*command[:-1])
    assert re.search(r"in kernel \d+ of (en|de)code", done.stdout) and "there is also --method " in done.stderr
    with whisper.model.verifying() as report:
        whisper.model.transcribe(sound(1))
    assert report["ok"] and {drift["method"] for drift in report["drift"]} == {"encode", "decode"}
