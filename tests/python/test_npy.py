"""The library's .npy reader and writer, against NumPy's own."""

import hypothesis.extra.numpy as arrays
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pumice
from pumice._arrays import read_tensor
from pumice._device import open_device
from pumice._library import create, encode, library

DTYPES = ["?", "u1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("npy")


def load_and_save(path):
    """What the library reads from a file, and what NumPy reads from the library's copy of it."""
    pm, device, copy = library(), open_device("reference", "native", "", None), path.with_name("copy.npy")
    tensor = create(pm.pm_tensor_load_npy, device.pointer, encode(path))
    try:
        pm.pm_tensor_save_npy(tensor, encode(copy))
        return read_tensor(tensor, as_torch=False), np.load(copy)
    finally:
        pm.pm_tensor_release(tensor)


def assert_loads_as(path, expected):
    for actual in load_and_save(path):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert actual.tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    data=st.data(),
    shape=arrays.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4),
    byte_order=st.sampled_from("<>"),
    order=st.sampled_from("CF"),
    version=st.sampled_from([(1, 0), (2, 0), (3, 0)]),
)
def test_any_array_keeps_its_bits(folder, dtype, data, shape, byte_order, order, version):
    array = data.draw(arrays.arrays(dtype, shape, fill=st.nothing() if np.prod(shape) < 50 else None))
    with open(folder / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array.astype(array.dtype.newbyteorder(byte_order), order=order), version)
    assert_loads_as(folder / "x.npy", array)


@pytest.mark.parametrize("shape", [(), (0,), (3, 0, 2), (7,), (2, 3, 1, 2, 3, 2, 1, 4)])
def test_edge_shapes_in_fortran_order(folder, shape):
    array = np.arange(np.prod(shape), dtype="f4").reshape(shape)
    np.save(folder / "x.npy", array.astype(">f4", order="F"))
    assert_loads_as(folder / "x.npy", array)


def test_bfloat16_is_read_and_saved_as_float32(folder):
    array = np.array([1.5, -3e38, np.inf, 1e-20], ml_dtypes.bfloat16)
    np.save(folder / "x.npy", array)
    assert_loads_as(folder / "x.npy", array.astype(np.float32))


@pytest.mark.parametrize(
    ("dtype", "words"),
    [
        (object, "pickled Python objects"),
        ([("a", "f4"), ("é", "i4")], "structured"),
        ("c8", "complex"),
        ("U3", "strings"),
        ("S3", "strings"),
        ("u2", "unsigned"),
        ("u4", "unsigned"),
        ("u8", "unsigned"),
        ("M8[s]", "dates"),
        ("V2", "a type that Pumice lacks"),
    ],
)
def test_other_dtypes_are_named(folder, dtype, words):
    np.save(folder / "x.npy", np.zeros(2, dtype))
    with pytest.raises(pumice.Error, match=f"x.npy.*{words}") as caught:
        load_and_save(folder / "x.npy")
    assert caught.value.status == pumice.Status.UNSUPPORTED


def test_other_files_are_named(folder):
    np.savez(folder / "x.npz", x=np.zeros(2))
    np.savetxt(folder / "x.txt", np.zeros(2))
    for name, words in [("x.npz", "such as an .npz"), ("x.txt", "not a NumPy .npy file"), ("none", "No such file")]:
        with pytest.raises(pumice.Error, match=f"{name}.*{words}"):
            load_and_save(folder / name)
