"""What a step is told when it reads its twin in a pipeline of torchvision's."""

from collections.abc import Iterable
from enum import Enum
from typing import Any, Protocol

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError


class Held(Enum):
    """What torchvision would hand to a step. Some of its steps act differently on each."""

    UNKNOWN = "Pillow images or tensors"
    PILLOW = "Pillow images"
    BYTES = "uint8 tensors"
    LEVELS = "floats from 0 to 255"
    FLOATS = "float tensors"


class Unclear(SettingsError):
    """A twin's meaning depends on what it is handed, which the pipeline does not tell."""


class Reader(Protocol):
    held: Held
    range_is_assumed: bool  # The pipeline starts from floats, and no step says what white is.

    def read_nested(self, items: Iterable[Any]) -> list[Any]:
        """gpuaug's steps for the transforms that the twin holds."""


def for_images(setting: Any) -> Any:
    """v2 takes some settings as a dict by the type of the input."""
    if not isinstance(setting, dict):
        return setting
    named = [v for k, v in setting.items() if getattr(k, "__name__", "") in ("Image", "Tensor")]
    found = named or [setting.get("others")]
    if any(value != found[0] for value in found):
        raise SettingsError(f"{setting} treats images by their type. Give one value for all.")
    return found[0]


def fill_of(twin: Any, held: Held) -> Any:
    """A twin's `fill` in levels. Its own is in the units of what it holds."""
    fill = for_images(twin.fill)
    if fill is None or held is not Held.FLOATS:
        return fill
    return [round(255 * share) for share in checks.numbers("fill", fill)]
