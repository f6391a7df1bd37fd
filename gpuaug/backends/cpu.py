"""The torch backend: each decode thread resizes its crops and writes them into the batch."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug import cuda
from gpuaug.backends import resize_cpu
from gpuaug.backends.base import Backend, Canvas, Fill, Output
from gpuaug.buffers import Buffers
from gpuaug.geometry import Layout
from gpuaug.native import Bytes

_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.
_SCRATCH_BYTES = 12 << 20


class CpuBackend(Backend):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._painters = [_Painter(output) for output in outputs]
        self._scratch = Buffers(_SCRATCH_BYTES * (outputs[0].frames or 1))

    def canvas(self, rows: int, wake: Callable[[], None]) -> Canvas:
        return _HostCanvas(self._painters, self._scratch, rows)


class _Painter:
    """Makes one view's images."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Bytes] = deque(maxlen=_SPARE_BATCHES)
        # A channel has 256 possible values, so normalizing and casting are one look-up. The table
        # holds their bits, because numba has no 16-bit floats.
        values = np.arange(256) * np.array(output.gain)[:, None] + np.array(output.bias)[:, None]
        self._table = _bits(torch.from_numpy(values).to(output.dtype))

    def allocate(self, rows: int) -> tuple[torch.Tensor, NDArray[Any]]:
        """A batch, and its bits as `resize_cpu` takes them."""
        images, planar = self.output.allocate(rows, self._empty), self.output.planar
        bits = _bits(images if planar else images.movedim(1, -1))
        return images, bits.reshape(rows, 3 if planar else 1, self.output.frames or 1, -1)

    def paint(self, pixels: Bytes, crops: NDArray[np.float64], out: NDArray[Any]) -> None:
        resize_cpu.resize(pixels, crops, *self.output.size, *self.output.filter, self._table, out)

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
    def __init__(self, painters: list[_Painter], scratch: Buffers, rows: int) -> None:
        self._painters, self._scratch = painters, scratch
        self._images, self._bits = zip(*(p.allocate(rows) for p in painters), strict=True)

    def _put_some(self, layout: Layout, first: int, fill: Fill) -> int:
        part, size = layout.fitting(first, self._scratch.limit - resize_cpu.OVERREAD)
        pixels = self._scratch.borrow(size + resize_cpu.OVERREAD)
        offsets, crops = layout.moved(part, 0)
        fill(part, layout.regions[part], pixels, offsets)
        for painter, view, bits in zip(self._painters, crops, self._bits, strict=True):
            painter.paint(pixels, view, bits)
        self._scratch.give_back(pixels)
        return int(part.stop)

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.from_numpy(np.array(labels, np.int64))

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        device = self._painters[0].output.device
        return [cuda.send(view, device) for view in self._images], cuda.send(self._labels, device)


def _bits(tensor: torch.Tensor) -> NDArray[Any]:
    return tensor.view(torch.int32 if tensor.element_size() == 4 else torch.int16).numpy()
