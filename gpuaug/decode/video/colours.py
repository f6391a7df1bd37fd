"""Turns a clip's frames into 8-bit RGB, by the same rules as images."""

from collections.abc import Iterator, Sequence
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from gpuaug.core.errors import Fault
from gpuaug.core.values.geometry import Pixels
from gpuaug.core.values.record import Raster
from gpuaug.decode.video import video
from gpuaug.pixels.rgb import Converter

_PERCEPTUAL_QUANTISER = 16  # HDR10's transfer curve, in H.273's numbers.


def pictures(frames: Sequence[av.VideoFrame], converter: Converter) -> Iterator[Pixels]:
    """Where a video changes its size, all are scaled to the first one's. Raises its Fault."""
    first = frames[0]
    bits = max(component.bits for component in first.format.components)
    has_alpha = any(component.is_alpha for component in first.format.components)
    if first.color_trc == _PERCEPTUAL_QUANTISER and not converter.value_range:
        raise Fault(
            "is an HDR video with the PQ curve, and would come out grey and dim",
            "Tone-map it, begin the transform with "
            f"gpuaug.ToRGB(value_range=(0, {2**bits - 1})) to take it as it is",
        )
    # Codecs use all of 10 or 12 bits. Only 16 are a container for fewer.
    is_deep = bits >= 16 or (bits > 8 and converter.value_range is not None)
    if not (is_deep or has_alpha):
        return _converted(frames, "rgb24")

    # The frames are judged as one tall image, since any one of them may be dark or empty.
    bands = np.concatenate(list(_converted(frames, "rgba64le" if is_deep else "rgba")))
    alpha = (bands[..., 3:] >> 8 if is_deep else bands[..., 3:]).astype(np.uint8)
    values = bands[..., :3] >> max(16 - bits, 0) if is_deep else bands[..., :3]
    pixels = converter.pixels(Raster(values, alpha if has_alpha else None, white=None))
    return iter(np.split(pixels, len(frames)))


def _converted(frames: Sequence[av.VideoFrame], format: str) -> Iterator[Any]:
    """Whole frames are converted, which is under a twentieth of a clip's time."""
    first = frames[0]
    reformatter = VideoReformatter()
    for frame in frames:
        with video.faults():
            converted = reformatter.reformat(frame, first.width, first.height, format, threads=1)
        yield converted.to_ndarray()
