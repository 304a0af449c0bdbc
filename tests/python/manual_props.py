"""Small stand-ins for the files and variables that the manual's examples take for granted.

A hub's name becomes a folder of that name, with a tiny random model of the same kind, so nothing is downloaded.
"""

import json
import shutil

import numpy
import tokenizers
import torch
import transformers
from PIL import Image
from torch import nn

import pumice
import text_models
from bench import language_models, speech_models, vision_language_models
from bench.encoder_accuracy import PHOTOS
from sound_files import write_sound
from support import ROOT, export_to_file
from tokenization.pipelines import trained

LAYER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**LAYER, "vocab_size": 600, "num_key_value_heads": 1, "max_position_embeddings": 4096}


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.ModuleDict({"mlp": nn.Linear(192, 32)})])
        self.head = nn.Linear(32, 1000)

    def forward(self, x, mask=None):
        y = self.head(self.layers[0].mlp(nn.functional.avg_pool2d(x, 28).flatten(1)).relu())
        return y if mask is None else y * mask


def network():
    torch.manual_seed(0)
    return Network().eval().requires_grad_(False)


def image():
    return torch.rand(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))


def save_archive(path):
    export_to_file(network(), image(), path)
    return path


def save_llama(folder):
    language_models.save_folder(language_models.random_model("llama", **TEXT), folder)
    return folder


def save_vision_language(folder):
    text = {**TEXT, "model_type": "lfm2", "num_hidden_layers": 2, "full_attn_idxs": [1], "block_multiple_of": 32}
    model = vision_language_models.random_model(text, {**LAYER, "num_patches": 64, "patch_size": 4})
    processor = vision_language_models.made_up_processor(model, tile_size=56, min_image_tokens=6, max_image_tokens=40)
    vision_language_models.save_folder(model, folder, processor)


def save_whisper(folder):
    sizes = {"d_model": 32, "max_target_positions": 24}
    for part in "encoder", "decoder":
        sizes |= {f"{part}_ffn_dim": 32, f"{part}_layers": 1, f"{part}_attention_heads": 2}
    speech_models.save_random_whisper(folder, seconds=2, mels=80, languages=3, **sizes)


def save_classifier(folder):
    config = transformers.SwinConfig(image_size=32, embed_dim=8, depths=[1], num_heads=[1], window_size=4, num_labels=5)
    transformers.SwinForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)


def save_encoder(folder):
    transformers.BertModel(transformers.BertConfig(vocab_size=4000, **LAYER)).save_pretrained(folder)
    backend = tokenizers.Tokenizer.from_str(trained("bert"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="[PAD]").save_pretrained(folder)


def save_language_model(path):
    pumice.export(save_llama(path.with_suffix("")), path, progress=None)


def save_small_tokenizer(path):
    """For the 64 tokens of the kept .pte, which are too few for all the bytes."""
    letters = sorted(set("Once upon a time"))
    vocabulary = {token: number for number, token in enumerate([*letters, *map(str, range(64 - len(letters)))])}
    tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [])).save(str(path))


def copy_of(source):
    return lambda path: shutil.copy(source, path)


def save_pte_input(path):
    numpy.save(path, numpy.zeros(pumice.load("mobilenet_xnnpack.pte", device="cpu").inputs[0].example_shape, "float32"))


FILES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": save_llama,
    "LiquidAI/LFM2.5-VL-450M": save_vision_language,
    "microsoft/swin-tiny-patch4-window7-224": save_classifier,
    "openai/whisper-tiny": save_whisper,
    "sentence-transformers/all-MiniLM-L6-v2": save_encoder,
    "cat.jpg": copy_of(PHOTOS[0]),
    "photo.jpg": copy_of(PHOTOS[0]),
    "llm.pum": save_language_model,
    "mobilenet_xnnpack.pte": copy_of(ROOT / "tests/data/pte/int8_xnnpack.pte"),
    "image.npy": save_pte_input,
    "model.pt2": save_archive,
    "model.pum": lambda path: pumice.convert(save_archive(path.with_name("source.pt2")), path),
    "phone.json": lambda path: path.write_text(json.dumps(pumice.devices())),
    "qwen3.pte": copy_of(ROOT / "tests/data/pte/qwen3_xnnpack.pte"),
    "sentences.txt": lambda path: path.write_text("One.\nTwo.\n"),
    "talk.mp3": lambda path: write_sound(path, numpy.sin(numpy.arange(24000) / 5) / 2),
    "tokenizer.json": lambda path: text_models.TOKENIZER.backend_tokenizer.save(str(path)),
    "x.npy": lambda path: numpy.save(path, image().numpy()),
}
VARIABLES = {
    "pumice": lambda: pumice,
    "torch": lambda: torch,
    "numpy": lambda: numpy,
    "module": network,
    "x": image,
    "image": image,
    "next_image": image,
    "m": lambda: torch.ones(1, 1000),
    "pil_image": lambda: Image.open(PHOTOS[0]),
    "array": lambda: numpy.asarray(Image.open(PHOTOS[1])),
}
# Where a page means something else by a name.
BY_PAGE = {
    "executorch": {"tokenizer.json": save_small_tokenizer},
    "language-models": {"model.pt2": lambda path: text_models.write_stock_export(path, dynamic=True)},
}
# The model that a page's C examples find loaded.
C_MODELS = {"images": "swin.pum", "speech": "whisper.pum"}
