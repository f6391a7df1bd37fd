"""Reads the size of a sample's photo or video, from as little of it as may be."""

from typing import Any

import numpy as np

from gpuaug.core.errors import Fault
from gpuaug.core.values.record import Raster, Record
from gpuaug.decode import orientation
from gpuaug.decode.base import MAX_PIXELS
from gpuaug.decode.jpeg.header import parse_header
from gpuaug.decode.pillow import PillowPicture
from gpuaug.decode.video import containers
from gpuaug.samples.members import Members
from gpuaug.sources.photo_sizes import Choice, PhotoSizes

_HEAD_BYTES = 4 << 10, 128 << 10  # A plain JPEG's header, and one with a thumbnail and a profile.

_Stored = tuple[int, int, bool]  # The stored height and width, and whether EXIF swaps them.


def measure(record: Record, members: Members, into: PhotoSizes, row: int) -> None:
    """Enter a sample's size, or raise its Fault."""
    member = members.image(record)
    into.table[:, row] = _size(record, member)
    into.choices.add(Choice(record.names, record.image_is_first, member))


def _size(record: Record, member: int) -> _Stored:
    for length in _HEAD_BYTES:
        head = record.head(member, length)
        if head and (found := _of_jpeg(head)):
            return found
    image = record.read(member)
    if isinstance(image, bytes):
        return _of_jpeg(image) or (_of_video if containers.demuxer(image) else _of_picture)(image)
    height, width, _ = image.shape
    if not isinstance(image, Raster):
        return height, width, False
    return _stored(height, width, image.orientation, is_upright=image.is_turned)


def _of_jpeg(data: bytes) -> _Stored | None:
    header = parse_header(data, True)
    if not header["height"]:
        return None
    return _stored(header["height"], header["width"], header["orientation"], is_upright=False)


def _of_picture(data: bytes) -> _Stored:
    picture = PillowPicture(data, exif=True)
    height, width = picture.upright_size()
    return _stored(height, width, picture.orientation, is_upright=True)


def _of_video(data: bytes) -> _Stored:
    """Only a decoded frame says how a video is turned."""
    try:
        from gpuaug.decode.video.decoder import Frames
        from gpuaug.decode.video.video import open_video
    except ImportError as error:
        raise Fault("is a video", "Install PyAV, with: pip install av") from error
    with open_video(data, MAX_PIXELS) as video:
        frames = Frames(0, video, np.zeros(1, np.int64), exif=True)
    return _stored(*frames.size, frames.shapes["orientation"][0], is_upright=True)


def _stored(height: Any, width: Any, tag: Any, *, is_upright: bool) -> _Stored:
    _, _, swaps = orientation.turn(int(tag))
    return (width, height, swaps) if swaps and is_upright else (height, width, swaps)
