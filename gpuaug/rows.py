"""A decode thread's work for one row: read a sample, draw its view, decode it, hand it on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from time import perf_counter
from typing import Any, NamedTuple

from gpuaug.backends import Canvas
from gpuaug.decode import open_picture
from gpuaug.errors import DataError, Error, Fault
from gpuaug.geometry import View
from gpuaug.members import NO_LABEL, Members
from gpuaug.order import Order
from gpuaug.sources import Source
from gpuaug.transforms import Plan

# A stand-in is sought among the next positions, which are cheap to read, then all over the epoch.
_NEAR, _FAR = 16, 48


class Row(NamedTuple):
    key: str
    label: int
    view: View
    fields: list[Any]
    seconds: tuple[float, float, float]  # Reading, decoding, and handing on to the backend.
    was_cut: bool
    valid: bool = True
    error: DataError | None = None  # Why the row's own sample is not in it.


@dataclass(frozen=True)
class RowLoader:
    source: Source
    members: Members
    plan: Plan
    exif: bool
    max_pixels: int
    size: tuple[int, int] = (0, 0)  # Of every output image.

    def load(self, canvas: Canvas, row: int, number: int, random: Sequence[float]) -> Row:
        began = perf_counter()
        record = self.source.read(number)
        try:
            name = self.members.image(record)
            data = record[name]
            label, fields = self.members.label(record), self.members.fields(record)
            read = perf_counter()
            picture = open_picture(data, self.exif, self.max_pixels, record.scratch(name))
            view = self.plan.view(picture.size, random)
            if view.size != self.size:
                raise Fault(
                    f"comes out as {view.size}, and the first sample as {self.size}",
                    "Give the transform a fixed size, as Resize(256) with CenterCrop(224) does",
                )
            region = canvas.region(view)
            pixels = picture.pixels(region)
        except Fault as fault:
            raise fault.at(record.shard, record.key) from fault.__cause__
        decoded = perf_counter()
        canvas.put(row, view, region, pixels)
        seconds = read - began, decoded - read, perf_counter() - decoded
        return Row(record.key, label, view, fields, seconds, picture.was_cut)

    def stand_in(
        self, canvas: Canvas, row: int, order: Order, position: int, random: Sequence[float]
    ) -> Row:
        """Fill a row from the first good sample at or after `position`."""
        errors = []
        for number in order.samples(list(_candidates(position, order.size))):
            try:
                return self.load(canvas, row, number, random)._replace(label=NO_LABEL, valid=False)
            except DataError as error:
                errors.append(error.problem)
        raise Error(
            f"None of {len(errors)} samples tried can be read, so none can stand in. {errors[0]}"
        )

    def first_size(self, samples: int) -> tuple[int, int]:
        """For a transform with no size of its own: what it makes of the first readable sample."""
        errors = []
        for number in _candidates(0, samples):
            record = self.source.read(number)
            try:
                data = record[self.members.image(record)]
                picture = open_picture(data, self.exif, self.max_pixels)
                return self.plan.view(picture.size, self.plan.draw(0, 0, range(1))[0]).size
            except Fault as fault:
                errors.append(fault.at(record.shard, record.key))
        raise errors[0]


def _candidates(first: int, size: int) -> Iterator[int]:
    offsets = [*range(_NEAR), *(size * i // _FAR for i in range(_FAR))]
    lap = first - first % size
    return iter(dict.fromkeys(lap + (first + offset) % size for offset in offsets))
