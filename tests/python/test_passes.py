"""The graph passes on exported models: each does its work, and results match eager PyTorch with it on and off."""

import math

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.nn import functional

from support import Function, assert_matches_eager, both_forms

PASSES = [
    "dead_code",
    "quantized_weights",
    "ranges",
    "simplify",
    "common_subexpressions",
    "attention",
    "last_keys",
    "constant_folding",
    "batch_norm_folding",
]
LAYERS = 2
SMALL = {"hidden_size": 32, "num_hidden_layers": LAYERS, "num_attention_heads": 4, "intermediate_size": 48}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def kernel_kinds(module, calls, **options):
    model = assert_matches_eager(module, calls, device="cpu", **options)
    return [kernel["kind"] for kernel in model.explain()["kernels"]]


class HiddenStates(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model.eval()

    def forward(self, x, mask=None):
        return (self.model(x) if mask is None else self.model(x, attention_mask=mask)).last_hidden_state


def vit(attention):
    config = transformers.ViTConfig(**SMALL, image_size=16, patch_size=4, attn_implementation=attention)
    return HiddenStates(transformers.ViTModel(config)), [(torch.randn(2, 3, 16, 16),)], None


def bert(attention):
    config = transformers.BertConfig(**SMALL, vocab_size=50, max_position_embeddings=64, attn_implementation=attention)

    def call(batch, length):
        mask = torch.ones(batch, length, dtype=torch.int64)
        mask[-1, length // 2 + 1 :] = 0
        return torch.randint(50, (batch, length)), mask

    sizes = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=64)}
    return HiddenStates(transformers.BertModel(config)), [call(2, 7), call(1, 1), call(3, 20)], (sizes, sizes)


@pytest.mark.parametrize("build", [vit, bert])
@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_a_transformer_has_one_attention_kernel_a_layer(build, attention):
    module, calls, dynamic = build(attention)
    raw = kernel_kinds(module, calls, dynamic=dynamic)
    decomposed = kernel_kinds(module, calls, dynamic=dynamic, decomposed=True)
    assert raw.count("attention") == LAYERS
    assert sorted(decomposed) == sorted(raw)
    assert "attention" not in kernel_kinds(module, calls, dynamic=dynamic, decomposed=True, disable=["attention"])


def test_any_pass_can_be_turned_off():
    module, calls, dynamic = bert("sdpa")
    for disable in [*([name] for name in PASSES), PASSES]:
        assert_matches_eager(module, calls, dynamic=dynamic, device="cpu", decomposed=True, disable=disable)


def scores_of(q, k):
    return q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])


ATTENTIONS = {
    "unmasked": lambda q, k, v, keep: scores_of(q, k).softmax(-1) @ v,
    "masked_fill": lambda q, k, v, keep: scores_of(q, k).masked_fill(~keep, -math.inf).softmax(-1) @ v,
    "added": lambda q, k, v, keep: (torch.where(keep, 0.0, -1e9) + (q * 0.3) @ k.mT).softmax(-1) @ v,
    "bias and mask": lambda q, k, v, keep: (
        (torch.where(keep, q @ k.mT - v.mT[..., :1, :], -math.inf) * 0.5).softmax(-1) @ v
    ),
    "shared keys": lambda q, k, v, keep: scores_of(q, k[:, :1]).softmax(-1) @ v[:, :1],
    "safe softmax": lambda q, k, v, keep: (
        torch.ops.aten._safe_softmax(scores_of(q, k).masked_fill(~keep, -math.inf), -1) @ v
    ),
    "sdpa": lambda q, k, v, keep: functional.scaled_dot_product_attention(q, k, v, keep),
    "causal sdpa": lambda q, k, v, keep: functional.scaled_dot_product_attention(q, k, v, is_causal=True),
}


def attention_call(batch=2, queries=5, keys=7, dtype=torch.float32):
    keep = torch.rand(queries, keys) < 0.7
    keep[-1] = False
    shapes = [(batch, 3, queries, 8), (batch, 3, keys, 8), (batch, 3, keys, 4)]
    return *(torch.randn(shape).to(dtype) for shape in shapes), keep


