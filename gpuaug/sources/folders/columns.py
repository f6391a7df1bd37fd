"""Takes one value for each sample from a list, an array or a pandas column, by position."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError

_CHUNK_ROWS = 1 << 16  # So many values are Python objects at a time.

Values = NDArray[Any] | list[Any]


class Column:
    """One of the caller's arguments. `name` is how errors call it."""

    def __init__(self, name: str, given: Any) -> None:
        single = isinstance(given, str | bytes) or getattr(given, "ndim", 1) == 0
        unordered = isinstance(given, Mapping | set | frozenset)
        if single or unordered or not isinstance(given, Iterable):
            raise SettingsError(
                f"{name} must be a list, an array or a pandas column, with a value for each "
                f"sample, not {checks.shown(given)}."
            )
        self.name = name
        self._rows: Any = given
        if isinstance(given, torch.Tensor):
            self._rows = (
                given.tolist() if given.dtype is torch.bfloat16 else given.numpy(force=True)
            )
        elif not hasattr(given, "__array__") and not isinstance(given, list | tuple | range):
            self._rows = list(given)

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def categories(self) -> list[Any] | None:
        """Those of a categorical pandas column."""
        found = getattr(getattr(self._rows, "dtype", None), "categories", None)
        return None if found is None else list(found)

    def chunks(self) -> Iterator[tuple[int, list[Any]]]:
        """Plain Python values, and the position of the first."""
        rows = getattr(self._rows, "iloc", self._rows)
        for start in range(0, len(self), _CHUNK_ROWS):
            chunk = rows[start : start + _CHUNK_ROWS]
            is_plain = isinstance(chunk, Sequence)
            yield start, list(chunk) if is_plain else np.asarray(chunk, object).tolist()

    def first_present(self) -> Any:
        """The first value that is not missing, or else None."""
        values = (value for _, chunk in self.chunks() for value in chunk)
        return next((value for value in values if not is_missing(value)), None)

    def values(self) -> Values:
        """A copy, which is an array if it came as an array of numbers."""
        if hasattr(self._rows, "__array__"):
            array = np.asarray(self._rows)
            if array.dtype.kind in "biuf":
                return array.copy()
        return [value for _, chunk in self.chunks() for value in chunk]

    def check_matches(self, paths: "Column") -> None:
        if len(self) != len(paths):
            raise SettingsError(
                f"There are {len(paths):,} paths, but {self.name} has {len(self):,} values."
            )
        if hasattr(self._rows, "iloc") and hasattr(paths._rows, "iloc"):
            index = self._rows.index
            other = paths._rows.index
            if not index.equals(other) and index.isin(other).all():
                raise SettingsError(
                    f"paths and {self.name} have the same pandas index in different orders. Take "
                    "both from one table, or pass .to_numpy() of each to pair them by position."
                )

    def missing(self, position: int, other_remedy: str = "") -> SettingsError:
        return SettingsError(
            f"{self.name} has no value at position {position:,}. Leave out such rows, as "
            f"table.dropna(subset=[...]) does{other_remedy}."
        )


def is_missing(value: Any) -> bool:
    """As an empty cell comes from pandas, numpy or the csv module."""
    if isinstance(value, str):
        return not value.strip()
    if isinstance(value, float | np.floating):
        return bool(np.isnan(value))
    return value is None or type(value).__name__ == "NAType"


def value_at(values: Values, number: int) -> Any:
    """A row of an array is copied, so that changing a batch does not change the source."""
    if isinstance(values, list):
        return values[number]
    return values.item(number) if values.ndim == 1 else values[number].copy()
