"""Growing a program, one fit statement at a time."""

import contextlib
import dataclasses
import random

from random_graphs import recipes_counted, recipes_indexing, recipes_math, recipes_views
from random_graphs.draft import Draft
from random_graphs.program import CALLS, Kind, Program, Size
from random_graphs.rehearsal import Rehearsal, Unfit

FAMILIES = (recipes_views.RECIPES, recipes_indexing.RECIPES, recipes_math.RECIPES, recipes_counted.RECIPES)
RECIPES = [recipe for family in FAMILIES for recipe in family]


def generate(rng: random.Random) -> Program:
    symbols = [
        tuple(rng.sample([4, 5, 6, 7, 8, 9, 11, 13, 16, 21, 35], CALLS)) for _ in range(rng.choice((0, 0, 1, 2)))
    ]
    rehearsal = _first_leaves(rng, symbols)
    weights = _weights(rng)
    length = rng.randint(4, 20)
    while len(rehearsal.program.statements) < length:
        recipe = rng.choices(RECIPES, weights)[0]
        draft = Draft(rng, rehearsal, symbols, recipe.kind)
        with contextlib.suppress(Unfit):
            statement = draft.statement(recipe.write(draft))
            rehearsal = rehearsal.extended(draft.leaves, statement)
    return dataclasses.replace(rehearsal.program, outputs=_outputs(rng, rehearsal)).without_unused_leaves()


def _weights(rng: random.Random) -> list[float]:
    """Each program favours some recipes, so that they meet each other more often than chance would have it."""
    weights = []
    for family in FAMILIES:
        favour = rng.choice((0, 0, 0, 0, 1.5) if family is recipes_counted.RECIPES else (0.15, 1, 1, 2))
        weights += [favour * recipe.weight * rng.choice((0.2, 1, 1, 5)) for recipe in family]
    return weights


def _first_leaves(rng: random.Random, symbols: list[Size]) -> Rehearsal:
    rehearsal = Rehearsal(Program())
    count = rng.randint(2, 4)
    while len(rehearsal.variables) < count:
        is_state = bool(rehearsal.variables) and rng.random() < 0.4
        draft = Draft(rng, rehearsal, [] if is_state else symbols, Kind.EXACT)
        with contextlib.suppress(Unfit):
            draft.leaf(draft.shape(), draft.dtype(), "buffer" if is_state else "input")
            rehearsal = rehearsal.extended(draft.leaves)
    return rehearsal


def _outputs(rng: random.Random, rehearsal: Rehearsal) -> tuple[str, ...]:
    """Whatever nothing reads, most of what was written, and a few others. Returning everything would prevent fusion."""
    statements = rehearsal.program.statements
    read = {name for statement in statements for name in statement.operands}
    outputs = [name for s in statements for name in s.results if name not in read or rng.random() < 0.1]
    for target in (statement.target for statement in statements if statement.target):
        aliases = rehearsal.aliases(target)
        if not outputs or rng.random() < 0.8:
            outputs.append(rng.choice([aliases[0], *aliases]))
    return tuple(dict.fromkeys(outputs))
