"""What the Python tests share: exporting a module, comparing Pumice with eager PyTorch, and running the command."""

import copy
import io
import math
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import weakref
import zipfile
from pathlib import Path

import pytest
import torch
from torch.export.pt2_archive._package import package_pt2
from torch.utils import _pytree as pytree

import pumice

DEVICES = ["reference", "cpu", "vulkan"]
# Options for `load`. "minimum" is Vulkan held to the limits that every device guarantees.
TARGETS = {
    "cpu": {"device": "cpu"},
    "vulkan": {"device": "vulkan"},
    "minimum": {"device": "vulkan", "limits": "minimum"},
}
every_device = pytest.mark.parametrize("device", DEVICES)
both_forms = pytest.mark.parametrize("decomposed", [False, True], ids=["raw", "decomposed"])

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["PUMICE_LIBRARY"]).parent if os.environ.get("PUMICE_LIBRARY") else ROOT / "build"

FP16_TOLERANCE = 1e-2

# The suite also passes with torch 2.11, which can't export or run all that the pinned release does.
OLDER_TORCH = torch.__version__ < "2.14"

# What pytest's --storages and --precision ask of the Vulkan models whose tests make no choice, and its --pum.
forced = {"storages": [], "precision": None, "pum": False}

_archives = weakref.WeakKeyDictionary()


class Call:
    """A call with keywords. A tuple of arguments, a dict of keywords or a lone tensor is also taken as a call."""

    def __init__(self, /, *args, **kwargs):
        self.args, self.kwargs = args, kwargs


class Function(torch.nn.Module):
    """A function as a module that can be exported."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def needs_newer_torch(reason):
    return pytest.mark.skipif(OLDER_TORCH, reason=f"older torch {reason}")


def pooled_sizes(*sizes):
    """The sizes in groups that one export serves. Older torch holds a size that is pooled by 2 to its parity."""
    return [[size for size in sizes if size % 2 == odd] for odd in (0, 1)] if OLDER_TORCH else [sizes]


def _fresh_arguments(call):
    """Copies of a call's (args, kwargs), since a model may write to them."""
    if isinstance(call, dict):
        call = Call(**call)
    elif not isinstance(call, Call):
        call = Call(*call) if isinstance(call, tuple | list) else Call(call)
    return copy.deepcopy((call.args, call.kwargs))


def relative_error(actual, expected):
    """The norm of the difference over the norm of `expected`, for tensors or arrays.

    The dtypes and shapes must match, NaNs and infinities must be in the same places, and integers must be equal.
    """
    actual, expected = torch.as_tensor(actual).detach(), torch.as_tensor(expected).detach()
    assert actual.dtype == expected.dtype
    assert actual.shape == expected.shape
    if not expected.is_floating_point():
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)
        return 0.0
    actual, expected = actual.double(), expected.double()
    for special in (torch.isnan, torch.isposinf, torch.isneginf):
        assert torch.equal(special(actual), special(expected)), f"{special.__name__} differs:\n{actual}\n{expected}"
    finite = expected.isfinite()
    actual, expected = actual[finite], expected[finite]
    if torch.equal(actual, expected):
        return 0.0
    # Scaling keeps the squares of huge and tiny values in range.
    scale = expected.abs().max().item()
    return (((actual - expected) / scale).norm() / (expected / scale).norm()).item() if scale else math.inf


def saved(save, value, **options):
    """The bytes that `save(value, file)` writes."""
    file = io.BytesIO()
    save(value, file, **options)
    return file.getvalue()


def zipped(entries, compression=zipfile.ZIP_STORED):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", compression) as file:
        for name, contents in entries.items():
            file.writestr(name, contents)
    return data.getvalue()


def export_to_bytes(module, call, *, dynamic=None, decomposed=False):
    """The .pt2 archive of a module. It is made once for each form, so don't change the module afterwards."""
    args, kwargs = _fresh_arguments(call)
    leaves, spec = pytree.tree_flatten((args, kwargs))
    described = [(x.dtype, x.shape, x.stride()) if isinstance(x, torch.Tensor) else x for x in leaves]
    key = (repr(described), repr(spec), repr(dynamic), decomposed)
    archives = _archives.setdefault(module, {})
    if key not in archives:
        program = torch.export.export(copy.deepcopy(module), args, kwargs, dynamic_shapes=dynamic)
        archives[key] = saved(torch.export.save, program.run_decompositions() if decomposed else program)
    return archives[key]


