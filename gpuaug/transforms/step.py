"""What every step of a transform has, whatever its phase.

A step's twin is the transform of torchvision's that does the same.
"""

from collections.abc import Iterable
from dataclasses import fields
from enum import Enum
from typing import Any, ClassVar, Protocol

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.values.step import Phase

# Advice for errors. It says "each", because torchvision's random steps draw once for a whole batch.
ON_THE_BATCH = (
    "end the transform before it, and apply it and any later Normalize to each of the batch's "
    "images in the training loop"
)

# By the class name of a transform of torchvision's, the step that reads it.
TWINS: dict[str, type["Step"]] = {}


class ImageType(Enum):
    """The type of image that torchvision would hand to a step. Some steps depend on it."""

    UNKNOWN = "Pillow images or tensors"
    PILLOW = "Pillow images"
    BYTES = "uint8 tensors"
    LEVELS = "floats from 0 to 255"
    FLOATS = "float tensors"


class AmbiguousInput(SettingsError):
    """A twin's meaning depends on what it is handed, which the pipeline does not tell."""


class Reader(Protocol):
    """What a step is told when it reads its twin in a pipeline."""

    image_type: ImageType
    range_is_assumed: bool  # The pipeline starts from floats, and no step says what white is.

    def read_nested(self, items: Iterable[Any]) -> list[Any]:
        """gpuaug's steps for the transforms that the twin holds."""


def for_images(setting: Any) -> Any:
    """The value of a setting for images. v2 takes some as a dict by the type of the input."""
    if not isinstance(setting, dict):
        return setting
    named = [v for k, v in setting.items() if getattr(k, "__name__", "") in ("Image", "Tensor")]
    found = named or [setting.get("others")]
    if any(value != found[0] for value in found):
        raise SettingsError(f"{setting} treats images by their type. Give one value for all.")
    return found[0]


def fill_of(twin: Any, image_type: ImageType) -> Any:
    """A twin's `fill` in levels. On float tensors, torchvision's is a share of white."""
    fill = for_images(twin.fill)
    if fill is None or image_type is not ImageType.FLOATS:
        return fill
    return [round(255 * share) for share in checks.numbers("fill", fill)]


class Step:
    """A frozen dataclass of settings, which checks them when it is built.

    A new step derives from its phase's class: `GeometricStep`, `PixelStep` or `NormalizedStep`.
    """

    phase: ClassVar[Phase]
    twins: ClassVar[tuple[str, ...]] = ()  # The names that `from_twin` reads. Not inherited.
    commutes: ClassVar[bool] = False  # Whether its place in a transform makes no difference.
    # Arguments with which `gpuaug warmup` builds it. Together they reach all its native code.
    examples: ClassVar[tuple[tuple[Any, ...], ...]] = ((),)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        TWINS.update(dict.fromkeys(vars(cls).get("twins", ()), cls))

    @classmethod
    def from_twin(cls, name: str, twin: Any, reader: Reader) -> "Step":
        """The step that does what `twin` does, which behaves as the class of this `name`.

        Raises SettingsError, with a message that continues "<the twin> cannot be fused: ".
        """
        return cls(**cls._settings_of(twin))

    @classmethod
    def _settings_of(cls, twin: Any) -> dict[str, Any]:
        """The twin's attributes that are named like this step's fields."""
        return {field.name: getattr(twin, field.name) for field in fields(cls)}  # type: ignore[arg-type]

    @property
    def name(self) -> str:
        """The class that the user wrote, for messages. It may have been read as another."""
        return str(vars(self).get("_written_as", type(self).__name__))

    @property
    def draws(self) -> int:
        """How many random numbers it reserves for each sample.

        Later steps of its phase take the numbers after these, so a released count never changes.
        """
        return 0

    def check_after(self, previous: "Step") -> None:
        """Raise SettingsError if a fused pass would differ from applying `previous`, then this."""
