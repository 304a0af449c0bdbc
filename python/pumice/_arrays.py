"""NumPy arrays and torch tensors as dense host memory. torch is used only where the caller has imported it."""

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pumice._errors import InputError
from pumice._library import DTYPES, MAX_RANK, library

# Stands in for the null address of an empty torch tensor.
_NO_ELEMENTS = ctypes.c_int64()


class Dense(NamedTuple):
    """Row-major, aligned elements in this machine's byte order. `owner` keeps them alive."""

    owner: Any
    dtype: str
    shape: tuple[int, ...]
    address: int
    copied: bool

    @property
    def nbytes(self) -> int:
        return int(self.owner.nbytes)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_array(value: object) -> bool:
    return isinstance(value, np.ndarray | np.generic) or is_torch(value)


def dtype_name(dtype: object, what: str) -> str:
    """Pumice's name for a torch dtype, a NumPy dtype or a name."""
    spelled: Any = dtype
    name = np.dtype(spelled).name if isinstance(dtype, np.dtype | type) else str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise InputError(f"{what} has dtype {name}, which Pumice lacks; it has {', '.join(DTYPES)}")
    return name


def c_shape(shape: Sequence[int]) -> "ctypes.Array[ctypes.c_int64]":
    return (ctypes.c_int64 * len(shape))(*shape)


def _dense_torch(tensor: Any, what: str) -> Dense:
    dtype = dtype_name(tensor.dtype, what)
    if tensor.layout != sys.modules["torch"].strided or tensor.is_nested or tensor.is_meta:
        raise InputError(f"{what} must be a dense tensor that holds data, not a sparse, nested or meta one")
    dense = tensor.detach().cpu().resolve_neg().contiguous()
    if dense.data_ptr() % dense.element_size():
        dense = dense.clone()
    address = dense.data_ptr()
    return Dense(
        dense, dtype, tuple(dense.shape), address or ctypes.addressof(_NO_ELEMENTS), address != tensor.data_ptr()
    )


def _dense_numpy(value: Any, what: str) -> Dense:
    dense = array = np.asarray(value)
    dtype = dtype_name(array.dtype, what)
    if not (array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative):
        dense = array.astype(array.dtype.newbyteorder("="), order="C")
    return Dense(dense, dtype, dense.shape, dense.ctypes.data, dense is not array)


def as_dense(value: Any, what: str) -> Dense:
    """The value's own memory where that is dense already, and otherwise a copy."""
    if not is_array(value):
        raise InputError(f"{what} must be a torch tensor or a NumPy array, not {type(value).__name__}")
    if value.ndim > MAX_RANK:
        raise InputError(f"{what} has {value.ndim} dimensions, and Pumice allows {MAX_RANK}")
    return _dense_torch(value, what) if is_torch(value) else _dense_numpy(value, what)


def check_writable(value: Any, what: str) -> None:
    if is_torch(value):
        writable = all(stride or size <= 1 for size, stride in zip(value.shape, value.stride(), strict=True))
    else:
        writable = isinstance(value, np.ndarray) and value.flags.writeable
    if not writable:
        raise InputError(f"the model writes to {what}, which is read-only or broadcast; pass a copy")


def write_back(value: Any, dense: Dense) -> None:
    """Makes the caller's array show what the model wrote to `dense`."""
    if not is_torch(value):
        if dense.copied:
            value[...] = dense.owner
        return
    torch = sys.modules["torch"]
    if dense.copied:
        with torch.inference_mode(value.is_inference()):
            value.detach().copy_(dense.owner)
    elif not value.is_inference():
        # Lets autograd notice that a tensor which it saved has changed.
        torch.autograd.graph.increment_version(value)


def read_tensor(pointer: int, as_torch: bool) -> Any:
    """Copies a pm_tensor into a new array. NumPy has no bfloat16, so there it becomes float32, which is exact."""
    pm = library()
    dtype = DTYPES[pm.pm_tensor_dtype(pointer)]
    shape = pm.pm_tensor_shape(pointer)[: pm.pm_tensor_rank(pointer)]
    if as_torch:
        torch = sys.modules["torch"]
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device="cpu")
        if tensor.nbytes:
            pm.pm_tensor_read(pointer, tensor.data_ptr(), tensor.nbytes)
        return tensor
    array = np.empty(shape, "uint16" if dtype == "bfloat16" else dtype)
    pm.pm_tensor_read(pointer, array.ctypes.data, array.nbytes)
    if dtype != "bfloat16":
        return array
    bits = array.astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)
