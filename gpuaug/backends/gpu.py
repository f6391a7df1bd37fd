"""The Triton backend: decode threads stage uint8 crops, and one kernel makes the batch."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle

import torch

from gpuaug import cuda
from gpuaug.backends.base import Backend, Canvas, Output
from gpuaug.errors import Error
from gpuaug.geometry import Box, Pixels, View
from gpuaug.staging import Load, Slot

log = logging.getLogger("gpuaug")


class TritonBackend(Backend):
    """Canvases take the slots in turn, so no more than `slots` may be unsent at a time."""

    def __init__(self, output: Output, slots: int, slot_bytes: int) -> None:
        uploader = cuda.Uploader(output.device)
        self._output, self._slot_bytes = output, slot_bytes
        self._ring = cycle([Slot(uploader) for _ in range(slots)])

    def canvas(self, rows: int, wake: Callable[[], None]) -> Canvas:
        load = Load(next(self._ring), self._slot_bytes, rows, wake)
        return _StagedCanvas(self._output, rows, load)


class _StagedCanvas(Canvas):
    def __init__(self, output: Output, rows: int, load: Load) -> None:
        self._output, self._rows, self._load = output, rows, load
        self._images: torch.Tensor | None = None

    def region(self, view: View) -> Box:
        return view.footprint(self._output.filter)

    def put(self, row: int, view: View, region: Box, pixels: Pixels) -> None:
        self._load.add(row, describe(view, region, 3 * region.width), pixels)

    def make_room(self) -> None:
        if chunk := self._load.flush():
            _note_overflow()
            self._draw(chunk.pixels, chunk.crops)

    def cancel(self) -> None:
        self._load.cancel()

    def send(self, labels: Sequence[int]) -> None:
        self._upload = self._load.send(labels)

    def finish(self) -> tuple[torch.Tensor, torch.Tensor]:
        chunk = self._load.claim(self._upload)
        # As a view, the labels would keep the whole upload alive.
        return self._draw(chunk.pixels, chunk.crops), chunk.labels.clone()

    def _draw(self, pixels: torch.Tensor, crops: torch.Tensor) -> torch.Tensor:
        if self._images is None:
            self._images = self._output.allocate(self._rows)
        launch(self._output, pixels, crops, self._images)
        return self._images


@cache
def _note_overflow() -> None:
    log.warning(
        "A batch's crops do not fit in slot_bytes, so it goes in chunks, and less is decoded "
        "during the training step. If the loader is the bottleneck, raise slot_bytes."
    )


def describe(view: View, region: Box, stride: int) -> tuple[float, ...]:
    """The kernel's descriptor from the stride on, for a crop that holds `region` of the photo."""
    if stride * region.height >= 2**31:
        raise Error(f'A crop of {region[2:]} is over the kernel\'s 2 GiB. Use backend="torch".')
    rows, columns, flipped = view
    left, step = columns.origin - region.left, columns.scale
    if flipped:
        left, step = left + columns.size * step, -step
    return stride, region.height, rows.origin - region.top, rows.scale, region.width, left, step


def launch(output: Output, pixels: torch.Tensor, crops: torch.Tensor, out: torch.Tensor) -> None:
    from gpuaug.kernels import resize

    cubic, antialias = output.filter
    with cuda.current(output.device):
        resize.resize(
            pixels, crops, out, gain=output.gain, bias=output.bias, cubic=cubic, antialias=antialias
        )
