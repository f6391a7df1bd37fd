"""What the command asks of the data that it packs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from gpuaug.core.errors import DataError
from gpuaug.core.native.decorators import Integers
from gpuaug.order.base import Numbers

OnBad = Callable[[DataError], None]  # It raises, unless the sample is to be skipped.


class Packed(NamedTuple):
    """One sample as it goes into a shard."""

    number: int
    members: dict[str, bytes]  # By extension.


class Input(ABC):
    """Samples by number. Its `str()` names it in errors."""

    classes: list[str]  # Their names, if those are known.
    splits: dict[str, Numbers]  # The samples of each, if it comes divided.

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def labels(self) -> Integers:
        """The labels of all samples, with NO_LABEL for those that have none."""

    @abstractmethod
    def shards(
        self, groups: Sequence[Numbers], scratch: Path, on_bad: OnBad
    ) -> Iterator[Iterator[Packed]]:
        """For each group of numbers, its good samples in order. `scratch` is a spare folder."""
