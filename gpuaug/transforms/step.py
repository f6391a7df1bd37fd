"""What every step of a transform has, whatever its phase."""

from dataclasses import fields
from typing import Any, ClassVar

from gpuaug.core.values.step import Phase
from gpuaug.transforms.reading import Reader

# By the class name of a transform of torchvision's or timm's, the step that reads it.
TWINS: dict[str, type["Step"]] = {}


class Step:
    """A frozen dataclass of settings, which checks them when it is built.

    A new step derives from its phase's class: `GeometricStep`, `PixelStep` or `NormalizedStep`.
    """

    phase: ClassVar[Phase]
    twins: ClassVar[tuple[str, ...]] = ()  # The names that `from_twin` reads. Not inherited.
    commutes: ClassVar[bool] = False  # Whether it gives the same pixels wherever it stands.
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
        """For messages: as the user wrote it, though it may have been read as another class."""
        return str(vars(self).get("_written_as", type(self).__name__))

    @property
    def draws(self) -> int:
        """How many random numbers it reserves for each sample.

        Later steps of its phase take the numbers after these, so a released count never changes.
        """
        return 0

    def check_after(self, previous: "Step") -> None:
        """Raise SettingsError if a fused pass would differ from applying `previous`, then this."""
