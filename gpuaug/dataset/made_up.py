"""The made-up input from which a stand-in gets its one batch."""

import io
from collections.abc import Mapping, Sequence
from fractions import Fraction
from itertools import cycle, islice
from typing import Any

from gpuaug.core.values.batch import Batch
from gpuaug.decode.video.clip import Clip
from gpuaug.targets.base import SpatialTarget, Target
from gpuaug.transforms.geometric.random_crop import RandomCrop
from gpuaug.transforms.plan import Plan, Transform


def photo_side(transform: Transform | None, as_levels: bool) -> int:
    """224, unless a RandomCrop needs more."""
    steps = [step for view in Plan(transform or [], as_levels, warns=False).steps for step in view]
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


def targets_for(batch: Batch, targets: Mapping[str, Target]) -> dict[str, Any]:
    """In the form that a Dataset gives them with this batch."""
    rows = len(batch.labels)
    listed = isinstance(batch.get("images"), list)
    made = {}
    for name, target in targets.items():
        if not isinstance(target, SpatialTarget):
            made[name] = target.collate([target.made_up((0, 0))] * rows, batch.labels.device)
            continue
        views = [
            target.collate([target.made_up(view.shape[-2:])] * rows, view.device)
            for view in (batch.images if listed else [batch.images])
        ]
        made[name] = views if listed else views[0]
    return made
