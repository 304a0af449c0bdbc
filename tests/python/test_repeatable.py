"""`repeatable` fixes the order of writes by index, which a GPU otherwise takes as they come."""

import json

import numpy as np
import pytest
import torch

from support import Function, assert_matches_eager, export_to_file, run_command


def add_and_replace(table, rows, updates):
    return table.index_add(0, rows, updates), table.index_put((rows,), updates)


MODULE = Function(add_and_replace)


def crowded_call():
    random = torch.Generator().manual_seed(0)
    rows = torch.randint(3, (4000,), generator=random)
    return torch.randn(4, 3, generator=random), rows, torch.randn(4000, 3, generator=random)


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_equal_calls_give_equal_bits_and_the_last_write_wins(device):
    call = crowded_call()
    model = assert_matches_eager(MODULE, [call], device=device, repeatable=True)
    first = model(*call)
    for _ in range(5):
        assert all(map(torch.equal, model(*call), first))
    assert model.explain()["cpu_nodes"] == []


def test_the_command_takes_the_option(tmp_path):
    call = crowded_call()
    model = export_to_file(MODULE, call, tmp_path / "model.pt2")
    for number, tensor in enumerate(call):
        np.save(tmp_path / f"{number}.npy", tensor.numpy())
    inputs = [tmp_path / f"{number}.npy" for number in range(3)]
    for flags, sorts in [([], False), (["--repeatable"], True)]:
        plan = json.loads(run_command("explain", model, *inputs, "--device=vulkan", "--json", *flags).stdout)
        assert any(kernel["kind"] == "sort" for kernel in plan["kernels"]) == sorts
