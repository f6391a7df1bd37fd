"""V-JEPA's masks: blocks that run through every frame of a clip."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from gpuaug.core import checks, philox
from gpuaug.core.errors import SettingsError
from gpuaug.core.system import cuda
from gpuaug.core.values.batch_step import BatchContext, ImageShape
from gpuaug.masks import tube_cpu
from gpuaug.masks.base import MAX_SIDE, Masks, MaskSampler, Published
from gpuaug.masks.grid import (
    MAX_BLOCKS,
    MIN_SUCCESS,
    TRIALS,
    TRIES,
    block_size,
    check_aspects,
    check_share,
    image_grid,
    interpolate,
    largest_blocks,
)
from gpuaug.masks.tube_cpu import TubeInputs

_MAX_KINDS = 16
_MAX_CLIP_PATCHES = 2**22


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
        place = on_device if context.backend == "triton" else on_host
        kinds = self.inputs(context.seed, context.epoch, context.start, context.positions)
        masks = [place(kind, context.device) for kind in kinds]
        return {
            "context_masks": [mask.contexts for mask in masks],
            "target_masks": [mask.targets for mask in masks],
            "target_unions": [mask.union for mask in masks],
        }

    def inputs(self, seed: int, epoch: int, start: int, positions: range) -> list[TubeInputs]:
        """For each kind. Draws the sizes of the blocks, which the whole global batch shares."""
        settings = self._settings
        stream = philox.stream(epoch, philox.Purpose.TUBE_SIZES)
        (shares,) = philox.uniforms(seed, stream, range(start, start + 1), len(settings.blocks))
        kinds = []
        for kind, (count, _) in enumerate(settings.blocks):
            aspect = interpolate(settings.aspect, shares[0] if settings.quirks else shares[kind])
            inputs = TubeInputs(
                seed=np.uint64(seed),
                stream=philox.stream(epoch, philox.Purpose.TUBES),
                first=positions.start,
                batch=len(positions),
                first_draw=kind * tube_cpu.KIND_DRAWS,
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
        trials = self.inputs(seed=0, epoch=0, start=0, positions=range(TRIALS))
        for trial, area in zip(trials, self._areas, strict=True):
            for height, width in largest_blocks(area, self._settings.aspect, self._grid):
                if trial.blocks * height * width < rows * columns:
                    continue  # There is room even if no blocks overlap.
                taken = tube_cpu.place(trial._replace(size=(height, width)), redraw=False)
                if 1 - taken.all(axis=1).mean() < MIN_SUCCESS:
                    raise SettingsError(
                        f"{trial.blocks} blocks of {height}x{width} seldom or never leave any of "
                        f"{rows}x{columns} patches for the context. Use fewer or smaller blocks "
                        "or a smaller patch_size."
                    )


class _Tensors(NamedTuple):
    """Of one kind of mask."""

    contexts: torch.Tensor  # int64 [B, K]
    targets: torch.Tensor  # int64 [B, K]
    union: torch.Tensor  # bool [B, tokens]


def on_host(inputs: TubeInputs, device: torch.device) -> _Tensors:
    taken = tube_cpu.place(inputs)
    return _Tensors(
        contexts=cuda.send(torch.from_numpy(tube_cpu.select(inputs, ~taken)), device),
        targets=cuda.send(torch.from_numpy(tube_cpu.select(inputs, taken)), device),
        union=cuda.send(torch.from_numpy(np.tile(taken, inputs.depth)), device),
    )


def on_device(inputs: TubeInputs, device: torch.device) -> _Tensors:
    from gpuaug.kernels.tube import tube

    # The host places the same blocks to learn the outputs' widths without asking the GPU.
    taken = tube_cpu.place(inputs)
    context_length = tube_cpu.shortest(inputs, ~taken)
    target_length = tube_cpu.shortest(inputs, taken)
    tokens = inputs.depth * math.prod(inputs.grid)
    out = _Tensors(
        contexts=torch.empty((inputs.batch, context_length), dtype=torch.int64, device=device),
        targets=torch.empty((inputs.batch, target_length), dtype=torch.int64, device=device),
        union=torch.empty((inputs.batch, tokens), dtype=torch.bool, device=device),
    )
    with cuda.current(device):
        tube(
            out.contexts,
            out.targets,
            out.union,
            seed=int(inputs.seed),
            stream=inputs.stream,
            first=inputs.first,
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
