"""The files and commands with which Pumice and llama.cpp are timed on a language model."""

import os
import tempfile
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

import pumice
from bench import gguf
from bench.common import ROOT, relative_error
from bench.exports import cached
from bench.language_models import CONFIGURATIONS, random_model, save_folder
from bench.machine import Device

# The weights are exact in 4 bits, so only rounding rows to int8 errs. It may err this many times as much as in PyTorch.
ALLOWANCE = 1.5
CHECKED_CHUNKS = [(0, 24), (24, 25)]
CAPACITY = 2048


@dataclass(frozen=True)
class Subject:
    """A model of CONFIGURATIONS on a device. Its files are kept in `folder`."""

    name: str
    device: Device
    threads: int
    folder: Path
    capacity: int = CAPACITY

    def pum(self) -> Path:
        return self._exported()[0]

    def gguf(self) -> Path:
        return cached(self.folder / f"{self.name}.gguf", str(CONFIGURATIONS[self.name]), partial(_save_gguf, self.name))

    def load(self) -> pumice.Model:
        return pumice.load(self.pum(), device=self.device.name, precision=self.device.precision, threads=self.threads)

    def checked_error(self, model: pumice.Model) -> float:
        """How far the logits are from eager PyTorch's. It raises if that is too far."""
        ids, expected, rounding = torch.load(self._exported()[1])
        actual = [model(ids[:, start:end], torch.arange(start, end))[0, 0] for start, end in CHECKED_CHUNKS]
        error = max(map(relative_error, actual, expected))
        if error >= ALLOWANCE * rounding:
            raise RuntimeError(f"the relative error is {error:.1e}, and rounding rows gives PyTorch {rounding:.1e}")
        return error

    def pumice_command(self, prefill: int, decode: int, runs: int, position: int = 0) -> list[object]:
        """The program is the one that was built with the library in use."""
        program = Path(os.environ.get("PUMICE_LIBRARY", ROOT / "build/libpumice.so")).with_name("pumice")
        command: list[object] = [program, "bench", self.pum(), "--json", "--threads", self.threads, "--runs", runs]
        command += ["--device", self.device.name, "--precision", self.device.precision]
        return [*command, "--prompt-tokens", prefill, "--tokens", decode, "--position", position]

    def llama_command(self, program: Path, prefill: int, decode: int, runs: int, position: int = 0) -> list[object]:
        command: list[object] = [program, "-m", self.gguf(), "-o", "json", "-t", self.threads, "-r", runs]
        command += ["-ngl", 0, "-dev", "none"] if self.device.name == "cpu" else ["-ngl", 999]
        return [*command, "-p", prefill, "-n", decode, "-d", position]

    def _exported(self) -> tuple[Path, Path]:
        """The .pum file, and that of `_save_logits`."""
        recipe, model = str((CONFIGURATIONS[self.name], CHECKED_CHUNKS)), cache(partial(_exact_model, self.name))
        stem = self.folder / f"{self.name}-{self.capacity}"
        return (
            cached(Path(f"{stem}.pum"), recipe, lambda path: _save_model(model(), self.capacity, path)),
            cached(Path(f"{stem}.logits"), recipe, lambda path: _save_logits(model(), path)),
        )


def _exact_model(name: str) -> Any:
    """Each group of a matrix has whole codes, and one of -8, which fixes its scale."""
    model = random_model(**CONFIGURATIONS[name])
    for weights in model.parameters():
        if weights.dim() == 2:
            groups = weights.view(-1, gguf.GROUP)
            groups.mul_(2**8).round_().clamp_(-7, 7)[:, 0] = -8
            groups *= (torch.randint(2, (len(groups), 1)) * 2 - 1) * 2**-8
    return model


def _round_rows(_layer: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    (x,) = inputs
    step = (x.amax(-1, keepdim=True).clamp(min=0) - x.amin(-1, keepdim=True).clamp(max=0)) / 255
    return (x / step).round() * step


def _save_logits(model: Any, path: Path) -> None:
    """Tokens, PyTorch's logits for them, and the error that PyTorch itself makes if it rounds rows to int8."""
    ids = torch.arange(CHECKED_CHUNKS[-1][1])[None] * 7919 % model.config.vocab_size
    run = partial(model, ids, use_cache=False, logits_to_keep=torch.tensor([end - 1 for _, end in CHECKED_CHUNKS]))
    exact = run().logits[0]
    for layer in model.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.register_forward_pre_hook(_round_rows)
    torch.save((ids, exact, max(map(relative_error, run().logits[0], exact))), path)


def _save_model(model: Any, capacity: int, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as source:
        pumice.export(save_folder(model, Path(source)), path, quantize="8da4w", capacity=capacity)


def _save_gguf(name: str, path: Path) -> None:
    with torch.device("meta"):
        model = random_model(**CONFIGURATIONS[name])
    gguf.write_random(model, path)
