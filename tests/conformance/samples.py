"""Drawing an entry's samples, and judging one."""

import contextlib
import copy
import dataclasses
import functools
import hashlib
import io
import os
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
from torch.testing._internal.opinfo.core import BinaryUfuncInfo, UnaryUfuncInfo
from torch.utils import _pytree as pytree

import pumice
from conformance.scope import reason_left_out
from pumice._export import archive_of, saved

# "unexported" is a sample that PyTorch itself can't run, export or save.
# "closer" is one in half where PyTorch rounds its own sums, and Pumice matches what PyTorch gets in float64.
Verdict = Literal["passed", "closer", "refused", "wrong", "crashed", "unexported"]
Form = Literal["compiled", "raw", "decomposed"]
# An element may be off by this share of its own magnitude, plus a tenth of that share of 1.
# Where elements are combined, and so may cancel, it is a tenth of that share of the tensor's largest.
_TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 1e-4, torch.float64: 1e-4}

# PyTorch does not say which of several equal elements these name, unless a sort is stable.
_FREE_IN_TIES = {"sort", "argsort", "topk", "kthvalue", "median", "nanmedian", "mode"}


class Outcome(NamedTuple):
    verdict: Verdict
    detail: str = ""


@dataclasses.dataclass(frozen=True)
class Entry:
    """An OpInfo entry in one dtype."""

    info: Any
    dtype: str

    @property
    def name(self) -> str:
        return str(self.info.full_name)

    @property
    def is_elementwise(self) -> bool:
        return isinstance(self.info, UnaryUfuncInfo | BinaryUfuncInfo)

    def draw(self, cap: int, seed: int) -> list[tuple[int, Any]]:
        """Up to `cap` samples with their numbers, or all for a cap of 0."""
        torch.manual_seed(seed)
        samples = list(enumerate(self.info.sample_inputs("cpu", getattr(torch, self.dtype), set_seed=False)))
        if 0 < cap < len(samples):
            samples = sorted(random.Random(f"{seed} {self.name}").sample(samples, cap), key=lambda pair: pair[0])
        return samples


def _traced_part(leaf: Any) -> Any:
    if not isinstance(leaf, torch.Tensor):
        return leaf
    return leaf.dtype, leaf.shape, (leaf.stride(), leaf.storage_offset()) if leaf.layout == torch.strided else leaf


@functools.cache
def _exporter_digest() -> str:
    """All that an archive depends on, other than its sample."""
    sources = [Path(pumice.__file__).with_name(name).read_text() for name in ("_export.py", "_decompose.py")]
    return hashlib.sha256(repr([torch.__version__, pumice.ops(), sources]).encode()).hexdigest()


class SampleModule(torch.nn.Module):
    """A sample's call, with its tensors as the inputs and everything else baked in."""

    def __init__(self, entry: Entry, sample: Any) -> None:
        super().__init__()
        leaves, spec = pytree.tree_flatten(((sample.input, *sample.args), sample.kwargs))
        places = [place for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]

        def call(*tensors: Any) -> Any:
            given = dict(zip(places, tensors, strict=True))
            args, kwargs = pytree.tree_unflatten([given.get(place, leaf) for place, leaf in enumerate(leaves)], spec)
            return entry.info.op(*args, **kwargs)

        self.forward = call
        self._tensors = tuple(leaves[place].detach() for place in places)
        self.signature = repr([spec, *map(_traced_part, leaves)])

    def fresh_inputs(self) -> tuple[Any, ...]:
        return tuple(map(copy.deepcopy, self._tensors))


def described(error: Exception) -> str:
    return f"{type(error).__name__}: {error}"


def _difference(actual: Any, expected: Any, entry: Entry) -> str | None:
    if not isinstance(expected, torch.Tensor):
        return None if repr(actual) == repr(expected) else f"{actual!r}, not {expected!r}"
    tolerance = _TOLERANCES.get(expected.dtype, 0)
    finite = expected.double().nan_to_num(0, 0, 0).abs()
    scale = max(1, finite.max().item()) if finite.numel() and not entry.is_elementwise else 1
    if reason_left_out(entry.name) == "uninitialised":
        actual, expected = torch.zeros_like(actual), torch.zeros_like(expected)
    try:
        torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance * scale / 10, equal_nan=True)
    except (AssertionError, TypeError) as error:
        return str(error)
    return None


