"""Where a model's values are stored, and in which precision."""

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch.export import Dim

import pumice
from support import FP16_TOLERANCE, OLDER_TORCH, Function, assert_matches_eager, both_forms, export_to_bytes

HALF_ON_VULKAN = {"device": "vulkan", "precision": "fp16", "tolerance": FP16_TOLERANCE}


VOCABULARY = 70000  # an H200 has textures of 32,768 rows


class Decoder(torch.nn.Module):
    """Qwen3's layers, with an embedding table too tall for a texture."""

    def __init__(self):
        super().__init__()
        sizes = {"vocab_size": VOCABULARY, "hidden_size": 32, "intermediate_size": 48, "head_dim": 16}
        counts = {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}
        self.model = transformers.Qwen3Model(transformers.Qwen3Config(**sizes, **counts))

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).last_hidden_state


@both_forms
def test_a_tall_embedding_table_leaves_the_layers_in_textures(decomposed):
    # Older torch can't prove that min(16 * length, 32 * length) is the first, which a named size requires.
    length = Dim.DYNAMIC(max=64) if OLDER_TORCH else Dim("length", max=64)
    options = {"dynamic": ({1: length},), "storage": "texture", "decomposed": decomposed}
    report = assert_matches_eager(
        Decoder().eval(), [torch.randint(VOCABULARY, (1, 9))], **options, **HALF_ON_VULKAN
    ).explain()
    tables = [value for value in report["values"] if value["shape"] == [VOCABULARY, 32]]
    activations = [value for value in report["values"] if value["role"] == "temporary" and "float" in value["dtype"]]
    assert [table["storage"] for table in tables] == ["buffer"]
    assert {value["storage"] for value in activations} == {"texture"}
    assert report["transitions"] == 0


@pytest.mark.parametrize("bound", [8, None])
def test_textures_are_used_or_explain_says_why_not(bound):
    module = Function(lambda x: x.softmax(1).softmax(0))
    archive = export_to_bytes(module, torch.randn(2, 8), dynamic=({0: Dim("n", max=bound)},))
    report = pumice.load(archive, device="vulkan", storage="texture").explain()
    assert any(value["storage"] == "texture" for value in report["values"]) == (bound is not None)
    assert any("needs a bound" in note for note in report["notes"]) == (bound is None)


@both_forms
def test_norms_take_elements_whose_squares_overflow_in_half(decomposed):
    def norms(x, weight):
        y = F.linear(x, weight) + x
        heads = y.view(9, 4, 8)
        return [
            y * torch.rsqrt(y.pow(2).mean(-1, keepdim=True) + 1e-6),
            *(F.rms_norm(heads, (8,)), F.layer_norm(y, (32,)), F.group_norm(heads, 2), F.normalize(y), y.std(0)),
        ]

    call = (500 * torch.randn(9, 32), torch.randn(32, 32) / 4)
    assert_matches_eager(Function(norms), [call], decomposed=decomposed, **HALF_ON_VULKAN)


@both_forms
@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_folding_keeps_weights_in_the_range_of_half(factor, decomposed):
    size = 1e4 if factor < 1 else 1e-3
    layers = torch.nn.Conv2d(32, 32, 3, bias=False), torch.nn.BatchNorm2d(32)
    module = torch.nn.Sequential(*layers).eval().requires_grad_(False)
    module[0].weight *= 0.2 if factor < 1 else 5
    module[1].weight[1:] *= factor
    module[0].weight[0] = 0  # pruned
    assert_matches_eager(module, [size * torch.randn(1, 32, 6, 6)], decomposed=decomposed, **HALF_ON_VULKAN)


def test_a_histogram_in_half_counts_its_extremes():
    x = torch.linspace(-1.0003, 2.0007, 50)
    assert_matches_eager(Function(lambda x: x.histogram(4).hist), [x], **HALF_ON_VULKAN)
