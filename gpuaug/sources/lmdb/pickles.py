"""Loads pickles of plain containers, numbers and numpy arrays, and runs nothing that they name.

numpy trusts a pickled state, which can pass bytes off as pointers. So it never sees one: stand-ins
take the states, and the arrays are then made through numpy's checked constructors.
"""

import io
import math
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

Makers = Mapping[str, Callable[..., Any]]

_SWAPPED = ">" if sys.byteorder == "little" else "<"


class NotPlainError(Exception):
    """The pickle holds something else. The message says what."""


def load_plain(data: bytes, extra: Makers | None = None) -> Any:
    """`extra` gives a function to call in place of each further "module.name"."""
    unpickler = _Unpickler(io.BytesIO(data))
    unpickler.makers = {**_MAKERS, **extra} if extra else _MAKERS
    value = unpickler.load()
    return _settle(value, {}) if unpickler.named else value


class _Unpickler(pickle.Unpickler):
    makers: Makers
    named = False

    def find_class(self, module: str, name: str) -> Any:
        current = module.replace("numpy.core", "numpy._core").replace("__builtin__", "builtins")
        maker = self.makers.get(f"{current}.{name}")
        if maker is None:
            raise NotPlainError(f"a {module}.{name}")
        self.named = True
        return partial(maker)  # A new object, since a pickle can set attributes on it.


class _Dtype:
    def __init__(self, code: str, *_: Any) -> None:
        self._code = code
        self._state: Any = None

    def __setstate__(self, state: Any) -> None:
        self._state = state

    def is_object(self) -> bool:
        return self._code in ("O8", "O4")

    def make(self) -> np.dtype[Any]:
        _, byte_order, subarray, names, fields, itemsize, *rest = self._state
        spec: Any = self._code
        if subarray:
            base, shape = subarray
            spec = (base.make(), shape)
        elif names:
            spec = {
                "names": names,
                "formats": [fields[name][0].make() for name in names],
                "offsets": [fields[name][1] for name in names],
                "itemsize": itemsize,
            }
        elif spec in ("M8", "m8"):
            _alignment, _flags, metadata = rest
            unit, count, *_ = metadata[1]
            spec += f"[{count}{unit.decode()}]"
        made: np.dtype[Any] = np.dtype(spec)
        if made.hasobject:
            raise NotPlainError("a dtype with Python objects")
        return made.newbyteorder() if byte_order == _SWAPPED else made


class _Array:
    def __init__(self, *_: Any) -> None:
        self.made: Any = None

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, data = state
        # A list holds Python objects, such as TensorFlow's strings.
        if isinstance(data, list) and _Dtype.is_object(dtype):
            self.made = np.fromiter(_settle(data, {}), object, len(data)).reshape(shape)
        else:
            self.made = _array(data, dtype, shape, "F" if fortran else "C")


def _array(data: Any, dtype: _Dtype, shape: Any, order: Any, axes: Any = None) -> Any:
    made = _Dtype.make(dtype)  # The pickle could have given anything a `make` of its own.
    if not isinstance(data, bytes | bytearray) or len(data) != math.prod(shape) * made.itemsize:
        raise ValueError("an array's bytes do not fit its shape")
    array = np.ndarray(shape, made, bytearray(data), order="F" if order == "F" else "C")
    return array if axes is None else array.transpose(axes)


def _from_buffer(*arguments: Any) -> _Array:
    """A real array on the pickle's stack could still be given a state."""
    array = _Array()
    array.made = _array(*arguments)
    return array


def _scalar(dtype: _Dtype, data: Any) -> Any:
    made = dtype.make()
    if not made.itemsize:  # An empty string.
        return made.type()
    scalar = _Array()
    scalar.made = _array(data, dtype, (), "C")[()]
    return scalar


def _settle(value: Any, done: dict[int, Any]) -> Any:
    """Put the real things in place of the stand-ins. What was shared stays shared."""
    if isinstance(value, _Array):
        return value.made
    if isinstance(value, _Dtype):
        return value.make()
    if not isinstance(value, dict | list | tuple | set | frozenset):
        return value
    if id(value) not in done:
        if isinstance(value, dict):
            items = [(_settle(key, done), _settle(part, done)) for key, part in value.items()]
        else:
            items = [_settle(part, done) for part in value]
        done[id(value)] = type(value)(items)
    return done[id(value)]


_MAKERS: Makers = {
    **{f"builtins.{made.__name__}": made for made in (bytearray, bytes, complex, frozenset, set)},
    "collections.OrderedDict": OrderedDict,
    "_codecs.encode": lambda text, _: text.encode("latin-1"),  # How protocol 2 spells bytes.
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy._core.multiarray._reconstruct": _Array,
    "numpy._core.multiarray.scalar": _scalar,
    "numpy._core.numeric._frombuffer": _from_buffer,
}
