"""Python functions as custom ops."""

import collections
import ctypes
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pumice import _arrays
from pumice._errors import Error, Status
from pumice._library import DTYPES, CustomCall, CustomFunction, CustomOp, decode, encode, library


def custom_op_table(functions: Mapping[str, Callable[..., Any]]) -> "ctypes.Array[CustomOp]":
    """The pm_custom_op of each function. The table must outlive the model."""
    for name in functions:
        _refuse_mutation(str(name))
    ops = [CustomOp(encode(str(name)), CustomFunction(_Callback(function))) for name, function in functions.items()]
    return (CustomOp * len(ops))(*ops)


def _refuse_mutation(name: str) -> None:
    """An archive doesn't say that an op writes to its arguments, unless it returns nothing. An imported torch knows."""
    op = getattr(sys.modules.get("torch"), "ops", None)
    for part in [*name.split("."), "default"][:3]:
        op = getattr(op, part, None)
    schema = getattr(op, "_schema", None)
    if schema is not None and schema.is_mutable and schema.returns:
        raise Error(f"{name}: a custom op must change none of its arguments", Status.UNSUPPORTED)


class _Callback:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._failure = threading.local()

    def __call__(self, _user: int, call: Any) -> int | None:
        try:
            self._run(call.contents)
        except BaseException as error:  # ctypes would print it, and carry on with the outputs unwritten
            self._failure.text = ctypes.create_string_buffer(repr(error).encode(errors="replace"))
            return ctypes.addressof(self._failure.text)
        return None

    def _run(self, call: CustomCall) -> None:
        arguments = collections.defaultdict(list)
        for i in range(call.input_count):
            array = _arrays.read_tensor(call.inputs[i], as_torch=False)
            array.flags.writeable = False  # it is a copy, so a write would be lost
            arguments[decode(call.input_names[i])].append(array)
        results = self._function(**{name: items if items[1:] else items[0] for name, items in arguments.items()})
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != call.output_count:
            raise ValueError(f"expected {call.output_count} results, got {len(results)}")
        for i, result in enumerate(results):
            _write_result(i, result if _arrays.is_array(result) else np.asarray(result), call.outputs[i])


def _round_to_bfloat16(array: Any) -> Any:
    """The bits of the nearest values, with ties to even. The function got such arguments as float32 too."""
    bits = array.reshape(-1).view(np.uint32)
    rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(array.reshape(-1)), 0x7FC0, rounded).astype(np.uint16)


def _write_result(number: int, result: Any, output: int) -> None:
    pm = library()
    dense = _arrays.as_dense(result, f"result {number}")
    dtype, shape = DTYPES[pm.pm_tensor_dtype(output)], pm.pm_tensor_shape(output)[: pm.pm_tensor_rank(output)]
    if (dense.dtype, dtype) == ("float32", "bfloat16"):
        bits = _round_to_bfloat16(np.asarray(dense.owner))
        dense = dense._replace(owner=bits, dtype=dtype, address=bits.ctypes.data)
    if (dense.dtype, list(dense.shape)) != (dtype, shape):
        raise ValueError(f"result {number}: expected {dtype} {shape}, got {dense.dtype} {list(dense.shape)}")
    pm.pm_tensor_write(output, dense.address, dense.nbytes)
