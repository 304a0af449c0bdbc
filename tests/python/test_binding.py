"""The Python package, as its users call it."""

import collections
import copy
import dataclasses
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from pumice import _library
from support import DEVICES, ROOT, Call, Function, assert_close, export_to_bytes, export_to_file, relative_error

Pair = collections.namedtuple("Pair", ["total", "product"])
X, Y = torch.arange(6.0).reshape(2, 3), torch.arange(6.0).reshape(2, 3) ** 2
SUBTRACT = Function(lambda x, y: x - y)
INCREMENT = Function(lambda x: x.add_(1) * 2)


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    hidden: torch.Tensor


torch.export.register_dataclass(Scores, serialized_type_name="test_binding.Scores")


class Accumulator(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(2, 3))

    def forward(self, x):
        return self.total.add_(x).clone()


def load(module, call, device="cpu", dynamic=None, **options):
    return pumice.load(export_to_bytes(module, call, dynamic=dynamic), device=device, **options)


def run_python(script, *arguments, **environment):
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "python"), **environment}
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


# ---- Arrays ----


@pytest.mark.parametrize("device", DEVICES)
def test_results_are_of_the_inputs_kind_and_the_callers_own(device):
    model = load(SUBTRACT, (X, Y), device)
    first, second, third = model(X, Y), model(Y.numpy(), X.numpy()), model(X.numpy(), X)
    model.close()
    assert_close(first, X - Y, 0)
    assert type(second) is np.ndarray and second.flags.writeable
    assert relative_error(second, Y - X) == 0
    assert_close(third, X - X, 0)


def test_any_strides_and_alignment():
    model = load(SUBTRACT, (X, Y))
    unaligned = b"\0" + X.numpy().tobytes()
    for x in [
        X.T.contiguous().T,
        torch.arange(24.0).reshape(4, 6)[1::2, 1::2],
        torch.tensor(2.0).expand(2, 3),
        torch.arange(7.0)[1:].reshape(2, 3),
        X._neg_view(),
        X.clone().requires_grad_() * 2,
        torch.nn.Parameter(X),
        torch.frombuffer(bytearray(unaligned), dtype=torch.float32, offset=1).reshape(2, 3),
    ]:
        assert_close(model(x, Y), x - Y, 0)
    x, y = X.numpy(), Y.numpy()
    for array in [
        np.asfortranarray(x),
        x[::-1, ::-1],
        x.astype(">f4"),
        np.broadcast_to(x[0], (2, 3)),
        np.frombuffer(unaligned, "f4", offset=1).reshape(2, 3),
    ]:
        np.testing.assert_array_equal(model(array, y), array - y, strict=True)


