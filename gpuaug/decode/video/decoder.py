"""The decoder of clips, which hands on the frames of each video as one image."""

from collections.abc import Iterator

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from gpuaug.core.encoded import Encoded
from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels, Regions, shapes_of
from gpuaug.core.native import Bytes, Integers
from gpuaug.core.philox import RandomKey
from gpuaug.decode import orientation
from gpuaug.decode.base import DecodePath, Decoder, Faults, Images, Outcome
from gpuaug.decode.pasting import paste
from gpuaug.decode.video import video
from gpuaug.decode.video.clip import Clip, choose_frames, start_shares


class ClipDecoder(Decoder):
    def __init__(self, clip: Clip, *, exif: bool, max_pixels: int) -> None:
        self.frames = clip.frames
        self._clip = clip
        self._exif = exif
        self._max_pixels = max_pixels

    def open(self, encoded: Encoded, key: RandomKey) -> Iterator[Images | Faults]:
        shares = start_shares(self._clip, key, len(encoded.spans))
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
            return Frames(place, opened, indices, self._exif)


class Frames(Images):
    """One clip. Its frames are decoded, and not yet converted to RGB."""

    def __init__(self, place: int, opened: video.Video, indices: Integers, exif: bool) -> None:
        found = opened.frames(indices.tolist())
        self._frames = [found[index] for index in indices.tolist()]
        first = self._frames[0]
        self._orientation = video.turn(first) if exif else orientation.UNKNOWN
        _, _, transposed = orientation.turn(self._orientation)
        self.size = (first.width, first.height) if transposed else (first.height, first.width)
        super().__init__(np.array([place]), shapes_of([self.size]))
        self.frame_indices = indices[None]

    def take(self, chosen: NDArray[np.bool_]) -> Images:
        return self  # There is one clip to choose.

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> Outcome:
        (region,) = regions
        (offset,) = offsets.tolist()
        frame_bytes = 3 * int(region["height"] * region["width"])
        faults: Faults = {}
        try:
            for i, pixels in enumerate(self._pictures()):
                paste(pixels, region, out, offset + i * frame_bytes)
        except Fault as fault:
            faults[self.places.item()] = fault
        return Outcome([DecodePath.HOST_ONLY.value], faults)

    def _pictures(self) -> Iterator[Pixels]:
        """Upright RGB. Where a video changes its size, all are scaled to the first one's."""
        # Whole frames are converted, which is under a twentieth of a clip's time.
        first = self._frames[0]
        converter = VideoReformatter()
        for frame in self._frames:
            with video.faults():
                rgb = converter.reformat(frame, first.width, first.height, "rgb24", threads=1)
            yield orientation.upright(np.asarray(rgb.to_ndarray(), np.uint8), self._orientation)
