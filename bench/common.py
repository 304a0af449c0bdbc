"""Comparing a result with PyTorch's, and saying how that went."""

import math
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
TOLERANCES = {"fp32": 1e-4, "fp16": 1e-2}


class OneResult(torch.nn.Module):
    """A transformers model that takes its tensors by position, and returns one field of its result."""

    def __init__(self, model: torch.nn.Module, field: str) -> None:
        super().__init__()
        self.model = model
        self.field = field

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask))[self.field]


def relative_error(actual: torch.Tensor, expected: torch.Tensor) -> float:
    """The norm of the difference over the norm of `expected`. A NaN or a wrong shape gives infinity."""
    if actual.shape != expected.shape:
        return math.inf
    error = float((actual.cpu().double() - expected.double()).norm() / expected.double().norm())
    return math.inf if math.isnan(error) else error


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def describe(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"
