"""The steps of a transform, with torchvision's names, arguments and results."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, cast

import numpy as np

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.geometry import Filter, Size
from gpuaug.transforms.geometric.moves import CROP_ATTEMPTS, Move, fits, shorter_side

_PILLOW_FILTERS = {2: "bilinear", 3: "bicubic"}
_PADDING_MODES = "constant", "edge", "reflect", "symmetric"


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
class Crop(Step):
    """A step that cuts out `size` and does not resize."""

    size: int | Sequence[int]

    def __post_init__(self) -> None:
        checks.settle(self, size=checks.size("size", self.size))

    def size_after(self, size: Size | None) -> Size:
        return cast(Size, self.size)

    def pads(self, size: Size) -> bool:
        """Whether it may reach beyond the edges of an image of this size."""
        height, width = self.size_after(None)
        return height > size[0] or width > size[1]


@dataclass(frozen=True)
class CenterCrop(Crop):
    """Keep the middle. A smaller image is padded with black."""

    @property
    def move(self) -> tuple[float, ...]:
        return Move.CENTER_CROP, *self.size_after(None)


@dataclass(frozen=True)
class RandomCrop(Crop):
    """Pad with black, then keep `size` at a random place.

    `padding` is one number, (left and right, top and bottom), or (left, top, right, bottom).
    """

    padding: int | Sequence[int] | None = None
    _: KW_ONLY
    pad_if_needed: bool = False
    fill: Any = 0
    padding_mode: str = "constant"

    draws: ClassVar[int] = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        sides = checks.items(0 if self.padding is None else self.padding)
        if len(sides) not in (1, 2, 4):
            raise SettingsError(f"padding needs 1, 2 or 4 numbers, not {self.padding!r}.")
        padding = tuple(checks.integer("padding", side, 0) for side in sides) * (4 // len(sides))
        needed = checks.flag("pad_if_needed", self.pad_if_needed)
        checks.settle(self, padding=padding, pad_if_needed=needed)
        checks.choice("padding_mode", self.padding_mode, _PADDING_MODES)
        black = self.fill is None or not any(checks.numbers("fill", self.fill))
        if (needed or any(padding)) and not (black and self.padding_mode == "constant"):
            name = "fill" if self.padding_mode == "constant" else "padding_mode"
            raise SettingsError(
                f"RandomCrop pads only with black, not with {name}={getattr(self, name)!r}. Leave "
                f"{name} out, or store the images padded and crop them with no padding."
            )

    @property
    def move(self) -> tuple[float, ...]:
        left, top, right, bottom = cast(tuple[int, ...], self.padding)
        height, width = cast(Size, self.size)
        return Move.RANDOM_CROP, height, width, top, bottom, left, right, self.pad_if_needed

    def size_after(self, size: Size | None) -> Size:
        if size and not fits(Move.RANDOM_CROP, np.array(self.move[1:]), *size):
            raise SettingsError(
                f"RandomCrop({self.size}) is larger than the {size} that the step before it makes. "
                "Lower its size, or pass pad_if_needed=True."
            )
        return cast(Size, self.size)

    def pads(self, size: Size) -> bool:
        return any(checks.items(self.padding)) or super().pads(size)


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
class Flip(Step):
    p: float = 0.5

    draws: ClassVar[int] = 1

    def __post_init__(self) -> None:
        checks.settle(self, p=checks.probability(self.p))


@dataclass(frozen=True)
class RandomHorizontalFlip(Flip):
    """Mirror left and right with probability `p`."""

    @property
    def move(self) -> tuple[float, ...]:
        return Move.FLIP, self.p


@dataclass(frozen=True)
class RandomVerticalFlip(Flip):
    """Mirror top and bottom with probability `p`."""

    @property
    def move(self) -> tuple[float, ...]:
        return Move.VERTICAL_FLIP, self.p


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
