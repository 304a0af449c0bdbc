"""The architectures, each with a way to make its inputs. Sizes are cut down where the configuration allows."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import timm
import torch
import transformers

Inputs = Callable[[int], dict[str, Any]]
VOCABULARY = 120


@dataclasses.dataclass(frozen=True)
class Architecture:
    build: Callable[[], Any]
    inputs: Inputs  # keywords, for a size
    sizes: tuple[int, ...]  # with more than one, the export is dynamic


def _images(size: int, keyword: str = "pixel_values") -> dict[str, Any]:
    return {keyword: torch.randn(2, 3, size, size)}


def _tokens(length: int) -> Any:
    return torch.randint(3, VOCABULARY, (2, length))


def _text(length: int) -> dict[str, Any]:
    kept = torch.arange(length) < torch.tensor([[length], [length - 3]])
    return {"input_ids": _tokens(length), "attention_mask": kept.long()}


def _text_pairs(length: int) -> dict[str, Any]:
    return _text(length) | {"decoder_input_ids": _tokens(length - 5)}


def _text_and_images(length: int) -> dict[str, Any]:
    return _text(length) | _images(32)


def _waves(length: int) -> dict[str, Any]:
    return {"input_values": torch.randn(2, length)}


def _spectra(frames: int) -> dict[str, Any]:
    return {"input_values": torch.randn(2, frames, 32)}


def _spectra_and_text(frames: int) -> dict[str, Any]:
    return {"input_features": torch.randn(2, 16, frames), "decoder_input_ids": _tokens(7)}


def _timm(name: str, size: int, **options: Any) -> Architecture:
    return Architecture(lambda: timm.create_model(name, **options), functools.partial(_images, keyword="x"), (size,))


def _transformers(name: str, inputs: Inputs, sizes: tuple[int, ...], **options: Any) -> Architecture:
    def build() -> Any:
        kind = getattr(transformers, name)
        config = kind.config_class(**options)
        config.use_cache = False
        return kind(config)

    return Architecture(build, inputs, sizes)


_LAYERS: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_WORDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
_PATCHES = _LAYERS | {"image_size": 32, "patch_size": 8}
_TOWERS = {"text_config": _LAYERS | _WORDS, "vision_config": _PATCHES}
_WAVE_STEM = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embeddings": 16}
_BOTH_STACKS: dict[str, Any] = {"d_model": 32} | {
    f"{stack}_{key}": value
    for stack in ("encoder", "decoder")
    for key, value in {"layers": 2, "attention_heads": 4, "ffn_dim": 48}.items()
}
_PYRAMID = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
_STAGES = (1, 1, 2, 1)


def _language(name: str, inputs: Inputs = _text, **options: Any) -> Architecture:
    return _transformers(name, inputs, (12, 19), **_WORDS | options)


def _vision(name: str, size: int, **options: Any) -> Architecture:
    return _transformers(name, _images, (size,), **options)


def _upernet() -> Any:
    backbone = transformers.ConvNextConfig(out_features=["stage1", "stage2", "stage3", "stage4"], **_PYRAMID)
    config = transformers.UperNetConfig(backbone_config=backbone, hidden_size=16, use_auxiliary_head=False)
    return transformers.UperNetForSemanticSegmentation(config)


def _detr() -> Any:
    backbone = transformers.ResNetConfig(embedding_size=8, out_features=["stage4"], **_PYRAMID)
    config = transformers.DetrConfig(backbone_config=backbone, num_queries=5, **_BOTH_STACKS)
    return transformers.DetrForObjectDetection(config)


_FULL_SIZE = {
    "swin_t": _timm("swin_tiny_patch4_window7_224", 224),
    "mobilevitv2": _timm("mobilevitv2_100", 256),
    "swin_t_transformers": _vision("SwinForImageClassification", 224),
    "mobilevitv2_transformers": _vision("MobileViTV2ForImageClassification", 256),
}

_CONVOLUTIONAL = {
    "convnextv2": _timm("convnextv2_atto", 64, depths=_STAGES),
    "densenet": _timm("densenet121", 64, block_config=(2, 2, 2, 2)),
    "efficientnet": _timm("tf_efficientnet_b0", 65),
    "ghostnet": _timm("ghostnet_050", 64),
    "inception": _timm("inception_v3", 107),
    "mobilenetv3": _timm("mobilenetv3_small_050", 64),
    "nfnet": _timm("nf_regnet_b0", 64),
    "regnet": _timm("regnety_002", 64),
    "repvgg": _timm("repvgg_a0", 64),
    "res2net": _timm("res2net50_26w_4s", 64, layers=_STAGES),
    "resnest": _timm("resnest14d", 64),
    "sknet": _timm("skresnet18", 64),
}

_VISION_TRANSFORMERS = {
    "beit": _timm("beit_base_patch16_224", 64, img_size=64, embed_dim=48, depth=2),
    "cait": _timm("cait_xxs24_224", 64, img_size=64, embed_dim=32, depth=2),
    "coatnet": _timm("coatnet_nano_rw_224", 64, img_size=64),
    "edgenext": _timm("edgenext_xx_small", 64),
    "eva02": _timm("eva02_tiny_patch14_224", 56, img_size=56, embed_dim=48, depth=2),
    "levit": _timm("levit_128s", 224, depth=(1, 1, 1)),
    "maxvit": _timm("maxvit_pico_rw_256", 64, img_size=64),
    "mixer": _timm("mixer_s32_224", 96, img_size=96),
    "poolformer": _timm("poolformer_s12", 64),
    "pvt": _timm("pvt_v2_b0", 64, depths=_STAGES),
    "swinv2": _timm("swinv2_tiny_window8_256", 128, img_size=128, embed_dim=24, depths=(2, 2, 1, 1)),
    "xcit": _timm("xcit_nano_12_p16_224", 64, depth=2),
    "dinov2": _vision("Dinov2Model", 48, **_PATCHES),
}

_DENSE_PREDICTION = {
    "darknet": _timm("cs3darknet_focus_s", 64, features_only=True),
    "hrnet": _timm("hrnet_w18_small", 64, features_only=True),
    "deeplab": _vision("MobileNetV2ForSemanticSegmentation", 65, depth_multiplier=0.35, output_stride=8),
    "dpt": _vision(
        "DPTForDepthEstimation",
        32,
        **_PATCHES | {"num_hidden_layers": 4},
        backbone_out_indices=[0, 1, 2, 3],
        neck_hidden_sizes=[8, 16, 24, 32],
        fusion_hidden_size=16,
    ),
    "detr": Architecture(_detr, _images, (64,)),
    "sam": _vision("SamVisionModel", 32, window_size=3, global_attn_indexes=[1], mlp_dim=48, **_PATCHES),
    "segformer": _vision("SegformerForSemanticSegmentation", 64, num_attention_heads=[1, 2, 2, 4], **_PYRAMID),
    "upernet": Architecture(_upernet, _images, (96,)),
    "yolos": _vision("YolosForObjectDetection", 48, **_PATCHES | {"image_size": [32, 32]}, num_detection_tokens=5),
}

_TEXT_ENCODERS = {
    "albert": _language("AlbertForMaskedLM", embedding_size=16, **_LAYERS),
    "convbert": _language("ConvBertModel", embedding_size=32, **_LAYERS),
    "deberta": _language(
        "DebertaV2Model", relative_attention=True, position_buckets=8, pos_att_type=["p2c", "c2p"], **_LAYERS
    ),
    "distilbert": _language("DistilBertForQuestionAnswering", dim=32, n_layers=2, n_heads=4, hidden_dim=48),
    "modernbert": _language("ModernBertModel", local_attention=8, cls_token_id=1, sep_token_id=2, **_LAYERS),
    "mpnet": _language("MPNetModel", **_LAYERS),
    "roberta": _language("RobertaForSequenceClassification", **_LAYERS),
    "clip": _transformers("CLIPModel", _text_and_images, (12,), **_TOWERS),
    "siglip": _transformers("SiglipModel", _text_and_images, (12,), **_TOWERS),
}

_GENERATORS = {
    "bart": _language("BartForConditionalGeneration", _text_pairs, **_BOTH_STACKS),
    "m2m100": _language("M2M100ForConditionalGeneration", _text_pairs, **_BOTH_STACKS),
    "t5": _language("T5ForConditionalGeneration", _text_pairs, d_model=32, d_kv=8, d_ff=48, num_layers=2, num_heads=4),
    "bloom": _language("BloomForCausalLM", hidden_size=32, n_layer=2, n_head=4),
    "gemma2": _language("Gemma2ForCausalLM", num_key_value_heads=2, head_dim=8, sliding_window=8, **_LAYERS),
    # With fused attention, run_decompositions itself fails on it.
    "gpt2": _language("GPT2LMHeadModel", n_embd=32, n_layer=2, n_head=4, attn_implementation="eager"),
    "gpt_neox": _language("GPTNeoXForCausalLM", **_LAYERS),
    "gptj": _language("GPTJForCausalLM", n_embd=32, n_layer=2, n_head=4, rotary_dim=4),
    "llama": _language("LlamaForCausalLM", num_key_value_heads=2, **_LAYERS),
    "mamba": _transformers("MambaForCausalLM", _text, (8,), hidden_size=32, num_hidden_layers=2, **_WORDS),
    "mixtral": _language("MixtralForCausalLM", num_key_value_heads=2, num_local_experts=4, **_LAYERS),
    "opt": _language("OPTForCausalLM", ffn_dim=48, word_embed_proj_dim=16, **_LAYERS),
}

_SPEECH = {
    "ast": _transformers("ASTForAudioClassification", _spectra, (46,), max_length=46, num_mel_bins=32, **_LAYERS),
    "conformer": _transformers("Wav2Vec2ConformerModel", _waves, (400,), **_WAVE_STEM, **_LAYERS),
    "wav2vec2": _transformers("Wav2Vec2ForCTC", _waves, (400, 570), **_WAVE_STEM, **_LAYERS),
    "wavlm": _transformers("WavLMModel", _waves, (400,), **_WAVE_STEM, **_LAYERS),
    "whisper": _transformers(
        "WhisperForConditionalGeneration",
        _spectra_and_text,
        (40,),
        num_mel_bins=16,
        max_source_positions=20,
        **_BOTH_STACKS,
        **_WORDS,
    ),
}

ARCHITECTURES = (
    _FULL_SIZE | _CONVOLUTIONAL | _VISION_TRANSFORMERS | _DENSE_PREDICTION | _TEXT_ENCODERS | _GENERATORS | _SPEECH
)
