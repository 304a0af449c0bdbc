"""The benchmark's models, built from their configurations with random weights.

Libraries start biases at zero, norms at the identity and some residual branches at nothing, so a runtime could skip
much of a model and still match. Here every weight counts, and activations stay near 1, well inside half precision.
"""

import importlib
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timm
import torch
import transformers
from torch import nn

from bench.common import ROOT, OneResult
from bench.exports import UNFINISHED, cached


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

    def pte(self, python: Path) -> Path:
        """`python` has ExecuTorch."""
        lower = [str(python), "-m", "bench.worker", "lower"]
        return self._saved("pte", lambda path: subprocess.run([*lower, self.pt2(), path], cwd=ROOT, check=True))

    def ncnn(self) -> Path:
        """The graph. Its weights are beside it."""
        return self._saved("param", self._convert_for_ncnn)

    def _convert_for_ncnn(self, path: Path) -> None:
        shape = f"[{','.join(map(str, self.input.shape))}]{'f32' if self.input.is_floating_point() else 'i64'}"
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            torch.jit.trace(self.module, self.input, check_trace=False).save(f"{scratch}/model.pt")
            command = [importlib.import_module("pnnx").EXEC_PATH, "model.pt", f"inputshape={shape}"]
            subprocess.run(command, cwd=scratch, capture_output=True, check=True)
            Path(scratch, "model.ncnn.bin").rename(path.with_name(path.stem.removeprefix(UNFINISHED) + ".bin"))
            Path(scratch, "model.ncnn.param").rename(path)

    def _saved(self, suffix: str, save: Callable[[Path], object]) -> Path:
        return cached(self.folder / f"{self.name}.{suffix}", Path(__file__).read_text(), save)


def _images(count: int, size: int = 224) -> torch.Tensor:
    """Noise at several scales, as in a photograph. Plain noise would pool to the same features every time."""
    return sum(nn.functional.interpolate(torch.randn(count, 3, n, n), size=size) for n in (1, 4, 28, size)) / 2


def _randomize(module: nn.Module) -> nn.Module:
    for layer in module.modules():
        if isinstance(layer, nn.Linear | nn.Conv1d | nn.Conv2d):
            layer.weight.normal_(std=layer.weight[0].numel() ** -0.5)
        elif isinstance(layer, nn.BatchNorm2d | nn.GroupNorm | nn.LayerNorm):
            layer.weight.uniform_(0.5, 1.5)
        else:
            continue
        if layer.bias is not None:
            layer.bias.normal_(std=0.1)
    return module


def _convolutional(name: str, size: int = 224) -> tuple[nn.Module, torch.Tensor]:
    module = _randomize(timm.create_model(name))
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # With half of its units off, a deep random net magnifies rounding errors as no trained one does.
            layer.bias += 1
            layer.momentum = 1.0
    module.train()(_images(8, size))  # takes the statistics of these images
    return module, _images(1, size)


def _timm(name: str) -> tuple[nn.Module, torch.Tensor]:
    return _randomize(timm.create_model(name)), _images(1)


def _vit() -> tuple[nn.Module, torch.Tensor]:
    model = transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000))
    return OneResult(_randomize(model), "logits"), _images(1)


def _bert() -> tuple[nn.Module, torch.Tensor]:
    config = transformers.BertConfig()
    model = transformers.BertModel(config, add_pooling_layer=False)
    return OneResult(_randomize(model), "last_hidden_state"), torch.randint(config.vocab_size, (1, 128))


def _distilbert() -> tuple[nn.Module, torch.Tensor]:
    config = transformers.DistilBertConfig()
    model = transformers.DistilBertModel(config)
    return OneResult(_randomize(model), "last_hidden_state"), torch.randint(config.vocab_size, (1, 64))


def _whisper_encoder() -> tuple[nn.Module, torch.Tensor]:
    """The default configuration is Whisper-tiny's, and the input stands for 30 seconds."""
    encoder = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return OneResult(_randomize(encoder), "last_hidden_state"), torch.randn(1, 80, 3000)


MODELS: dict[str, Callable[[], tuple[nn.Module, torch.Tensor]]] = {
    "resnet18": lambda: _convolutional("resnet18"),
    "resnet50": lambda: _convolutional("resnet50"),
    "mobilenetv2": lambda: _convolutional("mobilenetv2_100"),
    "mobilevitv2": lambda: _convolutional("mobilevitv2_100", 256),
    "swin-t": lambda: _timm("swin_tiny_patch4_window7_224"),
    "vit-b16": _vit,
    "bert-base": _bert,
    "whisper-tiny-encoder": _whisper_encoder,
}
USUAL_MODELS = list(MODELS)
# These show whether the gains are general.
MODELS |= {
    "efficientnet-b0": lambda: _convolutional("efficientnet_b0"),
    "mobilenetv3": lambda: _convolutional("mobilenetv3_large_100"),
    "regnety-800mf": lambda: _convolutional("regnety_008"),
    "densenet121": lambda: _convolutional("densenet121"),
    "resnext50": lambda: _convolutional("resnext50_32x4d"),
    "convnext-t": lambda: _timm("convnext_tiny"),
    "deit-s": lambda: _timm("deit_small_patch16_224"),
    "poolformer-s12": lambda: _timm("poolformer_s12"),
    "distilbert": _distilbert,
}


def build_workload(name: str, folder: Path, batch: int = 1) -> Workload:
    """`folder` is where its exports go."""
    torch.manual_seed(0)
    with torch.no_grad():
        module, example = MODELS[name]()
        module.eval().requires_grad_(False)
        if batch > 1:
            name, example = f"{name}-x{batch}", torch.cat([example.roll(shift, -1) for shift in range(batch)])
        return Workload(name, module, example, module(example), folder)
