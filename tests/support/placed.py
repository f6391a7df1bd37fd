"""Batches of varying sizes, made by the Triton backend without a Dataset."""

from dataclasses import replace

import numpy as np
import torch

from gpuaug.backends.gpu.backend import TritonBackend
from gpuaug.backends.output import Output
from gpuaug.core.philox import RandomKey
from gpuaug.core.values.geometry import Box, Geometry, regions_of
from gpuaug.core.values.layouts import arrange
from gpuaug.transforms.view_plan import ViewPlan


def output_of(steps=(), device="cpu", **changes):
    """An output whose size varies, and its plan."""
    view = ViewPlan(steps, as_levels=changes.get("dtype") == torch.uint8)
    output = Output(
        size=None,
        filter=view.geometric.filter,
        gain=view.normalization.gain,
        bias=view.normalization.bias,
        dtype=torch.float32,
        memory_format=torch.contiguous_format,
        device=torch.device(device),
        program=view.colour.program,
        boxes=view.normalization.boxes,
        channels=view.channels,
    )
    return replace(output, **changes), view


def table_of(view, sizes, number=0):
    rows = [view.table(RandomKey(0, 0, i), 1, number, tuple(size)) for i, size in enumerate(sizes)]
    return np.concatenate(rows)


def put(canvas, row, photo, sizes):
    """Resize a photo, or a clip's frames, to each view's size."""
    height, width, _ = photo.shape[-3:]
    crops = [[row, 0, 3 * width, height, 0, height / h, width, 0, width / w] for h, w in sizes]
    starts = np.array([0, 3 * height * width])
    regions = regions_of([Box(0, 0, height, width)])
    geometry = Geometry(regions, starts, np.float64([crops]), None, None, None)

    def decode(part, regions, memory, offsets):
        memory[offsets[0] :][: photo.size] = photo.ravel()

    canvas.put(geometry.of_clips(len(photo)) if photo.ndim == 4 else geometry, decode)


def filled(outputs, photos, sizes, tables):
    """A canvas that is sent. `sizes` are [views, photos, 2]. The photos arrive last to first."""
    sizes = np.array(sizes, np.int64).reshape(len(outputs), len(photos), 2)
    arrangements = [
        arrange(output.layout, own, output.channels)
        for output, own in zip(outputs, sizes, strict=True)
        if output.size is None
    ]
    backend = TritonBackend(outputs, slots=1, slot_bytes=2**20)
    canvas = backend.canvas(len(photos), tables, lambda: None, arrangements=arrangements or None)
    for row in reversed(range(len(photos))):
        put(canvas, row, photos[row], sizes[:, row].tolist())
    canvas.send(range(len(photos)))
    return canvas


def make(*arguments):
    """Each view's images."""
    return [images.cpu() for images in filled(*arguments).finish()[0]]
