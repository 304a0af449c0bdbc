"""Compares Pumice with eager PyTorch on published weights and real inputs. It downloads about 1.7 GB, once.

The relative error must be under 1e-4 in fp32 and under 1e-2 in fp16, and every top answer must be the same.
Language models must give the same greedy text. Those with random weights download nothing, and compare logits.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

import pumice
from bench import encoder_accuracy, language_accuracy, speech_accuracy, vision_language_accuracy
from bench.arguments import name_list
from bench.common import TOLERANCES, OneResult, relative_error
from bench.tables import format_table
from bench.trials import try_everywhere

# The models that go through `pumice.export`.
EXPORTED = {
    **dict.fromkeys(language_accuracy.NAMES, language_accuracy.check_language_model),
    **dict.fromkeys(vision_language_accuracy.NAMES, vision_language_accuracy.check_vision_language_model),
    **dict.fromkeys(speech_accuracy.NAMES, speech_accuracy.check_speech_model),
    **dict.fromkeys(encoder_accuracy.NAMES, encoder_accuracy.check_encoder),
}
FORMS = ["raw", "decomposed"]

# Each list is one call. Its sentences are padded to the longest. Every blank has a best word that leads by more than
# half precision can blur.
SENTENCES = [
    ["The capital of France is [MASK].", "She poured a cup of [MASK] and sat down to read the morning newspaper."],
    ["Once upon a [MASK], there was a king."],
    [
        "When the volcano erupted, it threw out so much pumice that sailors reported great rafts of stone floating on "
        "the [MASK], and some of those rafts drifted for months before they washed up on beaches thousands of miles "
        "away, carrying barnacles, corals and other small [MASK] with them.",
        "Thank you very [MASK]!",
        "He opened the [MASK] and walked into the room.",
    ],
]


@dataclass
class Call:
    inputs: tuple[torch.Tensor, ...]
    answered: Any = ...  # indexes the rows of the logits whose top answers count


@dataclass
class Subject:
    module: torch.nn.Module
    calls: list[Call]
    dynamic_shapes: Any = None


@dataclass
class Outcome:
    error: float = 0.0  # the worst of the calls
    same_answers: int = 0
    answers: int = 0

    def passes(self, precision: str) -> bool:
        return self.error < TOLERANCES[precision] and self.same_answers == self.answers


def _photographs() -> list[Image.Image]:
    """A temple and a flower, which scikit-learn ships under CC BY 2.0 and credits to danielbuechele."""
    return [Image.fromarray(pixels) for pixels in load_sample_images().images]


def _resnet() -> Subject:
    model = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    return Subject(model, [Call((prepare(image)[None],)) for image in _photographs()])


def _vit() -> Subject:
    name = "google/vit-base-patch16-224"
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    prepare = transformers.AutoImageProcessor.from_pretrained(name)
    calls = [Call((prepare(image, return_tensors="pt").pixel_values,)) for image in _photographs()]
    return Subject(OneResult(model, "logits"), calls)


def _bert() -> Subject:
    name = "google-bert/bert-base-uncased"
    model = transformers.AutoModelForMaskedLM.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    batches = [tokenizer(sentences, padding=True, return_tensors="pt") for sentences in SENTENCES]
    calls = [Call((x.input_ids, x.attention_mask), x.input_ids == tokenizer.mask_token_id) for x in batches]
    sizes = {0: torch.export.Dim("batch", min=1, max=8), 1: torch.export.Dim("length", min=2, max=512)}
    return Subject(OneResult(model, "logits"), calls, (sizes, sizes))


SUBJECTS: dict[str, Callable[[], Subject]] = {"resnet18": _resnet, "vit-b16": _vit, "bert-base": _bert}


def compare(model: Callable[..., torch.Tensor], calls: list[Call], expected: list[torch.Tensor]) -> Outcome:
    outcome = Outcome()
    for call, wanted in zip(calls, expected, strict=True):
        actual = model(*call.inputs)
        same = actual[call.answered].argmax(-1) == wanted[call.answered].argmax(-1)
        outcome.error = max(outcome.error, relative_error(actual, wanted))
        outcome.same_answers += int(same.sum())
        outcome.answers += same.numel()
    return outcome


def check_subject(name: str, options: argparse.Namespace, path: Path) -> Iterator[list[str]]:
    """Yields the table's rows. `path` is for the exports."""
    subject = SUBJECTS[name]()
    subject.module.eval().requires_grad_(False)
    expected = [subject.module(*call.inputs) for call in subject.calls]
    program = torch.export.export(subject.module, subject.calls[0].inputs, dynamic_shapes=subject.dynamic_shapes)

    def judge(model: pumice.Model, precision: str) -> tuple[str, str, bool]:
        outcome = compare(model, subject.calls, expected)
        return f"{outcome.error:.1e}", f"{outcome.same_answers} of {outcome.answers}", outcome.passes(precision)

    for form in options.forms:
        torch.export.save(program if form == "raw" else program.run_decompositions(), path)
        yield from try_everywhere(name, form, path, judge, options.devices, options.precisions)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy", description=__doc__)
    models = [*SUBJECTS, *EXPORTED]
    for option, choices in {"--models": models, "--forms": FORMS, "--precisions": list(TOLERANCES)}.items():
        parser.add_argument(option, type=name_list(choices), default=choices, help=f"default: {','.join(choices)}")
    parser.add_argument("--devices", type=name_list(), default=["cpu", "vulkan"], help="default: cpu,vulkan")
    options = parser.parse_args(arguments)

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    rows: list[list[str]] = []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            if name in SUBJECTS:
                rows += check_subject(name, options, Path(folder, "model.pt2"))
            else:
                rows += EXPORTED[name](name, options.devices, options.precisions, Path(folder))
    heading = ["Model", "Graph", "Device", "Precision", "Relative error", "Same top answer", "Verdict"]
    print("\n" + format_table([heading, *rows]))
    return int(any(row[-1] != "ok" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
