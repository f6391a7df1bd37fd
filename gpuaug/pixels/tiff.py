"""Recognises, by their tags, the TIFFs that Pillow misreads or cannot open.

tifffile could not replace Pillow here. Without imagecodecs it reads no LZW, JPEG or fax
compression, no 12-bit values and no float predictor, and a user's Pillow image has no bytes for it.
"""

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


class TiffTags(NamedTuple):
    """How a TIFF stores its pixels."""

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


def tags_of(directory: Any) -> TiffTags:
    """Read an image file directory of Pillow's."""
    return TiffTags(
        bands=directory.get(Tiff.SAMPLESPERPIXEL, 1),
        bits=_first(directory, Tiff.BITSPERSAMPLE),
        numbers=_first(directory, Tiff.SAMPLEFORMAT),
        colours=directory.get(Tiff.PHOTOMETRIC_INTERPRETATION),
        spare_bands=directory.get(Tiff.EXTRASAMPLES, ()).count(_UNSPECIFIED),
        planar=directory.get(Tiff.PLANAR_CONFIGURATION) == 2,
        compressed=directory.get(Tiff.COMPRESSION, 1) != 1,
        big_endian=directory.prefix == Tiff.MM,
        bits_reversed=directory.get(Tiff.FILLORDER) == 2,
        subsampled=_first(directory, Tiff.YCBCRSUBSAMPLING) != 1,
    )


def _first(directory: Mapping[int, Any], tag: int) -> int:
    """The first band's value of a tag that is 1 by default."""
    return int((directory.get(tag) or (1,))[0])


def check(tags: TiffTags) -> None:
    """Raise Fault if Pillow would misread the pixels."""
    if misread := _misread(tags):
        raise Fault(f"is a TIFF with {tags}, {misread}", _CONVERT)


def _misread(tags: TiffTags) -> str:
    if tags.spare_bands and tags.colours in (WHITE_IS_ZERO, BLACK_IS_ZERO):
        return "of which Pillow reads only the first band"
    if tags.numbers == SIGNED and tags.bits == 8:
        return "which Pillow takes for unsigned"
    if tags.planar and (tags.bands == 2 or tags.colours == _LAB):
        return "in planes of Lab or of grey and alpha, which Pillow scrambles"
    if tags.compressed:
        swapped = tags.big_endian and tags.numbers != UNSIGNED
        return "compressed and big-endian, whose bytes Pillow swaps" if swapped else ""
    if tags.planar and not _planes_are_read(tags):
        return "in uncompressed planes, which Pillow scrambles"
    if tags.colours == _YCBCR and tags.bands == 3 and tags.subsampled:
        return "in uncompressed subsampled YCbCr, which Pillow scrambles"
    if tags.colours == _YCBCR and tags.bands == 3 and not _READS_YCBCR:
        return "in uncompressed YCbCr, which Pillow scrambles before version 13"
    return ""


def _planes_are_read(tags: TiffTags) -> bool:
    """Whether Pillow reads these uncompressed planes. It takes each for a band as it holds it."""
    if tags.bits_reversed or tags.colours not in (BLACK_IS_ZERO, _RGB, _PALETTE, _CMYK):
        return False
    if tags.bits == 32:
        return not tags.big_endian
    return tags.bits == 8 or (tags.bits == 1 and tags.colours == BLACK_IS_ZERO)


def unopened(data: bytes) -> Fault | None:
    """What is the matter with a file that Pillow cannot open, if it is a TIFF with sound tags."""
    big = data[2:4] in (b"+\0", b"\0+")
    try:
        directory = Tiff.ImageFileDirectory_v2(data[: 16 if big else 8])
        file = io.BytesIO(data)
        file.seek(directory.next or 0)
        directory.load(file)
        tags = tags_of(directory)
    except Exception:  # Pillow raises many kinds on damaged tags.
        return None
    if Tiff.STRIPOFFSETS not in directory and Tiff.TILEOFFSETS not in directory:
        return Fault("is a truncated or damaged TIFF: its tags are incomplete", "Fetch it again")
    return Fault(f"is a TIFF with {tags}, stored in a way that Pillow cannot open", _CONVERT)
