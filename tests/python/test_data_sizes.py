"""Sizes that depend on data: masks, item(), integer inputs and assertions."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import pumice
from support import Function, assert_close, assert_matches_eager, both_forms, every_device, export_to_bytes


def use_masks(x, weight):
    mask = x > 0
    rows = x[x[:, 0] > 0]
    scattered = x.clone()
    scattered[mask] = x[mask] * 2 + x.masked_select(mask)
    return (
        mask.nonzero(),
        torch.where(mask),
        (rows @ weight).softmax(-1),
        rows.sum(0),
        torch.cat([rows, x]).reshape(-1),
        x[:, x[0] > 0],
        x[torch.nonzero(x[:, 1] > 0).squeeze(1)],
        scattered,
        rows.shape[0] * 2 + 1,
    )


MASKS = Function(use_masks)


@both_forms
@every_device
def test_masks_set_sizes(device, decomposed):
    weight = torch.randn(5, 7)
    inputs = [torch.randn(6, 5), -torch.ones(3, 5), torch.ones(40, 5), torch.eye(2, 5), torch.randn(9, 5)]
    calls = [(x, weight) for x in inputs]
    model = assert_matches_eager(MASKS, calls, dynamic=({0: Dim("n")}, None), device=device, decomposed=decomposed)
    assert model.explain()["cpu_nodes"] == []


def count_things(ids, x):
    values, inverse, counts = ids.unique(return_inverse=True, return_counts=True)
    return (
        values,
        inverse,
        counts,
        ids.unique_consecutive(return_counts=True),
        ids.view(4, 2).unique(dim=0, return_inverse=True),
        (ids / 2).unique_consecutive(return_inverse=True, return_counts=True),
        ids.bincount(minlength=3),
        ids.bincount(x),
        (ids.bincount(x) * 2).double() + 1,
        (ids / 2).unique(return_counts=True)[1].cumsum(0).float(),
        x.repeat_interleave(ids),
    )


COUNTS = Function(count_things)


@every_device
def test_counts_set_sizes(device):
    lists = [[3, 3, 0, 1, 3, 3, 0, 5], [0] * 8, [7, 6, 5, 4, 3, 2, 1, 0]]
    assert_matches_eager(COUNTS, [(torch.tensor(ids), torch.randn(8)) for ids in lists], device=device)


def use_items(x, sizes):
    head, tail = sizes.tolist()
    torch._check(head >= 0)
    torch._check(head <= 5)
    torch._check(tail >= 0)
    torch._check(head + tail == x.shape[0])
    first, second = x.split([head, tail])
    return first.sum(0), second * head, x.new_ones(5 - head, 2) @ x[:2], x[head : head + 2].exp(), torch.arange(tail)


ITEMS = Function(use_items)


@both_forms
@every_device
def test_items_set_sizes_and_are_checked(device, decomposed):
    x = torch.randn(7, 3)
    calls = [(x, torch.tensor([head, 7 - head])) for head in (2, 0, 5)]
    model = assert_matches_eager(ITEMS, calls, device=device, decomposed=decomposed)
    assert len(model.explain()["segments"]) == 1
    for sizes, message in [([6, 1], "is 6, and the model needs at most 5"), ([-1, 8], "at least 0"), ([2, 2], "break")]:
        with pytest.raises(pumice.InputError, match=message):
            model(x, torch.tensor(sizes))
    assert_close(model(*calls[0]), ITEMS(*calls[0]))


class Cache(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("cache", torch.zeros(2, 64, 4))

    def forward(self, x, position):
        start = position.item()
        torch._check(start >= 0)
        torch._check(start + x.shape[1] <= 64)
        self.cache.narrow(1, start, x.shape[1]).copy_(x)
        filled = self.cache.narrow(1, 0, start + x.shape[1])
        return F.scaled_dot_product_attention(x, filled, filled)


CACHE = Cache()


@both_forms
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_position_chooses_the_rows_of_a_cache(device, decomposed):
    calls = [(torch.randn(2, n, 4), torch.tensor([start])) for n, start in ((3, 0), (1, 3), (8, 4), (2, 62))]
    dynamic = ({1: Dim("n", min=1, max=8)}, None)
    model = assert_matches_eager(CACHE, calls, dynamic=dynamic, device=device, decomposed=decomposed)
    plan = model.explain()
    assert (len(plan["segments"]), plan["copied_writes"]) == (1, [])
    # The position is an input, so a bad one is refused before the state changes.
    saved = model.save_state()
    with pytest.raises(pumice.InputError, match="break a condition"):
        model(torch.randn(2, 3, 4), torch.tensor([62]))
    assert model.save_state() == saved


@every_device
def test_an_item_that_is_only_data_keeps_the_model_in_one_segment(device):
    module = Function(lambda x: (x * 2).exp() * x.argmax().item())
    model = assert_matches_eager(module, [torch.randn(9), torch.randn(9)], device=device)
    assert len(model.explain()["segments"]) == 1


@every_device
def test_a_strided_view_may_start_at_an_item(device):
    module = Function(lambda x, row: x.select(0, row.item()).diagonal(2, 2, 0).as_strided([3], [2]) * 1)
    calls = [(torch.randn(4, 5, 8, 5), torch.tensor(row)) for row in (1, 3, -2)]
    assert_matches_eager(module, calls, device=device)


@every_device
def test_an_integer_input_is_a_size(device):
    module = Function(lambda x, n: (x[:n] * n, x.new_zeros(n, 2)))
    calls = [(torch.randn(9), n) for n in (4, 2, 9)]
    assert_matches_eager(module, calls, dynamic=(None, Dim.DYNAMIC), device=device)


def branch_in_size(x):
    return torch.cond(x.sum() > 0, lambda x: x[:2].exp(), lambda x: torch.cat([x, x]), (x,)).cumsum(0)


@every_device
def test_branches_may_differ_in_size(device):
    assert_matches_eager(Function(branch_in_size), [torch.rand(5, 2), -torch.rand(5, 2)], device=device)


def use_only_the_size(x):
    return torch.ones(torch.cond(x.sum() > 0, lambda x: x[:2].exp(), lambda x: x[:4].exp(), (x,)).shape[0])


@every_device
def test_a_cond_runs_for_the_size_of_its_result_alone(device):
    assert_matches_eager(Function(use_only_the_size), [torch.rand(5), -torch.rand(5)], device=device)


def assert_positive(x):
    torch._assert_async((x > 0).all(), "x must be positive")
    return x.log()


@every_device
def test_an_assertion_on_values_fails_the_call(device):
    model = assert_matches_eager(Function(assert_positive), [torch.rand(4) + 1], device=device)
    assert len(model.explain()["segments"]) == 1
    with pytest.raises(pumice.InputError, match="x must be positive"):
        model(torch.tensor([1.0, -1, 1, 1]))


@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_given_output_must_have_the_size_that_the_data_sets(device):
    x = torch.tensor([1.0, -2, 3])
    model = pumice.load(export_to_bytes(Function(lambda x: x[x > 0]), x), device=device)
    assert model.run([x], [model.zeros((2,))])[0].numpy().tolist() == [1, 3]
    with pytest.raises(pumice.InputError, match=r"expected float32 \[2\], got float32 \[3\]"):
        model.run([x], [model.zeros((3,))])


class TwoCounters(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("slow", torch.tensor(1))
        self.register_buffer("fast", torch.tensor(1))

    def forward(self, x):
        counts = self.slow.item(), self.fast.item()
        for count in counts:
            torch._check(count >= 0)
            torch._check(count <= 8)
        heads = [x[:count] * 2 for count in counts]
        self.slow.add_(1)
        self.fast.add_(2)
        return heads


@every_device
def test_buffers_that_start_out_equal_give_separate_sizes(device):
    assert_matches_eager(TwoCounters(), [torch.randn(8) for _ in range(3)], device=device)


@Function
def in_pairs(x):
    kept = x[x > 0]
    torch._check(kept.shape[0] % 2 == 0)
    return kept.view(-1, 2)


@every_device
def test_a_measured_size_is_split_by_a_reshape(device):
    calls = [torch.tensor([1.0, 2, -1, 3, 4, -2]), torch.rand(6) + 1, -torch.rand(6)]
    model = assert_matches_eager(in_pairs, calls, device=device)
    with pytest.raises(pumice.InputError):
        model(torch.tensor([1.0, 2, 3, -1, -1, -1]))


@Function
def in_rows(x, rows):
    count = rows.item()
    torch._check(count > 0)
    torch._check(x.shape[0] % count == 0)
    return x.reshape(count, -1).sum(1)


@every_device
def test_a_reshape_to_a_measured_size(device):
    model = assert_matches_eager(in_rows, [(torch.randn(6), torch.tensor(n)) for n in (2, 3, 6, 1)], device=device)
    with pytest.raises(pumice.InputError):
        model(torch.randn(6), torch.tensor(4))
