"""include/pumice.h, declared for ctypes. The shared library is opened on first use."""

import ctypes
import functools
import json
import os
import sys
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from pumice._errors import Error, InputError, Status

MAX_RANK = 8
ON_DEVICE = 1
# In the order of pm_dtype.
DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")


class Sized(ctypes.Structure):
    """A struct that begins with its own size, so that it can grow."""

    def __init__(self, **fields: object) -> None:
        super().__init__(ctypes.sizeof(self), **fields)


class Cancel(ctypes.Structure):
    _fields_ = (("requested", c_void_p), ("user", c_void_p))


class DeviceOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("limits", c_char_p),
        ("cache_dir", c_char_p),
        ("allocator", c_void_p),
        ("threads", c_int),
        ("cache_bytes", ctypes.c_uint64),
        ("in_background", ctypes.c_bool),
    )


class TuneOptions(Sized):
    _fields_ = (("size", c_size_t), ("seconds", ctypes.c_double), ("cancel", Cancel))


class CustomCall(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("input_count", c_int),
        ("output_count", c_int),
        ("input_names", POINTER(c_char_p)),
        ("inputs", POINTER(c_void_p)),
        ("outputs", POINTER(c_void_p)),
    )


CustomFunction = ctypes.CFUNCTYPE(c_void_p, c_void_p, POINTER(CustomCall))


class CustomOp(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("run", CustomFunction), ("user", c_void_p))


class ModelOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("precision", c_int),
        ("storage", c_int),
        ("storage_seed", c_uint64),
        ("cpu_ops", c_char_p),
        ("disable", c_char_p),
        ("cancel", Cancel),
        ("custom_ops", POINTER(CustomOp)),
        ("custom_op_count", c_int),
        ("require_gpu", c_bool),
        ("repeatable", c_bool),
        ("keep_fp32", c_char_p),
    )


class ProfileOptions(Sized):
    _fields_ = (("size", c_size_t), ("trace", c_bool))


ValueFunction = ctypes.CFUNCTYPE(None, c_void_p, c_char_p, c_char_p, c_void_p)


class VerifyOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("tolerance", ctypes.c_double),
        ("save_dir", c_char_p),
        ("on_value", ValueFunction),
        ("user", c_void_p),
    )


class Asset(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("data", c_char_p), ("bytes", c_size_t))


NoteFunction = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class CompileOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("quantize", c_char_p),
        ("group_size", c_int),
        ("precision", c_int),
        ("assets", POINTER(Asset)),
        ("asset_count", c_int),
        ("custom_ops", POINTER(CustomOp)),
        ("custom_op_count", c_int),
        ("threads", c_int),
        ("allocator", c_void_p),
        ("cancel", Cancel),
        ("note", NoteFunction),
        ("note_user", c_void_p),
    )


class MethodInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("input_count", c_int),
        ("output_count", c_int),
        ("structure", c_char_p),
    )


class TensorInfo(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("dtype", c_int),
        ("rank", c_int),
        ("min_shape", c_int64 * MAX_RANK),
        ("max_shape", c_int64 * MAX_RANK),
        ("example_shape", c_int64 * MAX_RANK),
        ("mutated", c_bool),
    )


class RunOptions(Sized):
    _fields_ = (
        ("size", c_size_t),
        ("method", c_char_p),
        ("outputs", POINTER(c_void_p)),
        ("output_count", c_int),
        ("cancel", Cancel),
    )


Functions = dict[str, list[Any]]

_OUT = POINTER(c_void_p)
_SHAPE = POINTER(c_int64)

# The functions that return a pm_status, with their arguments.
_FALLIBLE: Functions = {
    "pm_device_open": [POINTER(DeviceOptions), _OUT],
    "pm_describe_devices": [POINTER(DeviceOptions), _OUT],
    "pm_tune": [POINTER(DeviceOptions), POINTER(TuneOptions), _OUT],
    "pm_list_ops": [c_void_p, _OUT],
    "pm_tensor_create": [c_void_p, c_int, c_int, c_int, _SHAPE, _OUT],
    "pm_tensor_wrap": [c_void_p, c_int, c_int, _SHAPE, c_void_p, _OUT],
    "pm_tensor_load_npy": [c_void_p, c_char_p, _OUT],
    "pm_tensor_save_npy": [c_void_p, c_char_p],
    "pm_tensor_write": [c_void_p, c_void_p, c_size_t],
    "pm_tensor_read": [c_void_p, c_void_p, c_size_t],
    "pm_model_load": [c_void_p, c_char_p, POINTER(ModelOptions), _OUT],
    "pm_model_load_memory": [c_void_p, c_char_p, c_size_t, POINTER(ModelOptions), _OUT],
    "pm_compile": [c_char_p, c_char_p, POINTER(CompileOptions)],
    "pm_model_method_info": [c_void_p, c_char_p, POINTER(MethodInfo)],
    "pm_model_input_info": [c_void_p, c_char_p, c_int, POINTER(TensorInfo)],
    "pm_model_output_info": [c_void_p, c_char_p, c_int, POINTER(TensorInfo)],
    "pm_context_create": [c_void_p, _OUT],
    "pm_context_run": [c_void_p, POINTER(c_void_p), c_int, POINTER(RunOptions)],
    "pm_context_reset": [c_void_p],
    "pm_context_save_state": [c_void_p, c_void_p, c_size_t],
    "pm_context_restore_state": [c_void_p, c_char_p, c_size_t],
    "pm_context_explain": [c_void_p, c_char_p, _OUT],
    "pm_context_explain_kernels": [c_void_p, c_char_p, _OUT],
    "pm_context_start_verification": [c_void_p, POINTER(VerifyOptions)],
    "pm_context_finish_verification": [c_void_p, _OUT],
    "pm_context_read_state": [c_void_p, c_int, c_void_p, c_size_t],
    "pm_model_state_info": [c_void_p, c_int, POINTER(TensorInfo)],
    "pm_context_start_profile": [c_void_p, POINTER(ProfileOptions)],
    "pm_context_finish_profile": [c_void_p, _OUT],
}

