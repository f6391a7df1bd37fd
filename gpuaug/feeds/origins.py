"""Which of the user's datasets a sample is from, and its number there."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuaug.core.values.record import Origin
from gpuaug.sources.base import FileSource, Source


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceOrigin(Origin):
    """With the places in which a cooker can look up other members."""

    source: Source  # Already scanned. It has all samples, whatever the subset.
    aux: Mapping[str, Any] = field(default_factory=dict)  # Sources, or names of shards or folders.


class Renumbered(FileSource):
    """Gives the samples of other sources under numbers of its own, for a feed's order."""

    @abstractmethod
    def own_number(self, number: int) -> int | None:
        """A sample's number in the dataset that it is from, if that is known."""


def own_number(source: Source, number: int) -> int | None:
    return source.own_number(number) if isinstance(source, Renumbered) else number
