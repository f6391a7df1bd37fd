"""Tells where shuffle=True needs the global shuffle: wherever that is cheap, and for sorted data.

Only names, counts and stored labels decide it, so all ranks come to the same result.
"""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Record, kind
from gpuaug.samples.label_reader import Label
from gpuaug.samples.labels import NO_LABEL
from gpuaug.samples.members import Members
from gpuaug.sources.settings import Reading
from gpuaug.sources.storage import urls

PLACES = 8  # In the data, at which labels are read.
NEIGHBOURS = 8  # Labels at each place.

_MAX_SAMPLES = 3 << 20  # That are cheap at random. Their indexes take about 300 MB on each rank.
_MAX_COMPRESSED = 256  # Shards, whose unpacked copies stay open within the usual `ulimit -n`.
_COMPRESSED = "gz", "bz", "bz2", "xz", "zst", "zstd"
_GOLDEN = (math.sqrt(5) - 1) / 2  # Its multiples keep the places out of step with any period.
_SIGMAS = 4  # By which equal neighbours must exceed chance.
_FIRST_PLACES = 3  # If no neighbours there are alike, the look ends.
_STRIDE = 3  # Between the places in the order of their visits.


class Sorting:
    """Answers the two questions that decide shuffle=True."""

    def __init__(self, reading: Reading, label: Label) -> None:
        self._max_compressed = _MAX_COMPRESSED if reading.storage.size is None else 0
        named = label not in (None, "auto")
        self._members = Members(None, label, (), decoder=reading.decoder) if named else None

    def is_cheap_at_random(self, paths: Sequence[str], samples: int) -> bool:
        """Whether the shards are local, and few enough to have them all open and indexed.

        Compressed ones would all be unpacked at once, which a `cache_size` may not allow.
        """
        if samples > _MAX_SAMPLES or any(map(urls.is_remote, paths)):
            return False
        return sum(path.lower().endswith(_COMPRESSED) for path in paths) <= self._max_compressed

    def is_sorted(self, runs: Iterable[Sequence[int]], read: Callable[[int], Record]) -> bool:
        """Whether neighbours share their label far more often than chance would have it.

        `runs` have the numbers of neighbours, at a few places.
        """
        seen: set[tuple[str, str]] = set()
        labels: list[Counter[Hashable]] = []
        for run in runs:
            labels.append(Counter(self._labels(run, read, seen)))
            if len(labels) == _FIRST_PLACES and not any(map(_pairs_alike, labels)):
                return False
        near_pairs = sum(math.comb(run.total(), 2) for run in labels)
        near_alike = sum(map(_pairs_alike, labels))
        together = sum(labels, Counter[Hashable]())
        far_pairs = math.comb(together.total(), 2) - near_pairs
        if not far_pairs:
            return False
        chance = (_pairs_alike(together) - near_alike) / far_pairs
        spread = math.sqrt(near_pairs * chance * (1 - chance))
        return near_alike > near_pairs * chance + _SIGMAS * (spread + 1)

    def _labels(
        self, run: Sequence[int], read: Callable[[int], Record], seen: set[tuple[str, str]]
    ) -> list[Hashable]:
        """The labels of the samples that were not `seen` yet. Bad samples are reported later."""
        labels = []
        for number in run:
            with suppress(Fault):
                record = read(number)
                if (record.shard, record.key) not in seen:
                    seen.add((record.shard, record.key))
                    labels.append(self._label(record))
        return [label for label in labels if label is not None]

    def _label(self, record: Record) -> Hashable:
        """The label that was asked for, or else a stored class, which shows sorted data as well."""
        if self._members:
            with suppress(Fault):
                if (label := self._members.labels.read(record)) != NO_LABEL:
                    return label
        return next((repr(record[name]) for name in record if kind(name) == "cls"), None)


def runs_in(numbers: range) -> list[range]:
    """Runs of neighbours, spread over these samples. Even the first few lie far apart."""
    stretch = len(numbers) // PLACES
    length = min(NEIGHBOURS, stretch)
    visited = ((_STRIDE * n + 1) % PLACES for n in range(PLACES))
    starts = (n * stretch + int((n + 1) * _GOLDEN % 1 * (stretch - length)) for n in visited)
    return [numbers[start : start + length] for start in starts]


def _pairs_alike(counts: Counter[Hashable]) -> int:
    return sum(math.comb(count, 2) for count in counts.values())
