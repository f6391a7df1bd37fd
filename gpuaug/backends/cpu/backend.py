"""The CPU backend: each decode thread resizes its crops and writes them into the batch."""

import math
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.resize_cpu import compile_program
from gpuaug.backends.cpu.store_cpu import Memory, encoding_of, memory_of
from gpuaug.backends.output import Colours, Output, stacked_views, views_of
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.native.decorators import Bytes
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Crops, Geometry, Size
from gpuaug.core.values.layouts import Arrangement
from gpuaug.core.values.payloads import DecodeInto
from gpuaug.core.values.step import Floats

_SCRATCH_BYTES = 48 << 20  # For the regions that a thread has decoded and not yet resized.

_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.


class CpuPass:
    """One view's fused pass: it makes images of crops, and allocates their batches."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Bytes] = deque(maxlen=_SPARE_BATCHES)
        self._filter: Any = tuple(output.filter)
        self._program = compile_program(output.program)
        self._affine = np.array([output.gain, output.bias], float)
        self._encoding = encoding_of(output.dtype, output.planar)

    def allocate(self, rows: int) -> torch.Tensor:
        return self.output.allocate(rows, self._empty)

    def run(
        self, pixels: Bytes, crops: Crops, colours: Floats, out: Memory, size: Size | None = None
    ) -> None:
        """Write the crops' images into `out`. `size` replaces the output's, where that varies."""
        resize_cpu.resize(
            pixels,
            crops,
            size or self.output.size,
            self._filter,
            self._program,
            colours,
            self.output.boxes,
            self._affine,
            self._encoding,
            out,
        )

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


class CpuBackend(Backend):
    def __init__(self, outputs: Sequence[Output]) -> None:
        self._passes = [CpuPass(output) for output in outputs]
        self._scratch = Buffers(_SCRATCH_BYTES * (outputs[0].frames or 1))

    def canvas(
        self,
        rows: int,
        colours: Colours,
        wake: Callable[[], None],
        jpegs_on_device: bool = False,
        arrangements: Sequence[Arrangement] | None = None,
    ) -> Canvas:
        return _HostCanvas(self._passes, self._scratch, rows, colours)


class _HostCanvas(Canvas):
    def __init__(
        self, passes: list[CpuPass], scratch: Buffers, rows: int, colours: Colours
    ) -> None:
        self._passes = passes
        self._scratch = scratch
        self._colours = colours
        self._rows = rows
        self._stacks = [
            passes[views.start].allocate((views.stop - views.start) * rows)
            for views in stacked_views([each.output for each in passes])
        ]
        self._memory = [
            memory_of(images, each.output.planar)
            for images, each in zip(views_of(self._stacks, rows), passes, strict=True)
        ]

    def _put_some(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        part, size = geometry.fitting(first, self._scratch.limit - resize_cpu.OVERREAD)
        pixels = self._scratch.borrow(size + resize_cpu.OVERREAD)
        offsets, crops = geometry.moved(part, 0)
        decode(part, geometry.regions[part], pixels, offsets)
        for view, each in enumerate(self._passes):
            each.run(pixels, crops[view], self._colours[view], self._memory[view])
        self._scratch.give_back(pixels)
        return int(part.stop)

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.from_numpy(np.array(labels, np.int64))

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        device = self._passes[0].output.device
        sent = [cuda.send(stack, device) for stack in self._stacks]
        return views_of(sent, self._rows), cuda.send(self._labels, device)
