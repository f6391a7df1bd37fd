"""Makes one view's images of crops, on the CPU."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
import torch

from gpuaug.backends.cpu import resize_cpu
from gpuaug.backends.cpu.recolour_cpu import compile_program
from gpuaug.backends.cpu.store_cpu import Memory, encoding_of
from gpuaug.backends.output import Output
from gpuaug.core.native.decorators import Bytes
from gpuaug.core.system import cuda
from gpuaug.core.values.geometry import Crops, Size
from gpuaug.core.values.step import Floats

_SPARE_BATCHES = 3  # An epoch's end frees this many, and the next one's start wants them.


class Painter:
    def __init__(self, output: Output) -> None:
        self.output = output
        self._spare: deque[Bytes] = deque(maxlen=_SPARE_BATCHES)
        self._filter: Any = tuple(output.filter)
        self._program = compile_program(output.program)
        self._affine = np.array([output.gain, output.bias], float)
        self._encoding = encoding_of(output.dtype, output.planar)

    def allocate(self, rows: int) -> torch.Tensor:
        return self.output.allocate(rows, self._empty)

    def paint(
        self, pixels: Bytes, crops: Crops, colours: Floats, out: Memory, size: Size | None = None
    ) -> None:
        """`size` is for images that each have their own."""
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
