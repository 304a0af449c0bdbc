"""Times LFM2-VL from an image's pixels to the first token, beside eager PyTorch: in fp16 on a GPU, and else in fp32.

Both sides resize and normalise the image and encode the prompt in each call. Logits are checked first.
"""

import argparse
import copy
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import torch

import pumice
from bench import machine
from bench.arguments import devices_or_exit, positive
from bench.common import TOLERANCES
from bench.exports import cached, exports_folder
from bench.measure import Result, time_in_turns
from bench.report import format_device
from bench.runtimes import PUMICE, Runtime, local_runner, missing_cuda
from bench.vision_language_accuracy import QUESTION, largest_error, logits_by_step, picture, reference_inputs
from bench.vision_language_models import CONFIGURATIONS, made_up_processor, random_model, save_folder

SIDE = 512
PEER = "PyTorch eager"


def _export(eager: Any, processor: Any, path: Path) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as source:
        pumice.export(save_folder(eager, Path(source), processor), path)


def _pumice_token(model: pumice.Model, image: Any) -> int:
    image[0, 0] += 1  # or the generator's cache would answer
    answer = model.stream(QUESTION, images=[image], max_tokens=1).result()
    if not answer.image_ms:
        raise RuntimeError("the image was not encoded")
    return answer.tokens[0]


def _eager_token(eager: Any, processor: Any, image: Any) -> int:
    inputs = {
        name: value.to(eager.device, eager.dtype if value.is_floating_point() else None)
        for name, value in reference_inputs(processor, QUESTION, [image]).items()
    }
    with torch.inference_mode():
        return int(eager(**inputs, logits_to_keep=1).logits.argmax())


def compare(name: str, device: machine.Device, runs: int, folder: Path) -> list[Result]:
    eager, image = random_model(**CONFIGURATIONS[name]), picture(SIDE, SIDE)
    processor = made_up_processor(eager)
    path = cached(folder / f"{name}.pum", str(CONFIGURATIONS[name]), partial(_export, eager, processor))
    model = pumice.load(path, device=device.name, precision=device.precision, require_gpu=device.name != "cpu")
    answer, logits = logits_by_step(model, QUESTION, 0, images=[image])
    error = largest_error(eager, reference_inputs(processor, QUESTION, [image]), answer.tokens, logits)
    calls = {PUMICE: partial(_pumice_token, model, image.copy())}
    if device.name == "cpu":
        calls[PEER] = partial(_eager_token, eager, processor, image)
    elif not missing_cuda(device):
        calls[PEER] = partial(_eager_token, copy.deepcopy(eager).half().cuda(), processor, image)
    results = [Result(name, device.name, runtime) for runtime in calls]
    results[0].judge(error, TOLERANCES[device.precision])
    if not results[0].failure and not device.is_software:
        runners = [local_runner(call, lambda: logits[0]) for call in calls.values()]
        time_in_turns(list(zip(results, runners, strict=True)), runs)
    return results


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.vision_language_speed", description=__doc__)
    add = parser.add_argument
    add("--model", choices=list(CONFIGURATIONS), default=next(iter(CONFIGURATIONS)))
    add("--device", default="vulkan", help="cpu, vulkan or vulkan:N; default: %(default)s")
    add("--runs", type=positive, default=20, help="timed calls; default: %(default)s")
    add("--exports", type=Path, metavar="FOLDER", help="keep the exported model here, and reuse it")
    options = parser.parse_args(arguments)
    (device,) = devices_or_exit(parser, [options.device])
    with exports_folder(options.exports) as folder:
        results = compare(options.model, device, options.runs, folder)
    missing = "" if device.name == "cpu" else missing_cuda(device)
    runtimes = [Runtime(PUMICE, lambda _: []), Runtime(PEER, lambda _: [], missing)]
    print(f"Median milliseconds from a {SIDE} x {SIDE} image to the first token.\n")
    print(format_device(device, runtimes, results, torch.get_num_threads()))
    return int(bool(results[0].failure))


if __name__ == "__main__":
    sys.exit(main())
