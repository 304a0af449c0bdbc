"""Prints docs/ops.md. Run it with .venv/bin/python, after a build."""

import itertools
import textwrap

import pumice

PAGE = """\
# Ops

<!-- Made by `.venv/bin/python scripts/op_table.py > docs/ops.md`. -->

A saved model may use the ops below, on every device and in every dtype. `pumice.ops()` and `pm_list_ops` give the same
list. An op's in-place and `out=` forms (`add_`, `add.out`) and a view's copying form (`view_copy`) come with it.

`pumice.compile` runs many more, since it replaces any other call by PyTorch's decomposition of it. For a file, save
`program.run_decompositions()`. Loading a model that still needs other ops gives one error that lists them all.

- `cond`, `no_grad` and `autocast` blocks work.
- Sizes may depend on values (`nonzero`, `unique`, masks, `item`). The GPU waits for the host at each.
- [Quantized graphs](quantization.md#graphs-that-are-already-quantized) from torchao and PT2E keep their integers.
- Random, complex and sparse ops are refused, and so are matrix factorisations. In a `.pt2`, a call such as
  `torch.rand` whose result nothing reads is left out, as layer drop's is in eval mode.
- `nn.LSTM`, `nn.GRU` and `nn.RNN` are unrolled, so their sequence length can't be dynamic.
- A model's assertions are checked at each call. So is every index, even if its result is unused. Integer division by
  zero is no error, and its result means nothing.
- A model does what its export recorded. So `squeeze()` keeps a dynamic axis even when that is 1, and a condition on
  sizes that one branch of a `cond` needs may be asked of every call.

## ATen

Overloads are in brackets, unless `default` is the only one.

{aten}

## Python's operators on sizes and numbers, and the ops of other packages

{python}
"""


def listed(names: list[str]) -> str:
    """One paragraph for each initial, so that a new op changes few lines."""
    groups = itertools.groupby(names, lambda name: name[0])
    return "\n\n".join(textwrap.fill(", ".join(f"`{name}`" for name in group), 120) for _, group in groups)


overloads: dict[str, list[str]] = {}
for op in pumice.ops():
    if op.startswith("aten."):
        _, stem, overload = op.split(".")
        overloads.setdefault(stem, []).append(overload)
aten = [stem if forms == ["default"] else f"{stem}[{','.join(forms)}]" for stem, forms in overloads.items()]
print(PAGE.format(aten=listed(aten), python=listed([op for op in pumice.ops() if not op.startswith("aten.")])), end="")
