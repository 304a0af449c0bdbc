"""Measures processor time and peak memory from a file to its first result, for a model and one ten times as large."""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from bench.archives import BOOL, INT64, Graph, Program, Value
from bench.usage import run_measured

COMMAND = Path(__file__).resolve().parents[1] / "build/pumice"
ROWS, WIDTH = 4, 16

Layer = Callable[[Program, Value], Value]


def _linear(p: Program, x: Value) -> Value:
    return p.call("linear.default", x, p.weight(WIDTH, WIDTH), p.weight(WIDTH))


def transformer(p: Program, x: Value) -> Value:
    y = p.call("layer_norm.default", x, [WIDTH], p.weight(WIDTH), p.weight(WIDTH))
    heads = [p.call("view.default", _linear(p, y), [-1, 2, WIDTH // 2], rank=3) for _ in range(3)]
    y = p.call("scaled_dot_product_attention.default", *(p.call("transpose.int", h, 0, 1) for h in heads))
    y = p.call("reshape.default", p.call("transpose.int", y, 0, 1), [-1, WIDTH], rank=2)
    x = p.call("add.Tensor", x, _linear(p, y))
    return p.call("add.Tensor", x, _linear(p, p.call("gelu.default", _linear(p, x))))


def convolutions(p: Program, x: Value) -> Value:
    y = p.call("view.default", x, [1, -1, 4, 4], rank=4)
    y = p.call("conv2d.default", y, p.weight(ROWS, ROWS, 3, 3), p.weight(ROWS), [1, 1], [1, 1])
    y = p.call("relu.default", p.call("mul.Tensor", y, p.call("exp.default", p.weight(ROWS, 1, 1))))
    return p.call("add.Tensor", x, p.call("view.default", y, [-1, WIDTH], rank=2))


def elementwise(p: Program, x: Value) -> Value:
    return p.call("add.Tensor", p.call("tanh.default", x), x)


def views(p: Program, x: Value) -> Value:
    x = p.call("reshape.default", p.call("transpose.int", p.call("view.default", x, [8, 8]), 0, 1), [ROWS, WIDTH])
    return p.call("tanh.default", x)


def caches(p: Program, x: Value) -> Value:
    cache = p.weight(2 * ROWS, WIDTH)
    p.call("copy_.default", p.call("slice.Tensor", cache, 0, 0, ROWS), x)
    return p.call("sub.Tensor", x, p.call("mean.dim", cache, [0], True))


def conds(p: Program, x: Value) -> Value:
    branches = Graph(), Graph()
    for branch, op in zip(branches, ("sin.default", "cos.default"), strict=True):
        branch.output(branch.call(op, branch.input(ROWS, WIDTH)))
    test = p.call("gt.Scalar", p.call("sum.default", x, rank=0), 0, dtype=BOOL)
    return p.call("higher_order.cond", test, *branches, [x], rank=2, dtype=x.dtype)


def data_sizes(p: Program, x: Value) -> Value:
    count = p.call("sum.default", p.call("gt.Scalar", x, 0, dtype=BOOL), rank=0, dtype=INT64)
    ones = p.call("ones.default", p.call("item.default", count, rank=-1), rank=1, dtype=x.dtype)
    return p.call("sin.default", p.call("add.Tensor", x, p.call("sum.default", ones, rank=0)))


def _chain(layer: Layer, rows: int | str = ROWS) -> Callable[[int], Program]:
    def build(nodes: int) -> Program:
        p = Program()
        x = p.input(rows, WIDTH)
        while len(p.document["nodes"]) < nodes:
            x = layer(p, x)
        p.output(x)
        return p

    return build


def _wide(nodes: int) -> Program:
    p = Program()
    x = p.input(ROWS, WIDTH)
    parts = [p.call("tanh.default", _linear(p, x)) for _ in range(nodes // 2)]
    p.output(p.call("cat.default", parts, rank=2))
    return p


def _heavy(megabytes: int) -> Program:
    """The same nodes at any size."""
    p, hidden = Program(), 8 * megabytes
    x = p.call("linear.default", p.input(ROWS, WIDTH), p.weight(1024, WIDTH))
    for _ in range(16):
        x = p.call("relu.default", p.call("linear.default", x, p.weight(hidden, 1024)))
        x = p.call("linear.default", x, p.weight(1024, hidden))
    p.output(x)
    return p


MODELS = {
    "transformer": _chain(transformer, "Symbol('s0')"),
    **{layer.__name__: _chain(layer) for layer in (convolutions, elementwise, views, caches, conds, data_sizes)},
    "wide": _wide,
    "weights": _heavy,
}


def _cost(model: Path, options: argparse.Namespace) -> tuple[float, float]:
    """The least seconds and MiB of several runs."""
    run = [COMMAND, "run", model, model.with_name("x.npy"), "--device", options.device, "--threads", "1"]
    runs = [run_measured(run, model.parent) for _ in range(options.runs)]
    return min(usage.seconds for usage in runs), min(usage.peak_bytes for usage in runs) / 2**20


def _rows(name: str, folder: Path, options: argparse.Namespace) -> list[str]:
    size = options.megabytes if name == "weights" else options.nodes
    costs = []
    for scaled in (size, 10 * size):
        archive, compiled = MODELS[name](scaled).save(folder / "model.pt2"), folder / "model.pum"
        subprocess.run([COMMAND, "compile", archive, "-o", compiled], check=True, capture_output=True)
        costs.append([_cost(archive, options), _cost(compiled, options)])
    return [
        f"| {name} | `{kind}` | {t:.2f} | {big_t:.2f} | {big_t / t:.1f} | {m:.0f} | {big_m:.0f} | {big_m / m:.1f} |"
        for kind, (t, m), (big_t, big_m) in zip((".pt2", ".pum"), *costs, strict=True)
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="make scaling ARGS=", description=__doc__)
    parser.add_argument("models", nargs="*", help=f"some of {', '.join(MODELS)}; all by default")
    parser.add_argument("--nodes", type=int, default=2000, help="ATen nodes in the smaller model")
    parser.add_argument("--megabytes", type=int, default=100, help="of weights in the smaller model")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print("| Model | File | Seconds | Tenfold | Ratio | MiB | Tenfold | Ratio |\n" + "|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "x.npy"), np.linspace(-1, 1, ROWS * WIDTH, dtype=np.float32).reshape(ROWS, WIDTH))
        for name in options.models or MODELS:
            print(*_rows(name, Path(folder), options), sep="\n", flush=True)


if __name__ == "__main__":
    main()
