"""Limits files, tuning and profiles."""

import copy
import functools
import json
import re
from pathlib import Path

import pytest
import torch

import pumice
from support import Function, assert_close, assert_matches_eager, export_to_bytes, run_command

X = torch.linspace(-2, 2, 32 * 128).reshape(32, 128)
WEIGHTS = torch.linspace(-9, 9, 128 * 128).sin().reshape(128, 128) / 8
PRODUCTS = Function(lambda x: (x @ WEIGHTS).softmax(0) @ WEIGHTS)
DOUBLES = Function(lambda x: x.double().exp())


@functools.cache
def listed():
    return pumice.devices(cache_dir="")


def gpu_of(document):
    return document["devices"][0]


def save_list(document, folder):
    path = folder / "phone.json"
    path.write_text(json.dumps({**document, "default": gpu_of(document)["name"]}, indent=2))
    return path


@pytest.fixture
def save(tmp_path):
    """Saves the list of devices, with members of the GPU or of its limits replaced."""

    def save(**changes):
        document = copy.deepcopy(listed())
        gpu = gpu_of(document)
        for name, value in changes.items():
            (gpu["limits"] if name in gpu["limits"] else gpu)[name] = value
        return save_list(document, tmp_path)

    return save


def load(module=PRODUCTS, example=X, device="vulkan:0", **options):
    return pumice.load(export_to_bytes(module, example), device=device, **options)


def notes_of(model):
    return "\n".join(model.explain()["notes"])


def textures_of(model):
    return [value for value in model.explain()["values"] if value["storage"] == "texture"]


# ---- Limits files ----


def test_a_device_imitates_itself_exactly(save):
    path = save()
    explained = assert_matches_eager(PRODUCTS, [X], device="auto", limits=path, cache_dir="").explain()
    assert explained.pop("notes") == [f"limits: planned for {gpu_of(listed())['description']}, as {path} describes it"]
    native = load(device=explained["device"], cache_dir="").explain()
    assert explained["kernels"] == native["kernels"] and explained["values"] == native["values"]


def test_a_lesser_device_runs_under_its_limits(save):
    phone = save(family="adreno", features=[], storage_buffers=4, shared_bytes=16384, workgroup_invocations=128)
    assert_matches_eager(PRODUCTS, [X], device="vulkan", limits=phone)
    model = assert_matches_eager(DOUBLES, [X], device="vulkan", limits=phone)
    assert "float64" in model.explain()["cpu_nodes"][0]["reason"]
    assert "this device has" not in notes_of(model)


@pytest.mark.parametrize(("family", "has_textures"), [("adreno", True), ("mali", False), ("nvidia", False)])
def test_the_family_decides_the_storage(save, family, has_textures):
    model = load(limits=save(family=family))
    assert family in model.explain()["costs"].lower()
    assert bool(textures_of(model)) == has_textures


def test_what_the_device_lacks_is_noted(save):
    features = ["subgroups", "matrices", "teleports"]
    phone = save(features=features, subgroup_size=128, matrix=[64, 64, 16], shared_bytes=2**20)
    notes = notes_of(
        assert_matches_eager(PRODUCTS, [X], device="vulkan", limits=phone, precision="fp16", tolerance=1e-2)
    )
    assert re.search(
        r"this device has: shared_bytes \d+ \(not 1048576\), subgroup_size \d+ \(not 128\), .*matrices", notes
    )
    assert "no feature named teleports" in notes


def test_a_plan_that_needs_more_is_explained_and_not_run(save):
    line = torch.linspace(0, 1, 4 * gpu_of(listed())["limits"]["texture_extent"] + 8)
    module, options = Function(lambda x: x.sin().cos()), {"storage": "texture", "disable": ["fusion"]}
    model = load(module, line, limits=save(texture_extent=2**20), **options)
    assert textures_of(model) and "can be explained, but" in notes_of(model)
    for _ in range(2):
        with pytest.raises(pumice.Error, match=r"a texture has a side of \d+, and the device allows"):
            model(line)
    assert_close(load(module, line, limits=save(), **options)(line), module(line))


