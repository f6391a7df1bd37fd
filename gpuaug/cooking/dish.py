"""A cooked sample, and the record as which it goes on to the decoder."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from gpuaug.cooking.context import RawSample
from gpuaug.cooking.trail import Trail, call
from gpuaug.record import Extent, Record
from gpuaug.sources.items import ItemRecord


@dataclass(slots=True)
class Dish:
    value: Any  # None where nothing is cooked, and the raw record goes on as it is.
    trail: Trail
    raw: Record | None = None
    step: Callable[[Any], Any] | None = None  # The cooker's `finish`, until it has run.

    def make(self, role: str, function: Callable[..., Any], *arguments: Any) -> None:
        value = call(role, function, *arguments)
        # A raw sample holds its shard open.
        self.value = dict(value) if type(value) is RawSample else value

    def finish(self) -> None:
        if step := self.step:
            self.step = None
            self.make("the cooker's finish", step, self.value)

    def record(self, imageless: bool) -> Record:
        if self.value is None and self.raw is not None:
            return self.raw
        if not imageless:
            return _CookedRecord(self.trail, self.value, self.raw)
        # No aliases here: a text's "label" or second part is seldom a class.
        members = self.value if isinstance(self.value, Mapping) else {}
        names, held = tuple(map(str, members)), dict(enumerate(members.values()))
        return Record(self.trail.shard, self.trail.key, names, held)


class _CookedRecord(ItemRecord):
    """A member that was passed on untouched keeps its seek index."""

    def __init__(self, trail: Trail, value: Any, raw: Record | None) -> None:
        super().__init__(trail.shard, trail.key, value)
        self._raw = raw

    def scratch(self, member: int) -> tuple[Extent, bool] | None:
        if self._raw is not None:
            for place, data in self._raw.held.items():
                if data is self.held[member]:
                    return self._raw.scratch(place)
        return None

    def lose_scratch(self) -> None:
        if self._raw is not None:
            self._raw.lose_scratch()