# The others: the result, then the arguments.
_INFALLIBLE: Functions = {
    "pm_error_message": [c_char_p],
    "pm_report_json": [c_char_p, c_void_p],
    "pm_report_release": [None, c_void_p],
    "pm_device_release": [None, c_void_p],
    "pm_device_name": [c_char_p, c_void_p],
    "pm_tensor_release": [None, c_void_p],
    "pm_tensor_dtype": [c_int, c_void_p],
    "pm_tensor_rank": [c_int, c_void_p],
    "pm_tensor_shape": [_SHAPE, c_void_p],
    "pm_tensor_bytes": [c_size_t, c_void_p],
    "pm_model_release": [None, c_void_p],
    "pm_model_asset": [c_void_p, c_void_p, c_char_p, POINTER(c_size_t)],
    "pm_model_asset_name": [c_char_p, c_void_p, c_int],
    "pm_model_state_count": [c_int, c_void_p],
    "pm_model_method_count": [c_int, c_void_p],
    "pm_model_method_name": [c_char_p, c_void_p, c_int],
    "pm_context_release": [None, c_void_p],
    "pm_context_state_bytes": [c_size_t, c_void_p],
    "pm_context_output": [c_void_p, c_void_p, c_int],
}


def find_built(name: str, remedy: str) -> str:
    """A compiled file, which is in the package or else in the build folder of its checkout."""
    package = Path(__file__).resolve().parent
    places = (package / name, package.parent.parent / "build" / name)
    for place in places:
        if place.exists():
            return str(place)
    raise Error(f"found neither {places[0]} nor {places[1]}: {remedy}", Status.FILE)


def _find_library() -> str:
    name = {"darwin": "libpumice.dylib", "win32": "pumice.dll"}.get(sys.platform, "libpumice.so")
    return os.environ.get("PUMICE_LIBRARY") or find_built(name, "build Pumice, or set PUMICE_LIBRARY")


# Open devices by their settings.
shared_devices: weakref.WeakValueDictionary[tuple[object, ...], Any] = weakref.WeakValueDictionary()


def _raise_on_failure(code: Any, _function: Any, _arguments: Any) -> Any:
    if code:
        status = Status(code)
        if status == Status.DEVICE:
            shared_devices.clear()  # It may be lost, and the next load must not get it again.
        kind = InputError if status in (Status.INPUT, Status.ARGUMENT) else Error
        raise kind(decode(library().pm_error_message()), status)


def _declare(opened: ctypes.CDLL, fallible: Functions, infallible: Functions) -> ctypes.CDLL:
    for name, arguments in fallible.items():
        function = getattr(opened, name)
        function.argtypes, function.errcheck = arguments, _raise_on_failure
    for name, (result, *arguments) in infallible.items():
        function = getattr(opened, name)
        function.argtypes, function.restype = arguments, result
    return opened


@functools.cache
def library() -> ctypes.CDLL:
    """The shared library. Its functions raise an Error in place of returning a status."""
    path = _find_library()
    try:
        opened = ctypes.CDLL(path)
    except OSError as error:
        raise Error(f"can't load the Pumice library {path}: {error}", Status.FILE) from error
    return _declare(opened, _FALLIBLE, _INFALLIBLE)


def task_library(fallible: Functions, infallible: Functions) -> ctypes.CDLL:
    """The library, with a task's functions too, in tables like those above. A build may leave the tasks out."""
    if not hasattr(library(), "pm_tokenizer_load"):
        raise Error("this build of Pumice leaves out tokenizers and tasks (PUMICE_TASKS=OFF)", Status.UNSUPPORTED)
    return _declare(library(), fallible, infallible)


def encode(text: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise InputError(f"{text!r} holds a null character", Status.ARGUMENT)
    return encoded


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def create(function: Callable[..., None], *arguments: object) -> int:
    """Calls a function whose last argument receives a new handle, and returns the handle."""
    handle = c_void_p()
    function(*arguments, ctypes.byref(handle))
    return handle.value or 0


def read_report(function: Callable[..., None], *arguments: object) -> dict[str, Any]:
    report = create(function, *arguments)
    try:
        document: dict[str, Any] = json.loads(decode(library().pm_report_json(report)))
        return document
    finally:
        library().pm_report_release(report)


class Handle:
    """Owns a C handle until `release`, garbage collection or the interpreter's exit, whichever comes first.

    `needs` stays alive until then, and finalizers at exit run newest first, so no handle outlives its parent.
    The release waits for `lock`, since a daemon thread may be in a call at exit.
    """

    def __init__(
        self,
        pointer: int,
        release: Callable[[int], None],
        needs: object = None,
        lock: AbstractContextManager[object] | None = None,
    ) -> None:
        self.pointer = pointer
        self.release = weakref.finalize(self, self._finalize, pointer, release, needs, lock, os.getpid())

    @property
    def alive(self) -> bool:
        return bool(self.release.alive)

    @staticmethod
    def _finalize(
        pointer: int,
        release: Callable[[int], None],
        _needs: object,
        lock: AbstractContextManager[object] | None,
        process: int,
    ) -> None:
        # A forked child has none of the threads that a release would wait for.
        if process == os.getpid():
            with lock or nullcontext():
                release(pointer)
