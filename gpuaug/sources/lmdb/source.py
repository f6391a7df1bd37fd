"""An LMDB file of pickled records, laid out as yogadl's cache, as a source."""

import hashlib
import io
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.core import checks
from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.values.record import Record
from gpuaug.pixels import pillow_images
from gpuaug.pixels.rgb import to_rgb
from gpuaug.sources.base import Contents, Stamp
from gpuaug.sources.items import ItemRecord
from gpuaug.sources.limit import Limited
from gpuaug.sources.lmdb.file import open_file, write_file
from gpuaug.sources.lmdb.pickles import Makers, NotPlainError, load_plain
from gpuaug.sources.storage.settings import local_path

_PROTOCOL = 4  # Fixed, so that a newer Python does not change the files.
_DIGESTED = 16  # Records in the digest, since all files of one length have equal keys.
_ANY_BYTES = "surrogateescape"

_FRAMEWORK = "tensorflow.python.framework"
_TENSORFLOW: Makers = {
    f"{_FRAMEWORK}.tensor_shape.TensorShape": lambda sides: None if sides is None else (*sides,),
    f"{_FRAMEWORK}.tensor_shape.Dimension": lambda side: side,
    f"{_FRAMEWORK}.dtypes.as_dtype": lambda name: name,
}


class Lmdb(Limited):
    """An LMDB file of pickled records, laid out as yogadl's cache, as the source of a `Dataset`.

        source = gpuaug.Lmdb.write("train.mdb", [(image, label), ...])  # Once.
        data = gpuaug.Dataset(gpuaug.Lmdb("train.mdb"), 256)

    A record is an image, a tuple that begins with one, or a dict. `len(source)`, `source.keys()`
    and `source[key]` give the records as they were stored, as does `source[number]`. It needs
    the lmdb package.

    Args:
        path: The local file, or a folder that holds it as data.mdb.
        allow_pickle: Whether to load records that hold more than plain containers, numbers and
            numpy arrays. Such a file can run any code, so allow it only for files that you trust.
    """

    def __init__(self, path: str | os.PathLike[str], *, allow_pickle: bool = False) -> None:
        self._path = local_path("An LMDB file", path)
        self._allow_pickle = checks.flag("allow_pickle", allow_pickle)
        self._file = open_file(self._path / "data.mdb" if self._path.is_dir() else self._path)
        keys = self._lookup("__keys__")
        if not isinstance(keys, list | tuple) or not all(isinstance(key, bytes) for key in keys):
            raise SettingsError(
                f"{self}: the file has no list of __keys__, so it is unfinished or not laid out "
                "as yogadl's. Write it with gpuaug.Lmdb.write."
            )
        self._keys = [key.decode(errors=_ANY_BYTES) for key in keys]

    @classmethod
    def write(
        cls,
        path: str | os.PathLike[str],
        records: Iterable[Any],
        *,
        shapes: Any = None,
        types: Any = None,
        allow_pickle: bool = False,
    ) -> "Lmdb":
        """Store the records in a new file, and open it. Tensors and Pillow images become arrays.

        `shapes` and `types` are stored as given, for yogadl. Without `allow_pickle`, a record that
        would need it to load is refused.
        """
        path = local_path("An LMDB file", path)
        checked = not checks.flag("allow_pickle", allow_pickle)
        if os.path.lexists(path):
            raise SettingsError(f"{path} exists already. Remove it, or choose another path.")

        def pairs() -> Iterator[tuple[bytes, bytes]]:
            yield b"__shapes__", _dump(shapes, "shapes", checked)
            yield b"__types__", _dump(types, "types", checked)
            keys = []
            for number, record in enumerate(records):
                keys.append(b"%08d" % number)
                yield keys[-1], _dump(record, f"Record {number:,}", checked)
            yield b"__keys__", pickle.dumps(keys, _PROTOCOL)

        write_file(path, pairs())
        return cls(path, allow_pickle=allow_pickle)

    def __str__(self) -> str:
        return str(self._path)

    def __repr__(self) -> str:
        allowed = ", allow_pickle=True" if self._allow_pickle else ""
        return f"{type(self).__name__}({str(self._path)!r}{allowed})"

    def __len__(self) -> int:
        return len(self._keys)

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __contains__(self, key: object) -> bool:
        return (key.decode(errors=_ANY_BYTES) if isinstance(key, bytes) else key) in self._key_set

    def __getitem__(self, key: str | bytes | int) -> Any:
        """The record as it was stored, by its key or its number."""
        if isinstance(key, int | np.integer):
            name = self._keys[key]
        elif key in self:
            name = key.decode(errors=_ANY_BYTES) if isinstance(key, bytes) else key
        else:
            raise KeyError(key)
        try:
            return self._load(name)
        except Fault as fault:
            raise self._error(fault, name) from fault.__cause__

    def keys(self) -> list[str]:
        return list(self._keys)

    @property
    def shapes(self) -> Any:
        """As stored, with TensorFlow's shapes as tuples. None if there are none."""
        return self._lookup("__shapes__")

    @property
    def types(self) -> Any:
        """As stored, with TensorFlow's types as their names. None if there are none."""
        return self._lookup("__types__")

    def scan(self) -> Contents:
        digest = hashlib.sha256(ascii(self._keys).encode())
        for key in self._keys[:: len(self) // _DIGESTED + 1]:
            try:
                digest.update(self._bytes(key) or b"")
            except Fault:  # It is reported when it is due.
                continue
        return Contents([len(self)], digest.hexdigest()[:16], [])

    def data_stamp(self, numbers: Sequence[int]) -> Stamp | None:
        if type(self).read is not Lmdb.read:  # It may give other images than the file has.
            return None
        path = self._path.resolve()
        name = f"{path} {hashlib.sha256(np.array(numbers).data).hexdigest()}"
        return Stamp.of_files(name, [path / "data.mdb" if path.is_dir() else path])

    def locate(self, number: int) -> tuple[str, str]:
        return str(self), self._keys[number]

    def read(self, number: int) -> Record:
        key = self._keys[number]
        return ItemRecord(str(self), key, self._load(key, limit=self._limit), self._limit)

    @cached_property
    def _key_set(self) -> frozenset[str]:
        return frozenset(self._keys)

    def _bytes(self, key: str, limit: int = sys.maxsize) -> bytes | None:
        return self._file.get(key.encode(errors=_ANY_BYTES), limit)

    def _lookup(self, key: str) -> Any:
        """One of the entries that describe the file."""
        try:
            return None if self._bytes(key) is None else self._load(key, _TENSORFLOW)
        except Fault as fault:
            raise self._error(fault, key) from fault.__cause__

    def _load(self, key: str, extra: Makers | None = None, limit: int = sys.maxsize) -> Any:
        data = self._bytes(key, limit)
        if data is None:
            raise Fault("is listed in __keys__, but is not in the file", "Write the file again")
        try:
            try:
                return load_plain(data, extra)
            except NotPlainError:
                if not self._allow_pickle:
                    raise
            return pickle.loads(data)
        except NotPlainError as found:
            raise Fault(
                f"holds {found}, and unpickling that could run any code",
                "If you trust the file, open it with allow_pickle=True",
                skippable=False,
            ) from None
        except Exception as error:  # A damaged pickle raises many kinds.
            raise Fault(f"cannot be unpickled ({error!r})", "Write the file again") from error

    def _error(self, fault: Fault, key: str) -> DataError:
        """Outside a Dataset there is nothing to skip."""
        return DataError(f"{self}: {key!r} {fault.problem}. {fault.advice}.", str(self), key)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            array = value.numpy(force=True)
        elif isinstance(value, Image.Image):
            array = _array_of(value)
        elif isinstance(value, np.memmap):
            array = np.asarray(value)
        else:
            return NotImplemented
        return array.__reduce_ex__(_PROTOCOL)


def _array_of(image: Image.Image) -> Any:
    """Refuse an image whose depth or orientation an array of levels would lose."""
    pillow_images.load(image)
    if image.mode.startswith(("I", "F")):
        problem = f"has the mode {image.mode}, with more than 8 bits"
    elif pillow_images.orientation_of(image) != 1 and not pillow_images.is_turned(image):
        problem = "has an EXIF orientation"
    else:
        return np.asarray(image) if image.mode == "L" else to_rgb(image)
    raise SettingsError(f"A Pillow image {problem}, which would be lost. Store its file's bytes.")


def _dump(value: Any, name: str, checked: bool) -> bytes:
    """With `checked`, only what will load again without `allow_pickle`."""
    file = io.BytesIO()
    try:
        _Pickler(file, _PROTOCOL).dump(value)
        if checked:
            load_plain(file.getvalue())
    except NotPlainError as found:
        raise SettingsError(
            f"{name} holds {found}, which could not be read back without running its pickle. "
            "Store plain containers, numbers and arrays, or pass allow_pickle=True."
        ) from None
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        raise SettingsError(f"{name} cannot be stored ({error}).") from error
    return file.getvalue()