@both_forms
@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_is_recognised(name, decomposed):
    batch, queries, keys = (Dim(label, min=1, max=40) for label in ["batch", "queries", "keys"])
    dynamic = ({0: batch, 2: queries}, {0: batch, 2: keys}, {0: batch, 2: keys}, {0: queries, 1: keys})
    calls = [attention_call(), attention_call(1, 9, 33)]
    kinds = kernel_kinds(Function(ATTENTIONS[name]), calls, dynamic=dynamic, decomposed=decomposed)
    assert kinds.count("attention") == 1
    assert "matmul" not in kinds


@both_forms
def test_half_attention_is_recognised_through_its_casts(decomposed):
    module = Function(lambda q, k, v: scores_of(q, k).softmax(-1, dtype=torch.float32).to(q.dtype) @ v)
    calls = [attention_call(dtype=torch.float16)[:3]]
    kinds = kernel_kinds(module, calls, decomposed=decomposed, tolerance=2e-3)
    assert kinds.count("attention") == 1
    assert "matmul" not in kinds


def also_returns_weights(q, k, v, keep):
    weights = scores_of(q, k).softmax(-1)
    return weights @ v, weights


@pytest.mark.parametrize(
    "function",
    [
        also_returns_weights,
        lambda q, k, v, keep: scores_of(q, k).softmax(-2) @ v,
        lambda q, k, v, keep: scores_of(q, k).masked_fill(~keep, -2.0).softmax(-1) @ v,
        lambda q, k, v, keep: scores_of(q, k).tanh().softmax(-1) @ v,
    ],
    ids=["weights used", "other axis", "finite fill", "capped scores"],
)
def test_what_only_resembles_attention_is_left(function):
    assert "attention" not in kernel_kinds(Function(function), [attention_call()])


def with_trained_norms(module):
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                nn.init.uniform_(tensor, 0.5, 1.5)
    return module.eval()


@both_forms
def test_resnet_has_no_batch_norm_work_left(decomposed):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    module, calls = HiddenStates(with_trained_norms(transformers.ResNetModel(config))), [torch.randn(2, 3, 32, 32)]

    def stored_floats(**options):
        model = assert_matches_eager(module, calls, device="cpu", decomposed=decomposed, **options)
        return model.explain()["weight_bytes"] // 4

    convolutions = [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]
    weights_and_biases = sum(layer.weight.numel() + layer.out_channels for layer in convolutions)
    assert stored_floats() == weights_and_biases
    assert stored_floats(disable=["batch_norm_folding"]) > weights_and_biases


@both_forms
@pytest.mark.parametrize("disable", [[], ["batch_norm_folding"], ["constant_folding"]])
def test_batch_norm_after_a_linear_layer_and_a_grouped_convolution(disable, decomposed):
    layers = [nn.Conv1d(4, 6, 3, groups=2), nn.BatchNorm1d(6), nn.Flatten(), nn.Linear(18, 5), nn.BatchNorm1d(5)]
    module, calls = with_trained_norms(nn.Sequential(*layers)), [torch.randn(2, 4, 5), torch.randn(7, 4, 5)]
    dynamic = ({0: Dim("batch", min=1, max=8)},)
    assert_matches_eager(module, calls, dynamic=dynamic, device="cpu", decomposed=decomposed, disable=disable)


class NormalisedTwice(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(80, 80))

    def forward(self, x):
        return x @ self.weight.softmax(0) + (x @ self.weight.softmax(0)).relu()


def test_work_on_weights_is_done_once_at_load():
    module, calls = NormalisedTwice(), [torch.randn(3, 80)]
    assert kernel_kinds(module, calls) == ["matmul"]
    assert kernel_kinds(module, calls, disable=["constant_folding"]) == ["row", "matmul"]
    assert kernel_kinds(module, calls, disable=["constant_folding", "common_subexpressions"]).count("row") == 2
