"""A decoded image that is not yet upright 8-bit RGB, because that depends on ToRGB or on `exif`."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Raster:
    values: NDArray[Any]  # [height, width, 1 or 3]
    alpha: NDArray[Any] | None = None  # uint8 [height, width, 1]. The values are not premultiplied.
    white: int | None = 255  # The largest value of the declared depth, or None for its type's.
    inverted: bool = False  # Whether the lowest value is white.
    # Whether these 8 bits are what Pillow kept of 16. None if the image does not tell.
    narrowed: bool | None = False
    left_out: str = ""  # What else the file holds, as it continues "The sample has ...".
    orientation: int = 1  # By EXIF.
    is_turned: bool = False  # Whether Pillow has applied that already.

    @property
    def shape(self) -> tuple[int, int, int]:
        """Once it is RGB."""
        return self.values.shape[0], self.values.shape[1], 3
