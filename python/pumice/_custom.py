"""Python functions as custom ops."""

import collections
import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pumice import _arrays
from pumice._library import DTYPES, CustomCall, CustomFunction, CustomOp, decode, encode, library


def custom_op_table(functions: Mapping[str, Callable[..., Any]]) -> "ctypes.Array[CustomOp]":
    """The pm_custom_op of each function. The table must outlive the model."""
    ops = [CustomOp(encode(str(name)), CustomFunction(_Callback(function))) for name, function in functions.items()]
    return (CustomOp * len(ops))(*ops)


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
            arguments[decode(call.input_names[i])].append(_arrays.read_tensor(call.inputs[i], as_torch=False))
        results = self._function(**{name: items if items[1:] else items[0] for name, items in arguments.items()})
        results = results if isinstance(results, list | tuple) else [results]
        if len(results) != call.output_count:
            raise ValueError(f"expected {call.output_count} results, got {len(results)}")
        for i, result in enumerate(results):
            _write_result(i, result if _arrays.is_array(result) else np.asarray(result), call.outputs[i])


def _write_result(number: int, result: Any, output: int) -> None:
    pm = library()
    dense = _arrays.as_dense(result, f"result {number}")
    dtype, shape = DTYPES[pm.pm_tensor_dtype(output)], pm.pm_tensor_shape(output)[: pm.pm_tensor_rank(output)]
    if (dense.dtype, list(dense.shape)) != (dtype, shape):
        raise ValueError(f"result {number}: expected {dtype} {shape}, got {dense.dtype} {list(dense.shape)}")
    pm.pm_tensor_write(output, dense.address, dense.nbytes)
