"""Tiny random language models as files, and what transformers generates with them."""

import functools
import json

import torch
import transformers

import pumice
from bench.language_models import made_up_tokenizer, random_model
from pumice.exporters.decoder import Decoder

CAPACITY = 160
CHAT = {
    "system": ["<|im_start|>system\n", "<|im_end|>\n"],
    "user": ["<|im_start|>user\n", "<|im_end|>\n"],
    "assistant": ["<|im_start|>assistant\n", "<|im_end|>\n"],
    "generation": "<|im_start|>assistant\n",
}
# The vocabulary is padded beyond the tokenizer's, as Qwen's is. Large weights make every token depend on all before it.
SIZES = {
    "vocab_size": 1000,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "initializer_range": 0.3,
    "tie_word_embeddings": False,
}
TOKENIZER = made_up_tokenizer(900)


@functools.cache
def eager(family):
    extras = {"qwen3": {"head_dim": 16}, "lfm2": {"full_attn_idxs": [1], "block_multiple_of": 32}}
    return random_model(family, **SIZES, **extras[family])


def write_model(family, folder):
    """Writes FAMILY.pt2, which takes up to 24 tokens a call, and returns the path of its .pum."""
    decoder = Decoder(eager(family), CAPACITY)
    length = torch.export.Dim("length", min=1, max=24)
    with decoder.prepared():
        inputs = (torch.zeros((1, 4), dtype=torch.int64), torch.arange(4))
        program = torch.export.export(decoder, inputs, dynamic_shapes=({1: length}, {0: length}))
    torch.export.save(program, folder / f"{family}.pt2")
    return with_settings(folder / f"{family}.pt2", family, **decoder.state_settings())


def with_settings(source, name, **settings):
    task = {"task": "text-generation", "capacity": CAPACITY, "stop_tokens": [], "chat": CHAT, **settings}
    tokenizer = TOKENIZER.backend_tokenizer.to_str().encode()
    path = source.with_name(f"{name}.pum")
    pumice.convert(source, path, assets={"task": json.dumps(task).encode(), "tokenizer": tokenizer})
    return path


def write_stock_export(path, *, dynamic):
    """Through the static-cache wrapper of transformers, with the positions first."""
    from transformers.integrations.executorch import TorchExportableModuleWithStaticCache

    model = random_model("qwen3", **SIZES, head_dim=16)
    model.generation_config = transformers.GenerationConfig(use_cache=True, cache_implementation="static")
    length, count = torch.export.Dim("length", min=1, max=16), 3 if dynamic else 1
    inputs = {"cache_position": torch.arange(count), "input_ids": torch.zeros((1, count), dtype=torch.int64)}
    shapes = {"cache_position": {0: length}, "input_ids": {1: length}} if dynamic else None
    wrapper = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=40)
    torch.export.save(torch.export.export(wrapper, (), inputs, dynamic_shapes=shapes), path)
    return path


def prompt_ids(prompt):
    if isinstance(prompt, str):
        return TOKENIZER.encode(prompt)
    if isinstance(prompt[0], int):
        return prompt
    return TOKENIZER.apply_chat_template(prompt, add_generation_prompt=True, return_dict=False)


def expected_tokens(family, prompt, count, **settings):
    ids = torch.tensor([prompt_ids(prompt)])
    generated = eager(family).generate(ids, max_new_tokens=count, do_sample=False, **settings)
    return generated[0, ids.shape[1] :].tolist()


def text_of(tokens):
    return TOKENIZER.backend_tokenizer.decode(tokens, skip_special_tokens=True)


def conversation(*contents, system=None):
    opening = [] if system is None else [{"role": "system", "content": system}]
    return opening + [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(contents)]