def export_to_file(module, call, path, *, dynamic=None, decomposed=False):
    Path(path).write_bytes(export_to_bytes(module, call, dynamic=dynamic, decomposed=decomposed))
    return path


def packaged(programs):
    """The .pt2 archive with a method for each exported program, by name."""
    archive = io.BytesIO()
    package_pt2(archive, exported_programs=programs)
    return archive.getvalue()


def to_pum(archive, **options):
    """The bytes of the .pum file that is compiled from these."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        path.write_bytes(archive)
        pumice.convert(path, path, **options)
        return path.read_bytes()


def assert_close(actual, expected, tolerance=1e-4, what="result"):
    """Compares two nests of tensors and Python values."""
    assert pytree.tree_structure(actual) == pytree.tree_structure(expected)
    for (path, wanted), got in zip(pytree.tree_leaves_with_path(expected), pytree.tree_leaves(actual), strict=True):
        where = what + pytree.keystr(path)
        if isinstance(wanted, torch.Tensor):
            assert isinstance(got, torch.Tensor), where
        else:
            assert type(got) is type(wanted), where
        if isinstance(wanted, torch.Tensor | float):
            error = relative_error(got, wanted)
            assert error <= tolerance, f"{where} has relative error {error:.3g}:\n{got}\nexpected:\n{wanted}"
        else:
            assert got == wanted, where


def assert_matches_eager(module, calls, *, dynamic=None, device, decomposed=False, tolerance=1e-4, **load_options):
    """Exports with calls[0], makes each call on Pumice and eagerly, and returns the loaded model.

    It compares the results, and the arguments afterwards. Each side carries its own state from call to call.
    """
    archive = export_to_bytes(module, calls[0], dynamic=dynamic, decomposed=decomposed)
    if forced["pum"]:
        archive = to_pum(archive, custom_ops=load_options.get("custom_ops", ()))
    variants = [{}]
    if device.startswith("vulkan"):
        if forced["storages"] and "storage" not in load_options:
            variants = [{"storage": storage} for storage in forced["storages"]]
        if forced["precision"] == "fp16" and "precision" not in load_options:
            load_options["precision"], tolerance = "fp16", max(tolerance, FP16_TOLERANCE)
    for variant in variants:
        model = pumice.load(archive, device=device, **load_options, **variant)
        assert_calls_match(model, module, calls, tolerance, "".join(f"{storage}: " for storage in variant.values()))
    return model


def assert_calls_match(model, module, calls, tolerance=1e-4, prefix=""):
    eager = copy.deepcopy(module)
    for number, call in enumerate(calls):
        args, kwargs = _fresh_arguments(call)
        eager_args, eager_kwargs = _fresh_arguments(call)
        with torch.no_grad():
            expected = eager(*eager_args, **eager_kwargs)
        assert_close(model(*args, **kwargs), expected, tolerance, f"{prefix}call {number}: result")
        assert_close((args, kwargs), (eager_args, eager_kwargs), tolerance, f"{prefix}call {number}: arguments")


def run_command(*arguments, status=0, program="pumice", **options):
    """Runs a program of the build folder, checks its exit status, and returns it with its output as text."""
    command = [str(part) for part in (BUILD / program, *arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False, **options)
    if done.stdout:
        # The validation layer announces its log on standard output, and has no setting to stop that.
        done.stdout = re.sub(r"(?m)^Validation Layer Info - Logging .*\n", "", done.stdout)
    assert done.returncode == status, f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done


def run_sweep(*arguments):
    """Runs Python with these arguments. A sweep forks, so it needs a process that has not opened a device."""
    folders = [str(ROOT / "tests"), str(ROOT / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(folders)}
    return subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, check=False)


def leave_room(most_bytes):
    """A `preexec_fn` after which writes past this size fail, as they do on a full disk."""

    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (most_bytes, most_bytes))

    return limit
