"""The steps of a transform, with torchvision's names, arguments and results."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

from gpuaug import checks
from gpuaug.errors import SettingsError
from gpuaug.geometry import Filter, Size
from gpuaug.transforms.moves import CROP_ATTEMPTS, Move, shorter_side

_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}


class Step:
    """A step touches no pixel. Its `move` changes a view, given `draws` random numbers."""

    draws: ClassVar[int] = 0

    @property
    def move(self) -> tuple[float, ...] | None:
        """A `Move` and its arguments."""
        return None

    def size_after(self, size: Size | None) -> Size | None:
        """None stands for a size that depends on the photo."""
        return size


class Resampling(Step):
    """A step that resizes."""

    interpolation: Any
    antialias: bool

    @property
    def filter(self) -> Filter:
        return Filter(self.interpolation == "bicubic", self.antialias)

    def _check_filter(self) -> None:
        # torchvision's InterpolationMode and Pillow's Resampling are enums of str and of int.
        given = getattr(self.interpolation, "value", self.interpolation)
        name = _PILLOW_FILTERS.get(given, given) if isinstance(given, int) else given
        checks.settle(
            self,
            interpolation=checks.choice("interpolation", name, ("bilinear", "bicubic")),
            antialias=checks.flag("antialias", self.antialias),
        )
        if name == "bicubic" and not self.antialias:
            raise SettingsError('Bicubic is always antialiased. Use "bilinear", or antialias=True.')


@dataclass(frozen=True)
class Resize(Resampling):
    """Resize to (height, width), or so that the shorter side is `size`."""

    size: int | Sequence[int]
    interpolation: Any = "bilinear"
    _: KW_ONLY
    max_size: int | None = None
    antialias: bool = True

    def __post_init__(self) -> None:
        self._check_filter()
        size = checks.size("size", self.size)
        one_side = len(checks.items(self.size)) == 1
        checks.settle(self, size=size[0] if one_side else size)
        if self.max_size is not None:
            if not one_side:
                raise SettingsError("max_size needs a single number as size, not (height, width).")
            checks.settle(self, max_size=checks.integer("max_size", self.max_size, size[0] + 1))

    @property
    def move(self) -> tuple[float, ...]:
        if isinstance(self.size, int):
            return Move.RESIZE_SHORTER, self.size, self.max_size or 0
        return Move.RESIZE, *self.size

    def size_after(self, size: Size | None) -> Size | None:
        if isinstance(self.size, int):
            return size and shorter_side(*size, self.size, self.max_size or 0)
        return cast(Size, self.size)


@dataclass(frozen=True)
class CenterCrop(Step):
    """Keep the middle. A smaller image is padded with black."""

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        checks.settle(self, size=checks.size("size", self.size))

    @property
    def move(self) -> tuple[float, ...]:
        return Move.CENTER_CROP, *self.size_after(None)

    def size_after(self, size: Size | None) -> Size:
        return cast(Size, self.size)


@dataclass(frozen=True)
class RandomResizedCrop(Resampling):
    """Resize a random box: `scale` bounds its share of the area, `ratio` its width / height."""

    size: int | Sequence[int]
    scale: tuple[float, float] = (0.08, 1.0)
    ratio: tuple[float, float] = (3 / 4, 4 / 3)
    interpolation: Any = "bilinear"
    _: KW_ONLY
    antialias: bool = True

    draws: ClassVar[int] = 2 + 2 * CROP_ATTEMPTS  # The corner, then area and ratio per attempt.

    def __post_init__(self) -> None:
        self._check_filter()
        checks.settle(
            self,
            size=checks.size("size", self.size),
            scale=checks.interval("scale", self.scale),
            ratio=checks.interval("ratio", self.ratio),
        )
        if self.scale[0] > 1:
            raise SettingsError(f"scale is a share of the area, from 0 to 1, not {self.scale}.")

    @property
    def move(self) -> tuple[float, ...]:
        return Move.RANDOM_RESIZED_CROP, *self.size_after(None), *self.scale, *self.ratio

    def size_after(self, size: Size | None) -> Size:
        return cast(Size, self.size)


@dataclass(frozen=True)
class RandomHorizontalFlip(Step):
    """Mirror left and right with probability `p`."""

    p: float = 0.5

    draws: ClassVar[int] = 1

    def __post_init__(self) -> None:
        found = checks.numbers("p", self.p)
        if len(found) != 1 or not 0 <= found[0] <= 1:
            raise SettingsError(f"p must be a probability from 0 to 1, not {self.p!r}.")
        checks.settle(self, p=found[0])

    @property
    def move(self) -> tuple[float, ...]:
        return Move.FLIP, self.p


@dataclass(frozen=True)
class Normalize(Step):
    """(pixel - mean) / std per channel, on pixels in 0..1. The defaults are ImageNet's."""

    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)
    _: KW_ONLY
    inplace: bool = False  # torchvision's. A fused pass has nothing to copy either way.

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            values = checks.numbers(name, getattr(self, name))
            if len(values) not in (1, 3):
                raise SettingsError(f"{name} needs 1 or 3 numbers, not {len(values)}.")
            checks.settle(self, **{name: values * (3 // len(values))})
        if min(self.std) <= 0:
            raise SettingsError(f"std must be above 0, not {self.std}.")
