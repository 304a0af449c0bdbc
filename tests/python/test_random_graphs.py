"""A slice of `make random-graphs`, and the generator's own judgement."""

import re

import pytest

from random_graphs.program import Kind, Leaf, Program, Statement, fixed
from random_graphs.rehearsal import Rehearsal, Unfit
from support import run_sweep


def counts_in(report):
    """Passed, refused, wrong and crashed, for each device."""
    rows = re.findall(r"(?m)^(\w+)((?: +\d+){4})$", report)
    return {device: [int(count) for count in counts.split()] for device, counts in rows}


def test_a_seeded_slice_of_random_graphs():
    done = run_sweep("-m", "random_graphs", "--seeds=10-21", "--shrink=0")
    assert done.returncode == 0, done.stdout + done.stderr
    assert counts_in(done.stdout) == {device: [12, 0, 0, 0] for device in ("cpu", "vulkan", "minimum")}


FAULTY_LIBRARY = """
import os, sys
import pumice
from random_graphs import sweep
from random_graphs.__main__ import main

try_seed, call = sweep._try_seed, pumice.Model.__call__

def remember_seed(number, settings):
    global seed
    seed = number
    return try_seed(number, settings)

def faulty_call(model, *arguments):
    if seed == 0:
        os._exit(3)
    if seed == 1:
        return call(model, *arguments, None)
    results = call(model, *arguments)
    return [y[None] for y in results] if seed == 2 else results

sweep._try_seed, pumice.Model.__call__ = remember_seed, faulty_call
sys.exit(main())
"""


def test_the_sweep_tells_its_verdicts_apart_and_outlives_a_crash():
    done = run_sweep("-c", FAULTY_LIBRARY, "--devices=reference", "--seeds", "0-2", "10", "--shrink=0")
    assert done.returncode == 1, done.stdout + done.stderr
    assert counts_in(done.stdout) == {"reference": [1, 1, 1, 1]}
    assert done.stdout.count("def forward(") == 3


@pytest.mark.parametrize(
    "statement",
    [
        Statement("v_1 > 0.5", Kind.SHARP, ("v_3",)),
        Statement("(v_1 - x_0.sigmoid()) * 100", Kind.SMOOTH, ("v_3",)),
        Statement("v_1.to(f16)", Kind.EXACT, ("v_3",)),
        Statement("x_0.add_(v_2)", Kind.EXACT, target="x_0"),
        Statement("x_0[[1, 1]] = v_1[:2]", Kind.EXACT, target="x_0", requirement="distinct(places(x_0)[[1, 1]])"),
    ],
    ids=str,
)
def test_ill_conditioned_and_unspecified_statements_are_unfit(statement):
    x = Leaf("x_0", "input", (fixed(4), fixed(4)), ("draw(1, (4, 4), f32, -2, 2)",) * 3)
    start = (Statement("x_0.sigmoid()", Kind.SMOOTH, ("v_1",)), Statement("x_0.mT", Kind.EXACT, ("v_2",)))
    rehearsal = Rehearsal(Program((x,), start)).extended([], Statement("v_2 > 0.5", Kind.SHARP, ("v_4",)))
    with pytest.raises(Unfit):
        rehearsal.extended([], statement)
