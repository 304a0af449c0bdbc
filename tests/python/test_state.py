"""State and mutated inputs: written in place, saved and restored, and refused after a failure."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import pumice
from support import (
    DEVICES,
    TARGETS,
    Function,
    assert_close,
    assert_matches_eager,
    both_forms,
    export_to_bytes,
    packaged,
)

ROWS = 512


class Stateful(torch.nn.Module):
    """A function of (self, *args), with the keywords as buffers."""

    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x, at):
        return self.function(self, x, at)


def write_caches(m, x, at):
    m.plain.index_copy_(1, at, x)
    m.layers[1, :, at] = x * 2
    layer = m.layers[2]
    layer.index_add_(1, at, x)
    m.flat.view(2, ROWS, 8)[:, at] = x
    m.turned.transpose(0, 1)[:, at] = x
    m.sliced[:, 5 : 5 + x.shape[1]] = x
    m.sliced[1, 100:108:2, 3].mul_(2)
    m.summed[:, at] += x
    evicted = m.ring[:, at]
    m.ring[:, at] = x
    m.halves[:, at] = x.half()
    m.counts.index_add_(0, at, torch.ones_like(at))
    m.flags[at] = True
    caches = (m.plain, m.layers[1], layer, m.flat.view(2, ROWS, 8), m.turned.transpose(0, 1), m.sliced, m.summed)
    mask = torch.arange(ROWS) <= at[:, None]
    attended = F.scaled_dot_product_attention(x, m.plain, m.ring, mask)
    return [cache.sum(1) for cache in caches], evicted * 2, attended, m.halves[:, at - 1], m.counts[at], m.flags.sum()


def make_caches():
    torch.manual_seed(0)
    buffers = {name: torch.randn(2, ROWS, 8) for name in ("plain", "sliced", "summed", "ring")}
    buffers |= {"layers": torch.randn(3, 2, ROWS, 8), "flat": torch.randn(2 * ROWS * 8)}
    buffers |= {"turned": torch.randn(ROWS, 2, 8), "halves": torch.randn(2, ROWS, 8).half()}
    return Stateful(write_caches, **buffers, counts=torch.arange(ROWS) << 31, flags=torch.zeros(ROWS, dtype=bool))


CACHES = make_caches()


@both_forms
@pytest.mark.parametrize("target", TARGETS)
def test_a_cache_write_costs_the_rows_written(target, decomposed):
    calls = [(torch.randn(2, n, 8), torch.arange(n) + start) for n, start in ((3, 0), (1, 3), (4, 2), (2, ROWS - 2))]
    n = Dim("n", min=1, max=16)
    model = assert_matches_eager(CACHES, calls, dynamic=({1: n}, {0: n}), decomposed=decomposed, **TARGETS[target])
    plan = model.explain()
    assert plan["copied_writes"] == plan["cpu_nodes"] == []
    made = [value for value in plan["values"] if value["role"] in ("temporary", "output")]
    assert max(value["bytes"] for value in made) < 2 * ROWS * 8 * 2, "some kernel writes a whole cache"


def attend_with_shared_heads(m, x, at):
    m.keys[:, :, at] = x[:, ::3]
    m.values[:, :, at] = x[:, 1::3]
    repeated = m.keys[:, :, None].expand(2, 2, 3, ROWS, 8).flatten(1, 2)
    return (
        F.scaled_dot_product_attention(x, repeated, m.values.repeat(1, 3, 1, 1)),
        F.scaled_dot_product_attention(x.cos(), m.keys, m.values, torch.arange(ROWS) <= at[:, None], enable_gqa=True),
    )


SHARED = Stateful(attend_with_shared_heads, keys=torch.randn(2, 2, ROWS, 8), values=torch.randn(2, 2, ROWS, 8))


@both_forms
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_heads_read_a_shared_cache_where_it_lies(device, decomposed):
    calls = [(torch.randn(2, 6, 2, 8), torch.tensor([k, k + 1])) for k in (0, 2)]
    plan = assert_matches_eager(SHARED, calls, device=device, decomposed=decomposed).explain()
    made = [value for value in plan["values"] if value["role"] in ("temporary", "output")]
    assert max(value["bytes"] for value in made) < SHARED.keys.nbytes, "some kernel writes a whole cache"


def attend_to_one_new_row(m, x, at):
    m.keys[:, :, at] = x * 2
    m.values[:, :, at] = x + 1
    return F.scaled_dot_product_attention(x, m.keys, m.values)


@both_forms
@pytest.mark.parametrize("target", TARGETS)
def test_one_query_sees_a_row_written_at_a_negative_index(target, decomposed):
    module = Stateful(attend_to_one_new_row, keys=torch.randn(1, 2, 8, 16), values=torch.randn(1, 2, 8, 16))
    calls = [(torch.randn(1, 2, 1, 16), torch.tensor([at])) for at in (2, -1, -8, 7, -3)]
    assert_matches_eager(module, calls, decomposed=decomposed, **TARGETS[target])


def write_around_the_host(m, x, at):
    m.cache[0, 0, at] = x
    before = m.cache[0, 0, :8] + x[x > 0].sum()
    m.cache[0, 1, at] = before[:2]
    m.cache[0, 2].index_add_(0, at, m.cache[0, 1, at - 1].sin())
    return before, m.cache.sum(2)


STACKED = Stateful(write_around_the_host, cache=torch.randn(1, 3, ROWS, 8))


@both_forms
@pytest.mark.parametrize("cpu_ops", [[], ["aten.sin"]], ids=str)
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_cache_stays_in_place_from_segment_to_segment(device, cpu_ops, decomposed):
    calls = [(torch.randn(2, 8), torch.tensor([k, k + 2])) for k in range(3)]
    plan = assert_matches_eager(STACKED, calls, device=device, decomposed=decomposed, cpu_ops=cpu_ops).explain()
    assert len(plan["segments"]) > 1
    assert plan["copied_writes"] == []
    made = [value for value in plan["values"] if value["role"] in ("temporary", "output")]
    assert max(value["bytes"] for value in made) < ROWS * 8 * 4, "some kernel writes a whole layer"


def shuffle_states(m, x, at):
    before = m.a.clone()
    m.a.copy_(m.b.flip(0))
    m.b.copy_(before.sin() + m.c)
    m.c[at] = x
    between = m.c.clone()
    m.c[at + 1] = -x
    m.d[at] = m.d.sum(0) + x
    return before, between, m.b.cos() + m.c + m.d + before


SHUFFLE = Stateful(shuffle_states, **{name: torch.randn(6, 3) for name in "abcd"})


@both_forms
@pytest.mark.parametrize("cpu_ops", [[], ["aten.sin"], ["aten.cos"], ["aten.index_put", "aten.index_put_"]], ids=str)
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_old_state_lasts_as_long_as_it_is_read(device, cpu_ops, decomposed):
    calls = [(torch.randn(2, 3), torch.tensor([k, k + 2])) for k in range(3)]
    model = assert_matches_eager(SHUFFLE, calls, device=device, decomposed=decomposed, cpu_ops=cpu_ops)
    if not cpu_ops:
        assert [write["reason"] for write in model.explain()["copied_writes"]] == ["the old elements are still needed"]


def mutate_first(x, y, at):
    x[at] = y[:2] * 2
    return x.sum(0), y + 1


MUTATE = Function(mutate_first)


@both_forms
@pytest.mark.parametrize("device", ["cpu", "vulkan"])
def test_a_mutated_input_is_written_in_place(device, decomposed):
    call = (torch.randn(9, 3), torch.randn(9, 3), torch.tensor([7, 0]))
    model = assert_matches_eager(MUTATE, [call], device=device, decomposed=decomposed)
    assert model.explain()["copied_writes"] == []

    expected = [tensor.clone() for tensor in call]
    results = MUTATE(*expected)
    tensors = [model.to_device(tensor) for tensor in call]
    assert_close([torch.as_tensor(result) for result in model.run(tensors)], list(results))
    assert_close([tensor.torch() for tensor in tensors], expected)

    # The export took the inputs to be distinct, so the second keeps its old elements throughout the call.
    shared, expected = call[0].clone(), call[0].clone()
    assert_close(model(shared, shared, call[2]), MUTATE(expected, call[0], call[2]))
    assert_close(shared, expected)


def accumulate(m, x, at):
    m.steps.add_(1)
    m.total.index_add_(0, at, x)
    return m.total * m.steps


COUNTER = Stateful(accumulate, total=torch.randn(4, 2), steps=torch.tensor(3))
STEP = (torch.ones(1, 2), torch.tensor([2]))


def load_counter(device):
    return pumice.load(export_to_bytes(COUNTER, STEP), device=device)


@pytest.mark.parametrize("device", DEVICES)
def test_state_is_saved_and_restored_on_any_device(device):
    eager, model, other = copy.deepcopy(COUNTER), load_counter(device), load_counter("cpu")
    assert_close(model(*STEP), eager(*STEP))
    saved, expected = model.save_state(), eager(*STEP)
    model(*STEP)
    for restored in (model, other):
        restored.restore_state(saved)
        assert_close(restored(*STEP), expected)


def test_bytes_that_are_not_this_models_state_are_refused():
    eager, model = copy.deepcopy(COUNTER), load_counter("cpu")
    saved = model.save_state()
    foreign = pumice.load(export_to_bytes(SHUFFLE, (torch.randn(2, 3), torch.tensor([0, 2]))), device="cpu")
    assert_close(model(*STEP), eager(*STEP))
    for data, message in [
        (b"", "no saved state"),
        (bytes(len(saved)), "no saved state"),
        (saved[:-1], f"has {len(saved) - 1} bytes, and should have {len(saved)}"),
        (foreign.save_state(), "other names, dtypes or shapes"),
        ("text", "expected the bytes"),
    ]:
        with pytest.raises(pumice.Error, match=message):
            model.restore_state(data)
    assert_close(model(*STEP), eager(*STEP))


@pytest.mark.parametrize("device", DEVICES)
def test_a_failure_in_mid_run_needs_a_reset_or_a_restore(device):
    eager, model = copy.deepcopy(COUNTER), load_counter(device)
    first = eager(*STEP)
    model(*STEP)
    with pytest.raises(pumice.InputError, match="expected float32"):
        model(torch.ones(5, 2), STEP[1])
    saved, second = model.save_state(), eager(*STEP)

    for repair, expected in ((lambda: model.restore_state(saved), second), (model.reset, first)):
        with pytest.raises(pumice.InputError, match="index 4"):
            model(STEP[0], torch.tensor([4]))
        for refused in (lambda: model(*STEP), model.save_state):
            with pytest.raises(pumice.Error, match=r"reset or restore.*index 4") as raised:
                refused()
            assert raised.value.status == pumice.Status.STATE
        repair()
        assert_close(model(*STEP), expected)


@pytest.mark.parametrize("device", DEVICES)
def test_methods_share_state_by_name(device):
    write = Stateful(lambda m, x, at: m.cache.index_copy_(0, at, x).sum(), cache=torch.zeros(8, 2))
    read = Stateful(lambda m, x, at: m.cache[at] + x, cache=write.cache)
    modules = {"write": write, "read": read}
    programs = {name: torch.export.export(copy.deepcopy(module), STEP) for name, module in modules.items()}
    model = pumice.load(packaged(programs), device=device)
    for row in (2, 5):
        call = (torch.randn(1, 2), torch.tensor([row]))
        assert_close(model.write(*call), write(*call))
        assert_close(model.read(*STEP), read(*STEP))
    with pytest.raises(pumice.InputError, match="index 8"):
        model.read(STEP[0], torch.tensor([8]))
    assert_close(model.read(*STEP), read(*STEP))
