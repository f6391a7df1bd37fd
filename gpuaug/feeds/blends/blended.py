"""A blend as a source, whose samples are numbered one leaf after the other, and its feed."""

import gc
import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from gpuaug.core.checks import MAX_POSITION
from gpuaug.core.errors import SettingsError
from gpuaug.core.system.lifetime import Lifetime
from gpuaug.core.values.record import Record
from gpuaug.core.values.runs import Entries
from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.blends.blend import Blend, Part
from gpuaug.feeds.blends.leaves import Leaf, Node, Opener
from gpuaug.feeds.blends.shard_set import ShardSection
from gpuaug.feeds.plain import PlainFeed
from gpuaug.order.base import LANES, Order, Shuffling
from gpuaug.order.blend import BlendOrder
from gpuaug.order.schedule import GlobalBatch
from gpuaug.order.selected import SelectionSampler
from gpuaug.order.streams import StreamSpec
from gpuaug.samples.members import Members
from gpuaug.sources.base import Contents, Source
from gpuaug.sources.classes import agreed, check_no_clash
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.ahead import ELSEWHERE
from gpuaug.sources.shards.catalog import Catalog
from gpuaug.sources.shards.source import Shards
from gpuaug.sources.storage import urls

T = TypeVar("T")

_PERIOD = 2**48  # Weights are rounded to whole parts of this.
_SHARDS_AT_ONCE = 4  # For each leaf, whose window may span several.
_MAX_LOOKS = 32  # Sources whose labels are looked at. Each other has at most 3% of a batch.


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which a large blend's many objects would set off often."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Blended(Source):
    """An opened blend. The shards of all leaves share one budget of open files and downloads.

    Its sample numbers include those that a Subset leaves out, since it is the order that chooses.
    """

    @_collector_paused()
    def __init__(self, blend: Blend | Part, reading: Reading, *, lazy: bool = False) -> None:
        """If `lazy`, a remote record fetches each member only when it is asked for."""
        opener = Opener(reading)
        root = Part(blend if isinstance(blend, Blend) else Blend([blend]))
        opener.note_servers(root)
        self.tree = Node([root], opener)
        self.leaves = list(self.tree.leaves())
        self._sections = list(opener.sections.values())
        self._others = list(opener.others.values())
        self._shards: Shards | None = None
        if self._sections:
            catalog = Catalog.joined(section.catalog for section in self._sections)
            at_once = LANES + _SHARDS_AT_ONCE * len(self.leaves)
            self._shards = Shards(catalog, reading, at_once, lazy=lazy)
        self._sources: list[Source] = (
            [self._shards, *self._others] if self._shards else self._others
        )
        self._as_stored = all(leaf.as_stored for leaf in self.leaves)
        self.firsts = [0]  # The number of each leaf's first sample, then the total.
        self.amounts: list[Fraction] = []  # Each leaf's samples in an epoch.
        self._total = Fraction()
        self._digests: list[str] = []

    def __str__(self) -> str:
        others = len(self.leaves) - 1
        first = self.leaves[0].name
        return f"{first} and {others:,} more" if others else first

    @cached_property
    def classes(self) -> list[str] | None:  # type: ignore[override]
        """Raises SettingsError if two leaves give one number to different names."""
        check_no_clash(
            ((leaf.name, leaf.source.classes) for leaf in self.leaves),
            "Give both one list of names, as gpuaug.ImageFolder(root, classes=names) and "
            "gpuaug pack --classes do. Or renumber them with a function as label=",
        )
        return agreed(leaf.source.classes for leaf in self.leaves)

    @property
    def crowded(self) -> bool:
        return self._shards is not None and self._shards.crowded

    @property
    def paths(self) -> list[str]:
        """What each count of `scan` is of."""
        return [path for leaf in self.leaves for path in leaf.paths]

    def scan(self, exact: bool = False) -> Contents:
        """If `exact`, no count that lies beside a shard is trusted."""
        found = {id(self._shards): self._shards.scan(exact)} if self._shards else {}
        found |= {id(source): source.scan() for source in self._others}
        self._digests = [contents.digest for contents in found.values()]
        faults = [fault for contents in found.values() for fault in contents.faults]
        if self._shards:
            ShardSection.attach_all(self._sections, self._shards, found[id(self._shards)])
        for leaf in self.leaves:
            leaf.measure((found.get(id(leaf.source)) or leaf.source.scan()).counts)
        self.tree.select()
        self.amounts, self._total = self.tree.epoch()
        if not self.tree.weighted:  # Round down to whole samples, but not to none.
            self.amounts = [Fraction(max(int(n), 1) if n else 0) for n in self.amounts]
            self._total = sum(self.amounts, Fraction())
        if self._total > MAX_POSITION:
            raise SettingsError(
                f"{self}: an epoch would have more than {MAX_POSITION:,} samples. Lower the "
                "repetitions, which multiply in nested blends. For an endless stream, give the "
                "Dataset steps_per_epoch=math.inf."
            )
        counts = [count for leaf in self.leaves for count in leaf.counts]
        self.firsts = [0, *accumulate(len(leaf.kept) for leaf in self.leaves)]
        return Contents(counts, self._digest(), faults)

    def recognises(self, digest: str) -> bool:
        mixing, _, shards = digest.partition("+")
        own_mixing, _, _ = self._digest().partition("+")
        if not self._shards or mixing != own_mixing:
            return False
        return self._shards.recognises(shards)

    def read(self, number: int) -> Record:
        leaf, own = self._find(number)
        return leaf.read(own)

    def bulk_entries(self, numbers: list[int], members: Members) -> Entries | None:
        if not self._shards or not self._shards.pool.in_bulk or not self._as_stored:
            return None
        return self._shards.bulk_entries(self._in_shards(numbers), members)

    def locate(self, number: int) -> tuple[str, str]:
        leaf, own = self._find(number)
        return leaf.source.locate(own)

    def sample_keys(self) -> Iterator[str]:
        for leaf in self.leaves:
            run = leaf.kept.run
            excluded = set(leaf.kept.excluded)
            keys = enumerate(leaf.source.sample_keys())
            yield from (key for own, key in keys if own in run and own not in excluded)

    def member_names(self) -> Iterator[str]:
        if any("label" in section.shards.fields for section in self._sections):
            yield "cls"
        for source in self._sources:
            yield from source.member_names()

    def own_number(self, number: int) -> int:
        _, own = self._find(number)
        return own

    def read_ahead(
        self,
        lifetime: Lifetime,
        batches: Iterator[T],
        numbers_of: Callable[[T], list[int]],
        window: int,
    ) -> Iterator[T]:
        if not self._shards:
            return batches
        return self._shards.read_ahead(
            lifetime, batches, lambda batch: self._in_shards(numbers_of(batch)), window
        )

    def close_files(self) -> None:
        for source in self._sources:
            source.close_files()

    def read_at_random(self, shards: int, samples: int) -> None:
        if self._shards:
            self._shards.read_at_random(shards, samples)

    def peeking(self) -> AbstractContextManager[None]:
        return self._shards.peeking() if self._shards else super().peeking()

    @property
    def epoch_size(self) -> int:
        return math.ceil(self._total)

    @property
    def is_remote(self) -> bool:
        """Whether any of its shards is remote."""
        return self._shards is not None and not self._shards.pool.in_bulk

    def selected(self, at_once: int) -> Iterator[list[int]]:
        """The numbers of the samples that its selectors keep, in their order, in short lists."""
        for first, leaf in zip(self.firsts, self.leaves, strict=False):
            size = leaf.selection.size
            for start in range(0, size, at_once):
                places = np.arange(start, min(start + at_once, size))
                yield (first + leaf.selection.numbers_at(places)).tolist()

    def _find(self, number: int) -> tuple[Leaf, int]:
        number %= self.firsts[-1]  # With repetitions, an epoch has more positions than that.
        place = bisect_right(self.firsts, number) - 1
        leaf = self.leaves[place]
        return leaf, leaf.kept[number - self.firsts[place]]

    def _in_shards(self, numbers: list[int]) -> list[int]:
        """Turn the blend's sample numbers into those of the one source that has all shards."""
        found = map(self._find, numbers)
        return [leaf.section.first + own if leaf.section else ELSEWHERE for leaf, own in found]

    def stream_specs(self, at_random: Collection[int] = ()) -> list[StreamSpec]:
        """A stream for each leaf in use. Those whose index is in `at_random` shuffle globally."""
        scale = _PERIOD / self._total if self.tree.weighted else 1
        specs = []
        first = 0
        for n, (leaf, amount) in enumerate(zip(self.leaves, self.amounts, strict=True)):
            size = leaf.selection.size
            if amount:
                quota = math.ceil(amount * scale)
                shard = 0 if n in at_random else leaf.samples_per_shard
                density = leaf.selection.density(leaf.counts)
                specs.append(StreamSpec(first, size, quota, leaf.multiplier, shard, density))
            first += size
        return specs

    def _digest(self) -> str:
        """The mixture's digest, a plus, and the shards' own, which `recognises` checks apart."""
        others = self._digests[1:] if self._shards else self._digests
        leaves = [(leaf.kept.run, leaf.kept.excluded) for leaf in self.leaves]
        specs = [(s.first, s.size, s.quota, s.multiplier, s.shard) for s in self.stream_specs()]
        mixing: Any = others, leaves, specs, self.tree.weighted
        own = hashlib.sha256(ascii(mixing).encode()).hexdigest()[:16]
        return f"{own}+{self._digests[0]}" if self._shards else own


