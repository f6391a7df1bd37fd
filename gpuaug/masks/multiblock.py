"""I-JEPA's masks: target blocks to predict, and context blocks to predict them from.

The native code makes the draws of kernels/multiblock.py, bit for bit.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.philox import Purpose, RandomKey, RandomStream, row_words
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks.base import Masks, MaskSampler, Published
from gpuaug.masks.choice import PRIORITY_SHIFT, TIER_SHIFT, below, threshold
from gpuaug.masks.grid import (
    MAX_BLOCKS,
    MAX_PATCHES,
    MIN_SUCCESS,
    TRIAL_KEY,
    TRIALS,
    TRIES,
    GridSize,
    block_size,
    check_aspects,
    image_grid,
    interpolate,
    largest_blocks,
)

_PUBLISHED_MIN_CONTEXT = 11

# A draw's number is one of these bases plus a count. Draws for the targets start at 0.
_CONTEXT_DRAWS = 1 << 28
_PRIORITY_DRAWS = 2 << 28

# The tiers of patches. A context takes its block's first, and free ones only if it is too short.
_IN_CONTEXT = 0
_FREE = 1
_IN_TARGET = 2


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


class _MultiBlockTensors(NamedTuple):
    contexts: torch.Tensor  # int64 [C, B, width]
    targets: torch.Tensor  # int64 [T, B, area]
    lengths: torch.Tensor  # int64 [C, B]
    union: torch.Tensor  # bool [B, patches]


class MultiBlockInputs(NamedTuple):
    """Everything that a batch's masks depend on."""

    random: RandomStream
    batch: int
    grid: GridSize
    targets: int
    target_size: GridSize
    contexts: int
    context_size: GridSize
    min_context: int
    published: bool


