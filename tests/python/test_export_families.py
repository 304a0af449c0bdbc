"""Each family of language models, tiny and random, against transformers through chunked prefill and decode."""

import functools
import itertools

import pytest
import torch

import pumice
from bench.language_models import random_model, stock_program
from pumice._export import saved
from pumice.exporters.decoder import Decoder
from support import assert_close

CAPACITY = 24
# Chunks cross the windows, and the last one fills the cache.
CHUNKS = [*itertools.pairwise([0, 7, 12, 13, 14, 23, CAPACITY]), (0, 1), (1, 3)]

# Weights this large make attention sharp, so that a wrong mask or position shows.
TINY = {"vocab_size": 96, "hidden_size": 32, "num_attention_heads": 4, "num_hidden_layers": 1, "initializer_range": 0.3}
GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2}
MIXED = {"num_hidden_layers": 2, "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 5}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LONGROPE = {"rope_type": "longrope", "short_factor": [1.0, 1.5, 2.0, 2.5], "long_factor": [9.0] * 4}
FAMILIES = {
    "qwen2": {**GROUPED, "rope_parameters": {"rope_type": "dynamic", "factor": 2.0}},
    "qwen3": {**GROUPED, "head_dim": 16, "tie_word_embeddings": True},
    "lfm2": {**GROUPED, "num_hidden_layers": 2, "full_attn_idxs": [1], "conv_bias": True, "block_multiple_of": 8},
    "llama": {**GROUPED, "rope_parameters": {**LLAMA3, "original_max_position_embeddings": 16}},
    "smollm3": {**GROUPED, "num_hidden_layers": 2, "no_rope_layers": [1, 0]},
    "gemma": {**GROUPED, "num_key_value_heads": 1, "head_dim": 8},
    "gemma2": {**GROUPED, **MIXED, "head_dim": 8, "attn_logit_softcapping": 0.5, "final_logit_softcapping": 2.0},
    "gemma3_text": {**GROUPED, **MIXED, "head_dim": 8, "query_pre_attn_scalar": 4},
    "phi": {"intermediate_size": 48},
    "phi3": {**GROUPED, "sliding_window": 6, "rope_parameters": LONGROPE, "max_position_embeddings": 8192},
    "gpt2": {"n_positions": CAPACITY},
}


def tiny_model(family):
    return random_model(family, **{**TINY, **FAMILIES[family]}, attn_implementation="eager")


def ids_and_logits(model):
    ids = torch.randint(TINY["vocab_size"], (1, CAPACITY), generator=torch.Generator().manual_seed(1))
    return ids, model(ids, use_cache=False).logits


@functools.cache
def exported(family, cache="fp32"):
    """The logits are taken afterwards, which shows that exporting leaves the model as it was."""
    model = tiny_model(family)
    return saved(Decoder(model, CAPACITY, cache).program()), *ids_and_logits(model)


def assert_continues(archive, ids, logits, device, tolerance=1e-4, last_rows=1):
    """`last_rows` is how many positions of the last chunk get logits."""
    with pumice.load(archive, device=device, require_gpu=device == "vulkan") as model:
        for start, end in CHUNKS:
            actual = model(input_ids=ids[:, start:end], cache_position=torch.arange(start, end))
            assert_close(actual, logits[:, end - actual.shape[1] : end], tolerance, f"positions {start} to {end}")
        assert model.explain()["copied_writes"] == []
        assert actual.shape[1] == last_rows


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_continues_sequences_as_transformers_does(family, device):
    assert_continues(*exported(family), device)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_half_cache_is_close_and_half_the_size(device):
    assert_continues(*exported("qwen3", "fp16"), device, tolerance=5e-3)
    full, half = (len(pumice.load(exported("qwen3", *c)[0], device=device).save_state()) for c in [(), ("fp16",)])
    assert full - half == 2 * (2 * CAPACITY * 16) * 2


@pytest.mark.parametrize("strict", [False, True])
def test_the_static_cache_wrapper_of_transformers_runs(strict):
    model = tiny_model("qwen3")
    model.set_attn_implementation("sdpa")
    ids, logits = ids_and_logits(model)
    archive = saved(stock_program(model, CAPACITY, strict))
    for device in ["cpu", "vulkan"]:
        assert_continues(archive, ids, logits, device, last_rows=2)


def decode_dispatches(layers, stock, folder):
    sizes = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 32, "num_hidden_layers": layers}
    eager = random_model("qwen3", **{**TINY, **FAMILIES["qwen3"], **sizes})
    program = stock_program(eager, CAPACITY) if stock else Decoder(eager, CAPACITY, "fp16").program()
    torch.export.save(program, folder / "model.pt2")
    pumice.convert(folder / "model.pt2", folder / "model.pum", "8da4w")
    with pumice.load(folder / "model.pum", device="vulkan", require_gpu=True) as model:
        model(input_ids=torch.tensor([[1]]), cache_position=torch.tensor([0]))
        return model.explain()["dispatches"]


@pytest.mark.parametrize("stock", [False, True])
def test_a_qwen3_layer_decodes_in_seven_dispatches(stock, tmp_path):
    embedding_rotations_and_head, counters = 3, int(stock)
    assert decode_dispatches(3, stock, tmp_path) <= 3 * 7 + embedding_rotations_and_head + counters
