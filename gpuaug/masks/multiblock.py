"""I-JEPA's masks: target blocks to predict, and context blocks to predict them from."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch

from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks import multiblock_cpu
from gpuaug.masks.base import Masks, MaskSampler, Published
from gpuaug.masks.grid import (
    MAX_BLOCKS,
    MAX_PATCHES,
    MIN_SUCCESS,
    TRIALS,
    TRIES,
    GridSize,
    block_size,
    check_aspects,
    image_grid,
    interpolate,
    largest_blocks,
)
from gpuaug.masks.multiblock_cpu import MultiBlockInputs, PlacedBlocks

_PUBLISHED_MIN_CONTEXT = 11


@dataclass(frozen=True)
class MultiBlockMask(Masks):
    """I-JEPA's target blocks, and context blocks from which the targets are removed.

    Block sizes are drawn once per step, the same on all ranks, and places once per sample.

        batch = next(iter(gpuaug.Dataset(shards, 256, masks=gpuaug.MultiBlockMask())))
        batch.context_masks  # For each context, int64 [B, K]: its patches, ascending
        batch.target_masks   # For each target, int64 [B, area]
        batch.target_union   # bool [B, patches]

    Args:
        patch_size: The side of a patch, in pixels.
        num_contexts: Context blocks for each image.
        context_scale: The range of a context block's share of the patches.
        num_targets: Target blocks for each image. They may overlap.
        target_scale: The range of a target's share of the patches.
        target_aspect: The range of a target's height / width.
        target_size: A fixed size of the targets in patches, instead of a scale and an aspect.
        min_context: The fewest patches of a context: by default 11, or a quarter of a small grid.
        keep: How contexts get one length. "min" cuts them to the batch's shortest, "all" pads them
            to its longest and adds `context_lengths`, and a number is a fixed length.
    """

    _: KW_ONLY
    num_contexts: int = 1
    context_scale: tuple[float, float] = (0.85, 1.0)
    num_targets: int = 4
    target_scale: tuple[float, float] = (0.15, 0.2)
    target_aspect: tuple[float, float] = (0.75, 1.5)
    target_size: int | Sequence[int] | None = None
    min_context: int | None = None
    keep: Literal["min", "all"] | int = "min"

    quirks: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            num_contexts=checks.integer("num_contexts", self.num_contexts, 1, MAX_BLOCKS),
            num_targets=checks.integer("num_targets", self.num_targets, 1, MAX_BLOCKS),
            context_scale=checks.interval("context_scale", self.context_scale, 1),
            target_scale=checks.interval("target_scale", self.target_scale, 1),
            target_aspect=check_aspects("target_aspect", self.target_aspect),
        )
        if self.target_size is not None:
            size = checks.size("target_size", self.target_size)
            checks.integer("A side in target_size", max(size), 1, MAX_PATCHES)
            checks.settle(self, target_size=size)
        if self.min_context is not None:
            least = checks.integer("min_context", self.min_context, 1, MAX_PATCHES)
            checks.settle(self, min_context=least)
        if self.keep not in ("min", "all"):
            name = 'keep, unless "min" or "all",'
            keep = checks.integer(name, self.keep, self.min_context or 1, MAX_PATCHES)
            checks.settle(self, keep=keep)

    @property
    def fields(self) -> tuple[str, ...]:
        if self.keep == "all":
            return "context_masks", "target_masks", "target_union", "context_lengths"
        return "context_masks", "target_masks", "target_union"

    @staticmethod
    def published(patch_size: int = 16, **settings: Any) -> "MultiBlockMask":
        """The collator that I-JEPA was published with, quirks included.

        It never uses the last row or column, draws scale and aspect from one number, and cuts a
        context by dropping its last indices.
        """
        return PublishedMultiBlockMask(patch_size, **settings)

    def sampler(self, shape: ImageShape, views: int = 1) -> "MultiBlockSampler":
        return MultiBlockSampler(self, shape)


class PublishedMultiBlockMask(Published, MultiBlockMask):
    """What `MultiBlockMask.published` returns."""


class _Tensors(NamedTuple):
    contexts: torch.Tensor  # int64 [C, B, width]
    targets: torch.Tensor  # int64 [T, B, area]
    lengths: torch.Tensor  # int64 [C, B]
    union: torch.Tensor  # bool [B, patches]


class MultiBlockSampler(MaskSampler):
    def __init__(self, settings: MultiBlockMask, shape: ImageShape) -> None:
        self._settings = settings
        self._grid = image_grid(settings, shape)
        rows, columns = self._grid
        self._patches = rows * columns
        self._largest_block = (rows - 1, columns - 1) if settings.quirks else self._grid
        self._has_fixed_length = isinstance(settings.keep, int)
        if isinstance(settings.keep, int):
            self._min_context = settings.keep
        else:
            default = min(_PUBLISHED_MIN_CONTEXT, max(self._patches // 4, 1))
            self._min_context = settings.min_context or default
        self._check_room()

    def draw(self, context: BatchContext) -> dict[str, Any]:
        inputs = self.inputs(context.seed, context.epoch, context.start, context.positions)
        return self.fields(inputs, context.device, context.backend)

    def inputs(self, seed: int, epoch: int, start: int, positions: range) -> MultiBlockInputs:
        """Draws the sizes of the blocks, which the whole global batch shares."""
        settings = self._settings
        stream = philox.stream(epoch, philox.Purpose.BLOCK_SIZES)
        (shares,) = philox.uniforms(seed, stream, range(start, start + 1), 3)
        scale_share, aspect_share, context_share = shares
        rows, columns = self._grid
        context_aspect = rows / columns
        if settings.quirks:
            aspect_share = scale_share
            context_aspect = 1.0
        context_scale = interpolate(settings.context_scale, context_share)
        return MultiBlockInputs(
            seed=np.uint64(seed),
            stream=philox.stream(epoch, philox.Purpose.BLOCKS),
            first=positions.start,
            batch=len(positions),
            grid=self._grid,
            targets=settings.num_targets,
            target_size=self._target_size(scale_share, aspect_share),
            contexts=settings.num_contexts,
            context_size=self._block_size(context_scale, context_aspect),
            min_context=self._min_context,
            published=settings.quirks,
        )

    def fields(
        self, inputs: MultiBlockInputs, device: torch.device, backend: str
    ) -> dict[str, Any]:
        """Places the blocks."""
        place = self._on_device if backend == "triton" else self._on_host
        tensors = place(inputs, device)
        fields = {
            "context_masks": list(tensors.contexts),
            "target_masks": list(tensors.targets),
            "target_union": tensors.union,
        }
        if self._settings.keep == "all":
            fields["context_lengths"] = list(tensors.lengths)
        return fields

    def _on_host(self, inputs: MultiBlockInputs, device: torch.device) -> _Tensors:
        placed = multiblock_cpu.place(inputs)
        contexts = multiblock_cpu.select(inputs, placed, self._width(placed))
        return _Tensors(
            contexts=cuda.send(torch.from_numpy(contexts), device),
            targets=cuda.send(torch.from_numpy(placed.targets), device),
            lengths=cuda.send(torch.from_numpy(placed.lengths), device),
            union=cuda.send(torch.from_numpy(placed.union), device),
        )

    def _on_device(self, inputs: MultiBlockInputs, device: torch.device) -> _Tensors:
        from gpuaug.kernels.multiblock import multiblock

        width = self._min_context
        if not self._has_fixed_length:
            # The host places the same blocks to learn the output's width without asking the GPU.
            width = self._width(multiblock_cpu.place(inputs))
        batch = inputs.batch
        area = math.prod(inputs.target_size)
        out = _Tensors(
            contexts=torch.empty((inputs.contexts, batch, width), dtype=torch.int64, device=device),
            targets=torch.empty((inputs.targets, batch, area), dtype=torch.int64, device=device),
            lengths=torch.empty((inputs.contexts, batch), dtype=torch.int64, device=device),
            union=torch.empty((batch, self._patches), dtype=torch.bool, device=device),
        )
        with cuda.current(device):
            multiblock(
                out.contexts,
                out.targets,
                out.lengths,
                out.union,
                seed=int(inputs.seed),
                stream=inputs.stream,
                first=inputs.first,
                grid=inputs.grid,
                target_size=inputs.target_size,
                context_size=inputs.context_size,
                min_context=inputs.min_context,
                tries=TRIES,
                published=inputs.published,
            )
        return out

    def _width(self, placed: PlacedBlocks) -> int:
        """The length that all contexts are cut or padded to."""
        if self._has_fixed_length:
            return self._min_context
        return int(placed.lengths.min() if self._settings.keep == "min" else placed.lengths.max())

    def _target_size(self, scale_share: float, aspect_share: float) -> GridSize:
        settings = self._settings
        if settings.target_size is not None:
            return checks.size("target_size", settings.target_size)
        scale = interpolate(settings.target_scale, scale_share)
        return self._block_size(scale, interpolate(settings.target_aspect, aspect_share))

    def _block_size(self, scale: float, aspect: float) -> GridSize:
        return block_size(int(self._patches * scale), aspect, self._largest_block)

    def _largest_target(self) -> GridSize:
        """A size whose area no drawn target exceeds."""
        settings = self._settings
        if settings.target_size is not None:
            return checks.size("target_size", settings.target_size)
        area = int(self._patches * max(settings.target_scale))
        return max(largest_blocks(area, settings.target_aspect, self._largest_block), key=math.prod)

    def _check_room(self) -> None:
        """Refuse settings under which the largest targets seldom or never leave enough context."""
        targets = self._settings.num_targets
        height, width = self._largest_target()
        max_height, max_width = self._largest_block
        rows, columns = self._grid
        grid = f"{rows}x{columns} patches"
        if height > max_height or width > max_width:
            raise SettingsError(f"Targets of {height}x{width} do not fit in {grid}.")
        if self._min_context <= self._patches - targets * height * width:
            return  # There is room even if no targets overlap.

        trial = self.inputs(seed=0, epoch=0, start=0, positions=range(TRIALS))
        # With no minimum, no targets are drawn again.
        trial = trial._replace(target_size=(height, width), min_context=0)
        rooms = self._patches - multiblock_cpu.place(trial).union.sum(axis=1)
        room = np.sort(rooms)[-int(TRIALS * MIN_SUCCESS)]  # What just enough of the trials leave.
        if room < self._min_context:
            name = "keep" if self._has_fixed_length else "min_context"
            remedy = f"Lower {name} to {room}, or use" if room else "Use"
            raise SettingsError(
                f"{targets} targets of up to {height}x{width} seldom or never leave "
                f"{self._min_context} of {grid} for the context. {remedy} fewer or smaller "
                "targets or a smaller patch_size."
            )
