"""The decoded frames of one clip, which are handed on as a photo is."""

from collections.abc import Iterator

import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from gpuaug.core.errors import Fault
from gpuaug.core.geometry import Pixels, Regions, shapes_of
from gpuaug.core.native import Bytes, Integers
from gpuaug.decode import orientation
from gpuaug.decode.jpeg.regions import DecodePath
from gpuaug.decode.photos import Photos, paste
from gpuaug.decode.video import video
from gpuaug.decode.video.clip import Clip, choose_frames
from gpuaug.pipeline.reading.fetch import Fetched


class Frames(Photos):
    def __init__(self, place: int, opened: video.Video, numbers: Integers, exif: bool) -> None:
        found = opened.frames(numbers.tolist())
        frames = [found[number] for number in numbers.tolist()]
        self._frames, self._size = frames, (frames[0].height, frames[0].width)
        self._turn = video.turn(frames[0]) if exif else orientation.UNKNOWN
        height, width = self._size
        self.size = (width, height) if orientation.turn(self._turn)[2] else (height, width)
        super().__init__(np.array([place]), shapes_of([self.size]), DecodePath.HOST_ONLY)
        self.frame_indices = numbers[None]

    def take(self, chosen: NDArray[np.bool_]) -> Photos:
        return self  # There is one clip to choose.

    def fill(self, part: slice, regions: Regions, out: Bytes, offsets: Integers) -> None:
        (region,), (offset,) = regions, offsets.tolist()
        size = 3 * int(region["height"] * region["width"])
        for i, pixels in enumerate(self.pictures()):
            paste(pixels, region, out, offset + i * size)

    def pictures(self) -> Iterator[Pixels]:
        """Upright RGB. Where a video changes its size, all are scaled to the first one's."""
        # Whole frames are converted, which is under a twentieth of a clip's time.
        (height, width), converter = self._size, VideoReformatter()
        for frame in self._frames:
            with video.faults():
                rgb = converter.reformat(frame, width, height, "rgb24", threads=1)
            yield orientation.upright(np.asarray(rgb.to_ndarray(), np.uint8), self._turn)


def open_clips(
    fetch: Fetched, clip: Clip, shares: list[float], exif: bool, max_pixels: int
) -> Iterator[Frames]:
    """One clip of each record. `shares` says where in their videos they start."""
    for place, share in enumerate(shares):
        if place in fetch.faults:
            continue
        try:
            data = fetch.image(place)
            if not isinstance(data, bytes):
                advice = "Give an MP4 or WebM file's bytes"
                raise Fault("is an image, and clip= needs a video", advice)
            with video.open_video(data, max_pixels) as opened:
                frames = Frames(place, opened, choose_frames(clip, opened.times, share), exif)
        except Fault as fault:
            fetch.faults[place] = fault
        else:
            yield frames
