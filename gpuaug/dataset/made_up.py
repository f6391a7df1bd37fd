"""The made-up input from which a stand-in gets its one batch."""

import io
from collections.abc import Sequence
from fractions import Fraction
from itertools import cycle, islice
from typing import Any

from gpuaug.decode.video.clip import Clip
from gpuaug.transforms.geometric.random_crop import RandomCrop
from gpuaug.transforms.plan import Plan, Transform


def photo_side(transform: Transform | None) -> int:
    """224, unless a RandomCrop needs more."""
    steps = [step for view in Plan(transform or []).views for step in view.steps]
    crops = [step.size_after(None) for step in steps if isinstance(step, RandomCrop)]
    return max([224, *map(max, crops)])


def film(photos: Sequence[Any], clip: Clip) -> bytes:
    """A QuickTime file of raw frames, which is as long as the clip."""
    import av

    file = io.BytesIO()
    with av.open(file, "w", "mov") as container:
        stream = container.add_stream("rawvideo", Fraction(clip.fps).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.height, codec.width, _ = photos[0].shape
        codec.pix_fmt = "rgb24"
        for photo in islice(cycle(photos), clip.frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(photo)))
    return file.getvalue()
