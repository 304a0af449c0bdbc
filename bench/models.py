"""The benchmark's models, built from their configurations with random weights.

Libraries start biases at zero, norms at the identity and some residual branches at nothing, so a runtime could skip
much of a model and still match. Here every weight counts, and activations stay near 1, well inside half precision.
"""

import hashlib
import importlib.metadata
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import transformers
from torch import nn

from bench.common import OneResult


@dataclass
class Workload:
    """A model with its input, and what eager PyTorch gives in fp32."""

    name: str
    module: nn.Module
    input: torch.Tensor
    expected: torch.Tensor
    folder: Path

    @property
    def is_convolutional(self) -> bool:
        return any(isinstance(layer, nn.BatchNorm2d) for layer in self.module.modules())

    def pt2(self) -> Path:
        return self._saved("pt2", lambda path: torch.export.save(torch.export.export(self.module, (self.input,)), path))

    def onnx(self) -> Path:
        return self._saved(
            "onnx",
            lambda path: torch.onnx.export(self.module, (self.input,), path, external_data=False, verbose=False),
        )

    def _saved(self, suffix: str, save: Callable[[Path], object]) -> Path:
        """Exports, unless the folder has a file made by this code with these libraries."""
        versions = [importlib.metadata.version(package) for package in ("torch", "timm", "transformers")]
        recipe = hashlib.sha256(Path(__file__).read_bytes() + str(versions).encode()).hexdigest()[:8]
        path = self.folder / f"{self.name}-{recipe}.{suffix}"
        if not path.exists():
            unfinished = path.with_name(f"unfinished-{path.name}")
            save(unfinished)
            unfinished.rename(path)
        return path


def _images(count: int) -> torch.Tensor:
    """Noise at several scales, as in a photograph. Plain noise would pool to the same features every time."""
    return sum(nn.functional.interpolate(torch.randn(count, 3, n, n), size=224) for n in (1, 4, 28, 224)) / 2


def _randomize(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
        elif isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.5, 1.5)
        else:
            continue
        if layer.bias is not None:
            layer.bias.normal_(std=0.1)
    return module


def _convolutional(name: str) -> tuple[nn.Module, torch.Tensor]:
    module = _randomize(timm.create_model(name))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # With half of its units off, a deep random net magnifies rounding errors as no trained one does.
            layer.bias += 1
            layer.momentum = 1.0
    module.train()(_images(8))  # takes the statistics of these images
    return module, _images(1)


def _vit() -> tuple[nn.Module, torch.Tensor]:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    return OneResult(_randomize(model), "logits"), _images(1)


def _bert() -> tuple[nn.Module, torch.Tensor]:
    config = transformers.BertConfig()
    model = transformers.BertModel(config, add_pooling_layer=False)
    return OneResult(_randomize(model), "last_hidden_state"), torch.randint(config.vocab_size, (1, 128))


MODELS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "resnet18": lambda: _convolutional("resnet18"),
    "resnet50": lambda: _convolutional("resnet50"),
    "mobilenetv2": lambda: _convolutional("mobilenetv2_100"),
    "swin-t": lambda: (_randomize(timm.create_model("swin_tiny_patch4_window7_224")), _images(1)),
    "vit-b16": _vit,
    "bert-base": _bert,
}


def build_workload(name: str, folder: Path) -> Workload:
    """`folder` is where its exports go."""
    torch.manual_seed(0)
    with torch.no_grad():
        module, example = MODELS[name]()
        module.eval().requires_grad_(False)
        return Workload(name, module, example, module(example), folder)
