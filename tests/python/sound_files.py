"""Writes sound in each format that Pumice reads, through libsndfile."""

import ctypes
import ctypes.util
from pathlib import Path
from typing import Any

import numpy

from bench.speech_models import RATE

# libsndfile's codes for a container and its encoding.
FORMATS = {"wav": 0x010002, "float.wav": 0x010006, "flac": 0x170002, "ogg": 0x200060, "opus": 0x200064, "mp3": 0x230082}
_WRITE = 0x20


class _SoundInfo(ctypes.Structure):
    _fields_ = (
        ("frames", ctypes.c_int64),
        *((name, ctypes.c_int) for name in ("rate", "channels", "format", "sections", "seekable")),
    )


def write_sound(path: Path, samples: Any, rate: int = RATE) -> Path:
    """Writes [frames] or [frames, channels] in the format that the name ends with."""
    sndfile = ctypes.CDLL(ctypes.util.find_library("sndfile") or "libsndfile.so.1")
    sndfile.sf_open.restype = ctypes.c_void_p
    frames = numpy.ascontiguousarray(samples[:, None] if samples.ndim == 1 else samples, numpy.float32)
    info = _SoundInfo(0, rate, frames.shape[1], FORMATS[path.name.partition(".")[2]])
    file = ctypes.c_void_p(sndfile.sf_open(bytes(path), _WRITE, ctypes.byref(info)))
    if not file:
        raise OSError(f"libsndfile can't write {path}")
    # The Vorbis encoder takes its memory from the stack, as much as a call gives it.
    for first in range(0, len(frames), 4096):
        piece = frames[first : first + 4096]
        sndfile.sf_writef_float(file, ctypes.c_void_p(piece.ctypes.data), ctypes.c_int64(len(piece)))
    sndfile.sf_close(file)
    return path
