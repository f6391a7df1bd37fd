"""V-JEPA's masks: blocks that run through every frame of a clip."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from gpuaug.core import checks, cuda, philox
from gpuaug.core.errors import SettingsError
from gpuaug.masks import tube_cpu
from gpuaug.masks.base import Masks, Shape
from gpuaug.masks.grid import MAX_BLOCKS, block_size, check_share, image_grid, largest_blocks, mix
from gpuaug.masks.tube_cpu import Tubes

_MAX_KINDS = 16
# Settings are accepted only if 1 draw in 10 leaves a context, so at worst 0.9^64 = 0.1% of clips
# run out of tries.
_TRIES, _TRIALS, _MIN_SUCCESS = 64, 1000, 0.1


@dataclass(frozen=True)
class TubeMask(Masks):
    """Targets that cover the same patches in every frame. The context is the rest.

    Each (count, scale) in `blocks` is one kind of mask: the union of `count` blocks that each
    cover `scale` of a frame. The aspect is height / width, and is drawn once per step, the same on
    all ranks. Contexts and targets are cut to the batch's shortest by dropping random tubes.
    """

    _: KW_ONLY
    tubelet_size: int = 2
    blocks: Sequence[tuple[int, float]] = ((8, 0.15), (2, 0.7))
    aspect: tuple[float, float] = (0.75, 1.5)

    quirks: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.settle(
            self,
            tubelet_size=checks.integer("tubelet_size", self.tubelet_size),
            blocks=_check_blocks(self.blocks),
            aspect=checks.interval("aspect", self.aspect),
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

    def sampler(self, shape: Shape, views: int = 1) -> "TubeSampler":
        return TubeSampler(self, shape)


class PublishedTubeMask(TubeMask):
    quirks: ClassVar[bool] = True


class TubeSampler:
    def __init__(self, settings: TubeMask, shape: Shape) -> None:
        if len(shape) != 3:
            raise SettingsError(
                f"TubeMask masks clips of (frames, height, width), not images of "
                f"{'x'.join(map(str, shape))}. Use MultiBlockMask."
            )
        if shape[0] % settings.tubelet_size:
            raise SettingsError(
                f"tubelet_size={settings.tubelet_size} does not divide clips of {shape[0]} frames."
            )
        self._settings = settings
        self._depth = shape[0] // settings.tubelet_size
        self._grid = image_grid(settings, shape[1:])
        self._areas = [int(math.prod(self._grid) * scale) for _, scale in settings.blocks]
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
        fill = on_device if backend == "triton" else on_host
        kinds = [fill(tubes, device) for tubes in self.kinds(seed, epoch, start, positions)]
        return {name: [kind[i] for kind in kinds] for i, name in enumerate(self._settings.fields)}

    def kinds(self, seed: int, epoch: int, start: int, positions: range) -> list[Tubes]:
        settings = self._settings
        stream = philox.stream(epoch, philox.Purpose.TUBE_SIZES)
        (shares,) = philox.uniforms(seed, stream, range(start, start + 1), len(settings.blocks))
        aspects = [mix(settings.aspect, shares[0] if settings.quirks else s) for s in shares]
        return [
            Tubes(
                np.uint64(seed),
                philox.stream(epoch, philox.Purpose.TUBES),
                positions.start,
                len(positions),
                kind * tube_cpu.KIND_DRAWS,
                self._depth,
                self._grid,
                count,
                block_size(self._areas[kind], aspects[kind], self._grid),
                _TRIES,
                settings.quirks,
            )
            for kind, (count, _) in enumerate(settings.blocks)
        ]

    def _check_room(self) -> None:
        """Refuse settings under which blocks of some size seldom or never leave a context."""
        rows, columns = self._grid
        for trial, area in zip(self.kinds(0, 0, 0, range(_TRIALS)), self._areas, strict=True):
            for height, width in largest_blocks(area, self._settings.aspect, self._grid):
                if trial.blocks * height * width < rows * columns:
                    continue
                taken = tube_cpu.place(trial._replace(size=(height, width)), redraw=False)
                if 1 - taken.all(axis=1).mean() < _MIN_SUCCESS:
                    raise SettingsError(
                        f"{trial.blocks} blocks of {height}x{width} seldom or never leave any of "
                        f"{rows}x{columns} patches for the context. Use fewer or smaller blocks "
                        "or a smaller patch_size."
                    )


def on_host(tubes: Tubes, device: torch.device) -> list[torch.Tensor]:
    taken = tube_cpu.place(tubes)
    contexts, targets = (tube_cpu.select(tubes, among) for among in (~taken, taken))
    arrays = contexts, targets, np.tile(taken, tubes.depth)
    return [cuda.send(torch.from_numpy(array), device) for array in arrays]


def on_device(tubes: Tubes, device: torch.device) -> list[torch.Tensor]:
    from gpuaug.kernels import tube

    # The host places the same blocks to learn the outputs' widths without asking the GPU.
    taken = tube_cpu.place(tubes)
    widths = (tube_cpu.shortest(tubes, among) for among in (~taken, taken))
    out = [torch.empty((tubes.batch, width), dtype=torch.int64, device=device) for width in widths]
    tokens = tubes.depth * taken.shape[1]
    out.append(torch.empty((tubes.batch, tokens), dtype=torch.bool, device=device))
    with cuda.current(device):
        tube.tube(
            *out,
            seed=int(tubes.seed),
            stream=tubes.stream,
            first=tubes.first,
            draws=tubes.draws,
            grid=tubes.grid,
            blocks=tubes.blocks,
            size=tubes.size,
            tries=tubes.tries,
            published=tubes.published,
        )
    return out


def _check_blocks(blocks: Any) -> tuple[tuple[int, float], ...]:
    kinds = [checks.items(kind) for kind in checks.items(blocks)]
    if not 1 <= len(kinds) <= _MAX_KINDS or any(len(kind) != 2 for kind in kinds):
        raise SettingsError(
            f"blocks must be 1 to {_MAX_KINDS} pairs of (count, scale), like [(8, 0.15), (2, 0.7)]"
            f", not {blocks!r}."
        )
    return tuple(
        (
            checks.integer("A count in blocks", count, 1, MAX_BLOCKS),
            check_share("A scale in blocks", scale),
        )
        for count, scale in kinds
    )
