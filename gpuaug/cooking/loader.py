"""Puts the layer in front of a plain row loader, and adds its fields to the batch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

from gpuaug.backends.base import Canvas
from gpuaug.cooking.cooker import Context, Cooked, Cooker, check_cookers
from gpuaug.cooking.packer import Packer
from gpuaug.cooking.packing import Packing
from gpuaug.cooking.sample import RawSample, Sample, SampleSource, StoreError, named
from gpuaug.cooking.stores import Stores
from gpuaug.core import checks
from gpuaug.core.errors import DataError, Error, Fault, SettingsError
from gpuaug.core.record import Record
from gpuaug.pipeline.fields import FieldLoader
from gpuaug.pipeline.rows import RowLoader, Rows
from gpuaug.sources.base import Contents, Source
from gpuaug.transforms.plan import Draw


class Cooking:
    """Four of a Dataset's options. Without them, there are no `fields` and the layer is unused."""

    def __init__(
        self,
        cookers: Sequence[Cooker] | None,
        collate: Callable[[list[Any]], Any] | None,
        packing: Packing | None,
        provenance: bool,
    ) -> None:
        if collate is not None:
            checks.function("collate", collate)
        if not isinstance(packing, Packing | None):
            raise SettingsError(f"packing must be a gpuaug.Packing, not {packing!r}.")
        self._cookers = () if cookers is None else check_cookers(cookers)
        if not self._cookers and not (collate is None and packing is None):
            self._cookers = (Cooker(_decode_members),)
        self._collate, self._packing = collate, packing
        self._provenance = checks.flag("provenance", provenance)
        self.fields = ("samples",) * bool(self._cookers) + ("provenance",) * self._provenance

    def check(self, steps_per_epoch: float | None, start_offset: int, cache_size: Any) -> None:
        """Refuse those of the Dataset's other settings that do not go with these."""
        if checks.byte_count("decoded_cache_size", cache_size):
            raise SettingsError(
                "decoded_cache_size cannot go with cookers, collate, packing or provenance."
            )
        if self._packing and not steps_per_epoch:
            raise SettingsError(
                "packing needs steps_per_epoch, since ranks make different numbers of packs from "
                "their samples. Give a number, or math.inf."
            )
        if self._packing and start_offset:
            raise SettingsError("With packing, start_offset gives no pack. Load a state.")

    def wrap(self, plain: RowLoader, stores: Stores, strict: bool) -> RowLoader:
        """If `strict`, no bad sample will be skipped."""
        if self._packing and not (plain.plan.sizes or isinstance(plain, FieldLoader)):
            raise SettingsError("packing needs a transform that fixes the size, or image=False.")
        cooked = Cooked(plain.source, self._cookers, stores, self._provenance)
        source = Packer(cooked, self._packing, strict) if self._packing else cooked
        return _Loader(source, plain.members, plain.plan, plain.decoding, plain.clip, plain=plain)

    def collate(self, rows: Rows) -> dict[str, Any]:
        """The batch's `fields`."""
        fields: dict[str, Any] = {}
        samples: list[Sample] = [rows.samples[row] for row in sorted(rows.samples)]
        if self._cookers:
            values = [sample.value for sample in samples]
            try:
                fields["samples"] = values if self._collate is None else self._collate(values)
            except StoreError as error:  # It is too late to skip its sample.
                raise DataError(error.problem, error.shard, error.key) from error
            except Exception as error:
                raise Error(f"collate raised {error!r} for {named(samples)}.") from error
        if self._provenance:  # Last, since collate may resolve lazy references.
            fields["provenance"] = [sample.provenance.reads() for sample in samples]
        return fields


def _decode_members(sample: RawSample, context: Context) -> Any:
    """The cooker where there is something to collate or pack, and the user has given none."""
    return dict(sample)


@dataclass(frozen=True, kw_only=True)
class _Loader(RowLoader):
    """Cooks a run of samples, and has `plain` load them like any others."""

    plain: RowLoader

    def load(
        self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]
    ) -> tuple[int, dict[int, Fault]]:
        assert isinstance(self.source, SampleSource)
        began, samples = perf_counter(), []
        for sample in self.source.samples(numbers, draw._replace(first=draw.first + first)):
            samples.append(sample)
            if self.source.crowded or canvas.cancelled:
                break
        run, count, imageless = _Run(), len(samples), isinstance(self.plain, FieldLoader)
        # Only now are they finished, so that the run's lazy references have loaded side by side.
        for i, sample in enumerate(samples):
            try:
                if isinstance(sample, Fault):
                    raise sample
                run.records[i], rows.samples[first + i] = sample.record(imageless), sample
            except Fault as fault:
                run.faults[i] = fault
        rows.seconds.append((perf_counter() - began, 0.0, 0.0))

        loader, at = replace(self.plain, source=run, sizes=self.sizes), 0
        while at < count and not canvas.cancelled:
            done, found = loader.load(canvas, rows, draw, first + at, list(range(at, count)))
            run.faults.update((at + place, found.pop(place)) for place in list(found))
            at += done
        return count, run.faults


class _Run(Source):
    """Cooked samples by their place in a run."""

    def __init__(self) -> None:
        self.records: dict[int, Record] = {}
        self.faults: dict[int, Fault] = {}

    def scan(self) -> Contents:
        raise TypeError("A run of samples is no dataset.")

    def read(self, number: int) -> Record:
        if number in self.faults:
            raise self.faults[number]
        return self.records[number]
