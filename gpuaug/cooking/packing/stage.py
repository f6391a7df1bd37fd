"""The row stage that fills each row from a pack."""

from collections.abc import Iterator
from typing import Any

from gpuaug.cooking.kitchen import Kitchen
from gpuaug.cooking.packing.feed import PackingPass
from gpuaug.cooking.sample import CookedSample
from gpuaug.cooking.settings import Cooking
from gpuaug.cooking.stage import CookedStage
from gpuaug.core.errors import DataError, Fault, SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.feeds.base import Pass
from gpuaug.pipeline.rows import RecordStage


class PackedStage(CookedStage):
    """It goes with a `PackingFeed`, whose pass has cooked and grouped the samples already."""

    _pass: PackingPass  # From `start` on.

    def __init__(self, inner: RecordStage[Any], kitchen: Kitchen, cooking: Cooking) -> None:
        if inner.has_images and not inner.image_shapes:
            raise SettingsError("packing needs a transform that fixes the size, or image=False.")
        super().__init__(inner, kitchen, cooking)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_pass"}

    def start(self, epoch_pass: Pass) -> None:
        assert isinstance(epoch_pass, PackingPass)
        self._pass = epoch_pass
        super().start(epoch_pass)

    def blame(self, fault: Fault, number: int) -> DataError:
        return self._pass.stream.pack(number).provenance.blame(fault)

    def _samples(self, numbers: list[int], key: RandomKey) -> Iterator[CookedSample | Fault]:
        assert self._cooking.packing is not None
        merge = self._cooking.packing.merge
        return (self._pass.stream.pack(number).merged(merge) for number in numbers)
