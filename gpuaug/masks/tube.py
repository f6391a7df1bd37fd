"""V-JEPA's masks: blocks that run through every frame of a clip.

The native code makes the draws of kernels/tube.py, bit for bit.
"""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gpuaug.core import checks
from gpuaug.core.errors import SettingsError
from gpuaug.core.native.decorators import native
from gpuaug.core.philox import Purpose, RandomKey, RandomStream, row_words
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks.base import MAX_SIDE, Masks, MaskSampler, Published
from gpuaug.masks.choice import below, thin
from gpuaug.masks.grid import (
    MAX_BLOCKS,
    MIN_SUCCESS,
    TRIAL_KEY,
    TRIALS,
    TRIES,
    GridSize,
    block_size,
    check_aspects,
    check_share,
    image_grid,
    interpolate,
    largest_blocks,
)

_MAX_KINDS = 16
_MAX_CLIP_PATCHES = 2**22

_KIND_DRAWS = 1 << 20  # Each kind of mask has this many draws of its own.
_PRIORITY_DRAWS = 1 << 19  # The first half of those place its blocks, and the second half cut it.


@dataclass(frozen=True)
class TubeMask(Masks):
    """V-JEPA's targets, which cover the same patches in every frame. The context is the rest.

    Contexts and targets are cut to the batch's shortest by dropping random tubes.

        clip = gpuaug.Clip(frames=16, fps=4)
        data = gpuaug.Dataset(shards, 24, clip=clip, masks=gpuaug.TubeMask())
        batch = next(iter(data))
        batch.context_masks  # For each kind of mask, int64 [B, K]: its tokens, ascending
        batch.target_masks   # The same
        batch.target_unions  # For each kind, bool [B, tokens]: the targets before the cut

    Args:
        patch_size: The side of a patch, in pixels.
        tubelet_size: The frames that one token spans.
        blocks: A (count, scale) for each kind of mask, which is the union of `count` blocks that
            each cover `scale` of a frame.
        aspect: The range of a block's height / width. It is drawn once per step, the same on all
            ranks.
    """

    _: KW_ONLY
    tubelet_size: int = 2
    blocks: Sequence[tuple[int, float]] = ((8, 0.15), (2, 0.7))
    aspect: tuple[float, float] = (0.75, 1.5)

    quirks: ClassVar[bool] = False

    example_shape = (4, 224, 224)

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            tubelet_size=checks.integer("tubelet_size", self.tubelet_size, 1, MAX_SIDE),
            blocks=_check_blocks(self.blocks),
            aspect=check_aspects("aspect", self.aspect),
        )

    @property
    def fields(self) -> tuple[str, ...]:
        return "context_masks", "target_masks", "target_unions"

    @staticmethod
    def published(patch_size: int = 16, **settings: Any) -> "TubeMask":
        """The collator that V-JEPA 2 was published with, quirks included.

        It cuts by dropping the last indices, which are the last frames, and gives all kinds of
        mask one aspect.
        """
        return PublishedTubeMask(patch_size, **settings)

    def sampler(self, shape: ImageShape, views: int = 1) -> "TubeSampler":
        return TubeSampler(self, shape)


class PublishedTubeMask(Published, TubeMask):
    """What `TubeMask.published` returns."""


class TubeInputs(NamedTuple):
    """Everything that one kind of mask depends on."""

    random: RandomStream
    batch: int
    first_draw: int
    depth: int  # The tubelets of a clip.
    grid: GridSize
    blocks: int
    size: GridSize
    tries: int  # How often the blocks are drawn before they are stacked on one spot.
    published: bool


class TubeSampler(MaskSampler):
    def __init__(self, settings: TubeMask, shape: ImageShape) -> None:
        if len(shape) != 3:
            raise SettingsError(
                f"TubeMask masks clips of (frames, height, width), not images of "
                f"{'x'.join(map(str, shape))}. Use MultiBlockMask."
            )
        frames, height, width = shape
        if frames % settings.tubelet_size:
            raise SettingsError(
                f"tubelet_size={settings.tubelet_size} does not divide clips of {frames} frames."
            )
        self._settings = settings
        self._depth = frames // settings.tubelet_size
        self._grid = image_grid(settings, (height, width))
        self._areas = [int(math.prod(self._grid) * scale) for _, scale in settings.blocks]
        if self._depth * math.prod(self._grid) > _MAX_CLIP_PATCHES:
            raise SettingsError(
                f"A clip has more than {_MAX_CLIP_PATCHES:,} patches. Raise patch_size or "
                "tubelet_size."
            )
        self._check_room()

    def draw(self, context: BatchContext) -> dict[str, Any]:
        fill = on_device if context.backend == "triton" else on_host
        kinds = self.inputs(context.key, context.rows, context.global_key)
        masks = [fill(kind, context.device) for kind in kinds]
        return {
            "context_masks": [mask.contexts for mask in masks],
            "target_masks": [mask.targets for mask in masks],
            "target_unions": [mask.union for mask in masks],
        }

    def inputs(self, key: RandomKey, samples: int, global_key: RandomKey) -> list[TubeInputs]:
        """The inputs of each kind of mask. The whole global batch shares their blocks' sizes."""
        settings = self._settings
        (shares,) = global_key.uniforms(Purpose.TUBE_SIZES, 1, len(settings.blocks))
        kinds = []
        for kind, (count, _) in enumerate(settings.blocks):
            aspect = interpolate(settings.aspect, shares[0] if settings.quirks else shares[kind])
            inputs = TubeInputs(
                random=key.bind(Purpose.TUBES),
                batch=samples,
                first_draw=kind * _KIND_DRAWS,
                depth=self._depth,
                grid=self._grid,
                blocks=count,
                size=block_size(self._areas[kind], aspect, self._grid),
                tries=TRIES,
                published=settings.quirks,
            )
            kinds.append(inputs)
        return kinds

    def _check_room(self) -> None:
        """Refuse settings under which blocks of some size seldom or never leave a context."""
        rows, columns = self._grid
        trials = self.inputs(TRIAL_KEY, TRIALS, TRIAL_KEY)
        for trial, area in zip(trials, self._areas, strict=True):
            for height, width in largest_blocks(area, self._settings.aspect, self._grid):
                if trial.blocks * height * width < rows * columns:
                    continue  # There is room even if no blocks overlap.
                taken = place(trial._replace(size=(height, width)), redraw=False)
                if 1 - taken.all(axis=1).mean() < MIN_SUCCESS:
                    raise SettingsError(
                        f"{trial.blocks} blocks of {height}x{width} seldom or never leave any of "
                        f"{rows}x{columns} patches for the context. Use fewer or smaller blocks "
                        "or a smaller patch_size."
                    )


