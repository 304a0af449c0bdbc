"""Ops that the user implements, and the option that forbids the CPU."""

import numpy as np
import pytest
import torch
from torch.export import Dim

import pumice
from support import DEVICES, Function, assert_matches_eager, export_to_bytes, export_to_file, run_command


@torch.library.custom_op("pumice_test::mix", mutates_args=())
def mix(parts: list[torch.Tensor], gains: list[float], repeats: int, mode: str) -> tuple[torch.Tensor, torch.Tensor]:
    total = sum(part * gain for part, gain in zip(parts, gains, strict=True))
    return total.repeat(repeats, 1), getattr(total, mode)(0)


@mix.register_fake
def _(parts, gains, repeats, mode):
    rows, columns = parts[0].shape
    return parts[0].new_empty(rows * repeats, columns), parts[0].new_empty(columns, dtype=torch.int64)


@torch.library.custom_op("pumice_test::clear", mutates_args=["x"])
def clear(x: torch.Tensor) -> None:
    x.zero_()


@torch.library.custom_op("pumice_test::count", mutates_args=["calls"])
def count(calls: torch.Tensor) -> torch.Tensor:
    return calls.add_(1).clone()


@torch.library.custom_op("pumice_test::positive", mutates_args=())
def positive(x: torch.Tensor) -> torch.Tensor:
    return x[x > 0]


count.register_fake(torch.empty_like)
positive.register_fake(lambda x: x.new_empty(torch.library.get_ctx().new_dynamic_size()))


def mix_in_numpy(parts, gains, repeats, mode):
    total = sum(part * np.float32(gain) for part, gain in zip(parts, gains, strict=True))
    return np.tile(total, (repeats, 1)), getattr(total, mode.tobytes().rstrip(b"\0").decode())(0)


def use_mix(x):
    tiled, best = mix([x.exp(), x[x.argsort(0)[:, 0]]], [0.5, 2.0], 3, "argmax")
    return tiled.softmax(0), best


MIX = Function(use_mix)
CALLS = [torch.randn(4, 3), torch.randn(9, 3)]
ROWS = ({0: Dim("n")},)


def load_mix(function, **options):
    return pumice.load(
        export_to_bytes(MIX, CALLS[0], dynamic=ROWS), custom_ops={"pumice_test.mix": function}, **options
    )


@pytest.mark.parametrize("device", DEVICES)
def test_a_custom_op_runs_between_segments(device):
    model = assert_matches_eager(MIX, CALLS, dynamic=ROWS, device=device, custom_ops={"pumice_test.mix": mix_in_numpy})
    reasons = [(node["op"], node["reason"]) for node in model.explain()["cpu_nodes"]]
    assert reasons == ([("pumice_test.mix.default", "it is a custom op")] if device == "vulkan" else [])


def test_a_custom_op_may_stand_in_for_one_of_pumices():
    x = torch.randn(5)
    model = pumice.compile(
        Function(lambda x: x.sin() + 1), (x,), device="cpu", custom_ops={"aten.sin": lambda self: -self}
    )
    assert torch.equal(model(x), 1 - x)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda **_: 1 / 0, "ZeroDivisionError"),
        (lambda parts, **_: parts[0].fill(0), "read-only"),
        (lambda parts, **_: parts[0], "expected 2 results, got 1"),
        (lambda parts, **_: parts, r"result 0: expected float32 \[12, 3\], got float32 \[4, 3\]"),
    ],
)
def test_a_custom_op_that_fails_is_named(function, message):
    with pytest.raises(pumice.Error, match=rf"pumice_test.mix.default .* failed: .*{message}") as raised:
        load_mix(function, device="cpu")(CALLS[0])
    assert raised.value.status == pumice.Status.CUSTOM_OP


def test_custom_ops_must_be_given_and_must_not_mutate():
    with pytest.raises(pumice.Error, match=r"unsupported op:\s+pumice_test.mix.default"):
        pumice.load(export_to_bytes(MIX, CALLS[0], dynamic=ROWS), device="cpu")
    archive = export_to_bytes(Function(lambda x: (clear(x), x + 1)[1]), CALLS[0])
    with pytest.raises(pumice.Error, match="change none of its arguments"):
        pumice.load(archive, device="cpu", custom_ops={"pumice_test.clear": print})
    with pytest.raises(pumice.Error, match=r"pumice_test.count: .*change none of its arguments"):
        pumice.compile(Function(lambda x: count(x) + x), (torch.ones(2),), custom_ops={"pumice_test.count": print})


def test_a_custom_op_may_not_choose_its_sizes():
    with pytest.raises(pumice.Error, match=r"pumice_test.positive.*can't depend on its arguments' values"):
        pumice.compile(Function(lambda x: positive(x)), (CALLS[0],), custom_ops={"pumice_test.positive": print})


def test_a_custom_op_may_compute_bfloat16_in_float32():
    x = torch.cat([torch.randn(200), torch.tensor([torch.nan, -torch.inf, 3e38])]).bfloat16()
    triple = {"aten.sin": lambda self: (torch.tensor(self) * 3).numpy()}
    model = pumice.compile(Function(lambda x: x.sin()), (x,), device="cpu", custom_ops=triple)
    torch.testing.assert_close(model(x), x * 3, rtol=0, atol=0, equal_nan=True)


def test_require_gpu_turns_a_fallback_into_an_error(tmp_path):
    with pytest.raises(pumice.Error, match=r"1 node would run on the CPU:\s+pumice_test.mix.default .*custom op"):
        load_mix(mix_in_numpy, device="vulkan", require_gpu=True)
    path = export_to_file(Function(lambda x: x.sin().exp()), CALLS[0], tmp_path / "model.pt2")
    run_command("explain", path, "--device=vulkan", "--require-gpu")
    done = run_command("explain", path, "--device=vulkan", "--require-gpu", "--cpu-ops=aten.sin", status=1)
    assert "aten.sin.default" in done.stderr
    done = run_command("explain", path, "--device=cpu", "--require-gpu", status=1)
    assert "a GPU is required, and the device is 'cpu'" in done.stderr
