"""Past a limit of docs/limits.md the refusal names it, and short of one the model runs, within caps on the process."""

import json
import re
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pytest
import torch

import pumice
from bench import scaling
from bench.archives import BOOL, INT64, Graph, Program
from pum_builder import listed, numbers, wrapped
from support import BUILD, ROOT, Function

MEGABYTES, SECONDS, STACK_KILOBYTES = 1024, 20, 1024
X = np.linspace(-1, 1, 64, dtype=np.float32).reshape(4, 16)
S0 = "Symbol('s0')"


def capped(*command, megabytes=MEGABYTES, cwd=None):
    """The seconds are processor time. They tell a refusal from work without end, and are no test of speed."""
    caps = f'ulimit -v {megabytes << 10}; ulimit -t {SECONDS}; ulimit -s {STACK_KILOBYTES}; exec "$@"'
    return subprocess.run(["sh", "-c", caps, "sh", *command], capture_output=True, text=True, check=False, cwd=cwd)


def run(model, **caps):
    np.save(model.with_name("x.npy"), X)
    options = ["--device", "cpu", "--threads", "1", "-o", "."]
    return capped(BUILD / "pumice", "run", model, "x.npy", *options, cwd=model.parent, **caps)


def result_of(program, tmp_path):
    done = run(program.save(tmp_path / "model.pt2"))
    assert done.returncode == 0, done.stderr
    return np.load(tmp_path / "0.npy")


def assert_refused(done, words):
    assert done.returncode == 1, done.stderr
    assert words in done.stderr
    assert re.search(r"\blimit\b", done.stderr)  # as a word, since a path in the message may hold the test's name
    for number in re.findall(r"\b\d{2,9}\b", words):
        assert f"{int(number):,}" in (ROOT / "docs/limits.md").read_text()


def program(body, rows=4, guard=None):
    made = Program()
    made.output(body(made, made.input(rows, 16)))
    made.guards += [guard] if guard else []
    return made


def repeated(count, step):
    def body(p, x):
        for _ in range(count):
            x = step(p, x)
        return x

    return body


def guarded(condition):
    return program(lambda p, x: x, S0, condition)


def nested_conds(depth):
    def body(p, x):
        if depth == 0:
            return p.call("neg.default", x)
        deeper, plain = Graph(), Graph()
        deeper.output(nested_conds(depth - 1)(deeper, deeper.input(4, 16)))
        plain.output(plain.input(4, 16))
        test = p.call("gt.Scalar", p.call("max.default", x, rank=0), 0, dtype=BOOL)
        return p.call("higher_order.cond", test, deeper, plain, [x], rank=2, dtype=x.dtype)

    return body


def sized_by(count, step):
    def body(p, x):
        size = repeated(count, step)(p, p.call("sym_size.int", x, 0, rank=-1))
        return p.call("ones.default", size, rank=1)

    return program(body, S0)


def two_thirds(p, size):
    return p.call("_operator.floordiv", p.call("_operator.add", p.call("_operator.mul", size, 2), 1000), 3)


def doubled_in_length(p, size):
    return p.call("_operator.add", two_thirds(p, size), p.call("_operator.mod", size, 7))


def many_slices(p, x):
    rows = p.input(60_000)
    for _ in range(10):
        p.call("split.Tensor", rows, 1)
        p.document["nodes"][-1]["outputs"] = []
    return x


def many_inputs(p, x):
    for _ in range(16_384):
        p.input(1)
    return x


def many_outputs(p, x):
    for _ in range(16_384):
        p.output(x)
    return x


def many_states(p, x):
    for _ in range(16_385):
        p.call("neg_.default", p.weight(1))
    return x


def many_cuts(p, x):
    return p.call("tensor_split.tensor_indices_or_sections", x, p.call("zeros.default", [2**32 - 1], rank=1))


def many_steps(p, x):
    weights = [p.weight(1, 1), p.weight(1, 1)]
    return p.call("rnn_tanh.input", p.input(65_537, 1, 1), p.input(1, 1, 1), weights, False, 1, 0.0, *[False] * 3)


def transposed(p, x):
    return p.call("t.default", x)


