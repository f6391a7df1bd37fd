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

    phase = Phase.GEOMETRY
    commutes = True

    def __post_init__(self) -> None:
        if self.format is not None:  # torchvision's is an Enum.
            checks.settle(self, format=str(getattr(self.format, "value", self.format)).lower())

    def is_stricter_than(self, min_size: float) -> bool:
        """Whether it drops a box that is at least `min_size` high and wide."""
        return self.min_size > min_size or self.min_area > min_size**2


def box_settings(views: Sequence[Sequence[Step]], min_size: float) -> dict[str, Any]:
    """The keywords of Boxes for which the views' steps ask. `min_size` is that of the Boxes."""
    first, *others = (_settings_of(steps, min_size) for steps in views)
    if any(settings != first for settings in others):
        raise SettingsError(
            "The views differ in their steps for boxes, and share their Boxes. Put those steps "
            "after Views: [Views(...), SanitizeBoundingBoxes()]."
        )
    return first


def _settings_of(steps: Sequence[Step], min_size: float) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for place, step in enumerate(steps):
        if not isinstance(step, BoxStep):
            continue
        if step.format:
            formats = "xyxy", "xywh", "cxcywh"
            settings["delivered"] = checks.choice(f"{step.name}'s format", step.format, formats)
            continue
        # Boxes are measured once, at the end. torchvision's own least size is a pixel.
        later = [each.name for each in steps[place:] if does_more_than_shift(each)]
        if later and step.is_stricter_than(max(min_size, 1)):
            raise SettingsError(
                f"{step.name} measures the boxes before {later[-1]} changes them, and gpuaug "
                f"measures them at the end. Move it after {later[-1]}."
            )
        for name in "min_size", "min_area":
            settings[name] = max(settings.get(name, 0), getattr(step, name))
    return settings
