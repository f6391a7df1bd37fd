"""A blend as a tree of opened sources, and how much of an epoch each gets."""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence, Set
from fractions import Fraction
from itertools import accumulate, pairwise
from operator import mul
from typing import Any, NamedTuple

from gpuaug.core.errors import SettingsError
from gpuaug.core.values.record import Record
from gpuaug.feeds.base import SourceOrigin
from gpuaug.feeds.blends.blend import Blend, End, Part, cut, is_weighted, source_key
from gpuaug.feeds.blends.mapped import Field, MappedRecord
from gpuaug.feeds.blends.shard_set import ShardSection, ShardSet
from gpuaug.feeds.wrappers import Selector, Weighted, total_weights
from gpuaug.order.base import Shuffle
from gpuaug.order.selected import SelectionSampler
from gpuaug.order.selection import Selection
from gpuaug.sources.adopt import adopt
from gpuaug.sources.base import Source
from gpuaug.sources.settings import Reading
from gpuaug.sources.shards.catalog import Finder
from gpuaug.sources.shards.paths import as_names
from gpuaug.sources.storage import urls

_MAX_MULTIPLIER = 2**30  # The product over nested parts. A lap must fit in an int64.


class Kept:
    """A run of a source's samples, less a few."""

    def __init__(self, run: range, excluded: Sequence[int] = ()) -> None:
        self.run = run
        self.excluded = sorted(number for number in excluded if number in run)
        # For each excluded sample, how many kept ones come before it.
        self._steps = [number - run.start - i for i, number in enumerate(self.excluded)]

    def __len__(self) -> int:
        return len(self.run) - len(self.excluded)

    def __getitem__(self, place: int) -> int:
        return self.run.start + place + bisect_right(self._steps, place)

    def before(self, number: int) -> int:
        """How many of the kept samples have a lower number."""
        return bisect_left(self.run, number) - bisect_left(self.excluded, number)


class Leaf:
    """One source. `parts` lead to it from the root."""

    def __init__(self, parts: Sequence[Part], opener: "Opener") -> None:
        source, section = opener.open(parts[-1].source)
        self.source = source
        self.section = section  # The same source, if it is shards.
        self.name = str(source)
        self._parts = parts
        self._fields = section.shards.fields if section else {}
        self._decoder = opener.decoder
        inside_out = parts[::-1]  # So that an outer part's value wins.
        subflavors = {k: v for part in inside_out for k, v in (part.subflavors or {}).items()}
        aux = {k: v for part in inside_out for k, v in (part.aux or {}).items()}
        loader = section.shards.loader if section else ""
        self.origin = SourceOrigin(self.name, subflavors, source=source, aux=aux, loader=loader)
        self.multiplier: int | None = 1
        for part in parts:
            self.multiplier = _combined_multiplier(
                self.multiplier, part.shuffle_over_epochs_multiplier
            )
        if (self.multiplier or 0) > _MAX_MULTIPLIER:
            raise SettingsError(
                f"{self.name}: its parts' shuffle_over_epochs_multiplier multiply to more than "
                f"{_MAX_MULTIPLIER:,}. To draw with replacement, give -1."
            )
        self.kept = Kept(range(0))
        self.stored_counts: Sequence[int] = [0]  # All samples in each shard.
        self.counts = [0]  # The kept samples in each shard.
        self.selection = Selection(0)  # Among the kept samples.

    def measure(self, counts: Sequence[int]) -> None:
        """Work out which samples are kept, from the counts of the source's shards."""
        run = cut(sum(counts), _subsets(self._parts), self.name)
        self.stored_counts = counts
        self.kept = Kept(run, self.section.excluded if self.section else ())
        ends = map(self.kept.before, accumulate(counts, initial=0))
        self.counts = [end - start for start, end in pairwise(ends)]
        self.selection = Selection(len(self.kept))

    def read(self, number: int) -> Record:
        record = self.source.read(number)
        if self._fields:
            record = MappedRecord(record, self._fields, self._decoder)
        record.origin = self.origin
        return record

    def sampler(self, shuffle: Shuffle, first: int) -> SelectionSampler:
        """Its sampler in a blend with this shuffle, where its samples count from `first`."""
        if not (shuffle and self.multiplier):
            shuffle = False
        elif not self.section:
            shuffle = "global"
        return SelectionSampler(self.selection, self.counts, shuffle, first)

    @property
    def as_stored(self) -> bool:
        """Whether its samples are those of shards, with no field map."""
        return self.section is not None and not self._fields

    @property
    def maps_image(self) -> Field | None:
        """Where a field map says that the image is, if it does."""
        return self._fields.get("image")

    @property
    def paths(self) -> list[str]:
        """What each of `counts` is of."""
        return self.section.paths if self.section else [self.name] * len(self.counts)

    @property
    def samples_per_shard(self) -> int:
        """On average, or 0 if there are no shards."""
        used = sum(map(bool, self.selection.counts(self.counts)))
        return self.selection.size // used if self.section and used else 0


