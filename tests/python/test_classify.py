"""Image classifiers, from a folder to labels, against transformers and timm."""

import json

import numpy as np
import PIL
import pytest
import timm
import torch
import transformers
from PIL import Image
from torchvision.transforms.v2 import functional
from transformers.image_utils import load_image

import pumice
from bench.encoder_accuracy import PHOTOS, calibrate
from pumice._classify import prepared_input
from pumice.exporters.recipe import Recipe
from support import ROOT, export_to_bytes, needs_newer_torch, run_command

IMAGES = [load_image(str(photo)) for photo in PHOTOS]
FILTERS = ["nearest", "lanczos", "bilinear", "bicubic", "box", "hamming"]
PLAIN = {"scale": 1, "mean": [0, 0, 0], "std": [1, 1, 1]}


def timm_processor(**settings):
    return transformers.TimmWrapperImageProcessor({"input_size": (3, 32, 32), "interpolation": "bicubic", **settings})


@pytest.fixture(scope="module")
def prepare():
    """What the C code makes of an image with these settings."""
    edges = ({2: torch.export.Dim("height", min=1, max=512), 3: torch.export.Dim("width", min=1, max=512)},)
    averages = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten())
    model = pumice.load(export_to_bytes(averages, torch.zeros(1, 3, 8, 9), dynamic=edges), device="cpu")

    def prepare(settings, image):
        return torch.from_numpy(prepared_input(model, image, json.dumps({"image": settings}).encode()))

    return prepare


@pytest.fixture
def axes_as_in_pillow_13(monkeypatch):
    """Makes an older Pillow, which begins with the width, take the axes in the order that Pumice follows."""
    original = Image.Image.resize

    def resize(image, size, *args, **kwargs):
        if image.height - size[1] > max(0, 2 * (image.width - size[0])):
            image = original(image, (image.width, size[1]), *args, **kwargs)
        return original(image, size, *args, **kwargs)

    if int(PIL.__version__.partition(".")[0]) < 13:
        monkeypatch.setattr(Image.Image, "resize", resize)


@pytest.mark.usefixtures("axes_as_in_pillow_13")
@pytest.mark.parametrize(
    ("resizer", "number"),
    [
        *(("pillow", n) for n in range(6)),
        *(("torchvision", n) for n in (0, 2, 3)),
        pytest.param("torchvision", 1, marks=needs_newer_torch("has no Lanczos filter")),
    ],
)
def test_resizing_is_exact(prepare, resizer, number):
    random = np.random.default_rng(number)
    for old_height, old_width, height, width in random.integers(1, 160, (30, 4)).tolist():
        pixels = torch.from_numpy(random.integers(0, 256, (3, old_height, old_width), dtype=np.uint8))
        if resizer == "pillow":
            expected = functional.pil_to_tensor(functional.to_pil_image(pixels).resize((width, height), number))
        else:
            mode = functional.InterpolationMode(FILTERS[number].replace("nearest", "nearest-exact"))
            expected = functional.resize(pixels, [height, width], mode)
        size = {"width": width, "height": height}
        actual = prepare({**size, **PLAIN, "resize": {**size, "filter": FILTERS[number], "resizer": resizer}}, pixels)
        assert torch.equal(actual, expected.float())


@pytest.mark.parametrize(
    "processor",
    [
        transformers.ViTImageProcessor(size={"height": 40, "width": 24}),
        transformers.ConvNextImageProcessor(size={"shortest_edge": 32}, crop_pct=0.875),
        transformers.ConvNextImageProcessorPil(size={"shortest_edge": 32}, crop_pct=0.875),
        transformers.MobileViTImageProcessor(size={"shortest_edge": 36}, crop_size=32),
        transformers.EfficientNetImageProcessor(size={"height": 33, "width": 33}, resample=0, rescale_offset=True),
        transformers.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=32),
        transformers.BitImageProcessor(size={"shortest_edge": 29}, crop_size=32),
        transformers.BitImageProcessor(do_resize=False, crop_size=32),
        timm_processor(crop_pct=0.9),
        timm_processor(crop_pct=0.9, crop_mode="squash"),
    ],
    ids=lambda processor: type(processor).__name__,
)
def test_recipes_equal_their_processors(prepare, processor, request):
    recipe = Recipe(processor)
    recipe.check(lambda image: prepare(recipe.settings, image))
    request.getfixturevalue("axes_as_in_pillow_13")  # only now, since an export has to work without it
    for image in IMAGES[0], IMAGES[1].crop((0, 0, 203, 427)):
        torch.testing.assert_close(prepare(recipe.settings, image), recipe.process(image), rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    ("processor", "cause"),
    [
        (timm_processor(crop_mode="border"), "departs by"),
        (transformers.BitImageProcessor(do_center_crop=False, size={"shortest_edge": 32}), "depends on the image"),
        (transformers.DetrImageProcessor(), "pixel_mask"),
    ],
    ids=["border", "any size", "mask"],
)
def test_other_preprocessing_is_refused(prepare, processor, cause):
    with pytest.raises(pumice.Error, match=f"can't reproduce.*{cause}"):
        recipe = Recipe(processor)
        recipe.check(lambda image: prepare(recipe.settings, image))


