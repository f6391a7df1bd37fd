"""How the user's two functions make packs of a buffer of samples."""

import operator
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple

from gpuaug.cooking.sample import CookedSample, Provenance, StoreError, named
from gpuaug.cooking.settings import Packing
from gpuaug.core.errors import DataError, Error, Fault, SettingsError


class PackCursor(NamedTuple):
    """A point in one rank's stream of packs, as a state saves it."""

    window: int = 0
    packs: int = 0  # Of that window, which were delivered.
    checksum: int = 0  # Of the keys in those packs.


class Pack:
    """One group of samples, merged once by whichever thread first needs it."""

    def __init__(self, samples: list[CookedSample], after: PackCursor) -> None:
        self.after = after
        self.errors: list[DataError] = []  # Of samples that were left out.
        self.numbers: list[int] = []  # In a window's first pack, those of all its samples.
        self.provenance = samples[0].provenance  # Names the pack in an error.
        self._samples = samples
        self._lock = threading.Lock()
        self._result: CookedSample | BaseException | None = None

    def merged(self, merge: Callable[[list[Any]], Any]) -> CookedSample | Fault:
        """It may be asked for more than once, as the substitute of an earlier pack."""
        with self._lock:
            if self._result is None:
                try:
                    self._result = self._merge(merge)
                except BaseException as error:
                    self._result = error
        if isinstance(self._result, CookedSample | Fault):
            return self._result
        raise self._result

    def _merge(self, merge: Callable[[list[Any]], Any]) -> CookedSample:
        for sample in self._samples:
            try:
                sample.finish()
            except Fault as fault:
                self._leave_out(sample.provenance, fault)
        while True:
            parts = [sample.provenance for sample in self._samples]
            try:
                value = merge([sample.value for sample in self._samples])
                break
            except Exception as error:
                if not (isinstance(error, StoreError) and error.provenance in parts):
                    problem = f"Packing's merge raised {error!r} for {named(self._samples)}."
                    raise Error(problem) from error
                self._leave_out(error.provenance, error.fault)
        if value is None:
            raise Error(f"Packing's merge returned None for {named(self._samples)}.")
        self.provenance = Provenance(parts[0].shard, "+".join([part.key for part in parts]), parts)
        return CookedSample(value, self.provenance)

    def _leave_out(self, bad: Provenance, fault: Fault) -> None:
        """If no sample is left, the fault is raised as the row's, which then needs a substitute."""
        self._samples = [sample for sample in self._samples if sample.provenance is not bad]
        if not self._samples:
            self.provenance = bad
            raise fault from fault.__cause__
        self.errors.append(bad.blame(fault))


def make_packs(packing: Packing, samples: list[CookedSample], window: int) -> list[Pack]:
    packs: list[Pack] = []
    checksum = 0
    for places in filter(None, _groups(packing, samples)):
        group = [samples[place] for place in places]
        keys = ascii([sample.provenance.key for sample in group])
        checksum = zlib.crc32(keys.encode(), checksum)
        packs.append(Pack(group, PackCursor(window, len(packs) + 1, checksum)))
    packs[-1].after = PackCursor(window + 1)
    return packs


def _groups(packing: Packing, samples: list[CookedSample]) -> list[list[int]]:
    """What the user's function makes of the samples, checked."""
    first = samples[0].provenance
    places = range(len(samples))
    where = f"the {len(samples):,} samples from {first.key!r} of {first.shard} on"
    try:
        found = packing.group([sample.value for sample in samples])
        given = [*found] if hasattr(found, "__iter__") else found  # A generator runs only now.
    except Exception as error:
        raise Error(f"Packing's group raised {error!r} for {where}.") from error
    try:
        groups = [list(map(operator.index, group)) for group in given]
    except TypeError:
        raise SettingsError(
            "Packing's group must return lists of places in the list that it is given, as "
            f"[[0, 2], [1]], not {given!r:.80}."
        ) from None
    if sorted(chain(*groups)) != list(places):
        counts = Counter(chain(*groups))
        wrong = next(n for n in chain(counts, places) if counts[n] != 1 or n not in places)
        times = f" {counts[wrong]} times" if wrong in places else ""
        raise SettingsError(
            f"Packing's group must put each sample in exactly one group. For {where}, its result "
            f"has place {wrong}{times}."
        )
    return groups