def test_a_limits_file_is_noted_on_the_cpu(save):
    assert "is of a GPU, and the device is cpu" in notes_of(load(device="cpu", limits=save()))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16-le", "utf-16-be"])
def test_files_from_windows(save, encoding):
    path = save(description="Phone", texture_extent=4096.0)
    mark = "" if encoding == "utf-8-sig" else "\ufeff"
    path.write_bytes((mark + path.read_text().replace("\n", "\r\n")).encode(encoding))
    assert "planned for Phone," in notes_of(load(limits=path))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"texture_extent": 2048}, '"texture_extent" has 2048: expected a whole number from 4096, which Vulkan guar'),
        ({"storage_buffers": -4}, '"storage_buffers" has -4'),
        ({"buffer_range": 2**70}, '"buffer_range" has'),
        ({"shared_bytes": "32K"}, '"shared_bytes" has "32K"'),
        ({"shared_bytes": 20000.5}, '"shared_bytes" has 20000.5'),
        ({"compute_units": 0}, '"compute_units" has 0'),
        ({"subgroup_size": 24}, "a power of two"),
        ({"workgroups": [65535]}, "three numbers"),
        ({"matrix": [16, 0, 16]}, "three sizes, or three zeros"),
        ({"sampled_images": None}, '"sampled_images" is missing'),
        ({"limits": []}, "expected an object"),
        ({"features": [1]}, "a feature's name"),
        ({"family": "voodoo"}, "one of nvidia, amd"),
        ({"measured_costs": {"dispatch": -1}}, '"dispatch" has -1'),
        ({"measured_costs": {"dispatch": 1}}, '"buffer" is missing'),
    ],
)
def test_bad_members_are_named(save, changes, message):
    with pytest.raises(pumice.Error, match=f"phone.json: .*{re.escape(message)}"):
        load(limits=save(**changes))


@pytest.mark.parametrize("before", ["devices", "family", "shared_bytes", "dispatch", "read_byte"])
def test_an_unknown_member_is_an_error_unless_another_version_wrote_it(save, before):
    costs = dict.fromkeys(["read_byte", "write_byte", "strided_read_byte", "access"], 1)
    path = save(measured_costs={"dispatch": 1, "buffer": costs})
    path.write_text(path.read_text().replace(f'"{before}":', f'"warp": 1, "{before}":', 1))
    with pytest.raises(pumice.Error, match=r'phone\.json: "warp" is unknown'):
        load(limits=path)
    path.write_text(json.dumps({**json.loads(path.read_text()), "version": "99.0"}))
    assert '"warp" is ignored' in notes_of(load(limits=path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "No such file"),
        ("", "not the JSON"),
        pytest.param(" " * (2**20 + 1), "more than 1048576 bytes, which is the limit", id="too large"),
        ("vulkan:0  Adreno", "not the JSON"),
        ('{\n"devices": [', "line 2"),
        ('{"devices": []} {}', "not the JSON"),
        ("[]", '"devices" is missing'),
        ('{"devices": [{"name": "cpu"}]}', "no Vulkan device"),
        ('{"default": "cpu", "devices": [{"name": "vulkan:0"}, {"name": "vulkan:1"}]}', 'set "default"'),
    ],
)
@pytest.mark.parametrize("device", ["vulkan", "cpu"])
def test_bad_files_are_named(tmp_path, text, message, device):
    path = tmp_path / "phone.json"
    if text is not None:
        path.write_text(text)
    with pytest.raises(pumice.Error, match=f"phone.json.*{re.escape(message)}"):
        load(device=device, limits=path)


# ---- Tuning ----


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuned")
    return pumice.tune("vulkan:0", seconds=0.001, cache_dir=folder)


@pytest.fixture
def edit_profile(tuned, tmp_path):
    """Puts a copy of the profile, with one substitution, in a cache folder of its own."""

    def edit(pattern, replacement):
        profile = Path(tuned["profile"])
        text, count = re.subn(pattern, replacement, profile.read_text(), count=1, flags=re.S)
        assert count == 1
        (tmp_path / profile.name).write_text(text)
        return tmp_path

    return edit


