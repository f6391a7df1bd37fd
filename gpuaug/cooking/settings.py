"""The four of a Dataset's options that call for cooking."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.cooking.context import Context
from gpuaug.cooking.cooker import Cooker, check_cookers
from gpuaug.cooking.sample import RawSample
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.limits import MAX_ROWS


@dataclass(frozen=True)
class Packing:
    """Puts several samples into each row, as when short texts are packed into one sequence.

        packing = gpuaug.Packing(1000, group=first_fit, merge=concatenate)
        data = gpuaug.Dataset(shards, 8, image=False, packing=packing, steps_per_epoch=100)

    Args:
        buffer_size: How many cooked samples are grouped at a time.
        group: Takes that many samples, and returns lists of their places, each place once.
        merge: Takes the samples of one such list, and returns the row.
    """

    buffer_size: int
    group: Callable[[list[Any]], Iterable[Iterable[int]]]
    merge: Callable[[list[Any]], Any]

    def __post_init__(self) -> None:
        size = checks.integer("buffer_size", self.buffer_size, 1, MAX_ROWS)
        checks.settle(self, buffer_size=size)
        checks.function("Packing's group", self.group)
        checks.function("Packing's merge", self.merge)


@dataclass(frozen=True, kw_only=True)
class Cooking:
    """The four of a Dataset's options that call for cooking."""

    cookers: Sequence[Cooker] | None = None
    collate: Callable[[list[Any]], Any] | None = None
    packing: Packing | None = None
    provenance: bool = False

    def __post_init__(self) -> None:
        if self.collate is not None:
            checks.function("collate", self.collate)
        if not isinstance(self.packing, Packing | None):
            raise SettingsError(f"packing must be a gpuaug.Packing, not {self.packing!r}.")
        if self.cookers is not None:
            checks.settle(self, cookers=check_cookers(self.cookers))
        elif self.collate is not None or self.packing is not None:
            checks.settle(self, cookers=(Cooker(_decode_members),))
        checks.settle(self, provenance=checks.flag("provenance", self.provenance))

    @property
    def enabled(self) -> bool:
        return bool(self.cookers or self.provenance)

    @property
    def has_own_cookers(self) -> bool:
        """Whether the user has given cookers."""
        return any(cooker.cook is not _decode_members for cooker in self.cookers or ())

    @property
    def fields(self) -> tuple[str, ...]:
        """The fields that it adds to a batch."""
        wanted = {"samples": self.cookers, "provenance": self.provenance}
        return tuple(name for name in wanted if wanted[name])


def _decode_members(sample: RawSample, context: Context) -> Any:
    """The cooker where there is something to collate or pack, and the user has given none."""
    return dict(sample)
