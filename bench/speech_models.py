"""Whisper with random weights, and what transformers makes of a recording."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.whisper.tokenization_whisper import LANGUAGES

from bench.language_models import made_up_tokenizer

RATE = 16000

_TEXT_TOKENS = 400


def save_random_whisper(folder: Path, *, seconds: int, mels: int, languages: int, **sizes: Any) -> Any:
    """A folder that `pumice export` takes, for windows of `seconds`. With no languages, it is like the .en models."""
    codes = [f"<|{code}|>" for code in list(LANGUAGES)[:languages]]
    tokenizer = made_up_tokenizer(_TEXT_TOKENS, None)
    steering = ["<|endoftext|>", "<|startoftranscript|>", *codes, "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    tokenizer.add_tokens(steering, special_tokens=True)
    ids = tokenizer.get_vocab()
    end, start = ids["<|endoftext|>"], ids["<|startoftranscript|>"]
    special = {"bos_token_id": end, "eos_token_id": end, "pad_token_id": end, "decoder_start_token_id": start}
    config = transformers.WhisperConfig(
        vocab_size=len(ids) + 50 * seconds + 1, num_mel_bins=mels, max_source_positions=50 * seconds, **special, **sizes
    )
    torch.manual_seed(0)
    model = transformers.WhisperForConditionalGeneration(config).eval().requires_grad_(False)
    settings = {
        "max_length": config.max_target_positions,
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "max_initial_timestamp_index": 10,
        "suppress_tokens": [*range(0, _TEXT_TOKENS, 3), *range(start, ids["<|notimestamps|>"])],
        "begin_suppress_tokens": [*range(0, _TEXT_TOKENS, 2), end],
        "is_multilingual": bool(codes),
    }
    if codes:
        settings["lang_to_id"] = {code: ids[code] for code in codes}
        settings["task_to_id"] = {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")}
    model.generation_config = transformers.GenerationConfig(**special, **settings)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    transformers.WhisperFeatureExtractor(feature_size=mels, chunk_length=seconds).save_pretrained(folder)
    return model


def features_of(extractor: Any, samples: Any) -> Any:
    """Short sound is padded to a window, and long sound is kept whole, as transformers' pipeline does."""
    whole = {"truncation": False, "padding": "longest"} if len(samples) > extractor.n_samples else {}
    return extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole).input_features


def expected_segments(
    model: Any,
    extractor: Any,
    samples: Any,
    language: str | None = None,
    translate: bool = False,
    timestamps: bool = False,
) -> list[tuple[float, float, list[int]]]:
    """The start, end and tokens of each segment that has any. Times stop at the end of the sound."""
    task = "translate" if translate else "transcribe"
    steering = {"language": language, "task": task} if model.generation_config.is_multilingual else {}
    features, duration = features_of(extractor, samples), len(samples) / RATE
    timestamps = timestamps or features.shape[-1] > extractor.nb_max_frames
    result = model.generate(features, return_timestamps=timestamps, return_segments=True, do_sample=False, **steering)
    return [
        (min(float(one["start"]), duration), min(float(one["end"]), duration), one["tokens"].tolist())
        for one in result["segments"][0]
        if len(one["tokens"])
    ]