def test_every_dtype_and_edge_shape():
    names = ["bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    tensors = [X.to(getattr(torch, name)) for name in names] + [torch.tensor(2**53 + 1), torch.zeros(2, 0)]
    model = load(Function(lambda xs: [x.clone() for x in xs]), (tensors,))
    assert_close(model(tensors), tensors, 0)

    expected = [(x.float() if x.dtype == torch.bfloat16 else x).numpy() for x in tensors]
    arrays = [*expected[:7], expected[7].astype(ml_dtypes.bfloat16), *expected[8:10], np.int64(2**53 + 1), expected[11]]
    for actual, wanted in zip(model(arrays), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


@pytest.mark.parametrize("device", DEVICES)
def test_mutated_inputs_are_written_back(device):
    model = load(INCREMENT, X, device)
    with torch.inference_mode():
        inference = X.T.contiguous().T
    for x in [X.clone(), X.T.contiguous().T, inference, X.numpy().copy(), X.numpy().astype(">f4", order="F")]:
        assert model(x).tolist() == ((X + 1) * 2).tolist()
        assert x.tolist() == (X + 1).tolist()
    for frozen in [np.broadcast_to(X.numpy(), (2, 3)), X[0].expand(2, 3)]:
        with pytest.raises(ValueError, match="writes to input 'x'"):
            model(frozen)


def test_autograd_sees_a_mutation():
    x, weight = X.clone(), torch.ones(1, requires_grad=True)
    loss = (x * weight).sum()
    load(INCREMENT, X)(x)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


# ---- Arguments and results ----


def test_arguments_go_by_position_or_name():
    model = load(Function(lambda x, y, z: x - 2 * y + 3 * z), Call(X, y=Y, z=X + Y))
    z = X + Y
    for result in [model(X, Y, z), model(X, z=z, y=Y), model(z=z, x=X, y=Y), model.forward(X, Y, z=z)]:
        assert_close(result, X - 2 * Y + 3 * z)


def test_nested_arguments_and_results():
    module = Function(lambda xs, named: {"list": [xs[0] - xs[1], None], 3: (named["a"] - named["b"], 7, "text")})
    model = load(module, ([X, Y], {"a": X + 1, "b": Y + 1}))
    assert_close(model((Y, X), {"b": X, "a": 2 * Y}), module((Y, X), {"b": X, "a": 2 * Y}))
    for xs, named, words in [
        ([X], {"a": X, "b": X}, "xs must have 2 items, and has 1"),
        (X, {"a": X, "b": X}, "xs must be a list"),
        ([X, X], {"a": X, "c": X}, r"named must have the keys \['a', 'b'\], and has \['a', 'c'\]"),
    ]:
        with pytest.raises(ValueError, match=words):
            model(xs, named)


def test_namedtuples_and_registered_classes():
    module = Function(lambda pair, scores: (Pair(pair.total + scores.logits, X * pair.product), Scores(*pair)))
    arguments = (Pair(X, Y), Scores(X + 1, Y + 1))
    result = pumice.compile(module, arguments, device="cpu")(*arguments)
    assert (type(result[0]), type(result[1])) == (Pair, Scores)
    assert_close(result, module(*arguments))


def test_torch_return_types():
    result = pumice.compile(Function(lambda x: torch.max(x, 0)), X, device="cpu")(Y)
    assert type(result) is torch.return_types.max
    assert_close(result, torch.max(Y, 0))


def test_baked_constants_are_checked():
    module = Function(lambda x, scale, mode, mask, limit: x * scale)
    model = load(module, (X, 2.5, "fast", None, float("inf")))
    assert_close(model(X, np.float32(2.5), "fast", None, float("inf")), X * 2.5)
    for arguments, words in [
        ((3.0, "fast", None, float("inf")), "scale was fixed at 2.5 .* can't be 3.0"),
        ((2.5, "slow", None, float("inf")), "mode was fixed at 'fast'"),
        ((2.5, "fast", X, float("inf")), "mask was fixed at None .* can't be a Tensor"),
        ((2.5, "fast", None, float("nan")), "limit was fixed at inf"),
    ]:
        with pytest.raises(ValueError, match=words):
            model(X, *arguments)


def test_dynamic_sizes_and_integers():
    module = Function(lambda x, step: (x + step, x.shape[0] * 2))
    model = pumice.compile(module, (X, 3), dynamic_shapes=({0: Dim("rows", max=9)}, Dim.DYNAMIC), device="cpu")
    assert_close(model(torch.ones(5, 3), 7), module(torch.ones(5, 3), 7))
    assert (model.inputs[0].max_shape, model.inputs[0].example_shape) == ((9, 3), (2, 3))
    with pytest.raises(ValueError, match="step must be an int"):
        model(X, 1.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (Call(X), r"forward\(x, y\) is missing y"),
        (Call(X, Y, X), "expected 2, got 3"),
        (Call(X, Y, z=X), "without an argument named z"),
        (Call(X, Y, x=X), "argument x twice"),
        (Call(X, Y.T), r"'y': expected float32 \[2, 3\], got float32 \[3, 2\]"),
        (Call(X.double(), Y), r"'x': expected float32 \[2, 3\], got float64"),
        (Call(X, Y.tolist()), "'y' must be a torch tensor or a NumPy array, not list"),
        (Call(X, Y.numpy().astype("u4")), "'y' has dtype uint32"),
        (Call(X, Y.to_sparse()), "'y' must be a dense tensor"),
        (Call(X, torch.zeros([1] * 9)), "'y' has 9 dimensions"),
    ],
)
def test_wrong_inputs_are_value_errors(call, words):
    model = load(SUBTRACT, (X, Y))
    with pytest.raises(ValueError, match=words) as caught:
        model(*call.args, **call.kwargs)
    assert isinstance(caught.value, pumice.Error) and caught.value.status == pumice.Status.INPUT
    assert_close(model(X, Y), X - Y)


# ---- Loading ----


def test_compile_takes_modules_and_programs():
    program = torch.export.export(SUBTRACT, (X, Y))
    assert_close(pumice.compile(program, device="cpu")(Y, X), Y - X)
    assert program.example_inputs is not None
    assert_close(pumice.compile(SUBTRACT, (X,), {"y": Y}, device="cpu")(Y, y=X), Y - X)
    with pytest.raises(ValueError, match="needs example arguments"):
        pumice.compile(SUBTRACT)


def test_options_reach_the_library(tmp_path):
    path = export_to_file(SUBTRACT, (X, Y), tmp_path / "model.pt2")
    options = {"precision": "fp16", "storage": "random:7", "limits": "minimum", "threads": 1, "method": "forward"}
    model = pumice.load(path, device="vulkan", cpu_ops=["aten.sub.Tensor"], cache_dir=tmp_path, **options)
    plan = model.explain()
    assert model.device.startswith("vulkan:") and model.methods == ["forward"]
    assert (plan["device"], plan["precision"]) == (model.device, "fp16")
    assert [node["op"] for node in plan["cpu_nodes"]] == ["aten.sub.Tensor"]
    assert model.device in [device["name"] for device in pumice.devices()["devices"]]


@pytest.mark.parametrize("option", ["device", "precision", "storage", "limits", "threads", "method", "disable"])
def test_wrong_options_are_named(option):
    with pytest.raises(ValueError, match="nonsense") as caught:
        load(SUBTRACT, (X, Y), **{option: "nonsense"})
    assert caught.value.status == pumice.Status.ARGUMENT


def test_errors_carry_their_status(tmp_path):
    for source, status in [(tmp_path / "none.pt2", pumice.Status.FILE), (b"not a model", pumice.Status.FORMAT)]:
        with pytest.raises(pumice.Error) as caught:
            pumice.load(source, device="cpu")
        restored = pickle.loads(pickle.dumps(caught.value))
        assert (restored.status, str(restored)) == (status, str(caught.value))


def test_running_needs_no_torch(tmp_path):
    module = Function(lambda x: (Scores(x + 1, x * 2), Pair(x + x, x * x)))
    pumice.compile(module, (X,), device="reference")  # registers Pair with torch
    script = """
import sys
sys.modules["torch"] = None
import numpy as np, pumice
scores, pair = pumice.load(sys.argv[1], device="cpu")(np.full((2, 3), 3, "f4"))
assert isinstance(scores, dict) and scores.hidden is scores["hidden"] is scores[1] is scores[-1]
print(list(scores), scores.logits[0, 0], pair.total[0, 0], pair[1][0, 0])
"""
    assert run_python(script, export_to_file(module, X, tmp_path / "model.pt2")) == "['logits', 'hidden'] 4.0 6.0 9.0\n"


def test_a_missing_library_is_named():
    script = "import pumice\ntry: pumice.devices()\nexcept pumice.Error as error: print(error)"
    assert "can't load the Pumice library /none/libpumice.so" in run_python(script, PUMICE_LIBRARY="/none/libpumice.so")


# ---- State, devices and lifetimes ----


def test_threads_take_turns_with_the_state():
    model = load(Accumulator(), X)
    with ThreadPoolExecutor(4) as pool:
        totals = [result[0, 0].item() for result in pool.map(model, [torch.ones(2, 3)] * 400)]
    assert sorted(totals) == list(range(2, 402))
    model.reset()
    assert_close(model(X), X + 1)


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_stay_on_the_device(device):
    model, other = load(SUBTRACT, (X, Y), device), load(INCREMENT, X, device)
    x, y, out = model.to_device(X), model.to_device(Y.numpy()), model.zeros((2, 3), torch.float32)
    assert model.run([x, y], outputs=[out]) == [out]
    assert_close(out.torch(), X - Y, 0)
    x.write(2 * X)
    assert_close(model(x, Y), 2 * X - Y, 0)
    assert relative_error(other.run([x])[0], (2 * X + 1) * 2) == 0
    model.close()
    other.close()
    assert relative_error(x.numpy(), 2 * X + 1) == 0


def test_wrong_device_tensors_are_refused():
    model = load(SUBTRACT, (X, Y))
    x, closed = model.to_device(X), model.to_device(X)
    closed.close()
    for attempt, words in [
        (lambda: model.run([x]), r"expected 2 \(x, y\), got 1"),
        (lambda: model.run([x, x], [model.zeros([6])]), r"expected float32 \[2, 3\], got float32 \[6\]"),
        (lambda: model.run([x, x], [X]), "a tensor from to_device"),
        (lambda: model.run([x, closed]), "closed"),
        (lambda: load(SUBTRACT, (X, Y), "reference")(x, x), "another device"),
        (lambda: x.write(X.T), r"expected float32 \[2, 3\], got float32 \[3, 2\]"),
        (lambda: model.zeros([-1]), "negative"),
    ]:
        with pytest.raises(ValueError, match=words):
            attempt()


def test_a_device_that_may_be_lost_is_not_shared_again():
    first = load(SUBTRACT, (X, Y))
    assert load(SUBTRACT, (X, Y))._device is first._device
    with pytest.raises(pumice.Error) as caught:
        load(SUBTRACT, (X, Y), "vulkan:99")
    assert caught.value.status == pumice.Status.DEVICE
    assert load(SUBTRACT, (X, Y))._device is not first._device
    assert_close(first(X, Y), X - Y)


def test_a_closed_model_refuses_calls():
    with load(SUBTRACT, (X, Y)) as model:
        forward = model.method("forward")
        with pytest.raises(TypeError, match="can't be copied"):
            copy.deepcopy(model)
    model.close()
    for attempt in [lambda: model(X, Y), lambda: forward(X, Y), model.reset, model.explain, lambda: model.zeros([1])]:
        with pytest.raises(pumice.Error, match="closed"):
            attempt()


def test_a_method_keeps_its_model_alive():
    forward = pumice.load(bytearray(export_to_bytes(SUBTRACT, (X, Y))), device="cpu").forward
    gc.collect()
    assert_close(forward(X, Y), X - Y)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_exit_is_clean_with_cycles_and_a_busy_thread(tmp_path, device):
    script = """
import contextlib, sys, threading
import numpy as np, pumice
x = np.ones((2, 3), "f4")
def start():
    model = pumice.load(sys.argv[1], device=sys.argv[2])
    model.cycle = (model, model.to_device(x))
    return model
start()
model, started = start(), threading.Event()
def work():
    with contextlib.suppress(pumice.Error):
        while True:
            model(model.to_device(x), model.cycle[1])
            started.set()
threading.Thread(target=work, daemon=True).start()
print(started.wait(60))
"""
    printed = run_python(script, export_to_file(SUBTRACT, (X, Y), tmp_path / "model.pt2"), device)
    assert printed.splitlines()[-1] == "True"  # the validation layer prints a line of its own first


def test_the_core_binding_needs_no_function_of_the_tasks():
    """A build may leave those out."""
    header = (ROOT / "include/pumice.h").read_text()
    assert [name for name in _library._FALLIBLE | _library._INFALLIBLE if f"{name}(" not in header] == []
