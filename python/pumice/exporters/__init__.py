"""Exporting models of Hugging Face transformers, timm and sentence-transformers to .pum files.

Each task is a module with `KIND`, `accepts(config)` and `trace(source, request)`, named in _TASKS. A model with a
modules.json is always a sentence encoder. Nothing imports torch or transformers until `export` is called.
"""

import contextlib
import gc
import importlib
import importlib.util
import io
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pumice._convert import convert
from pumice._errors import Error, InputError, Status
from pumice._model import load
from pumice.exporters.request import Request, Traced
from pumice.exporters.source import Source

_TASKS = ["vision_language", "speech", "classification", "embedding", "text"]


def print_progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def export(
    model: str | os.PathLike[str],
    out_path: str | os.PathLike[str],
    *,
    quantize: str | None = None,
    group_size: int | None = None,
    capacity: int | None = None,
    cache: str | None = None,
    progress: Callable[[str], None] | None = print_progress,
) -> dict[str, Any]:
    """Exports a model of the Hugging Face hub, or a folder, checks it against PyTorch, and writes it as a .pum file.

    quantize: "8da4w", "4w" or "8w".
    group_size: the weights that share a scale.
    capacity: the most tokens that a conversation can hold; 2048, or fewer if the model takes fewer.
        For a sentence encoder, the most tokens in a text.
    cache: "fp32", or "fp16", which is the default of a quantized model.
    progress: takes a line at each step; the default prints to standard error.

    It returns what `pumice export --json` prints. After a failure, whatever was at `out_path` is as it was.
    """
    request = Request(quantize, group_size, capacity, cache, progress or (lambda _: None))
    if missing := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
        raise ImportError(f"exporting needs {' and '.join(missing)}: pip install {' '.join(missing)}")
    start, out_path = time.monotonic(), Path(out_path)
    with _folder_beside(out_path) as folder:
        request.progress(f"reading {model}")
        source = Source(model)
        traced = _choose_task(source).trace(source, request)
        with _writing(out_path):
            _save(traced, folder / "model.pt2")
        request.progress("checking the export against PyTorch")
        with load(folder / "model.pt2", device="cpu") as loaded:
            error = traced.check(loaded)
        request.progress(f"quantizing to {quantize}" if quantize else "writing")
        notes = convert(folder / "model.pt2", folder / "model.pum", quantize, group_size, assets=traced.assets)
        with _writing(out_path):
            os.replace(folder / "model.pum", out_path)
    for note in notes:
        request.progress(note)
    size = out_path.stat().st_size
    request.progress(f"wrote {out_path} ({size / 1e6:.1f} MB) in {time.monotonic() - start:.0f} s")
    written = {"file": str(out_path), "bytes": size, "model_type": source.config.model_type, "quantize": quantize}
    return {**written, **traced.summary, "relative_error": error, "notes": notes, "warnings": request.warnings}


@contextlib.contextmanager
def _folder_beside(out_path: Path) -> Iterator[Path]:
    """On the same file system, so that a rename finishes the work. /tmp may be too small for a model."""
    if out_path.exists() and not out_path.is_file():
        raise InputError(f"can't write {out_path}: it is a folder or a device", Status.ARGUMENT)
    with _writing(out_path):
        temporary = tempfile.TemporaryDirectory(prefix=".pumice-export-", dir=out_path.parent)
    with temporary as folder:
        yield Path(folder)


@contextlib.contextmanager
def _writing(out_path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"can't write {out_path}: {error.strerror or error}", Status.FILE) from error


def _choose_task(source: Source) -> Any:
    tasks = [importlib.import_module(f"{__name__}.{name}") for name in _TASKS]
    if source.has("modules.json"):  # Its configuration may be that of any other task.
        return tasks[_TASKS.index("embedding")]
    for task in tasks:
        if task.accepts(source.config):
            return task
    kind = ", ".join(source.config.architectures or [source.config.model_type])
    raise Error(
        f"{source.name} is a {kind}, and export takes {', '.join(task.KIND for task in tasks)}. "
        "Other models go through torch.export and 'pumice compile'",
        Status.UNSUPPORTED,
    )


class _QuietFile(io.FileIO):
    """Keeps a failure to write for later, since PyTorch's writer aborts the process after one."""

    failure: OSError | None = None

    def write(self, data: Any, /) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.failure:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.failure = error
        return len(whole)


def _save(traced: Traced, path: Path) -> None:
    """Saves the programs and lets them go, so that PyTorch's weights and Pumice's are never in memory together."""
    from torch.export.pt2_archive._package import package_pt2

    try:
        with warnings.catch_warnings(), _QuietFile(path, "w") as file:
            warnings.filterwarnings("ignore", "No complete tensor found")  # as zeroed state is saved
            package_pt2(file, exported_programs=traced.programs)
    except RuntimeError as error:
        raise Error(f"can't save the traced model in {path.parent.parent}: {error}", Status.FILE) from error
    if file.failure:
        raise file.failure
    traced.programs.clear()
    gc.collect()
