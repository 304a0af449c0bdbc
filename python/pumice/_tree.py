"""The containers around a call's tensors, as torch's pytree specs describe them in an archive."""

import collections
import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pumice._errors import InputError

_NAMEDTUPLE = "collections.namedtuple"
_DEFAULTDICT = "collections.defaultdict"
_SEQUENCES = {"builtins.tuple": tuple, "builtins.list": list, "collections.deque": collections.deque}
_MAPPINGS = {"builtins.dict": dict, "collections.OrderedDict": collections.OrderedDict, _DEFAULTDICT: dict}


class Record(dict[str, Any]):
    """Stands in for a library's result class that isn't loaded. Fields are found by key, attribute or position."""

    def __getitem__(self, key: str | int | slice) -> Any:
        return tuple(self.values())[key] if isinstance(key, int | slice) else super().__getitem__(key)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"the result has no field {name!r}; it has {', '.join(self)}")
        return self[name]


def _torch_pytree() -> Any:
    return sys.modules.get("torch.utils._pytree")


def _decode_context(context: Any) -> Any:
    """A context is JSON within a string, unless its class has a serializer of its own."""
    try:
        return json.loads(context) if isinstance(context, str) else context
    except json.JSONDecodeError:
        return context


def _hashable(key: Any) -> Any:
    """JSON has turned tuples into lists."""
    return tuple(map(_hashable, key)) if isinstance(key, list) else key


def _field_names(context: Any, count: int) -> list[str] | None:
    """A ModelOutput's context lists its fields. A dataclass's has two lists: the fields, and those that are None."""
    if isinstance(context, list) and context and isinstance(context[0], list):
        context = context[0]
    named = isinstance(context, list) and len(context) == count and all(isinstance(name, str) for name in context)
    return context if named else None


class Tree:
    """A container with its children, or a leaf."""

    def __init__(self, spec: Mapping[str, Any], namedtuple_fields: Mapping[str, Sequence[str]]) -> None:
        self.type: str | None = spec["type"]
        self.children = [Tree(child, namedtuple_fields) for child in spec["children_spec"]]
        self.leaf_count: int = 1 if self.type is None else sum(child.leaf_count for child in self.children)
        self.keys: list[Any] | None = None
        self._saved_context = spec["context"]
        self._context = _decode_context(self._saved_context)
        self._namedtuple: Any = None
        if self.type in _MAPPINGS:
            keys = self._context["dict_context"] if self.type == _DEFAULTDICT else self._context
            self.keys = [_hashable(key) for key in keys]
        elif self.type == _NAMEDTUPLE:
            if (fields := namedtuple_fields.get(self._saved_context)) is not None:
                name = self._saved_context.rpartition(".")[2]
                make: Any = collections.namedtuple
                self._namedtuple = make(name if name.isidentifier() else "Result", fields, rename=True)
        elif self.type not in _SEQUENCES:
            self.keys = _field_names(self._context, len(self.children))

    def flatten(self, value: Any, path: str) -> Iterator[tuple[str, Any]]:
        """The leaves of `value`, each with a path that names it in messages."""
        if self.type is None:
            yield path, value
            return
        keys = range(len(self.children)) if self.keys is None else self.keys
        for key, child, item in zip(keys, self.children, self._items_of(value, path), strict=True):
            yield from child.flatten(item, f"{path}[{key!r}]")

    def _items_of(self, value: Any, path: str) -> Sequence[Any]:
        if self.keys is not None and isinstance(value, Mapping):
            if value.keys() != set(self.keys):
                raise InputError(f"argument {path} must have the keys {self.keys}, and has {list(value)}")
            return [value[key] for key in self.keys]
        if self.keys is None and isinstance(value, tuple | list | collections.deque):
            items = list(value)
        elif (node := self._registered_node()) and isinstance(value, node.type):
            items, context = node.flatten_fn(value)
            if self.keys is not None and (names := _field_names(context, len(items))) not in (None, self.keys):
                raise InputError(f"argument {path} must have the fields {self.keys}, and has {names}")
        else:
            expected = str(self.type).rpartition(".")[2]
            raise InputError(f"argument {path} must be a {expected}, as at export, not {type(value).__name__}")
        if len(items) != len(self.children):
            raise InputError(f"argument {path} must have {len(self.children)} items, and has {len(items)}")
        return items

    def build(self, leaves: Iterator[Any]) -> Any:
        """Puts the containers back around the next leaves."""
        if self.type is None:
            return next(leaves)
        items = [child.build(leaves) for child in self.children]
        if self.type in _SEQUENCES:
            return _SEQUENCES[self.type](items)
        if self.type in _MAPPINGS:
            return _MAPPINGS[self.type](zip(self.keys or (), items, strict=True))
        if self.type == _NAMEDTUPLE:
            kind = self._registered_class(self._saved_context) or self._namedtuple
            return kind(*items) if kind else tuple(items)
        if node := self._registered_node():
            restore = _torch_pytree().SUPPORTED_SERIALIZED_TYPES[node.type].from_dumpable_context
            return node.unflatten_fn(items, restore(self._saved_context) if restore else self._context)
        return tuple(items) if self.keys is None else Record(zip(self.keys, items, strict=True))

    @staticmethod
    def _registered_class(name: str | None) -> Any:
        """Only looks the name up: nothing that a file names is ever imported."""
        pytree = _torch_pytree()
        return pytree and pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE.get(name)

    def _registered_node(self) -> Any:
        kind = self._registered_class(self.type)
        return _torch_pytree().SUPPORTED_NODES.get(kind) if isinstance(kind, type) else None
