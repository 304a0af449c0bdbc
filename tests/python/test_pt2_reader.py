"""The .pt2 reader on the archives that users bring: unusual, old, damaged, and not archives at all."""

import io
import json
import math
import random
import re
import zipfile

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import pumice
from pumice import Status
from support import Function, assert_close, assert_matches_eager, export_to_bytes, packaged, saved, zipped

PROGRAM = "archive/models/model.json"
CONFIG = "archive/data/weights/model_weights_config.json"

linear = nn.Sequential(nn.Linear(5, 3), nn.ReLU())
example = torch.randn(4, 5)
archive = export_to_bytes(linear, example, dynamic=({0: Dim("n")},))


def load(data):
    return pumice.load(data, device="reference")


def assert_refused(data, status, message):
    with pytest.raises(pumice.Error, match=message) as caught:
        load(data)
    assert caught.value.status == status
    return str(caught.value)


def entries_of(data):
    with zipfile.ZipFile(io.BytesIO(data)) as file:
        return {name: file.read(name) for name in file.namelist()}


def edited(name, edit):
    entries = entries_of(archive)
    document = json.loads(entries[name])
    edit(document)
    return zipped(entries | {name: json.dumps(document)})


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
@pytest.mark.parametrize("root", ["", "a/", "ab/", "abc/", "nested/folder/"])
@pytest.mark.parametrize("zip64", [False, True])
def test_archives_zipped_again(root, compression, zip64, monkeypatch):
    entries = {name.replace("archive/", root, 1): data for name, data in entries_of(archive).items()}
    if zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 16)
    assert_close(load(zipped(entries, compression))(example), linear(example))


class UnusualWeights(nn.Module):
    def __init__(self):
        super().__init__()
        storage = torch.randn(100)
        self.embed, self.head = nn.Embedding(7, 4), nn.Linear(4, 7, bias=False)
        self.head.weight = self.embed.weight
        self.transposed = nn.Parameter(torch.randn(4, 3).t())
        self.register_buffer("channels_last", torch.randn(2, 3, 1, 4).to(memory_format=torch.channels_last))
        self.register_buffer("part", storage[40:52].view(3, 4))
        self.register_buffer("gaps", storage.view(10, 10)[1:7:2, 2:10:2], persistent=False)
        self.register_buffer("expanded", torch.randn(4).expand(3, 4))
        self.register_buffer("empty", torch.randn(0, 4))
        self.mask = torch.tensor([True, False, True, True])

    def forward(self, ids):
        x = self.embed(ids)
        weights = (self.transposed, self.channels_last, self.part, self.gaps, self.expanded, self.mask)
        return self.head(x), torch.cat([self.empty, x]), [x * weight for weight in weights]


@pytest.mark.filterwarnings("ignore:No complete tensor found")
def test_tied_and_strided_weights():
    assert_matches_eager(UnusualWeights(), [torch.tensor([6, 0, 2])], device="reference")


def test_programs_become_methods_that_share_state():
    class Counter(nn.Module):
        def __init__(self, writes):
            super().__init__()
            self.writes = writes
            self.register_buffer("total", torch.tensor([1.0, 2.0]))

        def forward(self, x):
            return self.total.add_(x).sum() if self.writes else self.total * x

    x = torch.tensor([10.0, 20.0])
    programs = {"read": torch.export.export(Counter(False), (x,)), "add": torch.export.export(Counter(True), (x,))}
    model = load(packaged(programs))
    assert model.methods == ["read", "add"]
    assert model.add(x) == 33
    assert model.read(x).tolist() == [110, 440]
    model.reset()
    assert model.read(x).tolist() == [10, 40]


def test_one_error_lists_every_unsupported_op():
    def forward(x):
        y = torch.special.bessel_j0(x) + torch.special.bessel_j0(-x)
        return torch.cond(x.sum() > 0, lambda y: torch.special.airy_ai(y), torch.cos, (y,))

    line = forward.__code__.co_firstlineno
    message = assert_refused(export_to_bytes(Function(forward), example), Status.UNSUPPORTED, "2 unsupported ops")
    assert f"aten.special_bessel_j0.default: 2 calls, first at test_pt2_reader.py:{line + 1}" in message
    assert "aten.special_airy_ai.default: 1 call" in message


def test_random_numbers_that_nothing_reads_are_left_out():
    def forward(x):
        _ = torch.rand([]), torch.randn_like(x), torch.randint(5, (2,)), torch.randperm(3)
        return x + 1

    module = Function(forward)
    assert b"aten.rand.default" in entries_of(export_to_bytes(module, example))[PROGRAM]
    assert_matches_eager(module, [example], device="reference")
    assert_close(pumice.compile(module, (example,), device="reference")(example), example + 1)


@pytest.mark.parametrize(
    "forward",
    [
        lambda _: torch.rand(2),
        lambda x: x + torch.rand([]),
        lambda x: torch.cat([x, torch.randn_like(x)]),
        lambda x: x[:, torch.randperm(3)],
        lambda x: torch.cond(x.sum() > 0, torch.sin, torch.cos, (torch.rand(2),)),
        lambda x: (x[1:].random_(1000), x + 1)[1],
    ],
    ids=["result", "operand", "list", "index", "branch", "in_place"],
)
def test_random_numbers_that_are_read_are_refused(forward):
    assert_refused(export_to_bytes(Function(forward), example), Status.UNSUPPORTED, r"1 unsupported op:\s+aten\.rand")


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (nn.Dropout(), r"aten\.dropout.*training mode.*eval"),
        (Function(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)), "attention with dropout"),
        (Function(lambda x: x.to(torch.complex64)), "complex"),
    ],
)
def test_unsupported_arguments(module, message):
    assert_refused(export_to_bytes(module, example), Status.UNSUPPORTED, message)