PROGRAMS = {
    "rank 9, and the limit is 8": lambda: program(lambda p, x: p.call("view.default", x, [1] * 8 + [64], rank=9)),
    "12 axes": lambda: program(lambda p, x: p.call("view.default", x, [1] * 12 + [64], rank=13)),
    f"{2**56} elements": lambda: program(lambda p, x: p.call("expand.default", x, [2**51, 4, 16], rank=3)),
    "500000 nodes": lambda: program(many_slices),
    "16384 inputs": lambda: program(many_inputs),
    "16384 results": lambda: program(many_outputs),
    "16384 states": lambda: program(many_states),
    "65536 parts": lambda: program(lambda p, x: p.call("unbind.int", p.call("ones.default", [2**40], rank=1))),
    "more than 65536 parts": lambda: program(many_cuts),
    "65536 steps": lambda: program(many_steps),
    "32 conds": lambda: program(nested_conds(33)),
    "1024 views": lambda: program(repeated(1025, transposed)),
    "128 levels of nesting": lambda: sized_by(200, two_thirds),
    "65536 operations": lambda: sized_by(60, doubled_in_length),
    "10 factors": lambda: guarded("s0 ** 11"),
    "64 terms": lambda: guarded("(s0 + s0 // 2 + s0 // 3 + s0 // 5 + s0 // 7) ** 5"),
    "200 levels of brackets": lambda: guarded("(" * 1_000_000),
}


@pytest.mark.parametrize("words", PROGRAMS)
def test_programs_past_a_limit(words, tmp_path):
    assert_refused(run(PROGRAMS[words]().save(tmp_path / "model.pt2")), words)


def deflated_archive(path, entries):
    """Each entry is a megabyte or less, and how often that repeats."""
    with zipfile.ZipFile(path, "w") as file:
        for name, (part, count) in entries.items():
            packer = zlib.compressobj(wbits=-15)
            packed = packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
            file.writestr(name, packed * count + packer.flush())
            info = file.getinfo(name)
            info.compress_type, info.file_size, info.CRC = zipfile.ZIP_DEFLATED, len(part) * count, 0
    return path


def archive_entries(programs):
    entries = {"archive_format": (b"pt2", 1)}
    for number, text in enumerate(programs):
        entries[f"models/{number}.json"] = text
        for kind in ("weights", "constants"):
            entries[f"data/{kind}/{number}_{kind}_config.json"] = (b'{"config": {}}', 1)
    return entries


HEADING = (b'{"schema_version": {"major": 8}}', 1)
WITH_COMMAS = (b'{"schema_version": {"major": 8}, "a": "' + b"," * 900_000 + b'"}', 1)
ARCHIVES = {
    "1 GiB and 32 times its own size": archive_entries([HEADING]) | {"data/weights/0": (bytes(1 << 20), 4000)},
    "268435456 bytes of JSON": archive_entries([(b" " * (1 << 20), 900)]),
    "4000000 objects": archive_entries([(b"[" + b"{}," * 300_000, 15)]),
    "16000000 values": archive_entries([WITH_COMMAS] * 20),
    "512 levels of nesting in its JSON": archive_entries([(b"[" * 1_000_000, 1)]),
    "1024 methods": archive_entries([HEADING] * 1025),
}


@pytest.mark.parametrize("words", ARCHIVES)
def test_archives_past_a_limit(words, tmp_path):
    assert_refused(run(deflated_archive(tmp_path / "model.pt2", ARCHIVES[words]), megabytes=256), words)


def pum_tables(expressions=()):
    """The string "float32", one symbol, the expressions s0, 3, 1000 and then these, and one origin."""
    symbols = [numbers(0, 2, 2**40, 8, 0)]
    first = [numbers(1, 0), numbers(0, 6, 0), numbers(0, 2000, 0)]
    return listed([b"float32\0"]) + listed(symbols) + listed([*first, *expressions]) + listed([bytes(4)])


def deep_pum_expressions():
    """Each is (2 * the last + 1000) // 3."""
    for number in range(3, 403, 2):
        yield from (numbers(0, 2000, 1, 4, 1, number - 1 if number > 3 else 0), numbers(3, number, 1))


def declared(count):
    """A count, and the bytes that make it believable."""
    return numbers(count) + bytes(count + 1)


DESCRIPTIONS = {
    "128 levels of nesting": pum_tables(deep_pum_expressions()) + bytes(9),
    "16384 states": pum_tables() + declared(16_385),
    "12 axes": pum_tables() + numbers(1, 0, 0) + declared(13),
    "1024 methods": pum_tables() + numbers(0, 1025) + bytes(1025 * 5 + 9),
    "500000 nodes": pum_tables() + numbers(0, 1, 0, 0) + declared(500_001),
    "16384 results": pum_tables() + numbers(0, 1, 0, 0, 0) + declared(16_385),
}


