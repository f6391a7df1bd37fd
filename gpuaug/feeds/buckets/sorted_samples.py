"""The samples of an opened source, sorted into buckets, and each bucket's share of an epoch."""

import hashlib
from bisect import bisect_right
from collections.abc import Callable, Container, Iterator, Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gpuaug.core.values.geometry import Size
from gpuaug.core.values.layouts import Sizes
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.blends.leaves import Leaf, Node
from gpuaug.feeds.buckets.bucketed import CHUNK, Bucketed, PackedSizes
from gpuaug.feeds.buckets.ratios import Chooser
from gpuaug.order.base import Numbers
from gpuaug.order.buckets import BucketedSource, Shares
from gpuaug.order.selection import Compact, Selection

# Finds the sizes of a leaf's selected samples. Its result has a row for each sample that is kept.
Measure = Callable[[Leaf], PackedSizes]


class SortedSamples:
    """It holds 9 bytes for each sample: its size, its bucket and its place in that."""

    def __init__(self, blend: Blended, buckets: Sequence[Size], measure: Measure) -> None:
        """The blend has been scanned. A leaf that no epoch draws on is not measured."""
        self._firsts = blend.firsts
        self._buckets = buckets
        chooser = Chooser(buckets)
        given = dict(_given_sizes(blend.tree))
        self._leaves: dict[int, _SortedLeaf] = {}
        for n, leaf in enumerate(blend.leaves):
            if blend.amounts[n]:
                sizes = given[leaf] if leaf in given else measure(leaf)
                self._leaves[n] = _SortedLeaf(leaf, sizes, chooser)
        self._amounts = {
            n: leaf.shares * float(blend.amounts[n]) for n, leaf in self._leaves.items()
        }
        if not blend.tree.weighted:  # An epoch has an exact count of each source.
            self._amounts = {n: _rounded(own).astype(float) for n, own in self._amounts.items()}
        # Each bucket's samples in an epoch.
        self.counts = _rounded(sum(self._amounts.values(), np.zeros(len(buckets))))

    def sizes(self, numbers: Sequence[int]) -> Sizes:
        found = np.empty((len(numbers), 2), np.int64)
        for row, number in enumerate(numbers):
            leaf = bisect_right(self._firsts, number) - 1
            found[row] = self._leaves[leaf].sizes[number - self._firsts[leaf]]
        return found

    def sources(self, shuffled: bool, in_lanes: Container[int]) -> list[BucketedSource]:
        """`in_lanes` has the places in the blend of the leaves with the window shuffle."""
        return [
            BucketedSource(self._firsts[n], *leaf.split(shuffled), self._amounts[n], n in in_lanes)
            for n, leaf in self._leaves.items()
        ]

    @cached_property
    def digests(self) -> dict[str, str]:
        """They tell these buckets and sizes from others, so that states can be checked."""
        sizes = hashlib.sha256()
        for leaf in self._leaves.values():
            for chunk in _selected(leaf.sizes, leaf.selection):
                narrow = "<u2" if chunk.itemsize == 2 or chunk.max() < 2**16 else "<u4"
                sizes.update(np.ascontiguousarray(chunk, narrow).data)
        buckets = hashlib.sha256(np.array(self._buckets, "<i8").data)
        return {"buckets": buckets.hexdigest()[:16], "sizes": sizes.hexdigest()[:16]}