@pytest.fixture(scope="module")
def mobilevit(tmp_path_factory):
    """The file, and the results of transformers' pipeline."""
    folder = tmp_path_factory.mktemp("mobilevit")
    torch.manual_seed(0)
    labels = {index: f"thing n\xb0{index}" for index in range(12)}
    config = transformers.MobileViTV2Config(
        image_size=64, width_multiplier=0.125, n_attn_blocks=[1, 1, 1], id2label=labels
    )
    processor = transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=64)
    model = transformers.MobileViTV2ForImageClassification(config)
    calibrate(model, processor(IMAGES, return_tensors="pt").pixel_values).classifier.weight *= 20
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    pumice.export(folder, folder / "model.pum", progress=None)
    return folder / "model.pum", transformers.pipeline("image-classification", str(folder), device="cpu")(IMAGES)


def assert_same_labels(actual, expected):
    assert [label for label, _ in actual] == [entry["label"] for entry in expected]
    assert [score for _, score in actual] == pytest.approx([entry["score"] for entry in expected], abs=1e-4)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_mobilevit_gives_the_top_five_of_transformers(mobilevit, device):
    path, expected = mobilevit
    with pumice.load(path, device=device, require_gpu=device == "vulkan") as model:
        for labels, wanted in zip(model.classify(PHOTOS), expected, strict=True):
            assert_same_labels([(label.label, label.score) for label in labels], wanted)


def test_the_command(mobilevit):
    path, expected = mobilevit
    lines = run_command("classify", path, PHOTOS[0], "--device=cpu").stdout.splitlines()
    assert_same_labels([(line[8:], float(line[:6])) for line in lines], expected[0])
    images = json.loads(run_command("classify", path, *PHOTOS, "--top=99", "--json", "--device=cpu").stdout)["images"]
    assert [(image["file"], len(image["labels"])) for image in images] == [(str(photo), 12) for photo in PHOTOS]
    assert_same_labels([(label["label"], label["score"]) for label in images[1]["labels"][:5]], expected[1])


def test_wrong_use(mobilevit):
    path, plain = mobilevit[0], ROOT / "examples/demo/digits.pt2"
    assert "expected an image" in run_command("classify", path, status=2).stderr
    assert "neither a JPEG nor a PNG" in run_command("classify", path, __file__, "--device=cpu", status=1).stderr
    assert "pumice export" in run_command("classify", plain, PHOTOS[0], "--device=cpu", status=1).stderr
    with pumice.load(path, device="cpu") as model:
        with pytest.raises(pumice.InputError, match="1 x 9000 is too narrow"):
            model.classify(Image.new("RGB", (1, 9000)))
        with pytest.raises(pumice.InputError, match="top must be"):
            model.classify(PHOTOS[0], top=0)
        with pytest.raises(pumice.Error, match="for 'image-classification', not"):
            model.embed("a text")
        assert sum(label.score for label in model.classify(PHOTOS[0], top=None)) == pytest.approx(1)
    with pytest.raises(pumice.InputError, match="closed"):
        model.classify(PHOTOS[0])


def test_a_folder_of_timm(tmp_path):
    torch.manual_seed(0)
    eager = timm.create_model("test_resnet", num_classes=7).eval().requires_grad_(False)
    timm.models._hub.save_for_hf(eager, tmp_path, {"label_names": list("abcdefg")}, safe_serialization=True)
    pumice.export(tmp_path, tmp_path / "model.pum", progress=None)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(eager))
    expected = eager(transform(IMAGES[0])[None])[0].softmax(0).topk(5)
    labels = pumice.load(tmp_path / "model.pum", device="cpu").classify(PHOTOS[0])
    assert [(label.index, label.label) for label in labels] == [(i, "abcdefg"[i]) for i in expected.indices.tolist()]
    assert [label.score for label in labels] == pytest.approx(expected.values.tolist(), rel=1e-5)
