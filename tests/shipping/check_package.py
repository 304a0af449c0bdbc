"""Uses an installed Pumice as a user would. scripts/test-wheel runs it in a new environment, with its data files."""

import argparse
import json
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import numpy as np

import pumice

COMMAND = Path(sys.prefix, "bin/pumice")
PACKAGE = Path(pumice.__file__).parent
# What every manylinux system has.
SYSTEM_LIBRARIES = {"libc", "libm", "libmvec", "libdl", "librt", "libpthread", "libgcc_s", "libstdc++", "libz"}

SAVE_MODEL = """
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessor
from PIL import Image

sizes = dict(hidden_size=16, intermediate_size=16, num_hidden_layers=1, num_attention_heads=2)
ViTForImageClassification(ViTConfig(image_size=16, patch_size=8, num_labels=3, **sizes)).save_pretrained("vit")
ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained("vit")
Image.radial_gradient("L").convert("RGB").save("image.jpg")
"""


def run(*arguments, status=0):
    """The command, with no Python on the path."""
    done = subprocess.run([COMMAND, *arguments], env=os.environ | {"PATH": ""}, capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def check_libraries_are_bundled():
    assert not list(PACKAGE.parent.rglob("libvulkan*"))
    for binary in (PACKAGE / "libpumice.so", PACKAGE / "pumice"):
        listing = subprocess.check_output(["ldd", binary], env={"PATH": os.defpath}, text=True)
        assert "libsndfile" in listing
        for name, place in re.findall(r"(\S+)\.so\S* => (.*)", listing):
            assert name in SYSTEM_LIBRARIES or place.startswith(sys.prefix), f"{name} comes from {place}"
    (licences,) = PACKAGE.parent.glob("pumice-*.dist-info/licenses")
    assert len(list(licences.iterdir())) == len(list(PACKAGE.with_suffix(".libs").iterdir()))
    assert any("LESSER GENERAL PUBLIC" in text.read_text() for text in licences.glob("libsndfile/LGPL*"))
    subprocess.check_call([COMMAND, "run", "digits.pt2", "digit.npy", "--device=cpu"], env={})


def check_running():
    digit = int(Path("digit.txt").read_text())
    model = pumice.load("digits.pt2", device="vulkan", require_gpu=True)
    assert model(np.load("digit.npy")).argmax() == digit
    run("run", "digits.pt2", "digit.npy", "--device=vulkan", "--require-gpu", "-o", "results")
    assert np.load("results/0.npy").argmax() == digit
    chat = ("--system=Be brief.", "--prompt=Hello", "--max-tokens=4")
    answer = run("generate", "version1_decoder.pum", *chat, "--json", "--device=vulkan", "--precision=fp32").stdout
    # The validation layer prints a line first. The tokens are those that transformers gave.
    assert json.loads(answer[answer.index("{") :])["tokens"] == [53, 114, 88, 92]
    run("no-such-command", status=2)


def check_exporting(torch_folder):
    refusal = run("export", "vit", "-o", "vit.pum", status=1).stderr
    assert sys.prefix in refusal and "pip install" in refusal, refusal
    # It stands in for installing several gigabytes, and comes after the environment's own packages.
    Path(sysconfig.get_path("purelib"), "torch.pth").write_text(torch_folder)
    subprocess.check_call([sys.executable, "-c", SAVE_MODEL])
    run("export", "vit", "-o", "vit.pum")
    assert run("classify", "vit.pum", "image.jpg", "--device=vulkan").stdout.count("LABEL_") == 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--self-contained", action="store_true", help="it may use no library of the system's")
    parser.add_argument("--torch-from", required=True, help="a folder of packages, with torch and transformers")
    options = parser.parse_args()
    assert PACKAGE.is_relative_to(sys.prefix)
    if options.self_contained:
        check_libraries_are_bundled()
    check_running()
    check_exporting(options.torch_from)


if __name__ == "__main__":
    main()
