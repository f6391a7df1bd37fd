"""Repeated augmentation: a slice of another order, with each of its samples several times.

Each sample of that slice is written down `repeats` times in a row, and the line is cut into global
batches. Within a batch, copies are then moved apart, since a rank's rows are adjacent:

    the line is a a a b b b c c c d d d, and global batches of 6 are [a b a b a b], [c d c d c d]
"""

from collections.abc import Sequence

import numpy as np

from gpuaug.order.base import Numbers, Order, Shuffling


class Repeats(Order):
    """A lap is as long as one of `inner`, which also begins with lap `epoch`.

    `first_batch_size` is the global batch size with which the run began. In a `stream`, batches
    run on from lap to lap.
    """

    def __init__(
        self, inner: Order, shuffling: Shuffling, epoch: int, first_batch_size: int, *, stream: bool
    ) -> None:
        self.size = inner.size
        self._inner = inner
        self._repeats = shuffling.repeats
        self._has_lanes = shuffling.kind == "window"
        self._first_lap = epoch
        self._batch_size = first_batch_size
        self._stream = stream
        self._distinct = -(-inner.size // shuffling.repeats)  # Samples in a lap.

    def samples(self, positions: Sequence[int]) -> list[int]:
        end = None if self._stream else self.size
        in_line = self._strided(np.asarray(positions, np.int64), end)
        lap, in_lap = np.divmod(in_line, self.size)
        index = in_lap // self._repeats
        if self._has_lanes:
            # One inner batch fills several of these. Each should have some of every lane.
            index = self._strided(index, self._distinct)
        # The slices take turns, so that an order which never changes still gives all its samples.
        turn = (self._first_lap + lap) % self._repeats
        inner = lap * self.size + (turn * self._distinct + index) % self.size
        return self._inner.samples(inner.tolist())

    def _strided(self, positions: Numbers, end: int | None) -> Numbers:
        """Permute each batch. With three repeats, one of 8 becomes 0 3 6, 1 4 7, 2 5.

        The last batch stops at `end`.
        """
        slot = positions % self._batch_size
        start = positions - slot
        length = self._batch_size if end is None else np.minimum(end - start, self._batch_size)
        shortest, longer_groups = np.divmod(length, self._repeats)
        in_longer = slot < longer_groups * (shortest + 1)
        group, place = np.where(
            in_longer,
            np.divmod(slot, shortest + 1),
            np.divmod(slot - longer_groups, np.maximum(shortest, 1)),
        )
        moved: Numbers = start + place * self._repeats + group
        return moved
