"""Some samples of another source, as torch's Subset and random_split choose them."""

import hashlib
from collections.abc import Iterator

import numpy as np

from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.values.entries import Entries
from gpuaug.core.values.record import Record
from gpuaug.samples.members import Members
from gpuaug.sources.base import Contents, Source


class Picked(Source):
    """The samples keep their keys, and are read as fast as those of the whole."""

    def __init__(self, whole: Source, numbers: Integers) -> None:
        """Negative numbers count from the end."""
        self._whole = whole
        self.classes = whole.classes
        self._numbers = numbers
        self.opens_each_image = whole.opens_each_image

    def __str__(self) -> str:
        return f"a subset of {self._whole}"

    def scan(self) -> Contents:
        whole = self._whole.scan()
        total = sum(whole.counts)
        outside = self._numbers[(self._numbers < -total) | (self._numbers >= total)]
        if len(outside):
            raise SettingsError(
                f"A Subset has the index {outside[0]:,}, but {self._whole} has {total:,} samples."
            )
        self._numbers = np.where(self._numbers < 0, self._numbers + total, self._numbers)
        digest = hashlib.sha256(whole.digest.encode() + self._numbers.astype("<i8").tobytes())
        return Contents([len(self._numbers)], digest.hexdigest()[:16], whole.faults)

    def read(self, number: int) -> Record:
        return self._whole.read(self._numbers.item(number))

    def locate(self, number: int) -> tuple[str, str]:
        return self._whole.locate(self._numbers.item(number))

    def entries(self, numbers: list[int], members: Members) -> Entries | None:
        return self._whole.entries(self._numbers[numbers].tolist(), members)

    def sample_keys(self) -> Iterator[str]:
        return (self.locate(number)[1] for number in range(len(self._numbers)))

    def close(self) -> None:
        self._whole.close()
