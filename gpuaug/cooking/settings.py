"""The four of a Dataset's options that call for cooking."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.cooking.cooker import Context, Cooker, check_cookers
from gpuaug.cooking.packing.packs import Packing
from gpuaug.cooking.sample import RawSample
from gpuaug.core import checks
from gpuaug.core.errors import SettingsError


@dataclass(frozen=True, kw_only=True)
class Cooking:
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
    def fields(self) -> tuple[str, ...]:
        """Those that it adds to a batch. If there are none, nothing is cooked."""
        wanted = {"samples": self.cookers, "provenance": self.provenance}
        return tuple(name for name in wanted if wanted[name])


def _decode_members(sample: RawSample, context: Context) -> Any:
    """The cooker where there is something to collate or pack, and the user has given none."""
    return dict(sample)
