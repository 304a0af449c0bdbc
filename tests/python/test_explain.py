"""What `explain` reports about representations and memory, as data, as text and as a page."""

import json
import math
import os
import re
import zipfile
from html.parser import HTMLParser

import pytest
import torch

import pumice
from support import export_to_file, run_command

MARK = "placeholder"
HOSTILE = "</script><img src=x onerror=alert(1)><!--<script>'\"&amp\u2028{{report}}é"
STRAY = b"\xff\xc0\xaf\xed\xa0\x80\xf4\x90\x80\x80\xe2\x80"


class Model(torch.nn.Module):
    """Each convolution wants channels innermost, and the input is not so."""

    def __init__(self):
        super().__init__()
        self.placeholder = torch.nn.Conv2d(8, 12, 3)
        self.other = torch.nn.Conv2d(8, 12, 3)
        self.linear = torch.nn.Linear(6, 7)
        self.register_buffer("total", torch.zeros(5))

    def forward(self, x):
        self.total.add_(1)
        y = self.placeholder(x).softmax(1) + self.other(x).softmax(2)
        return self.linear(self.linear(y.sin().cumsum(1))[..., :6])


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return export_to_file(Model(), torch.randn(1, 8, 8, 8), tmp_path_factory.mktemp("explain") / "model.pt2")


SETTINGS = {
    "cpu": {"device": "cpu"},
    "buffer": {"device": "vulkan", "storage": "buffer"},
    "texture": {"device": "vulkan", "storage": "texture"},
    "split": {"device": "vulkan", "storage": "texture", "cpu_ops": ["aten.sin"]},
}


@pytest.fixture(scope="module")
def plans(path):
    return {name: pumice.load(path, **options).explain() for name, options in SETTINGS.items()}


@pytest.fixture(params=SETTINGS)
def plan(request, plans):
    return plans[request.param]


def users_of(plan, value, *keys):
    return [number for number, kernel in enumerate(plan["kernels"]) if any(value["id"] in kernel[key] for key in keys)]


# ---- The report ----


def test_lifetimes_cover_the_uses(plan):
    assert [value["id"] for value in plan["values"]] == list(range(len(plan["values"])))
    for value in plan["values"]:
        users = users_of(plan, value, "loads", "stores")
        assert {plan["kernels"][number]["segment"] for number in users} == {value["segment"]}
        assert value["first_kernel"] <= users[0] and users[-1] <= value["last_kernel"] < plan["dispatches"]
        if value["role"] == "temporary":
            assert (value["first_kernel"], value["last_kernel"]) == (users[0], users[-1])


def test_live_values_are_apart_and_add_up_to_the_peak(plan):
    temporaries = [value for value in plan["values"] if value["role"] == "temporary"]
    totals = []
    for number, kernel in enumerate(plan["kernels"]):
        alive = [value for value in temporaries if value["first_kernel"] <= number <= value["last_kernel"]]
        end = 0
        for value in sorted(alive, key=lambda value: value["offset"]):
            assert value["offset"] >= end
            end = value["offset"] + value["bytes"]
        assert end <= plan["segments"][kernel["segment"]]["activation_bytes"]
        totals.append(sum(value["bytes"] for value in alive))
    assert 0 < max(totals) == plan["peak_live_bytes"] <= plan["activation_bytes"]
    assert all(totals[segment["peak_kernel"]] == segment["peak_live_bytes"] for segment in plan["segments"])


def test_peak_memory_is_the_sum_of_its_parts(plan):
    assert plan["state_bytes"] == 5 * 4
    handed_on = 2 * 12 * 6 * 6 if len(plan["segments"]) > 1 else 0
    new_state = 5 if plan["device"] == "cpu" else 0  # a GPU writes it over the old one
    assert plan["io_bytes"] == 4 * (8 * 8 * 8 + 12 * 6 * 7 + handed_on + new_state)
    parts = ["activation_bytes", "weight_bytes", "state_bytes", "io_bytes"]
    assert plan["peak_bytes"] == sum(plan[part] for part in parts)


def test_weights_are_values(plan):
    constants = [value for value in plan["values"] if value["role"] == "constant"]
    assert sum(value["bytes"] for value in constants) == plan["weight_bytes"]
    readers = [(math.prod(value["shape"]), len(users_of(plan, value, "loads"))) for value in constants]
    assert readers.count((12 * 8 * 3 * 3, 1)) == 2 and readers.count((6 * 7, 2)) == 1


def test_representations_account_for_the_bytes(plan):
    for value in plan["values"]:
        assert (value["storage"] == "texture") == (value["texture_dimensions"] is not None)
        if value["order"] is None:
            continue
        assert sorted(value["order"]) == list(range(len(value["shape"])))
        extents = list(value["shape"])
        if value["packed_axis"] is not None:
            assert value["packed_axis"] == value["order"][-1]
            extents[value["packed_axis"]] += -extents[value["packed_axis"]] % value["pack"]
        assert 4 * math.prod(extents) == value["bytes"]
        if value["storage"] == "texture":
            assert len(value["texture_extent"]) == value["texture_dimensions"]
            assert 16 * math.prod(value["texture_extent"]) == value["bytes"]


def test_layouts_are_in_words(plan):
    orders = {(0, 1, 2, 3): "contiguous", (0, 2, 3, 1): "channels_last"}
    images = [value for value in plan["values"] if len(value["order"] or []) == 4]
    assert any(value["layout"].startswith("channels_last") for value in images)
    for value in images:
        words = orders.get(tuple(value["order"]), "axes {} {} {} {}".format(*value["order"]))
        if value["storage"] == "texture":
            words += ", packed along " + ["axis 0", "channels", "height", "width"][value["packed_axis"]]
        elif value["packed_axis"] is not None:
            words += ", packed by 4"
        assert value["layout"] == words


