"""Which frames of a video make a clip."""

from dataclasses import KW_ONLY, dataclass
from importlib import import_module

import numpy as np
from numpy.typing import NDArray

from gpuaug.core import checks, philox
from gpuaug.core.errors import Fault, SettingsError
from gpuaug.core.native.decorators import Integers
from gpuaug.core.philox import RandomKey

MAX_FRAMES = 4096

# WebM rounds times to milliseconds, so the gap between two frames may be off by one.
_SLACK_SECONDS = 0.001


@dataclass(frozen=True)
class Clip:
    """Makes a Dataset read videos (MP4, WebM or AVI), and take a clip from each. It needs PyAV.

    A clip is the `frames` pictures that are on screen at intervals of 1 / `fps` seconds. All of
    them get the same crop, flip and colours.

        data = gpuaug.Dataset("videos-{000..099}.tar", 8, clip=gpuaug.Clip(frames=16, fps=4))
        batch = next(iter(data))
        batch.images         # [8, 3, 16, 224, 224]
        batch.frame_indices  # [8, 16]: which frames of each video those are

    Args:
        frames: How many frames a clip has, from 1 to 4,096.
        fps: How many of them fall in a second of the video, whatever its own rate.
        start: "random" draws the start anew in each epoch, and "center" takes the middle.
        short: For a video that is shorter than the clip, "repeat" repeats its last frame, and
            "error" makes it a bad sample.
    """

    frames: int
    fps: float
    _: KW_ONLY
    start: str = "random"
    short: str = "repeat"

    def __post_init__(self) -> None:
        rates = checks.numbers("fps", self.fps)
        if len(rates) != 1 or rates[0] <= 0 or isinstance(self.fps, bool):
            raise SettingsError(f"fps must be a number above 0, not {self.fps!r}.")
        checks.settle(
            self, frames=checks.integer("frames", self.frames, 1, MAX_FRAMES), fps=rates[0]
        )
        checks.choice("start", self.start, ("random", "center"))
        checks.choice("short", self.short, ("repeat", "error"))


def check_clip(clip: Clip | None, decode: str, decoded_cache_size: int | str) -> Clip | None:
    """Check Dataset's `clip`, and that no option that is only for photos comes with it."""
    if clip is None:
        return None
    if not isinstance(clip, Clip):
        raise SettingsError(f"clip must be like gpuaug.Clip(frames=16, fps=4), not {clip!r}.")
    if decode == "scaled" or checks.byte_count("decoded_cache_size", decoded_cache_size):
        raise SettingsError('decode="scaled" and decoded_cache_size do not apply to a clip.')
    require_pyav()
    return clip


def require_pyav() -> None:
    try:
        import_module("gpuaug.decode.video.video")
    except ImportError as error:
        raise SettingsError(
            f"Videos need PyAV, which cannot be imported ({error}). Install it with: pip install av"
        ) from error


def start_shares(clip: Clip, key: RandomKey, count: int) -> list[float]:
    """For each of `count` rows, how far along its possible starts the clip begins, in [0, 1)."""
    if clip.start == "center":
        return [0.5] * count
    stream = philox.stream(key.epoch, philox.Purpose.CLIP_START)
    positions = range(key.first, key.first + count)
    return list(philox.uniforms(key.seed, stream, positions, 1)[:, 0])


def choose_frames(clip: Clip, times: NDArray[np.float64], share: float) -> Integers:
    """The clip's frames, in a video whose frames appear at these ascending `times`."""
    gaps = np.diff(times)
    # Half the shortest gap, so that a moment that is rounded down still finds its frame.
    slack = gaps[gaps > 0].min(initial=2 * _SLACK_SECONDS) / 2
    offsets = np.arange(clip.frames) / clip.fps
    starts = int(np.searchsorted(times, times[-1] - offsets[-1] + slack, "right"))
    if not starts and clip.short == "error":
        raise Fault(
            f"spans {times[-1] - times[0]:.3f} s, and {clip.frames} frames at {clip.fps:g} fps "
            f"span {offsets[-1]:.3f} s",
            'Ask for a shorter clip, use short="repeat"',
        )
    moments = times[int(share * starts)] + offsets + slack
    return np.asarray(np.searchsorted(times, moments, "right") - 1, np.int64)
