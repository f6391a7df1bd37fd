"""The CPU backend: each decode thread resizes its crops and writes them into the batch."""

import math
import mmap
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from gpuaug.backends.base import Backend, Canvas
from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.layouts_cpu import Places, equal_places, patching_of, places_of
from gpuaug.backends.cpu.resize_cpu import compile_program
from gpuaug.backends.cpu.store_cpu import Memory, encoding_of, memory_of
from gpuaug.backends.output import Colours, Output, stacked_views, views_of
from gpuaug.core.native.buffers import Buffers
from gpuaug.core.native.decorators import Bytes
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Crops, Geometry, Size
from gpuaug.core.values.layouts import Arrangement, Patches
from gpuaug.core.values.payloads import DecodeInto
from gpuaug.core.values.step import Floats

_SCRATCH_BYTES = 48 << 20  # For the regions that a thread has decoded and not yet resized.

_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.
_MOST_WASTE = 4  # A batch takes no spare memory of more than this many times its size.
_LEAST_MAPPED = 4 << 20  # A process may have only so many mappings.


class CpuPass:
    """One view's fused pass: it makes images of crops, and allocates their batches."""

    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Bytes] = deque(maxlen=_SPARE_BATCHES)
        self._filter: Any = tuple(output.filter)
        self._program = compile_program(output.program)
        affines = [[output.gain, output.bias], [[0] * 3, output.padding]]
        self._affines = np.array(affines, float)
        self._frames = output.frames or 1
        layout = output.layout
        planar = bool(layout.channels_first) if isinstance(layout, Patches) else output.planar
        planar = planar or output.channels == 1
        self._encoding = encoding_of(output.dtype, planar, output.channels, self._frames)
        self._patching = patching_of(layout)

    def allocate(self, rows: int) -> torch.Tensor:
        return self.output.allocate(rows, self._empty)

    def allocate_for(self, arrangement: Arrangement) -> torch.Tensor:
        return self.output.allocate_for(arrangement, self._empty)

    def places(self, rows: int, size: Size | None = None) -> Places:
        """The places of images of one size, which by default is the output's."""
        return equal_places(rows, size or self.output.size, self.output.channels, self._frames)

    def run(self, pixels: Bytes, crops: Crops, colours: Floats, out: Memory, size: Size) -> None:
        """Write the crops' images, which all have this size, into `out`."""
        self.paint(pixels, crops, colours, out, self.places(len(colours), size))

    def paint(
        self, pixels: Bytes, crops: Crops, colours: Floats, out: Memory, places: Places
    ) -> None:
        """Write the crops' images into their places in `out`, with their padding."""
        resize_cpu.resize(
            pixels,
            crops,
            places,
            self._filter,
            self._program,
            colours,
            self.output.boxes,
            self._affines,
            self._encoding,
            self._patching,
            out,
        )

    def _empty(
        self, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        """Host memory for a batch: if possible, that of one whose last tensor is gone.

        Fresh pages cost a twentieth of the whole pipeline. torch recycles pinned memory itself.
        A batch with a layout is begun on a decode thread, which may not pin, so `finish` does.
        """
        if device.type != "cpu" and not self.output.layout:
            return cuda.host_empty(shape, dtype, device)
        size = math.prod(shape) * dtype.itemsize
        if not size:
            return torch.empty(shape, dtype=dtype, device="cpu")
        memory = self._memory(size)
        lent = memory[:size]
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return torch.from_numpy(lent).view(dtype).view(shape)

    def _memory(self, size: int) -> Bytes:
        """The latest spare memory that suits `size`, or new memory."""
        with suppress(IndexError):  # Another thread may take one too.
            for _ in range(len(self._spare)):
                spare = self._spare.pop()
                if size <= len(spare) <= _MOST_WASTE * size:
                    return spare
                self._spare.appendleft(spare)
        if self.output.size:
            return np.empty(size, np.uint8)
        # With room for a larger batch. Pages that are never written cost nothing.
        return _off_the_heap(size + size // 2)


def _off_the_heap(size: int) -> Bytes:
    """Memory that goes back to the system when freed. malloc would hoard blocks of many sizes."""
    if size < _LEAST_MAPPED:
        return np.empty(size, np.uint8)
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with suppress(AttributeError, OSError):  # Not every system has huge pages.
        pages.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(pages, np.uint8)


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
        return _HostCanvas(self._passes, self._scratch, rows, colours, arrangements)


class _HostCanvas(Canvas):
    def __init__(
        self,
        passes: list[CpuPass],
        scratch: Buffers,
        rows: int,
        colours: Colours,
        arrangements: Sequence[Arrangement] | None,
    ) -> None:
        self._passes = passes
        self._scratch = scratch
        self._colours = colours
        self._rows = rows
        self._is_stacked = arrangements is None
        if arrangements is None:
            self._tensors = [
                passes[views.start].allocate((views.stop - views.start) * rows)
                for views in stacked_views([each.output for each in passes])
            ]
            self._places = [each.places(rows) for each in passes]
        else:
            pairs = list(zip(passes, arrangements, strict=True))
            self._tensors = [each.allocate_for(own) for each, own in pairs]
            self._places = [places_of(own, each.output.frames or 1) for each, own in pairs]
        self._memory = [
            memory_of(images, each.output.planar)
            for images, each in zip(self._views(self._tensors), passes, strict=True)
        ]

    def _views(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        return views_of(tensors, self._rows) if self._is_stacked else tensors

    def _put_some(self, geometry: Geometry, first: int, decode: DecodeInto) -> int:
        part, size = geometry.fitting(first, self._scratch.limit - resize_cpu.OVERREAD)
        pixels = self._scratch.borrow(size + resize_cpu.OVERREAD)
        offsets, crops = geometry.moved(part, 0)
        decode(part, geometry.regions[part], pixels, offsets)
        for view, each in enumerate(self._passes):
            table = self._colours[view]
            each.paint(pixels, crops[view], table, self._memory[view], self._places[view])
        self._scratch.give_back(pixels)
        return int(part.stop)

    def send(self, labels: Sequence[int]) -> None:
        self._labels = torch.from_numpy(np.array(labels, np.int64))

    def finish(self) -> tuple[list[torch.Tensor], torch.Tensor]:
        device = self._passes[0].output.device
        sent = [cuda.send(tensor, device) for tensor in self._tensors]
        return self._views(sent), cuda.send(self._labels, device)
