"""CropToBucket: the step whose size is that of its batch's bucket."""

from dataclasses import dataclass
from typing import Any, NoReturn

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import helper, native_with_gil
from gpuaug.core.values.geometry import Size
from gpuaug.core.values.spans import Span
from gpuaug.transforms.geometric.base import Given, ResizingStep
from gpuaug.transforms.geometric.viewports import Viewports, crop, resize, uniform


@dataclass(frozen=True, kw_only=True)
class CropToBucket(ResizingStep):
    """Resize the image until it just covers its bucket, and cut off the rest. It never pads.

        source = gpuaug.Bucketed(shards, gpuaug.aspect_buckets(1024))
        data = gpuaug.Dataset(source, 8, transform=[gpuaug.CropToBucket(random=True)])

    It rounds as kohya's sd-scripts do. `batch.crop_offsets` says where each crop lies.

    Args:
        random: Whether the crop lies anywhere. Otherwise it lies in the middle.
        interpolation: As for Resize.
    """

    random: bool = False
    interpolation: Any = "bilinear"

    antialias = True
    cuts = True
    examples = ()  # It needs a source with buckets.
    draws = 2

    def __post_init__(self) -> None:
        self._check_filter()
        checks.settle(self, random=checks.flag("random", self.random))

    def size_after(self, size: Size | None) -> None:
        return None

    def move(self, viewports: Viewports) -> NoReturn:
        raise SettingsError(
            "CropToBucket takes its size from a bucket. Give it to a Dataset whose source is "
            "wrapped in gpuaug.Bucketed, or use Resize and a crop."
        )

    def move_with(self, viewports: Viewports, given: Given) -> None:
        if given.bucket is None:
            self.move(viewports)
        height, width = given.bucket
        _cover_and_crop(viewports, (int(height), int(width)), self.random)


@native_with_gil
def _cover_and_crop(viewports: Viewports, bucket: Size, random: bool) -> None:
    height, width = bucket
    for viewport in viewports:
        down, across = viewport.down, viewport.across
        is_wider = across.size / down.size > width / height
        scale = height / down.size if is_wider else width / across.size
        _cover(down, scale, height, random, uniform(viewport, 0))
        _cover(across, scale, width, random, uniform(viewport, 1))


@helper
def _cover(span: Span, scale: float, size: int, random: bool, share: float) -> None:
    resize(span, int(span.size * scale + 0.5))
    spare = span.size - size
    crop(span, int(share * (spare + 1)) if random else spare // 2, size)
