"""The order of a blend: which source, and which of its samples, stands at each position.

Each source is an endless stream of its own samples (`streams`), and a *draw* is an index in such a
stream. The positions are shared among the sources, and each takes its source's next draw. Every
draw is taken exactly once, so what holds for a stream holds for that source in the blend.

All sources are handled together in arrays, so that a hundred cost no more Python than two.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import SettingsError
from gpuaug.order.base import Numbers, Order, Shuffling
from gpuaug.order.permutation import random_numbers
from gpuaug.order.streams import Streams, StreamSpec

_ROTATIONS = philox.stream(0, philox.Purpose.BLEND)  # `streams` uses the next three.


class BlendOrder(Order):
    """The epochs from number `epoch` on, each of `size` positions. The streams run on through them.

    With `in_turn` and no shuffle, an epoch has one source after the other, and `size` is the sum of
    the quotas. `first_batch_size` is the global batch size with which the run began.
    """

    def __init__(
        self,
        specs: Sequence[StreamSpec],
        size: int,
        in_turn: bool,
        shuffling: Shuffling,
        epoch: int,
        first_batch_size: int,
    ) -> None:
        if callable(shuffling.kind):
            raise SettingsError("A blend takes no function as shuffle. Leave shuffle out.")
        if epoch * size > MAX_POSITION:
            raise SettingsError(
                f"Epoch {epoch:,} of the blend begins after more than {MAX_POSITION:,} samples. "
                "Lower the repetitions."
            )
        self.size = size
        self._first_epoch = epoch
        self._shuffling = shuffling
        self._batch_size = first_batch_size
        self._in_turn = in_turn and not shuffling.kind
        self._quotas = np.array([spec.quota for spec in specs])
        self._interleaver = Interleaver(self._quotas.tolist())
        self._streams = Streams(specs, shuffling, first_batch_size)

    def samples(self, positions: Sequence[int]) -> list[int]:
        epoch, position = np.divmod(np.asarray(positions, np.int64), self.size)
        epoch += self._first_epoch
        assign = self._one_after_another if self._in_turn else self._interleaved
        source, draw = assign(epoch, position)
        return cast("list[int]", self._streams.samples(source, draw).tolist())

    def _one_after_another(self, epoch: Numbers, position: Numbers) -> tuple[Numbers, Numbers]:
        """Each position's source and draw. An epoch takes a quota of draws from each source."""
        ends = self._quotas.cumsum()
        source = ends.searchsorted(position, "right")
        quota = self._quotas[source]
        first_position = ends[source] - quota
        return source, epoch * quota + position - first_position

    def _interleaved(self, epoch: Numbers, position: Numbers) -> tuple[Numbers, Numbers]:
        """Each position's source and draw, with the sources interleaved.

        That pattern repeats. If its period matched the batch size, a rank would always get
        the same sources. So the pattern is rotated within each global batch, by a random amount.
        """
        slot = position % self._batch_size
        start_in_epoch = position - slot
        length = np.minimum(self.size - start_in_epoch, self._batch_size)
        start = epoch * self.size + start_in_epoch  # The pattern runs on through all epochs.
        name = start if self._shuffling.reshuffle else start_in_epoch
        rotation = random_numbers(self._shuffling.seed, _ROTATIONS, name) % length

        source, (before, first, at_first_slot, end) = self._interleaver.assign(
            start + (slot + rotation) % length, marks=[start, start + rotation, start + length]
        )
        # The batch has this source's draws from `first` up to `end`. The rotation must move only
        # the pattern and not the draws, so they are counted anew from the batch's first slot.
        draw = first + (before - at_first_slot) % (end - first)
        return source, self._streams.sorted_by_lane(source, draw, first, end)


class _Fork(NamedTuple):
    left: int
    right: int
    left_quota: int
    quota: int  # Of both sides together.


class Interleaver:
    """Gives positions to sources in proportion to their quotas, evenly and with no randomness.

    Take two sources with the quotas a and b. Of the first n positions, the first source gets
    round(n * a / (a + b)). So it gets position n just if that count rises from n to n + 1, and any
    position can be looked up without those before it.

    More sources form a binary tree, in which each fork splits what it gets in that way. A fork is
    off by at most a half, and each fork below it passes on only a share of that error. The tree is
    Huffman's, whose shares shrink fast enough that no source is ever off by as much as 2.

    The tree's nodes are numbered: first the sources, then the forks, and the root last.
    """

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

    def assign(self, positions: Numbers, marks: Sequence[Numbers]) -> tuple[Numbers, Numbers]:
        """Each position's source, and counts of shape [1 + marks, positions].

        The counts say how many positions that source gets before the position itself, and before
        each of the marks, which are further positions.
        """
        nodes = np.full(len(positions), self._root)
        counts = np.stack([positions, *marks])  # The root gets all positions.
        while len(descending := np.flatnonzero(nodes >= self._sources)):
            fork = self._forks.take(nodes[descending] - self._sources)
            at_fork = counts[:, descending]
            at_left = _share(at_fork, fork["left_quota"], fork["quota"])
            goes_left = _share(at_fork[0] + 1, fork["left_quota"], fork["quota"]) > at_left[0]
            nodes[descending] = np.where(goes_left, fork["left"], fork["right"])
            counts[:, descending] = np.where(goes_left, at_left, at_fork - at_left)
        return nodes, counts


def _share(count: Numbers, quota: Numbers, whole: Numbers) -> Numbers:
    """count * quota / whole, rounded exactly, although the product may not fit in 64 bits.

    Floats give an estimate. Both products below wrap around, but their true difference is small,
    so it comes out right and corrects the estimate.
    """
    estimate = (count * (quota / whole)).astype(np.int64)
    remainder = count * quota - estimate * whole
    return estimate + (remainder + whole // 2) // whole