def test_tuning_saves_what_it_reports(tuned):
    folder = Path(tuned["profile"]).parent
    assert list(folder.iterdir()) == [Path(tuned["profile"])]
    assert tuned["ran_out_of_time"] and tuned["products"] == []
    assert tuned["measured_costs"].keys() == {"dispatch", "buffer"}
    gpu = gpu_of(pumice.devices(cache_dir=folder))
    assert gpu["measured_costs"] == tuned["measured_costs"] and gpu["costs"].startswith("measured")
    assert gpu_of(listed())["measured_costs"] is None and gpu_of(listed())["costs"].startswith("estimates")


def test_a_profile_changes_the_plan_here_and_elsewhere(edit_profile, tmp_path):
    folder = edit_profile(r"buffer [ \d]+", "buffer 9000 9000 27000 90000\ntexture_2d 1000 1000 3000 10000")
    model = assert_matches_eager(PRODUCTS, [X], device="vulkan:0", cache_dir=folder)
    assert textures_of(model) and model.explain()["costs"].startswith("measured")
    assert not textures_of(load(limits=save_list(listed(), tmp_path), cache_dir=folder))
    elsewhere = load(limits=save_list(pumice.devices(cache_dir=folder), tmp_path), cache_dir="")
    assert textures_of(elsewhere) == textures_of(model)


def test_the_command_tunes(tmp_path):
    text = run_command("tune", "--device=vulkan", "--seconds=4", "--cache-dir", tmp_path).stdout
    (profile,) = tmp_path.iterdir()
    assert f"Saved {profile}" in text and re.search(r"buffer +[\d.]+ +[\d.]+", text)
    assert "measured by pumice tune" in run_command("devices", "--cache-dir", tmp_path).stdout


def test_tuning_refuses_at_once(tmp_path):
    assert "only a Vulkan device" in run_command("tune", "--device=cpu", status=2).stderr
    assert "no option --limits" in run_command("tune", "--limits=minimum", status=2).stderr
    (tmp_path / "file").touch()
    assert (
        "no writable folder"
        in run_command("tune", "--device=vulkan", "--cache-dir", tmp_path / "file", status=1).stderr
    )
    with pytest.raises(pumice.InputError, match="seconds"):
        pumice.tune("vulkan", seconds=-1)


@pytest.mark.parametrize(
    ("pattern", "replacement", "reason"),
    [
        (".*", "", "damaged, or of another version"),
        ("profile 1", "profile 12", "another version"),
        ("device ", "device 1", "another device"),
        ("driver ", "driver 1", "another driver"),
        (r"dispatch \d+", "dispatch 0", "absurd value 0"),
        (r"dispatch \d+", "dispatch " + "9" * 17, "absurd value"),
        (r"buffer \d+", "buffer -1", "line 5 is damaged"),
        (r"buffer \d+", "buffer nan", "line 5 is damaged"),
        ("end\n", "", "line 6 is damaged"),
        pytest.param("end\n", "\n" * 2**16, "more than 65536 bytes, which is the limit", id="too large"),
        ("end\n", "register_tile 32 128 64\nend\n", "line 6 is damaged"),
    ],
)
def test_a_bad_profile_is_ignored_with_a_note(edit_profile, pattern, replacement, reason):
    folder = edit_profile(pattern, replacement)
    assert re.search(f"is ignored: .*{reason}", notes_of(load(DOUBLES, cache_dir=folder)))
    assert gpu_of(pumice.devices(cache_dir=folder))["measured_costs"] is None


@pytest.mark.parametrize(("tile", "is_used"), [("32 32 32 1 1 1", True), ("32 32 8 1 1 1", False)])
def test_a_measured_tile_is_used_only_if_it_is_legal(edit_profile, tmp_path, tile, is_used):
    def compiled_kernels(folder):
        assert (
            notes_of(assert_matches_eager(PRODUCTS, [X], device="vulkan:0", storage="buffer", cache_dir=folder)) == ""
        )
        return {path.name for path in folder.rglob("*.spirv")}

    with_tile = compiled_kernels(edit_profile("end\n", f"register_tile 32 128 {tile}\nend\n"))
    assert with_tile and (with_tile != compiled_kernels(tmp_path / "untuned")) == is_used
