"""Making a failing program smaller while it still fails in the same way."""

import dataclasses
import time
from collections.abc import Iterator
from typing import Any

from random_graphs.program import CALLS, Leaf, Program, Statement
from random_graphs.rehearsal import Unfit
from random_graphs.trial import Failure, Trial, Unexportable


def shrink(trial: Trial, failure: Failure, options: dict[str, Any], seconds: float) -> tuple[Trial, Failure]:
    deadline = time.monotonic() + seconds

    def keep_if_failing(program: Program) -> bool:
        nonlocal trial, failure
        if time.monotonic() > deadline or not program.outputs:
            return False
        try:
            smaller = Trial(program.without_unused_leaves(), trial.form)
        except (Unfit, Unexportable):
            return False
        found = smaller.run(options)
        if not found or found.verdict != failure.verdict:
            return False
        trial, failure = smaller, found
        return True

    if failure.variable:
        keep_if_failing(_without_dead_statements(dataclasses.replace(trial.program, outputs=(failure.variable,))))
    for statement in reversed(trial.program.statements):
        if statement in trial.program.statements:
            any(map(keep_if_failing, _without(trial, statement)))
    return trial, failure


def _without_dead_statements(program: Program) -> Program:
    needed, kept = set(program.outputs), []
    for statement in reversed(program.statements):
        if statement.target or needed.intersection(statement.results):
            needed.update(statement.operands)
            kept.append(statement)
    return dataclasses.replace(program, statements=tuple(reversed(kept)))


def _without(trial: Trial, statement: Statement) -> Iterator[Program]:
    """Its results become inputs. If nothing reads them, its operands are returned in their place."""
    program = trial.program
    others = tuple(other for other in program.statements if other is not statement)
    outputs = tuple(name for name in program.outputs if name not in statement.results)
    leaves = program.leaves + tuple(_as_input(trial, name) for name in statement.results)
    yield _without_dead_statements(Program(leaves, others, outputs))
    if outputs != program.outputs or statement.target:
        yield Program(leaves, others, tuple(dict.fromkeys((*outputs, *statement.operands))))


def _as_input(trial: Trial, name: str) -> Leaf:
    x = trial.variables[name]
    bounds = "0, 2" if x.dtype in ("b8", "u8") else "-2, 2"
    shapes = [tuple(size[call] for size in x.shape) for call in range(CALLS)]
    return Leaf(name, "input", x.shape, tuple(f"draw({n}, {s}, {x.dtype}, {bounds})" for n, s in enumerate(shapes)))
