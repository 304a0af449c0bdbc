"""Slices of `make conformance` and `make architectures`, and the sweep's own verdicts."""

import re

from support import DEVICES, run_sweep


def counts_in(report):
    """Passed, closer, refused, wrong, crashed and unexported, for each device and dtype."""
    rows = re.findall(r"(?m)^(\w+) +(\w+)((?: +\d+){6})$", report)
    return {(device, dtype): [int(count) for count in counts.split()] for device, dtype, counts in rows}


def test_a_seeded_slice_of_opinfo():
    done = run_sweep("-m", "conformance", "--in-scope", "--entries=120", "--samples=2", "--seed=1")
    assert done.returncode == 0, done.stdout + done.stderr
    counts = counts_in(done.stdout)
    assert counts.keys() == {(d, t) for d in DEVICES for t in ("float32", "float16", "int64", "bool")}
    passed, closer, refused, wrong, crashed, unexported = map(sum, zip(*counts.values(), strict=True))
    assert (closer, wrong, crashed) == (0, 0, 0)
    assert passed > 9 * (refused + unexported)


def test_kept_exports_are_reused(tmp_path):
    options = ["--devices=cpu", "--dtypes=float32", "--ops=narrow", f"--exports={tmp_path}"]
    first = counts_in(run_sweep("-m", "conformance", *options).stdout)
    without_export = "import torch, conformance.__main__ as sweep; torch.export.export = None; sweep.main()"
    assert counts_in(run_sweep("-c", without_export, *options).stdout) == first
    assert first["cpu", "float32"][0] >= 5


def test_a_few_architectures():
    done = run_sweep("-m", "architectures", "--forms=raw", "mixtral", "t5", "wav2vec2", "yolos")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "4 of 4 pass" in done.stdout


FAULTY_LIBRARY = """
import os, sys
import pumice
from conformance.__main__ import main

load, call = pumice.load, pumice.Model.__call__

def faulty_load(archive, **options):
    if b"aten.abs." in archive:
        raise pumice.Error("no abs", pumice.Status.UNSUPPORTED)
    if b"aten.cos." in archive:
        os._exit(3)
    return load(archive, **options)

def faulty_call(model, x):
    y = call(model, x)
    return y * 1.001 if y.equal(x.neg()) else y

pumice.load, pumice.Model.__call__ = faulty_load, faulty_call
sys.exit(main())
"""


def test_the_sweep_tells_its_verdicts_apart_and_outlives_a_crash(tmp_path):
    options = ["--devices=reference", "--dtypes=float32", "--samples=1", "--ops", "abs", "cos", "neg", "sin"]
    done = run_sweep("-c", FAULTY_LIBRARY, "--jobs=2", f"--records={tmp_path}/records", *options)
    assert done.returncode == 1, done.stdout + done.stderr
    assert counts_in(done.stdout) == {("reference", "float32"): [1, 0, 1, 1, 1, 0]}
    records = sorted(line.split()[:2] for line in (tmp_path / "records").read_text().splitlines())
    assert records == [["crashed:", "cos"], ["refused:", "abs"], ["wrong:", "neg"]]
    assert "1 of the 4 float32 entries" in done.stdout
