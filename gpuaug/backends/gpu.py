"""The Triton backend: decode threads stage uint8 crops, and one kernel makes each view's batch."""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from itertools import cycle

import torch

from gpuaug import cuda
from gpuaug.backends.base import Backend, Canvas, Fill, Output
from gpuaug.errors import Error
from gpuaug.geometry import Layout
from gpuaug.staging import Chunk, Load, Slot

MAX_REGION_BYTES = 2**31 - 1  # The kernel's offsets within a crop are 32-bit.

log = logging.getLogger("gpuaug")


class TritonBackend(Backend):
    """Canvases take the slots in turn, so no more than `slots` may be unsent at a time."""

    def __init__(self, outputs: Sequence[Output], slots: int, slot_bytes: int) -> None:
        uploader = cuda.Uploader(outputs[0].device)
        self._outputs, self._slot_bytes = outputs, slot_bytes
        self._ring = cycle([Slot(uploader) for _ in range(slots)])

    def canvas(self, rows: int, wake: Callable[[], None]) -> Canvas:
        views, frames = len(self._outputs), self._outputs[0].frames or 1
        load = Load(next(self._ring), self._slot_bytes, rows, views, wake, frames)
        return StagedCanvas(self._outputs, rows, load)


class StagedCanvas(Canvas):
    def __init__(self, outputs: Sequence[Output], rows: int, load: Load) -> None:
        self._outputs, self._rows, self._load = outputs, rows, load
        self._images: list[torch.Tensor] = []

    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        check_reach(layout)
        return self._load.add(layout, first, fill)

    def make_room(self) -> None:
        if chunk := self._load.flush():
            _note_overflow()
            self._draw(chunk)

    def cancel(self) -> None:
        super().cancel()
        self._load.cancel()

    def send(self, labels: Sequence[int]) -> None:
        self._upload = self._load.send(labels)

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        chunk = self._load.claim(self._upload)
        self._draw(chunk)
        # As a view, the labels would keep the whole upload alive.
        return self._images, chunk.labels.clone()

    def _draw(self, chunk: Chunk) -> None:
        self._images = self._images or [output.allocate(self._rows) for output in self._outputs]
        for output, crops, images in zip(self._outputs, chunk.crops, self._images, strict=True):
            launch(output, chunk.pixels, crops, images)


@cache
def _note_overflow() -> None:
    log.warning(
        "A batch's crops do not fit in slot_bytes, so it goes in chunks, and less is decoded "
        "during the training step. If the loader is the bottleneck, raise slot_bytes."
    )


def check_reach(layout: Layout) -> None:
    if layout.starts[-1] > MAX_REGION_BYTES:
        for height, width in layout.regions[:, 2:4].tolist():
            if 3 * height * width > MAX_REGION_BYTES:
                raise Error(
                    f'A crop of {height, width} is over the kernel\'s 2 GiB. Use backend="torch".'
                )


def launch(output: Output, pixels: torch.Tensor, crops: torch.Tensor, out: torch.Tensor) -> None:
    from gpuaug.kernels import resize

    cubic, antialias = output.filter
    with cuda.current(output.device):
        resize.resize(
            pixels, crops, out, gain=output.gain, bias=output.bias, cubic=cubic, antialias=antialias
        )
