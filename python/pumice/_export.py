"""Exporting a module straight into a loaded model. This is the one part of the package that imports torch."""

import collections
import copy
import io
from collections.abc import Mapping
from typing import Any

from pumice._errors import InputError, Status
from pumice._model import Model, load


def compile(
    module: Any,
    args: tuple[Any, ...] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    **options: Any,
) -> Model:
    """Exports a torch.nn.Module in memory and loads it. An ExportedProgram is loaded as it is.

    `args`, `kwargs` and `dynamic_shapes` are those of torch.export.export, and `options` those of `load`.
    The model has its own copy of the weights and the state.
    """
    try:
        import torch
    except ImportError as error:
        raise ImportError("pumice.compile needs PyTorch 2.9 or later: pip install 'pumice[export]'") from error

    if isinstance(module, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("dynamic_shapes can't change a program that is already exported", Status.ARGUMENT)
        program = copy.copy(module)
    elif args is None and kwargs is None:
        raise InputError("compile needs example arguments: pumice.compile(module, (x,))", Status.ARGUMENT)
    else:
        examples = (args,) if isinstance(args, torch.Tensor) else tuple(args or ())
        program = torch.export.export(module, examples, dict(kwargs or {}), dynamic_shapes=dynamic_shapes)

    # Saving would pickle the examples, which Pumice never reads and which may not be picklable.
    program.example_inputs = None
    for spec in program.call_spec:
        _name_namedtuples(spec)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return load(archive.getvalue(), **options)


def _name_namedtuples(spec: Any) -> None:
    """torch saves a namedtuple class only once it has been registered under a name."""
    from torch.utils import _pytree

    if spec.type is collections.namedtuple and spec.context not in _pytree.SUPPORTED_SERIALIZED_TYPES:
        name = f"{spec.context.__module__}.{spec.context.__qualname__}"
        while name in _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
            name += "_"
        _pytree._register_namedtuple(spec.context, serialized_type_name=name)
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        _name_namedtuples(child)
