"""What a geometric step provides, and the two families of them: crops and resizes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import helper
from gpuaug.core.values.geometry import BICUBIC, BILINEAR, BOX, LANCZOS, NEAREST, Filter, Size
from gpuaug.core.values.spans import CONSTANT
from gpuaug.core.values.step import Phase
from gpuaug.transforms.geometric.viewports import Viewport, Viewports, resize
from gpuaug.transforms.step import AmbiguousInput, ImageType, Reader, Step

_LOBES = {
    "nearest": NEAREST,
    "bilinear": BILINEAR,
    "bicubic": BICUBIC,
    "lanczos": LANCZOS,
    "box": BOX,
    "random": BICUBIC,
}
MAX_SIDE = 16_384  # Of an output, and of padding. One float32 image of that size takes 3 GB.


class PaddingStyle(NamedTuple):
    mode: int = CONSTANT
    fill: tuple[int, ...] = (0, 0, 0)


BLACK = PaddingStyle()


class SizeFault(Fault):
    """A photo's size does not suit the transform. `photo` is its place in its run."""

    def __init__(self, photo: int, problem: str, advice: str, *, skippable: bool = True) -> None:
        super().__init__(problem, advice, skippable=skippable)
        self.photo = photo


class Given(NamedTuple):
    """What a few steps must know of a run of photos, beside their sizes."""

    bucket: Size | None
    # For each photo, [boxes, 4]: left, top, right and bottom, in its pixels.
    boxes: Sequence[NDArray[np.float64]] | None


class GeometricStep(Step, ABC):
    phase = Phase.GEOMETRY
    # Whether, after an earlier colour step or beside another resize, it begins a new pass.
    # Otherwise such an order is refused.
    splits: ClassVar[bool] = False
    joins_resizes: ClassVar[bool] = False  # Whether the resizes on its two sides may become one.

    @abstractmethod
    def move(self, viewports: Viewports) -> SizeFault | None:
        """Change a run of photos' viewports in place. Returns the first unfit photo's fault.

        The fault's problem continues "is 9 high and 9 wide, which is ...".
        It runs with the GIL on the decode threads, so its loop is a `@native_with_gil` function.
        """

    def move_with(self, viewports: Viewports, given: Given) -> SizeFault | None:
        """As `move`. A step that needs more than the photos' sizes overrides this."""
        return self.move(viewports)

    def check_limit(self) -> None:
        """Refuse a `size` that no image may have. A transform calls it as it is planned."""
        for side in checks.items(getattr(self, "size", None) or ()):
            checks.integer(f"{self.name}'s size", side, 1, MAX_SIDE)

    def size_after(self, size: Size | None) -> Size | None:
        """The image's size after this step. None stands for a size that depends on the photo."""
        return size

    @property
    def filter(self) -> Filter | None:
        """How it resizes, if it does."""
        return None

    @property
    def padding_style(self) -> PaddingStyle:
        """The mode and colour of any padding that the step adds."""
        return BLACK

    @property
    def cuts(self) -> bool:
        """Whether it may leave out a part of the image, after any resize of its own."""
        return False

    def may_pad(self, size: Size | None) -> bool:
        """Whether it may reach beyond the edges of an image of this size, or of any."""
        return False


@dataclass(frozen=True)
class Crop(GeometricStep):
    """A step that cuts out `size` and does not resize."""

    size: int | Sequence[int]

    cuts = True

    def __post_init__(self) -> None:
        checks.settle(self, size=checks.size("size", self.size))

    def size_after(self, size: Size | None) -> Size:
        return cast(Size, self.size)

    def may_pad(self, size: Size | None) -> bool:
        height, width = self.size_after(None)
        return not size or height > size[0] or width > size[1]

    def check_after(self, previous: Step) -> None:
        """Refuse to pad an earlier crop: one pass would show the rest of the photo there."""
        if not isinstance(previous, Crop):
            return
        size = previous.size_after(None)
        self.size_after(size)  # It has its own error for a size that it cannot take at all.
        if self.may_pad(size):
            earlier = previous.name
            later = self.name
            raise SettingsError(
                f"{later} pads what {earlier} has cut to {size}, and a fused pass would show "
                f"the photo there. Remove {earlier}, or keep {later} within {size}, unpadded."
            )


class ResizingStep(GeometricStep):
    """A step that resizes. A pass resamples once."""

    interpolation: Any
    antialias: bool

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> Step:
        settings = cls._settings_of(twin)
        settings["antialias"] = is_antialiased(
            twin.interpolation, twin.antialias, reader.image_type
        )
        return cls(**settings)

    @property
    def filter(self) -> Filter | None:
        lobes = _LOBES[self.interpolation]
        antialias = self.antialias and lobes != NEAREST
        return Filter(lobes, antialias, random=self.interpolation == "random")

    def _fault(self, unfit: int) -> SizeFault | None:
        """The fault of the photo that `resize_if_fit` has found unfit, if any."""
        if unfit < 0:
            return None
        problem = f"too long and thin for {self.name}: a side would be 0, or over {MAX_SIDE:,}"
        return SizeFault(unfit, problem, "Crop it or remove it")

    def _check_filter(self) -> None:
        name = _filter_name(self.interpolation)
        checks.settle(self, interpolation=name, antialias=checks.flag("antialias", self.antialias))
        if _LOBES[name] > BILINEAR and not self.antialias:
            raise SettingsError(
                f'{name.capitalize()} is always antialiased. Use "bilinear", or antialias=True.'
            )


@helper
def resize_if_fit(viewport: Viewport, size: Size, photo: int, unfit: int) -> int:
    """Resize a photo, unless no image can have that size. Returns the first unfit one, or -1."""
    height, width = size
    if min(height, width) < 1 or max(height, width) > MAX_SIDE:
        return photo if unfit < 0 else unfit
    resize(viewport.down, height)
    resize(viewport.across, width)
    return unfit


def is_antialiased(interpolation: Any, antialias: bool | None, image_type: ImageType) -> bool:
    """Whether a resize of torchvision's antialiases. On Pillow images it always does."""
    name = _filter_name(interpolation)
    on_tensors = image_type not in (ImageType.PILLOW, ImageType.UNKNOWN)
    if checks.filter_name(interpolation) == "nearest" and on_tensors:
        raise SettingsError(
            f"on {image_type.value}, NEAREST is off by half a pixel, unlike Pillow's. Use "
            "NEAREST_EXACT."
        )
    if name == "nearest":
        return True  # It makes no difference.
    if _LOBES[name] in (BICUBIC, LANCZOS) and image_type in (ImageType.LEVELS, ImageType.FLOATS):
        raise SettingsError(
            f"on {image_type.value}, {name} overshoots black and white, and a fused pass "
            "clamps. Resize first, and then convert with ToTensor or ToDtype."
        )
    if not antialias and image_type is ImageType.UNKNOWN:
        raise AmbiguousInput(
            f"antialias={antialias} holds for tensors and not for Pillow images, and "
            "nothing says which it gets. Pass antialias=True, or put ToImage before it."
        )
    return bool(antialias) or image_type is ImageType.PILLOW


def _filter_name(interpolation: Any) -> str:
    is_pair = isinstance(interpolation, list | tuple)  # timm keeps "random" so.
    if is_pair and sorted(map(_filter_name, interpolation)) == ["bicubic", "bilinear"]:
        return "random"
    name = checks.filter_name(interpolation)
    name = "nearest" if name == "nearest-exact" else name
    return cast(str, checks.choice("interpolation", name, tuple(_LOBES)))
