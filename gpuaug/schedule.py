"""Cuts epochs into global batches, and says where a loader stands among them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gpuaug.errors import SettingsError
from gpuaug.order import Order, Share, Shuffle, share


class Cursor(NamedTuple):
    """The next global batch. `layout` is the global batch size with which the epoch began."""

    epoch: int = 0
    position: int = 0
    layout: int | None = None


class Step(NamedTuple):
    """One global batch, as one rank sees it."""

    epoch: int
    start: int
    share: Share
    order: Order
    after: Cursor


@dataclass(frozen=True)
class Schedule:
    counts: Sequence[int]
    shuffle: Shuffle
    seed: int
    batch_size: int
    drop_last: bool
    rank: int
    world_size: int

    def __len__(self) -> int:
        return len(self._starts(0))

    def steps(self, cursor: Cursor) -> Iterator[Step]:
        """The rest of the cursor's epoch, or the next epoch if no whole batch is left of it."""
        if not len(self):
            raise SettingsError(
                f"drop_last=True leaves no batch: there are {sum(self.counts):,} samples, and a "
                f"step takes {self.batch_size * self.world_size:,}."
            )
        if not self._starts(cursor.position):
            cursor = Cursor(cursor.epoch + 1)
        starts = self._starts(cursor.position)
        layout = cursor.layout or starts.step
        order = Order(self.counts, self.shuffle, self.seed, cursor.epoch, layout)
        for start in starts:
            batch = range(start, min(start + starts.step, order.size))
            last = start == starts[-1]
            after = Cursor(cursor.epoch + 1) if last else Cursor(cursor.epoch, batch.stop, layout)
            yield Step(cursor.epoch, start, share(batch, self.rank, self.world_size), order, after)

    def _starts(self, position: int) -> range:
        size, samples = self.batch_size * self.world_size, sum(self.counts)
        return range(position, samples - size + 1 if self.drop_last else samples, size)
