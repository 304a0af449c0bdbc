"""Every row of the op table against PyTorch's schemas, since an archive names each argument that it passes."""

import fnmatch
import re
import runpy
import subprocess

import torch

import pumice
from support import ROOT

STRINGS = r'((?:"[^"]*"\s*)+)'
ROW = re.compile(rf"\{{{STRINGS},\s*{STRINGS},")


def rows():
    for path in sorted((ROOT / "src/aten").glob("ops_*.c")):
        # Rows share parts of their schemas through macros.
        source = subprocess.check_output(["cc", "-E", "-P", "-Iinclude", "-Isrc", path], cwd=ROOT, text=True)
        for match in ROW.findall(source):
            names, schema = ("".join(re.findall(r'"([^"]*)"', strings)) for strings in match)
            for name in names.split():
                yield name, [argument.partition("=")[0] for argument in schema.split(", ")]


def overloads(name):
    """The op and its in-place form, where PyTorch has them."""
    stem, _, overload = name.partition(".")
    for form in (stem, f"__i{stem[2:]}" if stem.startswith("__") else f"{stem}_"):
        if op := getattr(getattr(torch.ops.aten, form, None), overload or "default", None):
            yield op


def test_rows_know_every_argument_of_their_ops():
    unknown, checked = {}, 0
    for name, known in rows():
        for op in overloads(name):
            checked += 1
            names = [argument.name for argument in op._schema.arguments]
            if op._schema.is_mutable and names[0] == "self":
                del names[0]
            if missing := set(names) - set(known):
                unknown[str(op)] = missing
    assert checked > 500
    assert unknown == {}


CORE_OPS_LEFT_OUT = {
    "only training computes gradients": "*_backward.*",
    "no other program can match PyTorch's random numbers": "aten.rand*",
    "complex numbers are no dtype of Pumice's": "aten._fft_*",
}


def test_the_table_has_every_core_op_that_inference_can_use():
    names = [name.removeprefix("aten::") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    every_op = [getattr(getattr(torch.ops.aten, n.partition(".")[0]), n.partition(".")[2] or "default") for n in names]
    core = {str(op) for op in every_op if torch.Tag.core in op.tags}
    left_out = {op for pattern in CORE_OPS_LEFT_OUT.values() for op in fnmatch.filter(core, pattern)}
    assert len(core - left_out) > 175
    assert core - set(pumice.ops(derived=True)) == left_out


def test_the_library_reports_its_table():
    assert {"aten.add.Tensor", "aten.relu.default", "_operator.mul"} < set(pumice.ops())
    assert {"aten.add_.Tensor", "aten.view_copy.default"} < set(pumice.ops(derived=True)) - set(pumice.ops())


def test_the_page_of_ops_is_current(capsys):
    runpy.run_path(str(ROOT / "scripts/op_table.py"))
    assert capsys.readouterr().out == (ROOT / "docs/ops.md").read_text(), "run scripts/op_table.py > docs/ops.md"
