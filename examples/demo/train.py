"""Trains the demo's model, and saves it beside this file with an input that it was not trained on.

The data is the test part of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998), from the
UCI Machine Learning Repository, under CC BY 4.0, as scikit-learn ships it: 1,797 images of 8 by 8 counts from 0 to 16.
"""

import io
from pathlib import Path

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

FOLDER = Path(__file__).parent
HELD_OUT = 360
EPOCHS = 30
BATCH = 64


class DigitClassifier(nn.Module):
    """Takes images of shape (batch, 1, 8, 8), and gives each digit's probability."""

    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            *self.block(1, 16),
            *self.block(16, 32),
            nn.MaxPool2d(2),
            *self.block(32, 64),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        )
        self.head = nn.Linear(64, 10)

    @staticmethod
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        return [nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]

    def logits(self, image: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(self.features(image / 16))
        return logits

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return self.logits(image).softmax(-1)


def train(images: torch.Tensor, labels: torch.Tensor) -> DigitClassifier:
    model = DigitClassifier()
    optimizer = torch.optim.AdamW(model.parameters())
    steps = EPOCHS * len(labels.split(BATCH))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=0.01, total_steps=steps)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(labels)).split(BATCH):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model.logits(images[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    return model


def export(model: nn.Module, example: torch.Tensor, path: Path) -> None:
    """Saves the model without stack traces, which name local files, and without the example, which is a pickle."""
    program = torch.export.export(model, (example,))
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    program.example_inputs = None
    # Saved to a path, the archive would hold the file's name.
    archive = io.BytesIO()
    torch.export.save(program, archive)
    path.write_bytes(archive.getvalue())


def main() -> None:
    torch.manual_seed(0)
    digits = load_digits()
    images = torch.tensor(digits.images, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(digits.target)

    model = train(images[:-HELD_OUT], labels[:-HELD_OUT])
    right = int((model(images[-HELD_OUT:]).argmax(-1) == labels[-HELD_OUT:]).sum())
    print(f"{right} of {HELD_OUT} held-out digits are right")

    example = images[-1:].clone()
    export(model, example, FOLDER / "digits.pt2")
    np.save(FOLDER / "digit.npy", example.numpy())
    (FOLDER / "digit.txt").write_text(f"{int(labels[-1])}\n")


if __name__ == "__main__":
    main()
