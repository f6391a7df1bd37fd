"""What every kind of mask offers, which is all that a Dataset knows of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any, Protocol

import torch

from gpuaug.core import checks, machine
from gpuaug.core.batch import Batch
from gpuaug.core.batch_step import AddFields, BatchContext, ImageShape

Shape = tuple[int, ...]

MAX_VIEWS = 256


class Sampler(Protocol):
    def draw(
        self,
        seed: int,
        epoch: int,
        start: int,
        positions: range,
        device: torch.device,
        backend: str,
    ) -> dict[str, Any]:
        """The fields for this rank's `positions`, in the global batch that begins at `start`."""


@dataclass(frozen=True)
class Masks(ABC):
    """Settings that check themselves, and do not yet know the size of the images."""

    patch_size: int = 16

    def __post_init__(self) -> None:
        checks.settle(self, patch_size=checks.integer("patch_size", self.patch_size))

    @property
    @abstractmethod
    def fields(self) -> tuple[str, ...]:
        """The fields that these masks add to a batch."""

    @abstractmethod
    def sampler(self, shape: Shape, views: int = 1) -> Sampler:
        """Fit the settings to a shape, or raise SettingsError.

        `shape` is the first view's (H, W) or (T, H, W), and `views` leading views have it.
        """

    def fit(self, shapes: Sequence[ImageShape]) -> AddFields:
        """As a `BatchStep`. Masks are for the first view, and the next that have its shape."""
        alike = list(takewhile(lambda shape: shape == shapes[0], shapes))
        sampler = self.sampler(shapes[0], len(alike))

        def add_fields(batch: Batch, context: BatchContext) -> None:
            batch.update(sampler.draw(**context._asdict()))

        return add_fields

    def sample(
        self,
        batch_size: int,
        image_size: int | Sequence[int],
        *,
        views: int = 1,
        seed: int = 0,
        step: int = 0,
        device: str | int | torch.device | None = None,
        backend: str = "auto",
    ) -> Batch:
        """The mask fields alone, as a Dataset on one rank gives them `step` batches in.

        For clips, `image_size` is (frames, height, width).
        """
        start = checks.integer("step", step, 0) * checks.integer("batch_size", batch_size)
        sampler = _sampler(self, _shape(image_size), checks.integer("views", views, 1, MAX_VIEWS))
        positions, where = range(start, start + batch_size), machine.device(device)
        backend = machine.backend(backend, where)
        return Batch(sampler.draw(checks.seed(seed), 0, start, positions, where, backend))


# Making one may take a thousand trial draws, and `sample` is called at every step.
@lru_cache(maxsize=16)
def _sampler(settings: Masks, shape: Shape, views: int) -> Sampler:
    return settings.sampler(shape, views)


def _shape(image_size: Any) -> Shape:
    sides = checks.items(image_size)
    if len(sides) == 3:
        return tuple(checks.integer("image_size", side) for side in sides)
    return checks.size("image_size", image_size)