def test_only_a_gpu_has_costs(plans):
    assert plans["cpu"]["costs"] is None and plans["split"]["costs"]


def test_transitions_have_their_values_readers_and_reasons(plans):
    assert any(plan["transitions"] for plan in plans.values())
    for plan in plans.values():
        marked = [number for number, kernel in enumerate(plan["kernels"]) if kernel["transition"] is True]
        assert [transition["kernel"] for transition in plan["transition_list"]] == marked
        assert plan["transitions"] == len(marked)
        for transition in plan["transition_list"]:
            kernel = plan["kernels"][transition["kernel"]]
            assert (transition["sources"], [transition["target"]]) == (kernel["loads"], kernel["stores"])
            assert transition["readers"] == users_of(plan, plan["values"][transition["target"]], "loads")
            assert transition["reason"]


def test_values_are_followed_between_segments(plans):
    segments, values = plans["split"]["segments"], plans["split"]["values"]
    handovers = [(values[source], value) for value in values for source in value["from"]]
    on_gpu = [(segments[old["segment"]]["gpu"], segments[new["segment"]]["gpu"]) for old, new in handovers]
    assert on_gpu == [(True, False), (False, True)]
    assert all((old["role"], new["role"], old["bytes"]) == ("output", "input", new["bytes"]) for old, new in handovers)


def test_text_shows_the_same(path, plans):
    plan = plans["texture"]
    text = run_command("explain", path, "--device=vulkan", "--storage=texture").stdout
    assert re.search(rf"peak memory +{plan['peak_bytes'] / 1024 + 1e-9:.1f} KiB\n", text) and plan["costs"] in text
    assert all(transition["reason"] in text for transition in plan["transition_list"])
    for value in plan["values"]:
        if value["role"] == "temporary" and value["storage"] == "texture":
            extent = "x".join(map(str, value["texture_extent"]))
            assert (
                f"{value['shape']} in a {value['texture_dimensions']}-D texture of {extent}, {value['layout']}" in text
            )
            assert f"at {value['offset']} until kernel {value['last_kernel']}\n" in text


# ---- The page ----


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.scripts = [], []
        self.feed(text)
        self.report = json.loads(self.scripts[0])

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, attrs))

    def handle_data(self, data):
        if self.lasttag == "script" and data.strip():
            self.scripts.append(data)


@pytest.fixture(scope="module")
def page(path):
    return run_command("explain", path, "--html", "--device=cpu").stdout


def test_page_holds_the_report_and_needs_nothing_else(page, plans):
    assert page.startswith("<!DOCTYPE html>") and page.endswith("</html>\n")
    assert Page(page).report == plans["cpu"]
    assert re.findall(r"\{\{|://|\b(?:src|href)=|url\(|@import", page) == []


def test_page_never_turns_strings_into_markup(page):
    assert re.findall(r"HTML\b|document\.write|\beval\b|setAttribute", Page(page).scripts[1]) == []


@pytest.mark.parametrize("line", ["--html -o a.html", "--html=a.html", "--html a.html", "-o a.html --html"])
def test_page_goes_to_a_file(path, page, tmp_path, line):
    (tmp_path / "a.html").write_text("old")
    with open(tmp_path / "a.html") as reader:
        assert run_command("explain", "--device=cpu", *line.split(), path, cwd=tmp_path).stdout == ""
        assert reader.read() == "old"
    assert os.listdir(tmp_path) == ["a.html"] and (tmp_path / "a.html").read_text() == page


def test_page_goes_through_a_link_or_into_a_pipe(path, page, tmp_path):
    (tmp_path / "a.html").touch()
    (tmp_path / "link.html").symlink_to("a.html")
    run_command("explain", path, "--device=cpu", "--html", tmp_path / "link.html")
    assert (tmp_path / "a.html").read_text() == page
    assert run_command("explain", path, "--device=cpu", "--html=/dev/stdout").stdout == page


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("--html --json", 2, "not both"),
        ("-o a.html", 2, "needs --html"),
        ("--html a.html -o b.html", 2, "only one"),
        ("--html=", 2, "needs a file"),
        ("--html none/a.html", 1, "can't write none/a.html: No such file"),
        ("--html -o .", 1, "can't write .: Is a directory"),
    ],
)
def test_page_that_cannot_be_written(path, tmp_path, line, status, words):
    done = run_command("explain", path, "--device=cpu", *line.split(), status=status, cwd=tmp_path)
    assert words in done.stderr and done.stdout == "" and os.listdir(tmp_path) == []


def test_names_from_the_model_stay_text(path, page, tmp_path):
    name = json.dumps(HOSTILE, ensure_ascii=False)[1:-1].encode() + STRAY
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(tmp_path / "hostile.pt2", "w") as new:
        for entry in old.namelist():
            data = old.read(entry)
            new.writestr(entry, data.replace(MARK.encode(), name) if entry.endswith(".json") else data)
    text = run_command("explain", tmp_path / "hostile.pt2", "--device=cpu", "--html", encoding="utf-8").stdout
    hostile, plain = Page(text), Page(page)
    assert (hostile.tags, hostile.scripts[1:]) == (plain.tags, plain.scripts[1:])
    assert re.findall("[<>&\u2028]", hostile.scripts[0]) == []
    assert HOSTILE + "\ufffd" * len(STRAY) in [kernel["module"] for kernel in hostile.report["kernels"]]
    assert hostile.report == pumice.load(tmp_path / "hostile.pt2", device="cpu").explain()
