import pickle
from collections import OrderedDict
from fractions import Fraction

import numpy as np
import pytest

from gpuaug.sources.lmdb.pickles import NotPlainError, load_plain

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


def test_arrays_of_objects_load_only_if_those_are_plain():
    strings = np.array([[b"a", b"bc", ""], [[1, 2], np.int8(3), None]], object)
    for array in strings, strings.T:
        assert repr(load_plain(pickle.dumps(array))) == repr(array)
    with pytest.raises(NotPlainError, match="Fraction"):
        load_plain(pickle.dumps(np.array([Fraction(1, 3)])))
    with pytest.raises(NotPlainError, match="Python objects"):
        load_plain(pickle.dumps(np.zeros(1, [("a", "i4"), ("b", "O")])))


def test_an_array_with_too_few_bytes_is_refused():
    data = pickle.dumps(np.frombuffer(b"abcd", np.uint8), 3).replace(b"C\x04abcd", b"C\x03abc")
    with pytest.raises(ValueError, match="do not fit"):
        load_plain(data)


def test_nothing_else_can_pass_for_a_dtype():
    """Here a mapping is given a `make`, whose result would reach numpy unchecked."""
    mapping = b"ccollections\nOrderedDict\n"
    dtype = mapping + b"(tR(dVmake\n" + mapping + b"sb"
    data = b"cnumpy._core.numeric\n_frombuffer\n(C\x00" + dtype + b"(K\x00tVC\ntR."
    with pytest.raises(AttributeError, match="_state"):
        load_plain(data)
