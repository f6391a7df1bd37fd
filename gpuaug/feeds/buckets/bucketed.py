"""Bucketed, and the checks of its arguments. Nothing here looks at the data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.geometry import Size
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.buckets.ratios import MAX_BUCKETS, MAX_SIDE
from gpuaug.feeds.wrappers import Selector, Wrapper, shown
from gpuaug.order.selection import Selection

CHUNK = 1 << 18  # Samples whose sizes are worked on at once, so that no copy of all is made.

_MAX_PHOTO_SIDE = 2**31 - 1

PackedSizes = NDArray[Any]  # [N, 2]: heights and widths, in 16 bits each if they fit.


class Bucketed(Selector):
    """A source whose batches each have one shape, that of the bucket of nearest aspect ratio.

        source = gpuaug.Bucketed(shards, gpuaug.aspect_buckets(1024))
        data = gpuaug.Dataset(source, 8, transform=[gpuaug.CropToBucket()])

    All ranks get the same shape in a step. The buckets are interleaved evenly, and each has one
    short batch in an epoch, unless `drop_last` drops it. A Subset, a Weighted or a Blend may be
    inside it or around it.

    Args:
        source: Anything that a `Dataset` takes as its source, but for a Repeated.
        buckets: A list of (height, width), as `aspect_buckets` gives.
        sizes: Each photo's upright (height, width), in a list, an array or a tensor, or as a table
            with those two columns. A photo of another size is a bad sample. By default the headers
            are read once, and the sizes are kept in the cache.
    """

    def __init__(self, source: Any, buckets: Sequence[Sequence[int]], sizes: Any = None) -> None:
        super().__init__(source)
        if any(_around_leaves(self.source)):
            raise SettingsError("A Bucketed cannot hold another. Keep the inner or the outer one.")
        self.buckets = _as_buckets(buckets)
        self._sizes = None if sizes is None else _as_sizes(sizes)

    def __repr__(self) -> str:
        sizes = "" if self._sizes is None else f", sizes=<{len(self._sizes):,} sizes>"
        return f"Bucketed({shown(self.source)}, <{len(self.buckets):,} buckets>{sizes})"

    @property
    def sizes(self) -> PackedSizes | None:
        """Those that were given, as an array [N, 2]."""
        return self._sizes

    def select(self, parts: Sequence[Selection]) -> list[Selection]:
        if self._sizes is not None:
            self._check_length("sizes", len(self._sizes), sum(part.size for part in parts))
        return list(parts)


def buckets_of(source: Any) -> tuple[Size, ...]:
    """The buckets of what a user gave as the source, or none. Raises if its parts disagree."""
    found = {leaf and leaf.buckets for leaf in _around_leaves(source)}
    if len(found) > 1:
        raise SettingsError(
            "All sources of a blend must have the same buckets. Put each in a Bucketed with one "
            "list, or the whole Blend in one Bucketed."
        )
    buckets = found.pop() or ()
    if buckets and any(part.shuffle_over_epochs_multiplier != 1 for part in _parts(source)):
        raise SettingsError(
            "Buckets shuffle each lap by itself, so their parts take no "
            "shuffle_over_epochs_multiplier. To draw with replacement, use gpuaug.Weighted."
        )
    return buckets


def _inside(source: Any) -> Sequence[Any]:
    if isinstance(source, Wrapper | Part):
        return [source.source]
    return source.parts if isinstance(source, Blend) else ()


def _around_leaves(source: Any) -> Iterator[Bucketed | None]:
    """Each Bucketed, and None for each source that is in none."""
    if isinstance(source, Bucketed):
        yield source
    elif not (inside := _inside(source)):
        yield None
    else:
        for inner in inside:
            yield from _around_leaves(inner)


def _parts(source: Any) -> Iterator[Part]:
    if isinstance(source, Part):
        yield source
    for inner in _inside(source):
        yield from _parts(inner)


def _as_buckets(given: Any) -> tuple[Size, ...]:
    listed = checks.items(list(given) if isinstance(given, Iterator) else given)
    if len(listed) > MAX_BUCKETS:
        raise SettingsError(
            f"There are {len(listed):,} buckets, and the limit is {MAX_BUCKETS:,}. Take fewer, as "
            "with a larger step."
        )
    pairs = list(map(checks.items, listed))
    if not pairs or any(len(pair) != 2 for pair in pairs):
        raise SettingsError(
            "buckets must be a list of (height, width), such as gpuaug.aspect_buckets(1024), not "
            f"{checks.shown(given)}."
        )

    def side(value: Any) -> int:
        return checks.integer("A bucket's side", value, 1, MAX_SIDE)

    return tuple(dict.fromkeys((side(height), side(width)) for height, width in pairs))


def _as_sizes(given: Any) -> PackedSizes:
    if callable(given):
        raise SettingsError(
            "sizes must be an array. Make one of a function with gpuaug.survey(source, function)."
        )
    values = _as_array(given)
    if values.ndim != 2 or values.shape[1] != 2 or not len(values):
        found = f"of shape {list(values.shape)}" if values.ndim else checks.shown(given)
        raise SettingsError(
            f"sizes must have a (height, width) for each sample, of shape [N, 2], not {found}. Two "
            "lists become that by np.column_stack([heights, widths])."
        )
    packed = np.empty(values.shape, np.uint16)
    for start in range(0, len(values), CHUNK):
        chunk = values[start : start + CHUNK]
        chunk = chunk if chunk.dtype.kind in "iuf" else _as_numbers(chunk)
        highest = float(chunk.max())
        is_whole = chunk.dtype.kind != "f" or np.array_equal(chunk, np.floor(chunk))
        if not (is_whole and chunk.min() >= 1 and highest <= _MAX_PHOTO_SIDE):
            is_good = (chunk == np.floor(chunk)) & (chunk >= 1) & (chunk / _MAX_PHOTO_SIDE <= 1)
            row = start + int(is_good.all(axis=1).argmin())
            raise SettingsError(
                f"sizes must be whole numbers of at least 1, but sizes[{row}] is "
                f"{checks.shown(values[row].tolist())}. Leave such samples out with gpuaug.Subset, "
                "or leave sizes out to have the headers read."
            )
        if highest > np.iinfo(packed.dtype).max:
            packed = packed.astype(np.uint32)
        packed[start : start + CHUNK] = chunk
    packed.flags.writeable = False
    return packed


def _as_array(given: Any) -> NDArray[Any]:
    """A table's columns are taken by their names, since most have the width first."""
    if isinstance(given, torch.Tensor):
        return (given.float() if given.dtype == torch.bfloat16 else given).numpy(force=True)
    if isinstance(given, np.ma.MaskedArray):
        return np.where(given.mask, np.nan, given.data)
    names = list(_column_names(given))
    heights, widths = (_columns_for(side, names) for side in ("height", "width"))
    try:
        if len(heights) == len(widths) == 1:
            return np.column_stack([np.asarray(given[name]) for name in heights + widths])
        values = np.asarray(given)
        is_column_of_pairs = values.ndim == 1 and values.dtype == object
        return np.array(values.tolist()) if is_column_of_pairs else values
    except ValueError:  # Lists of different lengths.
        return np.array(None)


def _column_names(table: Any) -> Any:
    if isinstance(table, Mapping):
        return table.keys()
    if isinstance(table, np.ndarray):
        return table.dtype.names or ()
    return getattr(table, "column_names", None) or getattr(table, "columns", ())


def _columns_for(side: str, names: list[Any]) -> list[Any]:
    exact = [name for name in names if str(name).lower() in (side, side[0])]
    return exact or [name for name in names if side in str(name).lower()]


def _as_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    """Floats, with NaN for whatever is no number, such as None or a text."""
    numbers = [checks.is_finite(n) and not isinstance(n, bool) for n in values.astype(object).flat]
    return np.where(np.reshape(numbers, values.shape), values.astype(object), np.nan).astype(float)