class BlendFeed(PlainFeed):
    """Interleaves the streams of a blend's leaves, which run on from epoch to epoch."""

    source: Blended
    _runs_on = True

    @cached_property
    def origins(self) -> list[SourceOrigin]:
        return [leaf.origin for leaf in self.source.leaves]

    def prepare(self) -> None:
        shuffling = self.shuffling
        places = set(self._sharded)
        if shuffling.kind != "global":
            places.intersection_update(shuffling.global_parts)
        paths, samples = self._shards_of(places)
        self.source.read_at_random(len(paths), samples)

    @property
    def _sharded(self) -> list[int]:
        """The places of the leaves that are shards."""
        return [n for n, leaf in enumerate(self.source.leaves) if leaf.section]

    def _shards_of(self, places: Iterable[int]) -> tuple[list[str], int]:
        """The shards of these leaves, and how many samples they hold. Leaves may share theirs."""
        sections = {self.source.leaves[n].section for n in places}
        paths = [path for section in sections if section for path in section.paths]
        return paths, sum(sum(section.scan().counts) for section in sections if section)

    def _choose_shuffle(self, shuffling: Shuffling) -> Shuffling:
        """Decide shuffle=True for each source as if alone, but local ones share one budget."""
        blend = self.source
        self.schedule()  # It scans.
        local = [n for n in self._sharded if not any(map(urls.is_remote, blend.leaves[n].paths))]
        cheap = set(local if self._sorting.is_cheap_at_random(*self._shards_of(local)) else ())
        others = [n for n in self._sharded if n not in cheap and blend.amounts[n]]
        largest = sorted(others, key=blend.amounts.__getitem__, reverse=True)[:_MAX_LOOKS]
        is_sorted = {n for n in largest if self._is_sorted(range(*blend.firsts[n : n + 2]))}
        if len(is_sorted) == len(others):
            return replace(shuffling, kind="global")
        return replace(shuffling, kind="window", global_parts=tuple(sorted(cheap | is_sorted)))

    def _lap_size(self, contents: Contents) -> int:
        return self.source.epoch_size

    def _samplers_for(self, shuffling: Shuffling) -> list[SelectionSampler]:
        leaves = self.source.leaves
        if all(leaf.selection.is_whole for leaf in leaves):
            return []
        kinds = dict.fromkeys(shuffling.global_parts, "global")
        return [
            leaf.sampler(kinds.get(n, shuffling.kind), self.source.firsts[n])
            for n, leaf in enumerate(leaves)
        ]

    def _order(self, first: GlobalBatch) -> Order:
        return BlendOrder(
            self.source.stream_specs(set(self.shuffling.global_parts)),
            size=self.source.epoch_size,
            in_turn=not self.source.tree.weighted,
            shuffling=self.shuffling,
            epoch=first.lap,
            first_batch_size=first.first_batch_size,
        )