class PlacedBlocks(NamedTuple):
    """Where the blocks fell, before contexts are cut or completed."""

    targets: NDArray[np.int64]  # [T, B, area]
    union: NDArray[np.bool_]  # [B, patches]
    tiers: NDArray[np.uint8]  # [C, B, patches]
    lengths: NDArray[np.int64]  # [C, B], at least `min_context`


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
        inputs = self.inputs(context.key, context.rows, context.global_key)
        return self.fields(inputs, context.device, context.backend)

    def inputs(self, key: RandomKey, samples: int, global_key: RandomKey) -> MultiBlockInputs:
        """The inputs of a rank's masks. The whole global batch shares their blocks' sizes."""
        settings = self._settings
        (shares,) = global_key.uniforms(Purpose.BLOCK_SIZES, 1, 3)
        scale_share, aspect_share, context_share = shares
        rows, columns = self._grid
        context_aspect = rows / columns
        if settings.quirks:
            aspect_share = scale_share
            context_aspect = 1.0
        context_scale = interpolate(settings.context_scale, context_share)
        return MultiBlockInputs(
            random=key.bind(Purpose.BLOCKS),
            batch=samples,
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
        """Place the blocks, and return the batch's fields."""
        fill = self._on_device if backend == "triton" else self._on_host
        tensors = fill(inputs, device)
        fields = {
            "context_masks": list(tensors.contexts),
            "target_masks": list(tensors.targets),
            "target_union": tensors.union,
        }
        if self._settings.keep == "all":
            fields["context_lengths"] = list(tensors.lengths)
        return fields

    def _on_host(self, inputs: MultiBlockInputs, device: torch.device) -> _MultiBlockTensors:
        placed = place(inputs)
        contexts = select(inputs, placed, self._width(placed))
        return _MultiBlockTensors(
            contexts=cuda.send(torch.from_numpy(contexts), device),
            targets=cuda.send(torch.from_numpy(placed.targets), device),
            lengths=cuda.send(torch.from_numpy(placed.lengths), device),
            union=cuda.send(torch.from_numpy(placed.union), device),
        )

    def _on_device(self, inputs: MultiBlockInputs, device: torch.device) -> _MultiBlockTensors:
        from gpuaug.kernels.multiblock import multiblock

        width = self._min_context
        if not self._has_fixed_length:
            # The host places the same blocks to learn the output's width without asking the GPU.
            width = self._width(place(inputs))
        batch = inputs.batch
        area = math.prod(inputs.target_size)
        out = _MultiBlockTensors(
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
                **inputs.random.for_kernel(),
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

        trial = self.inputs(TRIAL_KEY, TRIALS, TRIAL_KEY)
        # With no minimum, no targets are drawn again.
        trial = trial._replace(target_size=(height, width), min_context=0)
        rooms = self._patches - place(trial).union.sum(axis=1)
        room = np.sort(rooms)[-int(TRIALS * MIN_SUCCESS)]  # What just enough of the trials leave.
        if room < self._min_context:
            name = "keep" if self._has_fixed_length else "min_context"
            remedy = f"Lower {name} to {room}, or use" if room else "Use"
            raise SettingsError(
                f"{targets} targets of up to {height}x{width} seldom or never leave "
                f"{self._min_context} of {grid} for the context. {remedy} fewer or smaller "
                "targets or a smaller patch_size."
            )


def place(inputs: MultiBlockInputs) -> PlacedBlocks:
    patches = math.prod(inputs.grid)
    placed = PlacedBlocks(
        targets=np.empty((inputs.targets, inputs.batch, math.prod(inputs.target_size)), np.int64),
        union=np.empty((inputs.batch, patches), np.bool_),
        tiers=np.empty((inputs.contexts, inputs.batch, patches), np.uint8),
        lengths=np.empty((inputs.contexts, inputs.batch), np.int64),
    )
    _place_targets(inputs, placed.targets, placed.union)
    _place_contexts(inputs, placed.union, placed.tiers, placed.lengths)
    return placed


def select(inputs: MultiBlockInputs, placed: PlacedBlocks, width: int) -> NDArray[np.int64]:
    """The contexts as [C, B, width]: cut if longer, padded with their last index if shorter."""
    contexts = np.empty((inputs.contexts, inputs.batch, width), np.int64)
    keys = np.empty(math.prod(inputs.grid), np.int64)
    _select(inputs, placed.tiers, placed.lengths, contexts, keys)
    return contexts


@native
def _corner(inputs: MultiBlockInputs, sample: int, draw: int, size: GridSize) -> int:
    """The index of a block's top left patch."""
    rows, columns = inputs.grid
    height, width = size
    reach = 0 if inputs.published else 1  # Published blocks miss the last row and column.
    down, across, _, _ = row_words(inputs.random, sample, draw)
    top = below(down, rows - height + reach)
    left = below(across, columns - width + reach)
    return top * columns + left


@native
def _place_targets(
    inputs: MultiBlockInputs, targets: NDArray[np.int64], union: NDArray[np.bool_]
) -> None:
    """Draw until there is room for a context. The last attempt stacks the targets on one spot."""
    _, columns = inputs.grid
    height, width = inputs.target_size
    for sample in range(inputs.batch):
        for attempt in range(TRIES + 1):
            union[sample] = False
            room = union.shape[1]
            for target in range(inputs.targets):
                draw = attempt * inputs.targets + (target if attempt < TRIES else 0)
                corner = _corner(inputs, sample, draw, inputs.target_size)
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * columns + x
                        targets[target, sample, y * width + x] = patch
                        room -= not union[sample, patch]
                        union[sample, patch] = True
            if room >= inputs.min_context:
                break


@native
def _place_contexts(
    inputs: MultiBlockInputs,
    union: NDArray[np.bool_],
    tiers: NDArray[np.uint8],
    lengths: NDArray[np.int64],
) -> None:
    """Draw each context until it is long enough. If none is, `_select` adds free patches."""
    _, columns = inputs.grid
    height, width = inputs.context_size
    for context in range(inputs.contexts):
        for sample in range(inputs.batch):
            tier = tiers[context, sample]
            for attempt in range(TRIES):
                for patch in range(len(tier)):
                    tier[patch] = _IN_TARGET if union[sample, patch] else _FREE
                draw = _CONTEXT_DRAWS + context * TRIES + attempt
                corner = _corner(inputs, sample, draw, inputs.context_size)
                length = 0
                for y in range(height):
                    for x in range(width):
                        patch = corner + y * columns + x
                        if tier[patch] == _FREE:
                            tier[patch] = _IN_CONTEXT
                            length += 1
                if length >= inputs.min_context:
                    break
            lengths[context, sample] = max(length, inputs.min_context)


@native
def _select(
    inputs: MultiBlockInputs,
    tiers: NDArray[np.uint8],
    lengths: NDArray[np.int64],
    contexts: NDArray[np.int64],
    keys: NDArray[np.int64],
) -> None:
    """Fill each context with its smallest keys, which cuts a long one and completes a short one."""
    patches = len(keys)
    width = contexts.shape[2]
    for context in range(inputs.contexts):
        for sample in range(inputs.batch):
            for patch in range(patches):
                tier = np.int64(tiers[context, sample, patch])
                keys[patch] = tier << TIER_SHIFT | patch
                if tier != _IN_TARGET and not inputs.published:
                    draw = _PRIORITY_DRAWS + context * patches + patch
                    priority = row_words(inputs.random, sample, draw)[0]
                    keys[patch] |= priority << PRIORITY_SHIFT
            length = min(lengths[context, sample], width)
            bound = threshold(keys, length)
            row = contexts[context, sample]
            filled = 0
            for patch in range(patches):
                if keys[patch] < bound:
                    row[filled] = patch
                    filled += 1
            row[length:] = row[length - 1]