class _TubeTensors(NamedTuple):
    """One kind of mask."""

    contexts: torch.Tensor  # int64 [B, K]
    targets: torch.Tensor  # int64 [B, K]
    union: torch.Tensor  # bool [B, tokens]


def on_host(inputs: TubeInputs, device: torch.device) -> _TubeTensors:
    taken = place(inputs)
    return _TubeTensors(
        contexts=cuda.send(torch.from_numpy(select(inputs, ~taken)), device),
        targets=cuda.send(torch.from_numpy(select(inputs, taken)), device),
        union=cuda.send(torch.from_numpy(np.tile(taken, inputs.depth)), device),
    )


def on_device(inputs: TubeInputs, device: torch.device) -> _TubeTensors:
    from gpuaug.kernels.tube import tube

    # The host places the same blocks to learn the outputs' widths without asking the GPU.
    taken = place(inputs)
    context_length = shortest(inputs, ~taken)
    target_length = shortest(inputs, taken)
    tokens = inputs.depth * math.prod(inputs.grid)
    out = _TubeTensors(
        contexts=torch.empty((inputs.batch, context_length), dtype=torch.int64, device=device),
        targets=torch.empty((inputs.batch, target_length), dtype=torch.int64, device=device),
        union=torch.empty((inputs.batch, tokens), dtype=torch.bool, device=device),
    )
    with cuda.current(device):
        tube(
            out.contexts,
            out.targets,
            out.union,
            **inputs.random.for_kernel(),
            first_draw=inputs.first_draw,
            grid=inputs.grid,
            blocks=inputs.blocks,
            size=inputs.size,
            tries=inputs.tries,
            published=inputs.published,
        )
    return out


def _check_blocks(blocks: Any) -> tuple[tuple[int, float], ...]:
    kinds = [checks.items(kind) for kind in checks.items(blocks)]
    if not 1 <= len(kinds) <= _MAX_KINDS or any(len(kind) != 2 for kind in kinds):
        raise SettingsError(
            f"blocks must be 1 to {_MAX_KINDS} pairs of (count, scale), like [(8, 0.15), (2, 0.7)]"
            f", not {checks.shown(blocks)}."
        )
    return tuple(
        (
            checks.integer("A count in blocks", count, 1, MAX_BLOCKS),
            check_share("A scale in blocks", scale),
        )
        for count, scale in kinds
    )


def place(inputs: TubeInputs, redraw: bool = True) -> NDArray[np.bool_]:
    """Which patches of a frame are in a block, as [B, patches]."""
    rows, columns = inputs.grid
    taken = np.empty((inputs.batch, rows, columns), np.bool_)
    _place(inputs, redraw, taken)
    return taken.reshape(inputs.batch, -1)


def shortest(inputs: TubeInputs, among: NDArray[np.bool_]) -> int:
    """The fewest tokens that the true patches of a row give, over all frames."""
    return inputs.depth * int(among.sum(axis=1).min())


def select(inputs: TubeInputs, among: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The indices of the true patches in every frame, cut to the shortest row."""
    indices = np.empty((inputs.batch, shortest(inputs, among)), np.int64)
    _select(inputs, among.copy(), indices)
    return indices


@native
def _place(inputs: TubeInputs, redraw: bool, taken: NDArray[np.bool_]) -> None:
    """Draw until there is room for a context. The last attempt has a single block."""
    rows, columns = inputs.grid
    height, width = inputs.size
    for sample in range(inputs.batch):
        for attempt in range(inputs.tries + 1):
            taken[sample] = False
            room = rows * columns
            for block in range(inputs.blocks if attempt < inputs.tries else 1):
                draw = inputs.first_draw + attempt * inputs.blocks + block
                down, across, _, _ = row_words(inputs.random, sample, draw)
                top = below(down, rows - height + 1)
                left = below(across, columns - width + 1)
                for y in range(top, top + height):
                    for x in range(left, left + width):
                        room -= not taken[sample, y, x]
                        taken[sample, y, x] = True
            if room or not redraw:
                break


@native
def _select(inputs: TubeInputs, among: NDArray[np.bool_], indices: NDArray[np.int64]) -> None:
    patches = among.shape[1]
    width = indices.shape[1]
    for sample in range(inputs.batch):
        kept = among[sample]
        row = indices[sample]
        if not inputs.published:
            first_draw = inputs.first_draw + _PRIORITY_DRAWS
            thin(inputs.random, sample, first_draw, kept, width // inputs.depth)
        count = 0
        for patch in range(patches):
            if kept[patch] and count < width:
                row[count] = patch
                count += 1
        # Later frames repeat the first until the row is full, which is the published cut.
        for index in range(count, width):
            row[index] = row[index - count] + patches
