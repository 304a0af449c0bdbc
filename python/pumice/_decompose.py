"""Replacing the calls that Pumice lacks by PyTorch's decompositions of them.

ExportedProgram.run_decompositions traces the whole model again and rewrites its mutations. This traces one call at a
time and leaves the rest alone. A call stays unless it ends in supported ops, so errors name what the model called.
"""

import contextlib
import copy
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.export._trace import _ignore_backend_decomps
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from pumice._ops import ops

aten = torch.ops.aten
_ORIGIN = ("stack_trace", "nn_module_stack", "torch_fn")


def decompose_unsupported(program: Any) -> Any:
    """A copy of the program without the calls that could be decomposed, or the program itself if none needs it."""
    if not any(map(_lacks, _nodes(program.graph_module))):
        return program
    module, signature = copy.deepcopy(program.graph_module), copy.deepcopy(program.graph_signature)
    # Copying renames an input that is named after one of Python's builtins.
    for copied, original in zip(module.graph.nodes, program.graph.nodes, strict=True):
        copied.name = original.name
    fake_mode = detect_fake_mode([node.meta.get("val") for node in _nodes(module)])
    _decompose_calls(module, fake_mode, ())
    for spec, result in zip(signature.output_specs, module.graph.output_node().args[0], strict=True):
        if isinstance(result, torch.fx.Node):
            spec.arg.name = result.name
    program = copy.copy(program)
    program._graph_module, program._graph_signature = module, signature
    return program


@functools.cache
def _supported() -> frozenset[str]:
    return frozenset(ops(derived=True))


def _nodes(module: Any) -> list[Any]:
    """Those of branches and other subgraphs too."""
    return [node for part in module.modules() if isinstance(part, torch.fx.GraphModule) for node in part.graph.nodes]


def _lacks(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and str(node.target) not in _supported()


def _decompositions(op: Any) -> Iterator[Callable[..., Any]]:
    """The ways to say `op` in other ops, best first."""
    if op._can_decompose():
        yield functools.partial(_composite, op)
    name = op._schema.name.partition("::")[2]
    if op.namespace == "aten" and name.endswith("_") and torch.Tag.inplace_view not in op.tags:
        pure = getattr(getattr(aten, name[:-1], None), op._overloadname, None)
        if pure is not None:
            yield lambda target, *args, **kwargs: target.copy_(pure(target, *args, **kwargs))
    if op in decomposition_table:
        yield functools.partial(_as_kernel, op, decomposition_table[op])
    if hasattr(op, "impl_aten"):
        yield functools.partial(_as_kernel, op, op.impl_aten)


def _composite(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What eager PyTorch runs for the op. Tracing would otherwise record the op itself."""
    with torch._C.DisableTorchFunction():
        return op.decompose(*args, **kwargs)


def _as_kernel(op: Any, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Gives the results storage of their own where the op does, since the model may go on to write to them."""
    results = function(*args, **kwargs)
    if any(result.alias_info for result in op._schema.returns):
        return results
    return pytree.tree_map_only(torch.Tensor, torch.clone, results)


def _trace(node: Any, function: Callable[..., Any], fake_mode: Any) -> Any:
    """`function` as a graph from node.all_input_nodes to the flat results. It may not assume more of the sizes."""
    sources = node.all_input_nodes

    def call(*values: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(sources, values, strict=True)).get)
        # Some decompositions change their lists, and a node's are immutable.
        args = [list(arg) if isinstance(arg, list) else arg for arg in args]
        return pytree.tree_leaves(function(*args, **kwargs))

    sizes = fake_mode.shape_env
    no_new_guards = getattr(sizes, "error_on_new_guards", contextlib.nullcontext)
    guard_count = len(sizes.guards) if sizes else 0
    with fake_mode, enable_python_dispatcher(), torch.no_grad(), _ignore_backend_decomps(), no_new_guards():
        values = pytree.tree_map_only(torch.Tensor, torch.detach, [source.meta["val"] for source in sources])
        traced = make_fx(call, pre_dispatch=True)(*values)
    if sizes and len(sizes.guards) > guard_count:
        raise NotImplementedError("the decomposition holds only for some sizes")
    _inline_constants(traced)
    traced.graph.eliminate_dead_code(lambda inner: inner.op != "call_function" or _has_effect(inner))
    return traced


def _has_effect(node: Any) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and (node.target._schema.is_mutable or node.is_impure())


def _inline_constants(traced: Any) -> None:
    """An exported graph holds no tensors, so a decomposition's torch.tensor(number) becomes a fill."""
    for node in traced.graph.find_nodes(op="get_attr"):
        constant = getattr(traced, node.target)
        node.op, node.target = "call_function", aten.full.default
        node.args, node.kwargs = (list(constant.shape), constant.item()), {"dtype": constant.dtype}


def _used_results(node: Any) -> list[tuple[int, Any]]:
    """The nodes that stand for the call's results, each with the result's number."""
    if isinstance(node.meta.get("val"), tuple | list):
        return [(user.args[1], user) for user in node.users if user.target is operator.getitem]
    return [(0, node)] if node.users else []


def _keeps_types(node: Any, results: list[Any]) -> bool:
    """Some decompositions give a stand-in for a result that only training reads."""

    def type_of(result: Any) -> Any:
        value = result.meta.get("val") if isinstance(result, torch.fx.Node) else result
        return (value.dtype, value.dim()) if isinstance(value, torch.Tensor) else None

    return all(type_of(results[number]) == type_of(old) for number, old in _used_results(node))


def _replacement(node: Any, fake_mode: Any, within: tuple[Any, ...]) -> Any:
    for function in _decompositions(node.target):
        try:
            traced = _trace(node, function, fake_mode)
        except Exception:  # A decomposition may refuse its arguments with any exception. Loading names the op.
            continue
        _decompose_calls(traced, fake_mode, (*within, node.target))
        if not any(map(_lacks, _nodes(traced))) and _keeps_types(node, traced.graph.output_node().args[0]):
            return traced
    return None


def _decompose_calls(module: Any, fake_mode: Any, within: tuple[Any, ...]) -> None:
    """`within` has the ops being decomposed, because some decompositions lead back to their own op."""
    for node in _nodes(module):
        if _lacks(node) and node.target not in within and (traced := _replacement(node, fake_mode, within)):
            _splice(node, traced.graph)


def _splice(node: Any, replacement: Any) -> None:
    graph = node.graph
    copies = dict(zip(replacement.find_nodes(op="placeholder"), node.all_input_nodes, strict=True))
    with graph.inserting_before(node):
        results = graph.graph_copy(replacement, copies)
    for inner, copied in copies.items():
        if inner.op != "placeholder":
            copied.meta.update({key: node.meta[key] for key in _ORIGIN if key in node.meta})
    for number, old in _used_results(node):
        old.replace_all_uses_with(results[number])
        if old is not node:
            graph.erase_node(old)
    graph.erase_node(node)