def _name_equal_elements(x: Any, actual: Any, expected: Any) -> bool:
    """Whether two tensors of positions along some axis of `x` pick the same values, and `actual` none twice."""
    if (actual.dtype, actual.shape) != (torch.int64, expected.shape):
        return False
    for axis in range(x.ndim):
        ours, theirs = (i if i.ndim == x.ndim else i.unsqueeze(axis) for i in (actual, expected))
        with contextlib.suppress(RuntimeError, IndexError):
            if x.gather(axis, ours).equal(x.gather(axis, theirs)) and ours.sort(axis).values.diff(dim=axis).all():
                return True
    return False


class Case:
    """A sample with its eager results and its export. Making one raises if PyTorch can't do either.

    The export is taken from the folder `exports`, or else kept there.
    """

    def __init__(self, entry: Entry, sample: Any, form: Form, exports: Path | None) -> None:
        self._entry = entry
        self._module = SampleModule(entry, sample)
        self._expected = self._call(self._module, self._module.fresh_inputs())
        free_in_ties = entry.name in _FREE_IN_TIES and not sample.kwargs.get("stable")
        self._positions_result = (0 if entry.name == "argsort" else 1) if free_in_ties else None
        recipe = f"{_exporter_digest()} {entry.name} {form} {self._module.signature}"
        self._kept = exports / f"{hashlib.sha256(recipe.encode()).hexdigest()[:32]}.pt2" if exports else None
        if self._kept and self._kept.exists():
            return
        # An export that fails prints its graph.
        with contextlib.redirect_stderr(io.StringIO()):
            program = torch.export.export(self._module, self._module.fresh_inputs())
        self._program = program.run_decompositions() if form == "decomposed" else program
        self._archive_of = archive_of if form == "compiled" else saved

    @staticmethod
    def _call(function: Any, inputs: Sequence[Any]) -> list[Any]:
        """The results, and then the inputs, which the op may have changed."""
        results = pytree.tree_leaves(function(*inputs))
        return [torch.from_numpy(x) if hasattr(x, "__array_interface__") else x for x in results] + list(inputs)

    def judge(self, devices: Sequence[str]) -> Iterator[Outcome]:
        """One outcome for each device."""
        try:
            archive = self._archive()
        except Exception as error:
            yield from [Outcome("crashed" if self._can_be_saved() else "unexported", described(error))] * len(devices)
            return
        for device in devices:
            yield self._judge_on(archive, device)

    def _archive(self) -> bytes:
        if self._kept and self._kept.exists():
            return self._kept.read_bytes()
        archive = self._archive_of(self._program)
        if self._kept:
            unfinished = self._kept.with_suffix(f".{os.getpid()}")
            unfinished.write_bytes(archive)
            unfinished.replace(self._kept)
        return archive

    def _can_be_saved(self) -> bool:
        try:
            torch._export.serde.serialize.serialize(self._program)
        except Exception:
            return False
        return True

    def _judge_on(self, archive: bytes, device: str) -> Outcome:
        try:
            with pumice.load(archive, device=device, threads=1, cache_dir="") as model:
                actual = self._call(model, self._module.fresh_inputs())
        except pumice.Error as error:
            failed = error.status in (pumice.Status.INTERNAL, pumice.Status.DEVICE, pumice.Status.MEMORY)
            return Outcome("crashed" if failed else "refused", str(error))
        except Exception as error:
            return Outcome("crashed", described(error))
        if len(actual) != len(self._expected):
            return Outcome("wrong", "the number of results differs")
        outcome = Outcome("passed")
        for number, pair in enumerate(zip(actual, self._expected, strict=True)):
            difference = _difference(*pair, self._entry)
            if not difference or (number == self._positions_result and _name_equal_elements(self._expected[-1], *pair)):
                continue
            if not self._is_closer(number, *pair):
                return Outcome("wrong", f"result {number}: {difference}")
            outcome = Outcome("closer", f"result {number}: {difference}")
        return outcome

    def _is_closer(self, number: int, actual: Any, expected: Any) -> bool:
        """Whether PyTorch in half misses its own float64 result, and `actual` matches it."""
        are_halves = all(getattr(x, "dtype", None) == torch.float16 for x in (actual, expected))
        if not are_halves or actual.shape != expected.shape:
            return False
        inputs = [x.double() if x.dtype == torch.float16 else x for x in self._module.fresh_inputs()]
        try:
            exact = self._call(self._module, inputs)[number]
        except RuntimeError:
            return False
        if exact.dtype != torch.float64 or not _difference(exact.half(), expected, self._entry):
            return False
        return not _difference(actual, exact.half(), self._entry)
