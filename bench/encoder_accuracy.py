"""The image classifiers and sentence encoders of bench.accuracy. Each goes through `pumice.export`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sklearn.datasets
import timm
import torch
import transformers
from transformers.image_utils import load_image

import pumice
from bench.common import TOLERANCES, relative_error
from bench.trials import EXPORT, RANDOM_EXPORT, Comparison, try_everywhere

CLASSIFIERS = {
    "swin-tiny": "microsoft/swin-tiny-patch4-window7-224",
    "resnet50": "microsoft/resnet-50",
    "timm-resnet18": "timm/resnet18.a1_in1k",
}
SENTENCE_ENCODERS = {
    "minilm-l6": "sentence-transformers/all-MiniLM-L6-v2",
    "mpnet-base": "sentence-transformers/all-mpnet-base-v2",
    "multilingual-minilm": "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
}
RANDOM = "mobilevitv2"
NAMES = [*CLASSIFIERS, RANDOM, *SENTENCE_ENCODERS]

PHOTOS = sorted(Path(sklearn.datasets.__file__).with_name("images").glob("*.jpg"))
TEXTS = [
    "Pumice floats, since most of it is air.",
    "",
    "Il pleut de la ponce près du volcan. 軽石は水に浮く。 Пемза 🌋",
    "stone",
    "The raft of pumice drifted west for months, and sailors took it for land. " * 40,
]
LEAST_COSINE = 0.9999


def calibrate(model: Any, pixels: torch.Tensor) -> Any:
    """Gives random weights' batch norms the statistics of these images. Without them the signal dies away."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = None
    model.requires_grad_(False).train()(pixels)
    return model.eval()


def _save_mobilevit(folder: Path) -> str:
    """The architecture and preprocessing of apple/mobilevitv2-1.0-imagenet1k-256."""
    torch.manual_seed(0)
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 288}, crop_size=256)
    model = transformers.MobileViTV2ForImageClassification(transformers.MobileViTV2Config(num_labels=1000))
    calibrate(model, processor([load_image(str(photo)) for photo in PHOTOS], return_tensors="pt").pixel_values)
    model.classifier.weight *= 20  # so that the probabilities differ
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return str(folder)


def _probabilities(source: str) -> torch.Tensor:
    images = [load_image(str(photo)) for photo in PHOTOS]
    if source.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{source}", pretrained=True).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        return model(torch.stack([transform(image) for image in images])).softmax(1)
    inputs = transformers.AutoImageProcessor.from_pretrained(source)(images, return_tensors="pt")
    return transformers.AutoModelForImageClassification.from_pretrained(source)(**inputs).logits.softmax(1)


def _top_five(source: str) -> Comparison:
    expected = _probabilities(source).topk(5)

    def compare(model: pumice.Model, precision: str) -> tuple[str, str, bool]:
        results = model.classify(PHOTOS)
        same = torch.tensor([[label.index for label in labels] for labels in results]) == expected.indices
        error = relative_error(torch.tensor([[label.score for label in labels] for labels in results]), expected.values)
        # In fp16, close classes may change places.
        ordered = bool(same.all() if precision == "fp32" else same[:, 0].all())
        return f"{error:.1e}", f"{int(same.sum())} of {same.numel()}", ordered and error < TOLERANCES[precision]

    return compare


def _vectors(source: str, capacity: int) -> Comparison:
    """As the models' cards compute them, with mean pooling."""
    tokenizer, eager = (auto.from_pretrained(source) for auto in (transformers.AutoTokenizer, transformers.AutoModel))
    encodings = (tokenizer(text, truncation=True, max_length=capacity, return_tensors="pt") for text in TEXTS)
    expected = torch.cat([eager(**encoding).last_hidden_state.mean(1) for encoding in encodings])
    if "/all-" in source:
        expected = torch.nn.functional.normalize(expected)

    def compare(model: pumice.Model, precision: str) -> tuple[str, str, bool]:
        actual = torch.from_numpy(model.embed(TEXTS))
        error, cosine = relative_error(actual, expected), torch.cosine_similarity(actual.double(), expected).min()
        return f"{error:.1e}", f"cosine {cosine:.7f}", bool(cosine >= LEAST_COSINE) and error < TOLERANCES[precision]

    return compare


def check_encoder(name: str, devices: Sequence[str], precisions: Sequence[str], folder: Path) -> Iterator[list[str]]:
    """Yields the table's rows."""
    source = _save_mobilevit(folder / name) if name == RANDOM else (CLASSIFIERS | SENTENCE_ENCODERS)[name]
    summary = pumice.export(source, folder / "model.pum")
    with torch.no_grad():
        compare = _vectors(source, summary["capacity"]) if name in SENTENCE_ENCODERS else _top_five(source)
    form = RANDOM_EXPORT if name == RANDOM else EXPORT
    yield from try_everywhere(name, form, folder / "model.pum", compare, devices, precisions)
