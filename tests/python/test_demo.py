"""The model and the input that `make demo` runs."""

import re
import zipfile

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits

import pumice
from support import DEVICES, ROOT, assert_close

DEMO = ROOT / "examples" / "demo"
MODEL = DEMO / "digits.pt2"


@pytest.mark.parametrize("device", DEVICES)
def test_the_model_matches_pytorch_and_reads_the_digit(device):
    image = torch.from_numpy(np.load(DEMO / "digit.npy"))
    with torch.no_grad():
        expected = torch.export.load(MODEL).module()(image)
    actual = pumice.load(MODEL, device=device)(image)
    # Logarithms give the unlikely digits weight too.
    assert_close(actual.log(), expected.log())
    assert actual.argmax() == int((DEMO / "digit.txt").read_text())


def test_the_input_is_the_last_image_of_the_data():
    digits = load_digits()
    np.testing.assert_array_equal(np.load(DEMO / "digit.npy")[0, 0], digits.images[-1])
    assert int((DEMO / "digit.txt").read_text()) == digits.target[-1]


def test_the_model_is_small_and_holds_no_path_or_pickle():
    assert MODEL.stat().st_size < 300_000
    with zipfile.ZipFile(MODEL) as archive:
        for name in archive.namelist():
            content = archive.read(name)
            assert name.startswith("archive/")
            assert not re.search(rb"(/[\w.-]{3,}){2}|\w{3}\.py\b|stack_trace", content), name
            assert b"data.pkl" not in content, name
