"""Fits multi-block settings to a grid of patches, and runs the kernel or its twin on the host."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from gpuaug.core import checks, cuda, philox
from gpuaug.core.errors import SettingsError
from gpuaug.masks import multiblock_cpu
from gpuaug.masks.base import Shape
from gpuaug.masks.grid import Size, block_size, image_grid, largest_blocks, mix
from gpuaug.masks.multiblock_cpu import Blocks, Placement

if TYPE_CHECKING:
    from gpuaug.masks.multiblock import MultiBlockMask

_PUBLISHED_MIN_CONTEXT = 11
_TRIALS, _MIN_SUCCESS = 1000, 0.1  # See `multiblock_cpu.TRIES`.


class BlockSampler:
    def __init__(self, settings: "MultiBlockMask", shape: Shape) -> None:
        self._settings = settings
        self._grid = rows, columns = image_grid(settings, shape)
        self._limit = rows - settings.quirks, columns - settings.quirks
        self._patches = math.prod(self._grid)
        self._fixed = isinstance(settings.keep, int)
        usual = min(_PUBLISHED_MIN_CONTEXT, max(self._patches // 4, 1))
        self._least = int(settings.keep) if self._fixed else settings.min_context or usual
        self._check_room()

    def draw(
        self,
        seed: int,
        epoch: int,
        start: int,
        positions: range,
        device: torch.device,
        backend: str,
    ) -> dict[str, Any]:
        return self.fields(self.blocks(seed, epoch, start, positions), device, backend)

    def blocks(self, seed: int, epoch: int, start: int, positions: range) -> Blocks:
        settings = self._settings
        stream = philox.stream(epoch, philox.Purpose.BLOCK_SIZES)
        scale, aspect, context = philox.uniforms(seed, stream, range(start, start + 1), 3)[0]
        shape = 1.0 if settings.quirks else self._grid[0] / self._grid[1]
        return Blocks(
            np.uint64(seed),
            philox.stream(epoch, philox.Purpose.BLOCKS),
            positions.start,
            len(positions),
            self._grid,
            settings.num_targets,
            self._target_size(scale, scale if settings.quirks else aspect),
            settings.num_contexts,
            self._size(mix(settings.context_scale, context), shape),
            self._least,
            settings.quirks,
        )

    def fields(self, blocks: Blocks, device: torch.device, backend: str) -> dict[str, Any]:
        draw = self._on_device if backend == "triton" else self._on_host
        contexts, targets, lengths, union = draw(blocks, device)
        values = [*contexts], [*targets], union, [*lengths]
        return dict(zip(self._settings.fields, values, strict=False))

    def _on_host(self, blocks: Blocks, device: torch.device) -> list[torch.Tensor]:
        placed = multiblock_cpu.place(blocks)
        contexts = multiblock_cpu.select(blocks, placed, self._width(placed))
        arrays = contexts, placed.targets, placed.lengths, placed.union
        return [cuda.send(torch.from_numpy(array), device) for array in arrays]

    def _on_device(self, blocks: Blocks, device: torch.device) -> list[torch.Tensor]:
        from gpuaug.kernels import multiblock

        # The host places the same blocks to learn the output's width without asking the GPU.
        width = self._least if self._fixed else self._width(multiblock_cpu.place(blocks))
        shapes = [
            (blocks.contexts, blocks.batch, width),
            (blocks.targets, blocks.batch, math.prod(blocks.target_size)),
            (blocks.contexts, blocks.batch),
        ]
        out = [torch.empty(shape, dtype=torch.int64, device=device) for shape in shapes]
        out.append(torch.empty((blocks.batch, self._patches), dtype=torch.bool, device=device))
        with cuda.current(device):
            multiblock.multiblock(
                *out,
                seed=int(blocks.seed),
                stream=blocks.stream,
                first=blocks.first,
                grid=blocks.grid,
                target_size=blocks.target_size,
                context_size=blocks.context_size,
                least=blocks.least,
                tries=multiblock_cpu.TRIES,
                published=blocks.published,
            )
        return out

    def _width(self, placed: Placement) -> int:
        if self._fixed:
            return self._least
        return int(placed.lengths.min() if self._settings.keep == "min" else placed.lengths.max())

    def _target_size(self, scale: float, aspect: float) -> Size:
        settings = self._settings
        if settings.target_size is not None:
            return checks.size("target_size", settings.target_size)
        return self._size(mix(settings.target_scale, scale), mix(settings.target_aspect, aspect))

    def _size(self, scale: float, aspect: float) -> Size:
        return block_size(int(self._patches * scale), aspect, self._limit)

    def _largest_target(self) -> Size:
        """A size whose area no drawn target exceeds."""
        settings = self._settings
        if settings.target_size is not None:
            return self._target_size(1, 1)
        area = int(self._patches * settings.target_scale[1])
        return max(largest_blocks(area, settings.target_aspect, self._limit), key=math.prod)

    def _check_room(self) -> None:
        """Refuse settings under which the largest targets seldom or never leave enough context."""
        settings, (rows, columns) = self._settings, self._grid
        (height, width), where = self._largest_target(), f"{rows}x{columns} patches"
        if height > self._limit[0] or width > self._limit[1]:
            raise SettingsError(f"Targets of {height}x{width} do not fit in {where}.")
        if self._least <= self._patches - settings.num_targets * height * width:
            return
        trial = self.blocks(0, 0, 0, range(_TRIALS))._replace(target_size=(height, width), least=0)
        rooms = self._patches - multiblock_cpu.place(trial).union.sum(axis=1)
        room = np.sort(rooms)[-int(_TRIALS * _MIN_SUCCESS)]
        if room < self._least:
            name = "keep" if self._fixed else "min_context"
            lower = f"Lower {name} to {room}, or use" if room else "Use"
            raise SettingsError(
                f"{settings.num_targets} targets of up to {height}x{width} seldom or never leave "
                f"{self._least} of {where} for the context. {lower} fewer or smaller targets or a "
                "smaller patch_size."
            )
