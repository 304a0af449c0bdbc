"""Measures the perplexity of each quantization scheme beside torchao's, on the prose of Python's documentation.

It fails if 8da4w is more than 1% worse than torchao's on the same layers. Each pass takes a minute or two.
"""

import argparse
import copy
import functools
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from torchao import quantization as ao

import pumice
from bench.arguments import name_list, positive
from bench.common import OneResult, progress
from bench.tables import format_table

MODELS = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
SCHEMES = ["fp32", "8w", "4w", "8da4w"]
COLUMNS = {
    "pumice": "Pumice",
    "torchao": "torchao",
    "hqq": "torchao, HQQ scales",
    "float-embedding": "torchao, float embedding",
}
WINDOW = 500
ALLOWED_RATIO = 1.01

Logits = Callable[[torch.Tensor], torch.Tensor]


def fetch_documentation(folder: Path) -> None:
    """Unpacks Debian's package without installing it."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["apt-get", "download", "python3.11-doc"], cwd=folder, check=True)
    subprocess.run(["dpkg", "--extract", next(folder.glob("*.deb")), folder], check=True)


def prose(folder: Path) -> str:
    """The plain paragraphs of the tutorial, without code, headings or markup."""
    pattern = "**/_sources/tutorial/*.rst.txt"
    if not any(folder.glob(pattern)):
        fetch_documentation(folder)
    paragraphs = []
    for page in sorted(folder.glob(pattern)):
        for block in page.read_text(encoding="utf-8").split("\n\n"):
            if re.match(r"[A-Z]", block) and not re.search(r"\n[ =*-]", block):
                plain = re.sub(r":[a-z:]+:`[~!]?([^`<]*)[^`]*`", r"\1", block)
                paragraphs.append(" ".join(re.sub(r"[`*]|:(?=:$)", "", plain).split()))
    return "\n\n".join(paragraphs)


def perplexity(logits: Logits, tokens: torch.Tensor) -> float:
    """Each window starts afresh, and predicts the token after each of its own."""
    losses = [
        torch.nn.functional.cross_entropy(logits(window[None, :-1].contiguous())[0], window[1:]).item()
        for window in tokens.unfold(0, WINDOW + 1, WINDOW)
    ]
    return math.exp(sum(losses) / len(losses))


def use_linear_layers(module: Any) -> None:
    """torchao knows nothing of GPT-2's Conv1D, which is a Linear with its weights transposed."""
    for name, child in module.named_children():
        if isinstance(child, transformers.pytorch_utils.Conv1D):
            linear = torch.nn.Linear(*child.weight.shape)
            linear.weight.data, linear.bias = child.weight.T.contiguous(), child.bias
            setattr(module, name, linear)
        use_linear_layers(child)


def with_torchao(model: Any, scheme: str, column: str, group_size: int) -> Logits:
    """Quantizes every Linear, the output layer too, and the token embedding unless the column keeps that."""
    if scheme == "fp32":
        return OneResult(model, "logits")
    model = copy.deepcopy(model)
    use_linear_layers(model)
    weights = (torch.int8, ao.PerAxis(0)) if scheme == "8w" else (torch.int4, ao.PerGroup(group_size))
    scales = {"intx_choose_qparams_algorithm": "hqq_scale_only" if column == "hqq" else "affine"}
    linear = ao.Int8DynamicActivationIntxWeightConfig if scheme == "8da4w" else ao.IntxWeightOnlyConfig
    ao.quantize_(model, linear(*weights, **scales))
    if column != "float-embedding":
        embedding = model.get_input_embeddings()
        ao.quantize_(model, ao.IntxWeightOnlyConfig(*weights, **scales), lambda module, _: module is embedding)
    return OneResult(model, "logits")


def with_pumice(archive: Path, scheme: str, options: argparse.Namespace) -> Logits:
    compiled = archive.with_name(f"{scheme}.pum")
    group_size = options.group_size if "4w" in scheme else None
    pumice.convert(archive, compiled, quantize=None if scheme == "fp32" else scheme, group_size=group_size)
    return pumice.load(compiled, device=options.device, threads=options.threads)


def measure_model(name: str, text: str, folder: Path, options: argparse.Namespace) -> dict[tuple[str, str], float]:
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False).eval()
    ids = transformers.AutoTokenizer.from_pretrained(name)(text, add_special_tokens=False, verbose=False).input_ids
    if not WINDOW <= options.tokens < len(ids):
        sys.exit(f"--tokens must be from {WINDOW} to {len(ids) - 1}")
    tokens = torch.tensor(ids[: options.tokens + 1])

    @functools.cache
    def archive() -> Path:
        program = torch.export.export(OneResult(model, "logits"), (tokens[None, :WINDOW].clone(),))
        torch.export.save(program, folder / "model.pt2")
        return folder / "model.pt2"

    results = {}
    for scheme in options.schemes:
        for column in options.columns:
            if column == "pumice":
                logits = with_pumice(archive(), scheme, options)
            elif column == "torchao" or "4w" in scheme:
                logits = with_torchao(model, scheme, column, options.group_size)
            else:
                continue
            results[scheme, column] = perplexity(logits, tokens)
            progress(f"{name}, {scheme}, {COLUMNS[column]}: {results[scheme, column]:.3f}")
    return results


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make perplexity", description=__doc__)
    parser.add_argument("--models", type=name_list(), default=MODELS)
    parser.add_argument("--schemes", type=name_list(SCHEMES), default=SCHEMES)
    parser.add_argument("--columns", type=name_list(list(COLUMNS)), default=list(COLUMNS))
    parser.add_argument("--tokens", type=positive, default=20_000, help=f"only whole windows of {WINDOW} count")
    parser.add_argument("--group-size", type=positive, default=32, help="for four bits")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=positive, default=torch.get_num_threads())
    parser.add_argument("--docs", type=Path, default=Path("build/python-docs"), help="where the package is unpacked")
    return parser.parse_args()


def main() -> int:
    options = parse_options()
    torch.set_num_threads(options.threads)
    text = prose(options.docs)
    failed = False
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder, torch.no_grad():
            results = measure_model(name, text, Path(folder), options)
        rows = [[name, *(COLUMNS[column] for column in options.columns)]]
        for scheme in options.schemes:
            cells = [results.get((scheme, column)) for column in options.columns]
            rows.append([scheme, *("" if cell is None else f"{cell:.2f}" for cell in cells)])
        print(format_table(rows), end="\n\n")
        ours, theirs = results.get(("8da4w", "pumice")), results.get(("8da4w", "torchao"))
        failed |= ours is not None and theirs is not None and not ours <= ALLOWED_RATIO * theirs
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
