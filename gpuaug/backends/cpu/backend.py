"""The CPU backend: each decode thread resizes its crops and writes them into the batch."""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.painter import Painter
from gpuaug.backends.cpu.store_cpu import memory_of
from gpuaug.backends.output import Colours, Output
from gpuaug.backends.stacks import stacked_views, views_of
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Geometry
from gpuaug.core.values.payloads import DecodeInto

_SCRATCH_BYTES = 48 << 20  # For the regions that a thread has decoded and not yet resized.


class CpuBackend(Backend):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._painters = [Painter(output) for output in outputs]
        self._scratch = Buffers(_SCRATCH_BYTES * (outputs[0].frames or 1))

    def canvas(
        self, rows: int, colours: Colours, wake: Callable[[], None], decodes_jpegs: bool = False
    ) -> Canvas:
        return _HostCanvas(self._painters, self._scratch, rows, colours)


class _HostCanvas(Canvas):
    def __init__(
        self, painters: list[Painter], scratch: Buffers, rows: int, colours: Colours
    ) -> None:
        self._painters = painters
        self._scratch = scratch
        self._colours = colours
        self._rows = rows
        self._stacks = [
            painters[views.start].allocate((views.stop - views.start) * rows)
            for views in stacked_views([painter.output for painter in painters])
        ]
        self._memory = [
            memory_of(images, painter.output.planar)
            for images, painter in zip(views_of(self._stacks, rows), painters, strict=True)
        ]

    def _put_some(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        part, size = geometry.fitting(first, self._scratch.limit - resize_cpu.OVERREAD)
        pixels = self._scratch.borrow(size + resize_cpu.OVERREAD)
        offsets, crops = geometry.moved(part, 0)
        decode(part, geometry.regions[part], pixels, offsets)
        for view, painter in enumerate(self._painters):
            painter.paint(pixels, crops[view], self._colours[view], self._memory[view])
        self._scratch.give_back(pixels)
        return int(part.stop)

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.from_numpy(np.array(labels, np.int64))

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        device = self._painters[0].output.device
        sent = [cuda.send(stack, device) for stack in self._stacks]
        return views_of(sent, self._rows), cuda.send(self._labels, device)
