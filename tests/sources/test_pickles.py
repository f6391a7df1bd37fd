import pickle
from collections import OrderedDict

import numpy as np
import pytest

from gpuaug.sources.pickles import NotPlainError, load_plain

GRID = np.arange(24).reshape(2, 3, 4)
ARRAYS = [
    GRID.astype(np.uint8),
    GRID.astype(">f4").T,
    GRID.transpose(1, 0, 2),
    GRID[:, ::2],
    GRID > 5,
    np.zeros((0, 3), np.complex64),
    np.array(2.5, np.float16),
    np.array(["é", "abc"]),
    np.array([b"a", b"bc"]),
    np.array(["2020-01-02"], "M8[D]"),
    np.array([(1, (2.0, 3.0))], [("a", ">i2"), ("b", "f8", 2)]),
]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_arrays_load_as_they_were(protocol):
    for array, found in zip(ARRAYS, load_plain(pickle.dumps(ARRAYS, protocol)), strict=True):
        assert (type(found), found.dtype, found.shape) == (np.ndarray, array.dtype, array.shape)
        assert np.array_equal(found, array)
        assert found.flags.writeable


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_containers_and_numbers_load_as_they_were(protocol):
    scalars = np.int64(3), np.float32(0.5), np.True_, np.str_(""), np.bytes_(b"x"), np.dtype("u2")
    value = OrderedDict(a=[scalars, {np.int8(1): None}], b=({1}, frozenset("x"), 1j, b"", b"\xff"))
    value["c"] = bytearray(b"ab")
    assert repr(load_plain(pickle.dumps(value, protocol))) == repr(value)


def test_numpy_1_names_load():
    data = pickle.dumps((GRID, np.int64(7)), 3)
    assert data.count(b"numpy._core") == 2
    grid, seven = load_plain(data.replace(b"numpy._core", b"numpy.core"))
    assert (grid.tolist(), seven) == (GRID.tolist(), 7)


@pytest.mark.parametrize(
    "array", [np.array([b"x"], object), np.zeros(1, [("a", "i4"), ("b", "O")])]
)
def test_arrays_of_objects_are_refused(array):
    with pytest.raises(NotPlainError, match="Python objects"):
        load_plain(pickle.dumps(array))


def test_an_array_with_too_few_bytes_is_refused():
    data = pickle.dumps(np.frombuffer(b"abcd", np.uint8), 3).replace(b"C\x04abcd", b"C\x03abc")
    with pytest.raises(ValueError, match="do not fit"):
        load_plain(data)
