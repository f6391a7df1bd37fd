"""The torch backend: each decode thread resizes its crop and writes it into the batch."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from gpuaug import cuda
from gpuaug.backends.base import Backend, Canvas, Output
from gpuaug.geometry import Box, Filter, Pixels, View, cut
from gpuaug.native import native

# torch resizes a whole box, also where a crop then keeps a part. Past this multiple of the
# output's area that is too wasteful: Resize(256) makes 2 GB of a 1x10000 image.
_MAX_WASTE = 4
_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.


class CpuBackend(Backend):
    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Pixels] = deque(maxlen=_SPARE_BATCHES)
        # A channel has 256 possible values, so normalizing and casting are one look-up. The table
        # holds their bits, because numba has no 16-bit floats.
        values = np.arange(256) * np.array(output.gain)[:, None] + np.array(output.bias)[:, None]
        self.table = _bits(torch.from_numpy(values).to(output.dtype))

    def empty(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        """Host memory for a batch: if possible, that of one whose last tensor is gone.

        Fresh pages cost a twentieth of the whole pipeline. torch recycles pinned memory itself.
        """
        if device.type != "cpu":
            return cuda.host_empty(shape, dtype, device)
        size = math.prod(shape) * dtype.itemsize
        spare = self._spare.pop() if self._spare else None
        memory = spare if spare is not None and len(spare) >= size else np.empty(size, np.uint8)
        lent = memory[:size]
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return torch.from_numpy(lent).view(dtype).view(shape)

    def canvas(self, rows: int, wake: Callable[[], None]) -> Canvas:
        return _HostCanvas(self, rows)


class _HostCanvas(Canvas):
    def __init__(self, backend: CpuBackend, rows: int) -> None:
        self._output, self._table = backend.output, backend.table
        self._images = self._output.allocate(rows, backend.empty)
        planar = self._output.planar
        self._rows = _bits(self._images if planar else self._images.permute(0, 2, 3, 1))
        self._paint = _paint_planar if planar else _paint_packed

    def region(self, view: View) -> Box:
        return view.footprint(self._output.filter) if _wasteful(view) else view.source

    def put(self, row: int, view: View, region: Box, pixels: Pixels) -> None:
        rows, columns, flipped = view
        window = Box(rows.offset, columns.offset, rows.size, columns.size)
        pixels = _packed(pixels)
        if _wasteful(view):
            part = window.clip(rows.resized, columns.resized)
            pixels = _enlarge_part(pixels, view, region, part, self._output.filter)
            window = window.within(part)
        else:
            pixels = _resize(pixels, rows.resized, columns.resized, self._output.filter)
        self._paint(_packed(cut(pixels, window)), self._table, flipped, self._rows[row])

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.tensor(labels, dtype=torch.int64, device="cpu")

    def finish(self) -> tuple[torch.Tensor, torch.Tensor]:
        device = self._output.device
        return cuda.send(self._images, device), cuda.send(self._labels, device)


def _bits(tensor: torch.Tensor) -> NDArray[Any]:
    return tensor.view(torch.int32 if tensor.element_size() == 4 else torch.int16).numpy()


def _packed(pixels: Pixels) -> Pixels:
    """Contiguous for torch's vectorized resize, and writable because torch warns otherwise."""
    return pixels if pixels.flags.carray else pixels.copy()


def _wasteful(view: View) -> bool:
    rows, columns, _ = view
    enlarged = rows.resized >= rows.length and columns.resized >= columns.length
    return enlarged and rows.resized * columns.resized > _MAX_WASTE * rows.size * columns.size


def _resize(pixels: Pixels, height: int, width: int, filter: Filter) -> Pixels:
    if pixels.shape[:2] == (height, width):
        return pixels
    # Reshaped in numpy: every torch call gives up the GIL, and may wait long to get it back.
    batch = torch.from_numpy(pixels.reshape(1, *pixels.shape).transpose(0, 3, 1, 2))
    mode = "bicubic" if filter.cubic else "bilinear"
    resized = torch.nn.functional.interpolate(
        batch, (height, width), mode=mode, antialias=filter.antialias
    )
    planes: Pixels = resized.numpy()[0]
    return planes.transpose(1, 2, 0)


def _enlarge_part(pixels: Pixels, view: View, region: Box, part: Box, filter: Filter) -> Pixels:
    """`part` of the resized box. Unlike torch, Pillow can start at a fractional origin."""
    rows, columns, _ = view
    top = max(rows.start - region.top + part.top * rows.scale, 0)
    left = max(columns.start - region.left + part.left * columns.scale, 0)
    bottom = min(top + part.height * rows.scale, region.height)
    right = min(left + part.width * columns.scale, region.width)
    resample = Image.Resampling.BICUBIC if filter.cubic else Image.Resampling.BILINEAR
    image = Image.fromarray(pixels)
    return np.asarray(image.resize((part.width, part.height), resample, (left, top, right, bottom)))


@native
def _paint_planar(pixels: Pixels, table: NDArray[Any], flip: bool, out: NDArray[Any]) -> None:
    height, width, _ = pixels.shape
    for y in range(height):
        for x in range(width):
            source = np.uint64(width - 1 - x if flip else x)  # Unsigned, so it cannot wrap.
            for channel in range(3):
                out[channel, y, x] = table[channel, pixels[y, source, channel]]


@native
def _paint_packed(pixels: Pixels, table: NDArray[Any], flip: bool, out: NDArray[Any]) -> None:
    height, width, _ = pixels.shape
    for y in range(height):
        for x in range(width):
            source = np.uint64(width - 1 - x if flip else x)
            for channel in range(3):
                out[y, x, channel] = table[channel, pixels[y, source, channel]]
