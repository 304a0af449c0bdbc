"""A folder of exported models, which later runs reuse."""

import hashlib
import importlib.metadata
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

UNFINISHED = "unfinished-"


@contextmanager
def exports_folder(kept: Path | None) -> Iterator[Path]:
    """`kept`, or else a temporary folder."""
    with tempfile.TemporaryDirectory() as temporary:
        folder = kept or Path(temporary)
        folder.mkdir(parents=True, exist_ok=True)
        yield folder


def cached(path: Path, recipe: str, save: Callable[[Path], object]) -> Path:
    """A file named after `path`. It is saved unless the folder has one made by this recipe with these libraries."""
    versions = [importlib.metadata.version(package) for package in ("torch", "timm", "transformers")]
    digest = hashlib.sha256(f"{recipe}{versions}".encode()).hexdigest()[:8]
    path = path.with_stem(f"{path.stem}-{digest}").absolute()
    if not path.exists():
        unfinished = path.with_name(UNFINISHED + path.name)
        save(unfinished)
        unfinished.rename(path)
    return path