class Epoch(NamedTuple):
    """One epoch of a node. It keeps its total, since fractions such as 1 / n are slow to add up."""

    amounts: list[Fraction]  # How many samples each leaf gives.
    total: Fraction


class Node:
    """A leaf, a blend of other nodes, or a selector around one. `parts` lead to it."""

    def __init__(self, parts: Sequence[Part], opener: "Opener") -> None:
        self.part = parts[-1]
        self._parts = parts
        inner = _inner_parts(self.part.source)
        self.children = [Node([*parts, part], opener) for part in inner]
        self.leaf = None if inner else Leaf(parts, opener)
        self.selected: list[Selection] = []  # By its selector, of each leaf.

    @property
    def weighted(self) -> bool:
        """Whether there are weights anywhere below. If not, an epoch's counts are exact."""
        if isinstance(self.part.source, Weighted) and len(list(self.leaves())) > 1:
            return True
        return any(child.part.weight is not None or child.weighted for child in self.children)

    def leaves(self) -> Iterator[Leaf]:
        if self.leaf:
            yield self.leaf
        for child in self.children:
            yield from child.leaves()

    def select(self) -> None:
        """Apply the selectors here and below to the measured leaves, the innermost first."""
        for child in self.children:
            child.select()
        selector = self.part.source
        if not isinstance(selector, Selector):
            return
        leaves = list(self.leaves())
        if isinstance(selector, Weighted) and len(leaves) > 1 and self.children[0]._sets_shares:
            raise SettingsError(
                "A Weighted cannot hold a blend that has weights or repetitions of its own. Put "
                "the blend's sources each in a Weighted instead."
            )
        self.selected = selector.select([leaf.selection for leaf in leaves])
        for leaf, selection in zip(leaves, self.selected, strict=True):
            leaf.selection = selection.cut(cut(selection.size, _subsets(self._parts), leaf.name))

    def epoch(self) -> Epoch:
        """The epoch that this node would have alone."""
        if self.leaf:
            size = Fraction(self.leaf.selection.size)
            return Epoch([size], size)
        below = [child.epoch() for child in self.children]
        lengths = [epoch.total for epoch in below]
        given = self.part.source
        if isinstance(given, Weighted) and lengths[0]:
            weights = total_weights([leaf.selection for leaf in self.leaves()], given)
            unit = lengths[0] / sum(map(Fraction, weights))
            return Epoch([unit * Fraction(weight) for weight in weights], lengths[0])
        if isinstance(given, Blend) and is_weighted(given):
            pairs = zip(self.children, lengths, strict=True)
            total = sum((length for child, length in pairs if child.part.weight != 0), Fraction())
            factors = self._by_weight(lengths, total)
        else:
            factors = [_exact(child.part.repetitions) for child in self.children]
            total = sum(map(mul, lengths, factors), Fraction())
        scaled = zip(below, factors, strict=True)
        return Epoch([n * factor for epoch, factor in scaled for n in epoch.amounts], total)

    @property
    def _sets_shares(self) -> bool:
        """Whether anything here or below makes some samples come more often than others."""
        part = self.part
        own = part.weight is not None or part.repetitions is not None
        below = any(child._sets_shares for child in self.children)
        return own or below or isinstance(part.source, Weighted)

    def _by_weight(self, lengths: list[Fraction], total: Fraction) -> list[Fraction]:
        """The factor on each child's length that gives it its share, and keeps the total."""
        weights = [_exact(child.part.weight) for child in self.children]
        for child, weight, length in zip(self.children, weights, lengths, strict=True):
            if weight and not length:
                name = next(child.leaves()).name
                raise SettingsError(f"{name} has a weight in the blend, but no samples.")
        pairs = zip(weights, lengths, strict=True)
        unit = total / sum(weights)
        return [unit * weight / length if weight else Fraction() for weight, length in pairs]


