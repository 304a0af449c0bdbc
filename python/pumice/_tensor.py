"""Tensors that stay on the device between calls."""

import importlib
from collections.abc import Sequence
from typing import Any

import numpy.typing as npt

from pumice._arrays import as_dense, c_shape, read_tensor
from pumice._device import Device
from pumice._errors import InputError, Status
from pumice._library import DTYPES, ON_DEVICE, create, library


class Tensor:
    """A tensor in a device's memory, from `Model.to_device` or `Model.zeros`. It may outlive its model."""

    def __init__(self, device: Device, shape: Sequence[int], dtype: str) -> None:
        self.shape = tuple(shape)
        self.dtype = dtype
        pm = library()
        pointer = create(
            pm.pm_tensor_create, device.pointer, ON_DEVICE, DTYPES.index(dtype), len(self.shape), c_shape(self.shape)
        )
        self._handle = device.adopt_tensor(pointer)
        self._device_pointer = device.pointer

    def pointer(self, device: Device | None = None) -> int:
        """The pm_tensor, once it is known to be open, and on `device` if one is given."""
        if not self._handle.alive:
            raise InputError("the tensor is closed", Status.ARGUMENT)
        if device is not None and device.pointer != self._device_pointer:
            raise InputError("the tensor is on another device than the model; make it with this model's to_device")
        return self._handle.pointer

    def write(self, array: Any) -> None:
        """Replaces the elements with those of a NumPy array or torch tensor of the same dtype and shape."""
        dense = as_dense(array, "the array")
        if (dense.dtype, dense.shape) != (self.dtype, self.shape):
            raise InputError(f"expected {self.dtype} {list(self.shape)}, got {dense.dtype} {list(dense.shape)}")
        library().pm_tensor_write(self.pointer(), dense.address, dense.nbytes)

    def numpy(self) -> npt.NDArray[Any]:
        """A copy on the host. bfloat16 becomes float32."""
        array: npt.NDArray[Any] = read_tensor(self.pointer(), as_torch=False)
        return array

    def torch(self) -> Any:
        """A copy on the host, as a torch tensor."""
        importlib.import_module("torch")
        return read_tensor(self.pointer(), as_torch=True)

    def close(self) -> None:
        """Frees the memory now, rather than at garbage collection."""
        self._handle.release()

    def __reduce__(self) -> str:
        raise TypeError("a pumice.Tensor can't be copied or pickled; use its numpy()")

    def __repr__(self) -> str:
        return f"pumice.Tensor({self.dtype}, {list(self.shape)})"
