"""The torch backend: each decode thread resizes its crops and writes them into the batch."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch

from gpuaug.backends.base import Backend, Canvas, Colours, Fill, Output
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.store_cpu import ENCODINGS, Floats, Halves, halves
from gpuaug.core import cuda
from gpuaug.core.buffers import Buffers
from gpuaug.core.geometry import Crops, Layout
from gpuaug.core.native import Bytes

_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.
_SCRATCH_BYTES = 48 << 20


class CpuBackend(Backend):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._painters = [_Painter(output) for output in outputs]
        self._scratch = Buffers(_SCRATCH_BYTES * (outputs[0].frames or 1))

    def canvas(self, rows: int, colours: Colours, wake: Callable[[], None]) -> Canvas:
        return _HostCanvas(self._painters, self._scratch, rows, colours)


class _Painter:
    """Makes one view's images."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Bytes] = deque(maxlen=_SPARE_BATCHES)
        radii = np.array([slot[1:] for slot in output.slots], np.int64).reshape(-1, 2)
        self._shaping = output.size, (output.filter.cubic, output.filter.antialias), radii
        self._storing = np.array([output.gain, output.bias], float), ENCODINGS[output.dtype]

    def allocate(self, rows: int) -> torch.Tensor:
        return self.output.allocate(rows, self._empty)

    def paint(self, pixels: Bytes, crops: Crops, colours: Floats, out: Halves) -> None:
        drawn = colours if self.output.slots else None
        resize_cpu.resize(pixels, crops, *self._shaping, drawn, *self._storing, out)

    def _empty(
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


class _HostCanvas(Canvas):
    def __init__(
        self, painters: list[_Painter], scratch: Buffers, rows: int, colours: Colours
    ) -> None:
        self._painters, self._scratch, self._colours = painters, scratch, colours
        self._images = [painter.allocate(rows) for painter in painters]
        self._halves = list(map(halves, self._images))

    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        part, size = layout.fitting(first, self._scratch.limit - resize_cpu.OVERREAD)
        pixels = self._scratch.borrow(size + resize_cpu.OVERREAD)
        offsets, crops = layout.moved(part, 0)
        fill(part, layout.regions[part], pixels, offsets)
        for view, painter in enumerate(self._painters):
            painter.paint(pixels, crops[view], self._colours[view], self._halves[view])
        self._scratch.give_back(pixels)
        return int(part.stop)

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.from_numpy(np.array(labels, np.int64))

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        device = self._painters[0].output.device
        return [cuda.send(view, device) for view in self._images], cuda.send(self._labels, device)
