"""The language models of bench.accuracy. Each goes through `pumice.export`, as a user's would."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
import transformers

import pumice
from bench.common import TOLERANCES, relative_error
from bench.language_models import CONFIGURATIONS, random_model, save_folder
from bench.trials import EXPORT, RANDOM_EXPORT, Comparison, try_everywhere

GREEDY_TOKENS = 64
PUBLISHED = {
    "smollm2-135m": ("HuggingFaceTB/SmolLM2-135M-Instruct", "Explain in detail how a volcano forms."),
    "gpt2": ("openai-community/gpt2", "When the volcano erupted, the sailors"),
}
NAMES = [*PUBLISHED, "qwen3-0.6b", "lfm2-350m"]
# Two chunks of a prompt, and then single tokens.
CHUNKS = list(itertools.pairwise([0, 128, 165, 166, 167, 168]))


def _greedy_text(name: str, path: Path) -> Comparison:
    hub_name, prompt = PUBLISHED[name]
    pumice.export(hub_name, path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(hub_name)
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    else:
        inputs = tokenizer(prompt, return_tensors="pt")
    eager = transformers.AutoModelForCausalLM.from_pretrained(hub_name, dtype=torch.float32)
    expected = eager.generate(**inputs, do_sample=False, max_new_tokens=GREEDY_TOKENS)[0, -GREEDY_TOKENS:].tolist()

    def compare(model: pumice.Model, _precision: str) -> tuple[str, str, bool]:
        answer = model.stream(prompt, max_tokens=GREEDY_TOKENS, temperature=0).result()
        same = sum(ours == theirs for ours, theirs in zip(answer.tokens, expected, strict=False))
        return (
            "-",
            f"{same} of {GREEDY_TOKENS}",
            answer.tokens == expected and answer.text == tokenizer.decode(expected),
        )

    return compare


def _save_with_logits(name: str, folder: Path) -> tuple[torch.Tensor, torch.Tensor]:
    eager = random_model(**CONFIGURATIONS[name])
    save_folder(eager, folder)
    ids = torch.randint(eager.config.vocab_size, (1, CHUNKS[-1][1]))
    return ids, eager(ids, use_cache=False, logits_to_keep=torch.tensor([end - 1 for _, end in CHUNKS])).logits[0]


def _random_logits(name: str, path: Path) -> Comparison:
    ids, expected = _save_with_logits(name, path.with_suffix(""))
    pumice.export(path.with_suffix(""), path)

    def compare(model: pumice.Model, precision: str) -> tuple[str, str, bool]:
        actual = [model(ids[:, start:end], torch.arange(start, end))[0, 0] for start, end in CHUNKS]
        error = max(map(relative_error, actual, expected))
        return f"{error:.1e}", "-", error < TOLERANCES[precision]

    return compare


def check_language_model(
    name: str, devices: Sequence[str], precisions: Sequence[str], folder: Path
) -> Iterator[list[str]]:
    """Yields the table's rows. Greedy text is compared in fp32 only, since one close call changes all that follows."""
    if name in PUBLISHED and not (precisions := [precision for precision in precisions if precision == "fp32"]):
        return
    path = folder / "model.pum"
    compare = _greedy_text(name, path) if name in PUBLISHED else _random_logits(name, path)
    yield from try_everywhere(name, EXPORT if name in PUBLISHED else RANDOM_EXPORT, path, compare, devices, precisions)
