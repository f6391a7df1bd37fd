"""Names the TIFF layouts that Pillow misreads or cannot open, by their tags."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

import PIL
from PIL import TiffImagePlugin as Tiff

from gpuaug.core.errors import Fault

WHITE_IS_ZERO, BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 2, 3, 5, 6, 8
UNSIGNED, SIGNED, _FLOAT = 1, 2, 3
_NUMBERS = {UNSIGNED: "unsigned", SIGNED: "signed", _FLOAT: "float"}
_UNSPECIFIED = 0  # An extra sample that is not alpha.
_CONVERT = "Read it with another library, and store one or three of its bands as a PNG"
# Earlier versions take an uncompressed YCbCr pixel for four bytes of RGB.
_READS_YCBCR = int(PIL.__version__.partition(".")[0]) >= 13


class TiffLayout(NamedTuple):
    bands: int
    bits: int
    numbers: int  # UNSIGNED, SIGNED or _FLOAT.
    colours: int | None  # The photometric interpretation.
    spare_bands: int  # Those that are neither a colour nor alpha.
    planar: bool
    compressed: bool
    big_endian: bool
    bits_reversed: bool
    subsampled: bool

    def __str__(self) -> str:
        bands = "1 band" if self.bands == 1 else f"{self.bands} bands"
        return f"{bands} of {self.bits}-bit {_NUMBERS.get(self.numbers, 'other')} values"


def layout_of(tags: Any) -> TiffLayout:
    """`tags` is an image file directory of Pillow's."""
    return TiffLayout(
        bands=tags.get(Tiff.SAMPLESPERPIXEL, 1),
        bits=_first(tags, Tiff.BITSPERSAMPLE),
        numbers=_first(tags, Tiff.SAMPLEFORMAT),
        colours=tags.get(Tiff.PHOTOMETRIC_INTERPRETATION),
        spare_bands=tags.get(Tiff.EXTRASAMPLES, ()).count(_UNSPECIFIED),
        planar=tags.get(Tiff.PLANAR_CONFIGURATION) == 2,
        compressed=tags.get(Tiff.COMPRESSION, 1) != 1,
        big_endian=tags.prefix == Tiff.MM,
        bits_reversed=tags.get(Tiff.FILLORDER) == 2,
        subsampled=_first(tags, Tiff.YCBCRSUBSAMPLING) != 1,
    )


def _first(tags: Mapping[int, Any], tag: int) -> int:
    """Of a tag that has a value for each band, and is 1 by default."""
    return int((tags.get(tag) or (1,))[0])


def check(layout: TiffLayout) -> None:
    if misread := _misread(layout):
        raise Fault(f"is a TIFF with {layout}, {misread}", _CONVERT)


def _misread(layout: TiffLayout) -> str:
    if layout.spare_bands and layout.colours in (WHITE_IS_ZERO, BLACK_IS_ZERO):
        return "of which Pillow reads only the first band"
    if layout.numbers == SIGNED and layout.bits == 8:
        return "which Pillow takes for unsigned"
    if layout.planar and (layout.bands == 2 or layout.colours == _LAB):
        return "in planes of Lab or of grey and alpha, which Pillow scrambles"
    if layout.compressed:
        swapped = layout.big_endian and layout.numbers != UNSIGNED
        return "compressed and big-endian, whose bytes Pillow swaps" if swapped else ""
    if layout.planar and not _planes_are_read(layout):
        return "in uncompressed planes, which Pillow scrambles"
    if layout.colours == _YCBCR and layout.bands == 3 and layout.subsampled:
        return "in uncompressed subsampled YCbCr, which Pillow scrambles"
    if layout.colours == _YCBCR and layout.bands == 3 and not _READS_YCBCR:
        return "in uncompressed YCbCr, which Pillow scrambles before version 13"
    return ""


def _planes_are_read(layout: TiffLayout) -> bool:
    """Pillow unpacks an uncompressed plane as if it were laid out like the band in memory."""
    if layout.bits_reversed or layout.colours not in (BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK):
        return False
    if layout.bits == 32:
        return not layout.big_endian
    return layout.bits == 8 or (layout.bits == 1 and layout.colours == BLACK_IS_ZERO)


def unopened(data: bytes) -> Fault | None:
    """What is the matter with a file that Pillow cannot open, if it is a TIFF with sound tags."""
    big = data[2:4] in (b"+\0", b"\0+")
    try:
        tags = Tiff.ImageFileDirectory_v2(data[: 16 if big else 8])
        file = io.BytesIO(data)
        file.seek(tags.next or 0)
        tags.load(file)
        layout = layout_of(tags)
    except Exception:  # Pillow raises many kinds on damaged tags.
        return None
    if Tiff.STRIPOFFSETS not in tags and Tiff.TILEOFFSETS not in tags:
        return Fault("is a truncated or damaged TIFF: its tags are incomplete", "Fetch it again")
    return Fault(f"is a TIFF with {layout}, in a layout that Pillow cannot open", _CONVERT)
