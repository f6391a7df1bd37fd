"""The feed of a blend."""

from dataclasses import replace
from functools import cached_property

from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.blends.blended import Blended
from gpuaug.feeds.plain import PlainFeed
from gpuaug.feeds.sorting import runs_in
from gpuaug.order.base import Order
from gpuaug.order.blend import BlendOrder
from gpuaug.order.schedule import GlobalBatch
from gpuaug.order.selected import Sampler
from gpuaug.order.shuffling import Shuffling
from gpuaug.sources.base import Contents

_MAX_LOOKS = 32  # Sources whose labels are looked at. Each other has at most 3% of a batch.


class BlendFeed(PlainFeed):
    source: Blended
    _runs_on = True

    @cached_property
    def origins(self) -> list[SourceOrigin]:
        return [leaf.origin for leaf in self.source.tree.leaves()]

    def prepare(self) -> None:
        shuffling = self.shuffling
        parts = self.source.sharded if shuffling.kind == "global" else shuffling.global_parts
        paths, samples = self.source.extent(set(parts).intersection(self.source.sharded))
        self.source.read_at_random(len(paths), samples)

    def _choose_shuffle(self, shuffling: Shuffling) -> Shuffling:
        """Decide shuffle=True for each source as if alone, but local ones share one budget."""
        blend = self.source
        self.schedule()  # It scans.
        local = [part for part in blend.sharded if not blend.is_remote_part(part)]
        cheap = set(local if self._sorting.is_cheap_at_random(*blend.extent(local)) else ())
        others = [part for part in blend.sharded if part not in cheap and blend.amounts[part]]
        largest = sorted(others, key=blend.amounts.__getitem__, reverse=True)[:_MAX_LOOKS]
        is_sorted = {part for part in largest if self._is_sorted(part)}
        if len(is_sorted) == len(others):
            return replace(shuffling, kind="global")
        return replace(shuffling, kind="window", global_parts=tuple(sorted(cheap | is_sorted)))

    def _is_sorted(self, part: int) -> bool:
        numbers = self.source.numbers_of(part)
        runs = [numbers[run.start : run.stop] for run in runs_in(len(numbers))]
        with self.source.peeking():
            return self._sorting.is_sorted(runs, self.source.read)

    def _lap_size(self, contents: Contents) -> int:
        return self.source.epoch_size

    def _samplers_for(self, shuffling: Shuffling) -> list[Sampler]:
        return self.source.samplers(shuffling)

    def _order(self, first: GlobalBatch) -> Order:
        return BlendOrder(
            self.source.stream_specs(self.shuffling.global_parts),
            size=self.source.epoch_size,
            in_turn=not self.source.tree.weighted,
            shuffling=self.shuffling,
            epoch=first.lap,
            first_batch_size=first.first_batch_size,
        )