@pytest.mark.parametrize("words", DESCRIPTIONS)
def test_pum_files_past_a_limit(words, tmp_path):
    (tmp_path / "model.pum").write_bytes(wrapped(DESCRIPTIONS[words]))
    assert_refused(run(tmp_path / "model.pum", megabytes=256), words)


def pte_with_shared_tables(methods, chains, instructions, loops=False):
    """Each list has one table many times over, so a small file stands for their product."""
    data = bytearray(b"\0\0\0\0ET12")

    def table(fields):
        """Every field is a word. Returns where the first lies."""
        offsets = [4 + 4 * list(fields).index(i) if i in fields else 0 for i in range(8)]
        data.extend(struct.pack(f"<10HI{len(fields)}I", 20, 4 + 4 * len(fields), *offsets, 20, *fields.values()))
        return len(data) - 4 * len(fields)

    def point(place, target):
        struct.pack_into("<I", data, place, target - place)

    def vector(place, count, fields):
        point(place, len(data))
        start = len(data) + 4
        data.extend(struct.pack("<I", count) + bytes(4 * count))
        first = table(fields)
        for item in range(count):
            point(start + 4 * item, first - 4)
        return first

    program = table({1: 0})
    point(0, program - 4)
    plan = vector(program, methods, {2: 0, 5: 0})
    boolean, jump_if_false, free = 3, 4, 5
    point(vector(plan, 1, {0: boolean, 1: 0}) + 4, table({0: 0}) - 4)
    instruction = vector(vector(plan + 4, chains, {2: 0}), instructions, {0: jump_if_false if loops else free, 1: 0})
    point(instruction + 4, table({0: 0, 1: 0}) - 4)
    return data


@pytest.mark.parametrize(
    ("counts", "words"),
    [
        ((2000, 1, 1), "1024 methods"),
        ((1, 100_000, 100_000), "20000000 instructions"),
        ((1, 1, 1, True), "4096 iterations"),
    ],
)
def test_pte_files_past_a_limit(counts, words, tmp_path):
    (tmp_path / "model.pte").write_bytes(pte_with_shared_tables(*counts))
    assert_refused(run(tmp_path / "model.pte", megabytes=256), words)


def test_an_arguments_name_past_its_limit(tmp_path):
    module = Function(lambda inputs: -next(iter(inputs.values())))
    torch.export.save(torch.export.export(module, ({"k" * 1025: torch.ones(1)},)), tmp_path / "model.pt2")
    assert_refused(run(tmp_path / "model.pt2"), "1024 bytes in its name")


def test_a_vast_npy_shape_needs_its_bytes(tmp_path):
    model = program(lambda p, x: x).save(tmp_path / "model.pt2")
    with open(tmp_path / "vast.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (2**40, 16)})
    done = capped(BUILD / "pumice", "run", model, file.name, "--device", "cpu", "--threads", "1", megabytes=256)
    assert done.returncode == 1
    assert f"its shape needs {2**46} bytes" in done.stderr


def sequence(role, parts_key, *parts):
    return {role: {"type": "Sequence", parts_key: list(parts)}}


DOUBLING = {"type": "Replace", "pattern": {"String": "a"}, "content": "aa"}
SPELLING = {"type": "ByteLevel", "use_regex": False}
TOKENIZERS = [
    ("256 parts", sequence("normalizer", "normalizers", *[{"type": "NFC"}] * 257)),
    ("32 levels of nesting", {"normalizer": json.loads("[" * 40 + "]" * 40)}),
    ("4000000 objects", {"normalizer": "{" * 4_000_000}),
    ("64 times as long", sequence("normalizer", "normalizers", *[DOUBLING] * 60)),
    ("64 times as long", sequence("pre_tokenizer", "pretokenizers", *[SPELLING] * 60)),
    ("64 times as long", sequence("decoder", "decoders", *[DOUBLING] * 60)),
    ("16777216 ids", {"model": {"type": "BPE", "vocab": {"a": 2**24}, "merges": []}}),
    ("steps to take", {"pre_tokenizer": {"type": "Split", "pattern": {"Regex": r"(a|aa)+\d"}}}),
]


@pytest.mark.parametrize(("words", "settings"), TOKENIZERS, ids=[words for words, _ in TOKENIZERS])
def test_tokenizers_past_a_limit(words, settings, tmp_path, monkeypatch):
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps({"model": {"type": "BPE", "vocab": {"a": 0}, "merges": []}} | settings))
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # each of NumPy's threads takes address space
    code = "import pumice, sys; t = pumice.Tokenizer(sys.argv[1]); t.decode(t.encode('a' * 80))"
    assert_refused(capped(sys.executable, "-c", code, path), words)


