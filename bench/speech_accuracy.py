"""The speech models of bench.accuracy: their tokens against transformers', on speech that espeak-ng synthesises."""

import shutil
import subprocess
import wave
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers

import pumice
from bench.speech_models import RATE, expected_segments
from bench.trials import EXPORT, try_everywhere

NAMES = ["whisper-tiny"]

_SHORT = "The quick brown fox jumps over the lazy dog. Then it goes home, and sleeps until the morning."
_FRENCH = "Bonjour à tous. Aujourd'hui, nous allons parler de la musique et du cinéma."
_LONG = (
    "When a volcano erupts, hot rock is thrown high into the air. The gas inside it forms thousands of small bubbles. "
    "The rock cools so quickly that the bubbles have no time to escape. What falls to the ground is light enough to "
    "float on water. Sailors have found islands of it in the middle of the ocean. Some of them were many miles long. "
    "They can drift for years before they sink. Plants and small animals travel on them from one country to another. "
    "The Romans mixed this stone into the roofs of their buildings. Today we use it to clean our hands and feet, "
    "and to make new clothes look old."
)
# A voice, its words, and the options.
_CASES: list[tuple[str, str, dict[str, Any]]] = [
    ("en-us", _SHORT, {}),
    ("en-us", _SHORT, {"timestamps": True}),
    ("fr", _FRENCH, {}),
    ("fr", _FRENCH, {"language": "fr", "translate": True}),
    ("en-us", _LONG, {}),
]


def _speak(voice: str, text: str, path: Path) -> Any:
    """Writes the file, and returns its sound at Whisper's rate, resampled by Fourier transform."""
    subprocess.run(["espeak-ng", "-v", voice, "-s", "150", "-w", path, text], check=True)
    with wave.open(str(path)) as file:
        rate, samples = file.getframerate(), numpy.frombuffer(file.readframes(file.getnframes()), "<i2") / 32768
    seconds = len(samples) // rate + 2
    resampled = numpy.fft.irfft(numpy.fft.rfft(samples, seconds * rate), seconds * RATE) * RATE / rate
    return resampled[: len(samples) * RATE // rate].astype(numpy.float32)


def check_speech_model(
    name: str, devices: Sequence[str], precisions: Sequence[str], folder: Path
) -> Iterator[list[str]]:
    """Yields the table's rows. Tokens are compared in fp32 only, since one close call changes all that follows."""
    if "fp32" not in precisions:
        return
    if not shutil.which("espeak-ng"):
        yield [name, EXPORT, "-", "fp32", "-", "-", "FAILED (espeak-ng is not installed)"]
        return
    hub_name = f"openai/{name}"
    pumice.export(hub_name, folder / "model.pum")
    eager = transformers.WhisperForConditionalGeneration.from_pretrained(hub_name, dtype=torch.float32)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(hub_name)
    trials = [(_speak(voice, text, folder / "speech.wav"), options) for voice, text, options in _CASES]
    expected = [
        [token for _, _, tokens in expected_segments(eager, extractor, samples, **options) for token in tokens]
        for samples, options in trials
    ]

    def compare(model: pumice.Model, _precision: str) -> tuple[str, str, bool]:
        actual = [model.transcribe(samples, **options).tokens for samples, options in trials]
        pairs = (pair for both in zip(actual, expected, strict=True) for pair in zip(*both, strict=False))
        return "-", f"{sum(ours == theirs for ours, theirs in pairs)} of {sum(map(len, expected))}", actual == expected

    yield from try_everywhere(name, EXPORT, folder / "model.pum", compare, devices, ["fp32"])