class _SortedLeaf:
    def __init__(self, leaf: Leaf, sizes: PackedSizes, chooser: Chooser) -> None:
        self.sizes = sizes  # By number.
        self.selection = leaf.selection
        self._shards = leaf.counts
        self._splits: dict[Selection, list[Compact]] = {}
        # Two more numbers stand for a size that is unknown, and for a weight of 0.
        self._buckets = unknown = len(chooser.buckets)
        self._chosen = np.empty(len(sizes), np.min_scalar_type(unknown + 1))  # By number.
        for start in range(0, len(sizes), CHUNK):
            chunk = sizes[start : start + CHUNK]
            self._chosen[start : start + CHUNK] = chooser.choose(chunk)
            self._chosen[start : start + CHUNK][chunk[:, 0] == 0] = unknown
        self._counts = self._totals(None)
        if self._counts[unknown]:  # Bad samples go where there are most to stand in for them.
            self._chosen[self._chosen == unknown] = self._counts[:unknown].argmax()
            self._counts = self._totals(None)
        weights = self.selection.weights
        totals = (self._counts if weights is None else self._totals(weights))[:unknown]
        self.shares: Shares = totals / totals.sum()

    def split(self, shuffled: bool) -> tuple[Selection, Sequence[int], list[Compact]]:
        """Those fields of a BucketedSource. Without a shuffle, a Subset keeps its own order."""
        selection = self.selection.in_stored_order if shuffled else self.selection
        if selection not in self._splits:
            self._splits = {selection: self._places(selection)}
        return selection, self._shards, self._splits[selection]

    def _totals(self, weights: NDArray[np.float32] | None) -> Shares:
        """Each bucket's count or weight."""
        totals = np.zeros(self._buckets + 2)
        for n, chosen in enumerate(_selected(self._chosen, self.selection)):
            own = None if weights is None else weights[n * CHUNK : (n + 1) * CHUNK]
            totals += np.bincount(chosen, own, len(totals))
        return totals

    def _places(self, selection: Selection) -> list[Compact]:
        """A counting sort, chunk by chunk, since argsort would take 8 bytes for each sample."""
        places = np.empty(selection.size, np.min_scalar_type(selection.size))
        starts = (self._counts.cumsum() - self._counts).astype(np.int64).tolist()[: self._buckets]
        ends = list(starts)
        for n, chosen in enumerate(_selected(self._chosen, selection)):
            first = n * CHUNK
            if selection.weights is not None:
                chosen = np.where(selection.weights[first : first + CHUNK], chosen, self._buckets)
            order = chosen.argsort(kind="stable")
            bounds = chosen[order].searchsorted(np.arange(self._buckets + 1, dtype=chosen.dtype))
            for bucket, (start, end) in enumerate(pairwise(bounds.tolist())):
                places[ends[bucket] : ends[bucket] + end - start] = order[start:end] + first
                ends[bucket] += end - start
        return [places[start:end] for start, end in zip(starts, ends, strict=True)]


def _selected(by_number: PackedSizes, selection: Selection) -> Iterator[PackedSizes]:
    """The rows of the selected samples, in chunks."""
    for start in range(0, selection.size, CHUNK):
        places = slice(start, start + CHUNK)
        numbers = selection.numbers
        yield by_number[places] if numbers is None else by_number.take(numbers[places], axis=0)


def _given_sizes(node: Node) -> Iterator[tuple[Leaf, PackedSizes]]:
    """The sizes that each Bucketed has of its leaves, by number and no longer by place."""
    bucketed = node.part.source
    if not isinstance(bucketed, Bucketed):
        for child in node.children:
            yield from _given_sizes(child)
    elif bucketed.sizes is not None:
        first = 0
        for leaf, selection in zip(node.leaves(), node.selected, strict=True):
            sizes = bucketed.sizes[first : first + selection.size]
            first += selection.size
            if selection.numbers is not None:
                by_place, sizes = sizes, np.zeros((len(leaf.kept), 2), sizes.dtype)
                sizes[selection.numbers] = by_place
            yield leaf, sizes


def _rounded(amounts: Shares) -> Numbers:
    """Whole numbers with the same total, as far as none that is above 0 need become 0."""
    whole = np.diff(amounts.cumsum().round(), prepend=0).astype(np.int64)
    lost = (whole == 0) & (amounts > 0)
    whole[lost] = 1
    for _ in range(np.count_nonzero(lost)):
        whole[whole.argmax()] -= whole.max() > 1
    return whole
