"""LFM2-VL against transformers, from an image's pixels to the logits of prefill and of each decode step."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.typing import NDArray

import pumice
from bench.common import TOLERANCES, relative_error
from bench.trials import RANDOM_EXPORT, try_everywhere
from bench.vision_language_models import CONFIGURATIONS, made_up_processor, random_model, save_folder
from pumice._arrays import read_tensor
from pumice._library import library

NAMES = list(CONFIGURATIONS)
# One that is taken as it is, one that is enlarged, and one of two tiles and a thumbnail.
SHAPES = [(512, 512), (150, 333), (1100, 530)]
DECODE_STEPS = 16
QUESTION = [{"role": "user", "content": "<image>what is in this picture"}]


def picture(width: int, height: int) -> NDArray[numpy.uint8]:
    """Slopes of colour with noise, so that both a wrong place and a wrong filter show."""
    rows, columns = numpy.ogrid[:height, :width]
    slopes = numpy.stack(numpy.broadcast_arrays(rows / height, columns / width, (rows + columns) % 17 / 17), axis=-1)
    return numpy.asarray(160 * slopes + numpy.random.default_rng(0).integers(96, size=slopes.shape), numpy.uint8)


def reference_inputs(processor: Any, prompt: Any, images: Sequence[NDArray[numpy.uint8]]) -> dict[str, torch.Tensor]:
    """The prompt is a text or messages, and holds <image> for each image."""
    if not isinstance(prompt, str):
        prompt = processor.tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
    if not images:
        return {"input_ids": torch.tensor([processor.tokenizer.encode(prompt, add_special_tokens=False)])}
    planes = [[torch.from_numpy(image).permute(2, 0, 1) for image in images]]
    inputs = processor(images=planes, text=[prompt], return_tensors="pt", input_data_format="channels_first")
    return {name: value for name, value in inputs.items() if name != "attention_mask"}


def logits_by_step(
    model: pumice.Model, prompt: Any, steps: int, **options: Any
) -> tuple[pumice.Generation, list[torch.Tensor]]:
    """The generator gives out only tokens, so their logits are read from its context."""
    stream = model.stream(prompt, max_tokens=1 + steps, **options)
    logits: list[torch.Tensor] = []
    while not stream._progress.stop_reason:
        stream._step()
        if stream.tokens:
            logits.append(read_tensor(library().pm_context_output(model._context.pointer, 0), True).flatten())
    answer = stream.result()
    if len(answer.tokens) != 1 + steps:
        raise RuntimeError(f"the answer ended early, by {answer.stop_reason}")
    return answer, logits


def largest_error(
    eager: Any, inputs: dict[str, torch.Tensor], tokens: list[int], logits: Sequence[torch.Tensor]
) -> float:
    """transformers is given the same answer, so that a close call between two tokens changes nothing."""
    ids = torch.cat([inputs["input_ids"], torch.tensor([tokens[:-1]], dtype=torch.int64)], dim=1)
    expected = eager(**{**inputs, "input_ids": ids}, use_cache=False, logits_to_keep=len(tokens)).logits[0]
    return max(map(relative_error, logits, expected))


def check_vision_language_model(
    name: str, devices: Sequence[str], precisions: Sequence[str], folder: Path
) -> Iterator[list[str]]:
    """Yields rows for the table of bench.accuracy."""
    eager = random_model(**CONFIGURATIONS[name])
    processor, path = made_up_processor(eager), folder / "model.pum"
    pumice.export(save_folder(eager, folder / name, processor), path)

    def error_at(model: pumice.Model, shape: tuple[int, int]) -> float:
        images = [picture(*shape)]
        answer, logits = logits_by_step(model, QUESTION, DECODE_STEPS, images=images)
        return largest_error(eager, reference_inputs(processor, QUESTION, images), answer.tokens, logits)

    def compare(model: pumice.Model, precision: str) -> tuple[str, str, bool]:
        error = max(error_at(model, shape) for shape in SHAPES)
        return f"{error:.1e}", "-", error < TOLERANCES[precision]

    yield from try_everywhere(name, RANDOM_EXPORT, path, compare, devices, precisions)