def test_task_settings_past_a_limit(tmp_path):
    task = json.dumps({"task": "text-generation", "more": json.loads("[" * 40 + "]" * 40)})
    pumice.convert(ROOT / "tests/data/version1_decoder.pum", tmp_path / "model.pum", assets={"task": task.encode()})
    done = capped(BUILD / "pumice", "generate", tmp_path / "model.pum", "--prompt=a", "--device=cpu", "--threads=1")
    assert_refused(done, "32 levels of nesting")


def test_models_at_the_limits_of_nesting_run(tmp_path):
    assert np.array_equal(result_of(program(nested_conds(32)), tmp_path), -X)
    assert result_of(sized_by(100, two_thirds), tmp_path).shape == (998,)

    def written_beneath_views(p, x):
        base = p.call("clone.default", x)
        view = repeated(1024, transposed)(p, base)
        p.call("neg_.default", base)
        return view

    assert np.array_equal(result_of(program(written_beneath_views), tmp_path), -X)


def test_long_arithmetic_on_an_item_sets_a_size(tmp_path):
    def body(p, x):
        count = p.call("sum.default", p.call("gt.Scalar", x, 0, dtype=BOOL), rank=0, dtype=INT64)
        size = repeated(10_000, lambda p, n: p.call("torch.sym_min", n, n))(p, p.call("item.default", count, rank=-1))
        return p.call("ones.default", size, rank=1, dtype=x.dtype)

    assert result_of(program(body), tmp_path).shape == (32,)


def test_an_index_that_would_wrap_fails_the_call(tmp_path):
    """The start is proved to be in range, and in 64 bits it is far below zero."""

    def body(p, x):
        rows = p.call("sym_size.int", x, 0, rank=-1)
        start = p.call("_operator.mul", p.call("_operator.sub", rows, 1), 2**62 - 2**40)
        return p.call("as_strided.default", x, [2], [1], p.call("torch.sym_min", start, 3), rank=1)

    done = run(program(body, S0).save(tmp_path / "model.pt2"))
    assert done.returncode == 1
    assert "would not fit 64 bits" in done.stderr


@pytest.mark.parametrize("op", ["tril_indices", "triu_indices"])
def test_a_triangle_is_counted_without_a_walk_along_its_rows(op, tmp_path):
    def body(p, x):
        for _ in range(100):
            p.call(f"{op}.default", 2**31 - 1, 1, rank=2, dtype=INT64)
        return x

    assert np.array_equal(result_of(program(body), tmp_path), X)


def test_giant_constant_expressions_are_left_to_the_call(tmp_path):
    """Folding the branch that is never taken would take 10^12 steps, twenty thousand million at a time."""

    def body(p, x):
        giant, plain = Graph(), Graph()
        y = giant.input(4, 16)
        for number in range(40):
            square = giant.call("full.default", [3000, 3000], number + 0.5, rank=2)
            y = giant.call("add.Tensor", y, giant.call("sum.default", giant.call("mm.default", square, square), rank=0))
        giant.output(y)
        plain.output(plain.input(4, 16))
        test = p.call("gt.Scalar", p.call("max.default", x, rank=0), 5, dtype=BOOL)
        return p.call("higher_order.cond", test, giant, plain, [x], rank=2, dtype=x.dtype)

    assert np.array_equal(result_of(program(body), tmp_path), X)


def test_a_concatenation_of_thousands_of_parts_fits_the_caps(tmp_path):
    def body(p, x):
        return p.call("cat.default", [p.call("add.Tensor", x, number) for number in range(8000)], rank=2)

    expected = np.concatenate([X + np.float32(number) for number in range(8000)])
    assert np.array_equal(result_of(program(body), tmp_path), expected)


@pytest.mark.parametrize("name", scaling.MODELS)
def test_the_benchmarks_models_run(name, tmp_path):
    assert np.isfinite(result_of(scaling.MODELS[name](2 if name == "weights" else 1000), tmp_path)).all()