OTHER_FILES = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n",
    "torch.save checkpoint.*torch.export.save": saved(torch.save, linear.state_dict()),
    "is a pickle": saved(torch.save, linear.state_dict(), _use_new_zipfile_serialization=False),
    "safetensors": b'\x02\0\0\0\0\0\0\0{"a":{}}',
    "not a .pt2 archive": b"none of the kinds that it knows",
    "zip file, but not": zipped({"notes.txt": "none"}),
    "truncated": archive[: len(archive) // 2],
    "fails its checksum": archive.replace(linear[0].bias.detach().numpy().tobytes(), bytes(12)),
    "weight_1' is missing": zipped({k: v for k, v in entries_of(archive).items() if not k.endswith("weight_1")}),
    "not valid JSON": zipped(entries_of(archive) | {PROGRAM: '{"graph_module": {'}),
    "meta device": zipped(entries_of(archive) | {"archive/data/weights/weight_0": ""}),
}


@pytest.mark.parametrize("message", OTHER_FILES)
def test_other_and_damaged_files(message):
    assert_refused(OTHER_FILES[message], Status.FORMAT, message)


def test_pickled_weights_are_refused():
    flat = {
        "serialized_exported_program.json": "{}",
        "serialized_state_dict.pt": saved(torch.save, {}),
        "version": "8.7",
    }
    assert_refused(zipped(flat), Status.UNSUPPORTED, r"torch 2\.7.*again with torch 2\.9")
    folders = {k: v for k, v in entries_of(archive).items() if "/data/" not in k}
    folders["archive/data/weights/model.pt"] = saved(torch.save, {})
    assert_refused(zipped(folders), Status.UNSUPPORTED, r"torch 2\.8.*again with torch 2\.9")
    subclass = edited(CONFIG, lambda document: document["config"]["0.bias"].update(use_pickle=True))
    assert_refused(subclass, Status.UNSUPPORTED, r"'0\.bias' is pickled.*run_decompositions")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"storage_offset": {"as_int": 1}}, "needs 16 bytes"),
        ({"strides": [{"as_int": 2}]}, "needs 20 bytes"),
        ({"strides": [{"as_int": -1}]}, "negative"),
        ({"sizes": [{"as_int": 2}]}, r"records 'p_0_bias' as float32\[3\]"),
    ],
)
def test_weights_must_fit_their_files(change, message):
    data = edited(CONFIG, lambda document: document["config"]["0.bias"]["tensor_meta"].update(change))
    assert_refused(data, Status.FORMAT, message)


def test_recorded_types_are_cross_checked():
    data = edited(PROGRAM, lambda document: document["graph_module"]["graph"]["tensor_values"]["relu"].update(dtype=6))
    assert_refused(data, Status.FORMAT, r"aten\.relu.*float16\[4, 3\].*float32\[4, 3\]")


@pytest.mark.parametrize(
    "guard",
    [
        "n % 3 == 1 or not n < 8",
        "2 < n <= 6 and n != 5",
        "max(2, n // 2) ** 2 - -n * 2 >= 12",
        "(n if n > 5 else 2 * n) > 7",
        "math.trunc(1.5 * torch.sym_float(n)) == math.ceil((5 * n + 2) / 4)",
        "(n - 7) // -2 > 0",
    ],
)
def test_guards_mean_what_they_do_in_python(guard):
    code = re.sub(r"\bn\b", "L['input'].size()[0]", guard)
    model = load(edited(PROGRAM, lambda document: document.update(guards_code=[code])))
    for n in range(1, 11):
        x = torch.randn(n, 5)
        if eval(guard, {"n": n, "math": math, "torch": torch}):
            assert_close(model(x), linear(x))
        else:
            with pytest.raises(pumice.InputError):
                model(x)


def test_an_unknown_guard_is_not_dropped():
    data = edited(PROGRAM, lambda document: document.update(guards_code=["is_prime(L['input'].size()[0])"]))
    assert_refused(data, Status.UNSUPPORTED, "is_prime")


def places_in(document):
    for key, value in document.items() if isinstance(document, dict) else enumerate(document):
        yield document, key
        if isinstance(value, dict | list):
            yield from places_in(value)


def test_no_damage_to_the_json_is_an_internal_error():
    choose = random.Random(0).choice

    def damage(document):
        container, key = choose(list(places_in(document)))
        container[key] = choose([None, -1, 0, 3, 2**63 - 1, 0.5, "x", [], {}, {"as_int": 1}, [None]])

    statuses = set()
    for _ in range(600):
        try:
            load(edited(choose([PROGRAM, PROGRAM, CONFIG]), damage))
        except pumice.Error as error:
            statuses.add(error.status)
    assert statuses == {Status.FORMAT, Status.UNSUPPORTED}
