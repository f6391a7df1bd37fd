"""The interface of what adds fields to a finished batch, as masks do."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch

from gpuaug.core.values.batch import Batch

ImageShape = tuple[int, ...]  # Of one view: (height, width), or a clip's (frames, height, width).


class BatchContext(NamedTuple):
    """What keys a batch's random numbers, and where the batch lies."""

    seed: int
    epoch: int
    start: int  # The first position of the global batch.
    positions: range  # Of this rank's rows.
    device: torch.device
    backend: str
    labels: Sequence[int] = ()  # The batch's, which the host can read here without waiting.


AddFields = Callable[[Batch, BatchContext], None]


class BatchStep(Protocol):
    """Settings that do not yet know the size of the images."""

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the fields that it adds."""

    def fit(self, shapes: Sequence[ImageShape]) -> AddFields:
        """Fit the settings to views of these shapes, or raise SettingsError.

        The result is called for each batch, on the training loop's thread.
        """
