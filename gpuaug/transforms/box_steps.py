"""BoxStep: what a pipeline says of its boxes. It changes no pixel, and a Boxes target obeys it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase
from gpuaug.transforms.segments import does_more_than_shift
from gpuaug.transforms.step import Step


@dataclass(frozen=True, kw_only=True)
class BoxStep(Step):
    """The format that boxes come out in, or the least side and area, in pixels, of those kept."""

    format: Any = None
    min_size: float = 0.0
    min_area: float = 0.0
    is_nested: bool = False  # In a RandomApply or a RandomChoice, and so for some samples only.

    phase = Phase.GEOMETRY
    commutes = True

    def __post_init__(self) -> None:
        if self.format is not None:  # torchvision's is an Enum.
            checks.settle(self, format=str(getattr(self.format, "value", self.format)).lower())

    def is_stricter_than(self, min_size: float) -> bool:
        """Whether it drops a box that is at least `min_size` high and wide."""
        return self.min_size > min_size or self.min_area > min_size**2


def combined(views: Sequence[Sequence[Step]], format: str, min_size: float) -> BoxStep:
    """All that the views' steps ask of a Boxes target with this output format and least side."""
    asked = [_combined(steps, format, min_size) for steps in views]
    effects = {(v.format or format, v.min_size, max(v.min_area, v.min_size**2)) for v in asked}
    if len(effects) > 1:
        raise SettingsError(
            "The views differ in their steps for boxes, and share their Boxes. Put those steps "
            "after Views: [Views(...), SanitizeBoundingBoxes()]."
        )
    return asked[0]


def _combined(steps: Sequence[Step], format: str, min_size: float) -> BoxStep:
    total = BoxStep(min_size=min_size)
    for place, step in enumerate(steps):
        if not isinstance(step, BoxStep):
            continue
        # torchvision's default drops only boxes under a pixel, and stands before resizes too.
        later = [each.name for each in steps[place:] if does_more_than_shift(each)]
        if later and step.is_stricter_than(max(min_size, 1)):
            raise SettingsError(
                f"{step.name} measures the boxes before {later[-1]} changes them, and gpuaug "
                f"measures them at the end. Move it after {later[-1]}."
            )
        converts = step.format not in (None, total.format or format)
        if step.is_nested and (converts or step.is_stricter_than(max(min_size, 1))):
            raise SettingsError(
                f"{step.name} would act on some samples only, and gpuaug treats all samples' boxes "
                "alike. Move it out of the RandomApply or RandomChoice."
            )
        total = BoxStep(
            format=step.format or total.format,
            min_size=max(step.min_size, total.min_size),
            min_area=max(step.min_area, total.min_area),
        )
    return total
