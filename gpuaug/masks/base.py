"""What every kind of mask offers: settings (`Masks`), and a sampler that is fitted to a size."""

import dataclasses
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Any, ClassVar

import torch

from gpuaug.core import checks
from gpuaug.core.checks import MAX_POSITION, MAX_ROWS
from gpuaug.core.errors import SettingsError
from gpuaug.core.philox import RandomKey
from gpuaug.core.system import machine
from gpuaug.core.values.batch import Batch
from gpuaug.core.values.batch_step import AddFields, BatchContext, ImageShape

MAX_VIEWS = 256
MAX_SIDE = 2**20  # Of a patch or an image in pixels, or of a clip in frames.
_MAX_BATCH_PATCHES = 2**28


class MaskSampler(ABC):
    """Draws masks for images of one size. It keeps no state from batch to batch."""

    @abstractmethod
    def draw(self, context: BatchContext) -> dict[str, Any]:
        """The fields of `context.rows` rows, on `context.device`.

        A row's random numbers must come from `context.key`, and those that all rows share from
        `context.global_key`. Then masks depend neither on the number of ranks nor on resuming.
        """

    def add_fields(self, batch: Batch, context: BatchContext) -> None:
        batch.update(self.draw(context))


@dataclass(frozen=True)
class Masks(ABC):
    """A `BatchStep`: settings that check themselves, and do not yet know the size of the images.

    A kind of mask is a frozen dataclass that derives from this, and has `fields` and `sampler`.
    """

    patch_size: int = 16

    # A shape that the default settings fit. `gpuaug warmup` draws masks for it.
    example_shape: ClassVar[ImageShape] = (224, 224)

    def __post_init__(self) -> None:
        checks.settle(self, patch_size=checks.integer("patch_size", self.patch_size, 1, MAX_SIDE))

    @property
    @abstractmethod
    def fields(self) -> tuple[str, ...]:
        """The fields that these masks add to a batch."""

    @abstractmethod
    def sampler(self, shape: ImageShape, views: int = 1) -> MaskSampler:
        """Fit the settings to a shape, or raise SettingsError.

        `shape` is the first view's (H, W) or (T, H, W), and `views` leading views have it.
        """

    def fit(self, shapes: Sequence[ImageShape]) -> AddFields:
        """The function that adds masks to a batch, for its leading views of one shape."""
        alike = list(takewhile(lambda shape: shape == shapes[0], shapes))
        return self.sampler(shapes[0], views=len(alike)).add_fields

    def sample(
        self,
        batch_size: int,
        image_size: int | Sequence[int],
        *,
        views: int = 1,
        seed: int | None = None,
        step: int = 0,
        device: str | int | torch.device | None = None,
        backend: str = "auto",
    ) -> Batch:
        """The mask fields alone, as a Dataset on one rank gives them `step` batches in.

        Args:
            batch_size: The number of samples.
            image_size: A side, (height, width), or for clips (frames, height, width).
            views: How many views of each sample have that size.
            seed: By default torch's, as for a Dataset on one rank.
            step: The number of the batch in epoch 0.
            device: As for a Dataset.
            backend: As for a Dataset. All backends give the same masks.
        """
        batch_size = checks.integer("batch_size", batch_size, 1, MAX_ROWS)
        start = checks.integer("step", step, 0, MAX_POSITION // batch_size) * batch_size
        shape = _check_shape(image_size)
        sampler = _cached_sampler(self, shape, checks.integer("views", views, 1, MAX_VIEWS))
        patches = batch_size * views * math.prod(shape) // self.patch_size**2
        if patches > _MAX_BATCH_PATCHES:
            raise SettingsError(
                f"The batch has {patches:,} patches, and the limit is {_MAX_BATCH_PATCHES:,}. "
                "Lower batch_size, or raise patch_size."
            )
        device = machine.device(device)
        key = RandomKey(torch.initial_seed() if seed is None else checks.seed(seed), 0, start)
        context = BatchContext(key, batch_size, start, device, machine.backend(backend, device))
        return Batch(sampler.draw(context))


class Published:
    """Mixed into a kind of mask, for the variant that has the quirks of its paper's code."""

    quirks: ClassVar[bool] = True

    def __repr__(self: Any) -> str:
        kind = type(self).__name__.removeprefix("Published")
        names = [field.name for field in dataclasses.fields(self)]
        settings = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"{kind}.published({settings})"


# Making a sampler may take a thousand trial draws, and `sample` is called at every step.
@lru_cache(maxsize=16)
def _cached_sampler(settings: Masks, shape: ImageShape, views: int) -> MaskSampler:
    return settings.sampler(shape, views)


def _check_shape(image_size: Any) -> ImageShape:
    sides = checks.items(image_size)
    if len(sides) != 3:
        sides = list(checks.size("image_size", image_size))
    return tuple(checks.integer("image_size", side, 1, MAX_SIDE) for side in sides)
