"""Deals positions to sources in proportion to their quotas, evenly and with no randomness.

Take two sources with the quotas a and b. Of the first n positions, the first source gets
round(n * a / (a + b)). So it gets position n just if that count rises from n to n + 1, and any
position can be looked up without dealing those before it.

More sources form a binary tree, in which each fork splits what it gets in that way. A fork is off
by at most a half, and each fork below it passes on only a share of that error. The tree is
Huffman's, whose shares shrink fast enough that no source is ever off by as much as 2.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpuaug.order.base import Numbers


class Dealt(NamedTuple):
    source: Numbers  # That gets each position.
    before: Numbers  # How many earlier positions that source got.
    before_marks: Numbers  # [marks, positions]: how many it got before each of the marks.


class _Fork(NamedTuple):
    left: int
    right: int
    left_quota: int
    quota: int  # Of both sides together.


class Dealer:
    """The tree's nodes are numbered: first the sources, then the forks, and the root last."""

    def __init__(self, quotas: Sequence[int]) -> None:
        self._sources = len(quotas)
        forks: list[_Fork] = []
        heap = sorted((quota, node) for node, quota in enumerate(quotas))
        while len(heap) > 1:
            left_quota, left = heapq.heappop(heap)
            right_quota, right = heapq.heappop(heap)
            fork = _Fork(left, right, left_quota, quota=left_quota + right_quota)
            heapq.heappush(heap, (fork.quota, self._sources + len(forks)))
            forks.append(fork)
        self._root = self._sources + len(forks) - 1
        self._forks = np.array(forks, [(name, np.int64) for name in _Fork._fields])

    def deal(self, positions: Numbers, marks: Sequence[Numbers]) -> Dealt:
        """Each of `marks` gives every position another one, up to which its source is counted."""
        nodes = np.full(len(positions), self._root)
        # How many positions a node got before the position itself (the first row) and each mark.
        # The root gets them all.
        counts = np.stack([positions, *marks])
        while len(descending := np.flatnonzero(nodes >= self._sources)):
            fork = self._forks.take(nodes[descending] - self._sources)
            at_fork = counts[:, descending]
            at_left = _share(at_fork, fork["left_quota"], fork["quota"])
            goes_left = _share(at_fork[0] + 1, fork["left_quota"], fork["quota"]) > at_left[0]
            nodes[descending] = np.where(goes_left, fork["left"], fork["right"])
            counts[:, descending] = np.where(goes_left, at_left, at_fork - at_left)
        return Dealt(source=nodes, before=counts[0], before_marks=counts[1:])


def _share(count: Numbers, part: Numbers, whole: Numbers) -> Numbers:
    """count * part / whole, rounded exactly, although the product may not fit in 64 bits.

    Floats give an estimate. Both products below wrap around, but their true difference is small,
    so it comes out right and corrects the estimate.
    """
    estimate = (count * (part / whole)).astype(np.int64)
    remainder = count * part - estimate * whole
    return estimate + (remainder + whole // 2) // whole
