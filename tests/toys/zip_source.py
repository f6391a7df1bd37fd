"""A model of a new source: the images in a zip file, with a folder for each class."""

import hashlib
import os
import threading
import zipfile
import zlib
from typing import Any

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import IMAGE_EXTENSIONS, Record, kind
from gpuaug.sources.base import Contents, Source


class ZipImages(Source):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        self._archive = zipfile.ZipFile(self._path)
        self._lock = threading.Lock()
        names = self._archive.namelist()
        self._keys = sorted(name for name in names if kind(name).lower() in IMAGE_EXTENSIONS)
        self.classes = sorted({key.partition("/")[0] for key in self._keys})

    def __str__(self) -> str:
        """Names the source in errors."""
        return self._path

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled Dataset opens the file anew."""
        return ZipImages, (self._path,)

    def scan(self) -> Contents:
        """The digest lets a Dataset refuse a state that was saved on other data."""
        checksums = [(key, self._archive.getinfo(key).CRC) for key in self._keys]
        digest = hashlib.sha256(ascii(checksums).encode()).hexdigest()
        return Contents(counts=[len(self._keys)], digest=digest[:16], faults=[])

    def locate(self, number: int) -> tuple[str, str]:
        """Names a sample in errors, without reading it."""
        return self._path, self._keys[number]

    def read(self, number: int) -> Record:
        """Many threads call it at once. A Fault makes a bad sample, which `on_error` judges."""
        key = self._keys[number]
        try:
            with self._lock:
                image = self._archive.read(key)
        except (zipfile.BadZipFile, zlib.error) as error:
            raise Fault(f"cannot be unzipped ({error})", "Download the file again") from error
        label = self.classes.index(key.partition("/")[0])
        return Record(self._path, key, names=("image", "cls"), held={0: image, 1: label})
