"""The decoder of clips, which hands on the frames of each video as one image."""

from collections.abc import Iterator, Sequence
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.native.decorators import Bytes, Integers
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Pixels, Regions, shapes_of
from gpuaug.core.values.record import Raster
from gpuaug.core.values.runs import Encoded
from gpuaug.decode import orientation
from gpuaug.decode.base import DecodePath, Decoder, Faults, Images, Outcome
from gpuaug.decode.pasting import paste
from gpuaug.decode.video import video
from gpuaug.decode.video.clip import Clip, choose_frames, start_shares
from gpuaug.pixels.rgb import Converter

_PERCEPTUAL_QUANTISER = 16  # HDR10's transfer curve, in H.273's numbers.


class ClipDecoder(Decoder):
    def __init__(self, clip: Clip, converter: Converter, *, exif: bool, max_pixels: int) -> None:
        self.frames = clip.frames
        self._clip = clip
        self._converter = converter
        self._exif = exif
        self._max_pixels = max_pixels

    def open(self, encoded: Encoded, key: RandomKey) -> Iterator[Images | Faults]:
        shares = start_shares(self._clip, key, len(encoded.ranges))
        for place in encoded.places:
            try:
                frames = self._frames_of(encoded.image(place), place, shares[place])
            except Fault as fault:
                yield {place: fault}
            else:
                yield frames

    def _frames_of(self, data: object, place: int, start_share: float) -> "Frames":
        if not isinstance(data, bytes):
            advice = "Give an MP4, WebM or AVI file's bytes"
            raise Fault("is an image, and clip= needs a video", advice, skippable=False)
        with video.open_video(data, self._max_pixels) as opened:
            indices = choose_frames(self._clip, opened.times, start_share)
            return Frames(place, opened, indices, self._exif, self._converter)


class Frames(Images):
    """One clip. Its frames are decoded, and not yet converted to RGB."""

    def __init__(
        self,
        place: int,
        opened: video.Video,
        indices: Integers,
        exif: bool,
        converter: Converter | None = None,
    ) -> None:
        self._converter = converter or Converter()
        found = opened.frames(indices.tolist())
        self._frames = [found[index] for index in indices.tolist()]
        first = self._frames[0]
        self._orientation = video.turn(first) if exif else orientation.UNKNOWN
        _, _, transposed = orientation.turn(self._orientation)
        self.size = (first.width, first.height) if transposed else (first.height, first.width)
        super().__init__(np.array([place]), shapes_of([self.size]))
        self.shapes["orientation"] = self._orientation
        self.frame_indices = indices[None]

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        return self  # There is one clip to choose.

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        (region,) = regions
        (offset,) = offsets.tolist()
        frame_bytes = 3 * int(region["height"] * region["width"])
        faults: Faults = {}
        try:
            for i, stored in enumerate(_rgb_frames(self._frames, self._converter)):
                pixels = orientation.upright(stored, self._orientation)
                paste(pixels, region, out, offset + i * frame_bytes)
        except Fault as fault:
            faults[self.places.item()] = fault
        return Outcome([DecodePath.HOST_ONLY.value], faults)


def _rgb_frames(frames: Sequence[av.VideoFrame], converter: Converter) -> Iterator[Pixels]:
    """A clip's frames as 8-bit RGB, by the rules for images, all at the first frame's size."""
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
    """The frames in a pixel format. Converting them whole is under 5% of a clip's time."""
    first = frames[0]
    reformatter = VideoReformatter()
    for frame in frames:
        with video.faults():
            converted = reformatter.reformat(frame, first.width, first.height, format, threads=1)
        yield converted.to_ndarray()