class Opener:
    """Makes sources of what parts name. What is named twice is opened once."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self.decoder = reading.decoder
        self._finder = Finder(reading.storage)
        self.sections: dict[Any, ShardSection] = {}  # Both are by `source_key`.
        self.others: dict[Any, Source] = {}

    def note_servers(self, root: Part) -> None:
        """Note all servers before the first request: together they decide who gets the options."""
        if not self._reading.storage.network.has_options:
            return
        sources = list(_sources(root))
        if any(isinstance(source, ShardSet) for source in sources):
            for source in sources:
                if isinstance(source, ShardSet):
                    source.note_servers(self._finder)
                elif _is_names(source):
                    self._finder.note_servers(as_names(source))

    def open(self, given: Any) -> tuple[Source, ShardSection | None]:
        """The source, which comes a second time if it is shards."""
        key = source_key(given)
        if key not in self.sections and key not in self.others:
            if (source := adopt(given, self._reading)) is not None:
                self.others[key] = source
            else:
                shards = given if isinstance(given, ShardSet) else _named_shards(as_names(given))
                self.sections[key] = ShardSection(shards, self._finder)
        section = self.sections.get(key)
        return section or self.others[key], section


def _inner_parts(given: Any) -> Sequence[Part]:
    if isinstance(given, Selector):
        return Blend([given.source]).parts
    return given.parts if isinstance(given, Blend) else ()


def _sources(part: Part) -> Iterator[Any]:
    """The sources of all leaves, and the auxiliary ones that are or may be remote."""
    for store in (part.aux or {}).values():
        if isinstance(store, ShardSet) or (isinstance(store, str) and urls.is_http(store)):
            yield store
    inner = _inner_parts(part.source)
    if not inner:
        yield part.source
    for each in inner:
        yield from _sources(each)


def _is_names(source: Any) -> bool:
    names = source if isinstance(source, list | tuple | Set) else [source]
    return all(isinstance(name, str | os.PathLike) for name in names)


def _subsets(parts: Sequence[Part]) -> list[tuple[End, End]]:
    """The subsets of the last part's source. Those outside a selector cut the selector instead."""
    selectors = [i for i, part in enumerate(parts[:-1]) if isinstance(part.source, Selector)]
    first = max(selectors, default=-1) + 1
    return [part.subset for part in parts[first:] if part.subset]


def _named_shards(names: list[Any]) -> ShardSet:
    first = os.fspath(names[0]) if names and isinstance(names[0], str | os.PathLike) else ""
    more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
    return ShardSet(urls.shown(first) + more, names)


def _exact(amount: float | None) -> Fraction:
    """The fraction that was meant: 0.3 repetitions of 10 samples are 3, as is 1 / 3 of 9."""
    exact = Fraction(1 if amount is None else amount)
    simple = exact.limit_denominator()
    return simple if float(simple) == amount else exact


def _combined_multiplier(outer: int | None, inner: int | None) -> int | None:
    if outer is None or inner is None:
        return None
    return -1 if -1 in (outer, inner) else outer * inner
