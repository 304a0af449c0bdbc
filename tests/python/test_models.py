"""Small configurations of whole architectures, with random weights, against eager PyTorch."""

import functools

import pytest
import timm
import torch
import transformers
from timm.models.resnet import BasicBlock, Bottleneck, ResNet
from torch import nn
from torch.export import Dim

from support import DEVICES, Call, assert_matches_eager, both_forms

TRANSFORMER = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 48}


def images(size):
    return [torch.randn(2, 3, size, size), torch.randn(2, 3, size, size)], None


def sentences():
    def call(batch, length):
        kept = torch.arange(length) < torch.randint(1, length + 1, (batch, 1))
        return Call(
            input_ids=torch.randint(0, 100, (batch, length)),
            attention_mask=kept.long(),
            token_type_ids=torch.randint(0, 2, (batch, length)),
        )

    sizes = {0: Dim("batch", min=1, max=8), 1: Dim("length", min=1, max=40)}
    calls = [call(2, 9), call(1, 1), call(3, 40), call(1, 17)]
    return calls, dict.fromkeys(calls[0].kwargs, sizes)


def resnet(block):
    return ResNet(block, (1, 1, 1, 1), num_classes=10, channels=(8, 8, 16, 16)), *images(40)


def transformers_resnet():
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[2, 1], num_labels=10)
    return transformers.ResNetForImageClassification(config), *images(32)


def mobilenet():
    return timm.create_model("mobilenetv2_035", num_classes=10, depth_multiplier=0.3), *images(40)


def timm_vit():
    return timm.models.VisionTransformer(32, 8, num_classes=10, embed_dim=32, depth=2, num_heads=2), *images(32)


def transformers_vit(attention):
    config = transformers.ViTConfig(image_size=32, patch_size=8, attn_implementation=attention, **TRANSFORMER)
    return transformers.ViTForImageClassification(config), *images(32)


def bert(attention):
    config = transformers.BertConfig(
        vocab_size=100, max_position_embeddings=40, attn_implementation=attention, **TRANSFORMER
    )
    return transformers.BertForMaskedLM(config), *sentences()


MODELS = {
    "resnet18": lambda: resnet(BasicBlock),
    "resnet50": lambda: resnet(Bottleneck),
    "transformers_resnet": transformers_resnet,
    "mobilenetv2": mobilenet,
    "timm_vit": timm_vit,
    "vit_sdpa": lambda: transformers_vit("sdpa"),
    "vit_eager": lambda: transformers_vit("eager"),
    "bert_sdpa": lambda: bert("sdpa"),
    "bert_eager": lambda: bert("eager"),
}


@functools.cache
@torch.no_grad()
def build(name):
    """Fresh models have zero biases, idle norms and near-uniform attention, all of which would hide faults."""
    torch.manual_seed(0)
    model, calls, dynamic = MODELS[name]()
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.normal_(0, parameter[0].numel() ** -0.5)
        else:
            parameter.normal_(0, 0.2)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
            layer.weight.uniform_(0.7, 1.5)
        if isinstance(layer, nn.BatchNorm2d):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
    return model.eval(), calls, dynamic


@both_forms
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_fp32(name, device, decomposed):
    model, calls, dynamic = build(name)
    assert_matches_eager(model, calls, dynamic=dynamic, device=device, decomposed=decomposed)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_fp16(name, device):
    model, calls, dynamic = build(name)
    assert_matches_eager(model, calls, dynamic=dynamic, device=device, precision="fp16", tolerance=1e-2)
