"""A decode thread's work with cookers: cook a run of samples, then load them like any others."""

from dataclasses import dataclass, replace
from time import perf_counter

from gpuaug.backends import Canvas
from gpuaug.cooking.cooks import Cooks
from gpuaug.cooking.dish import Dish
from gpuaug.cooking.packs import Packs
from gpuaug.errors import Fault
from gpuaug.geometry import Size
from gpuaug.imageless import FieldLoader
from gpuaug.record import Record
from gpuaug.rows import RowLoader, Rows
from gpuaug.sources import Contents, Source
from gpuaug.transforms import Draw


@dataclass(frozen=True, kw_only=True)
class CookingLoader(RowLoader):
    server: Cooks | Packs  # Also the source.
    plain: RowLoader  # It takes the cooked records.

    def load(
        self, canvas: Canvas, rows: Rows, draw: Draw, first: int, numbers: list[int]
    ) -> tuple[int, dict[int, Fault]]:
        began, (seed, epoch, position) = perf_counter(), draw
        dishes: dict[int, Dish] = {}
        faults: dict[int, Fault] = {}
        for i, number in enumerate(numbers):
            try:
                dishes[i] = self.server.serve(number, Draw(seed, epoch, position + first + i))
            except Fault as fault:
                faults[i] = fault
            if self.source.crowded or canvas.cancelled:
                break
        rows.seconds.append((perf_counter() - began, 0.0, 0.0))

        # Only now are they finished, so that the run's lazy references have loaded side by side.
        run = _Run(dishes, isinstance(self.plain, FieldLoader), faults)
        loader, at, count = replace(self.plain, source=run, sizes=self.sizes), 0, i + 1
        while at < count and not canvas.cancelled:
            done, found = loader.load(canvas, rows, draw, first + at, list(range(at, count)))
            faults.update((at + place, found.pop(place)) for place in list(found))
            at += done
        for place, dish in dishes.items():
            rows.cooked[first + place] = dish.value, dish.trail
        return count, faults

    def first_sizes(self, samples: int) -> list[Size]:
        assert isinstance(self.server, Cooks)
        return replace(self.plain, source=_Probe(self.server)).first_sizes(samples)


class _Run(Source):
    """Cooked samples by their place in a run."""

    def __init__(self, dishes: dict[int, Dish], imageless: bool, faults: dict[int, Fault]) -> None:
        self._dishes, self._imageless, self._faults = dishes, imageless, faults

    def scan(self) -> Contents:
        raise TypeError("A run of samples is no dataset.")

    def read(self, number: int) -> Record:
        if number not in self._faults:
            try:
                self._dishes[number].finish()
                return self._dishes[number].record(self._imageless)
            except Fault as fault:  # The loader may ask again.
                self._faults[number] = fault
        raise self._faults[number]


class _Probe(Source):
    """Cooks any sample as if it were the first."""

    def __init__(self, cooks: Cooks) -> None:
        self._cooks = cooks

    def scan(self) -> Contents:
        return self._cooks.scan()

    def read(self, number: int) -> Record:
        dish = self._cooks.serve(number, Draw(0, 0, 0))
        dish.finish()
        return dish.record(imageless=False)

    def locate(self, number: int) -> tuple[str, str]:
        return self._cooks.locate(number)
