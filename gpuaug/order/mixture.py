"""The order of a blend: which source, and which of its samples, stands at each position.

Each source is an endless stream of its own samples (`strands`), and a *draw* is an index in such a
stream. Positions are dealt to the sources (`dealing`), and each takes its source's next draw. Every
draw is taken exactly once, so what holds for a stream holds for that source in the blend.

All sources are handled together in arrays, so that a hundred cost no more Python than two.
"""

from collections.abc import Sequence
from typing import cast

import numpy as np

from gpuaug.core import philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.limits import MAX_POSITION
from gpuaug.order.base import Numbers, Order
from gpuaug.order.dealing import Dealer
from gpuaug.order.permutation import random_numbers
from gpuaug.order.shuffling import Shuffling
from gpuaug.order.strands import Strand, Streams

_ROTATIONS = philox.stream(0, philox.Purpose.BLEND)  # `strands` has the next three streams.


class Mixture(Order):
    """The epochs from number `epoch` on, each of `size` positions. The streams run on through them.

    With `in_turn` and no shuffle, an epoch has one source after the other, and `size` is the sum of
    the quotas. `first_batch_size` is the global batch size with which the run began.
    """

    def __init__(
        self,
        strands: Sequence[Strand],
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
        self._quotas = np.array([strand.quota for strand in strands])
        self._dealer = Dealer(self._quotas.tolist())
        self._streams = Streams(strands, shuffling, first_batch_size)

    def samples(self, positions: Sequence[int]) -> list[int]:
        epoch, position = np.divmod(np.asarray(positions, np.int64), self.size)
        epoch += self._first_epoch
        assign = self._one_after_another if self._in_turn else self._dealt
        source, draw = assign(epoch, position)
        return cast("list[int]", self._streams.samples(source, draw).tolist())

    def _one_after_another(self, epoch: Numbers, position: Numbers) -> tuple[Numbers, Numbers]:
        """Each position's source and draw. An epoch takes a quota of draws from each source."""
        ends = self._quotas.cumsum()
        source = ends.searchsorted(position, "right")
        quota = self._quotas[source]
        first_position = ends[source] - quota
        return source, epoch * quota + position - first_position

    def _dealt(self, epoch: Numbers, position: Numbers) -> tuple[Numbers, Numbers]:
        """Each position's source and draw, with the sources interleaved.

        The dealer's pattern repeats. If its period matched the batch size, a rank would always get
        the same sources. So the pattern is rotated within each global batch, by a random amount.
        """
        slot = position % self._batch_size
        start_in_epoch = position - slot
        length = np.minimum(self.size - start_in_epoch, self._batch_size)
        start = epoch * self.size + start_in_epoch  # The dealer counts on through all epochs.
        name = start if self._shuffling.reshuffle else start_in_epoch
        rotation = random_numbers(self._shuffling.seed, _ROTATIONS, name) % length

        dealt = self._dealer.deal(
            start + (slot + rotation) % length, marks=[start, start + rotation, start + length]
        )
        # The batch has this source's draws from `first` up to `end`. The rotation must move only
        # the pattern and not the draws, so they are counted anew from the batch's first slot.
        first, at_first_slot, end = dealt.before_marks
        draw = first + (dealt.before - at_first_slot) % (end - first)
        return dealt.source, self._streams.sorted_by_lane(dealt.source, draw, first, end)
